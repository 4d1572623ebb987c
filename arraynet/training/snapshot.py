"""A whole model as plain values, for saving, copying and inspection."""

from typing import NamedTuple, Self

from arraynet.arrays import Place
from arraynet.training.building import require_dtype
from arraynet.training.schema import Schema
from arraynet.training.step import Recipe
from arraynet.training.variables import Variables


class Snapshot(NamedTuple):
    """Its arrays are shared with the model, which never changes them. Nor may anything else."""

    recipe: Recipe
    seed: int
    dtype: str | None
    compile: bool | None
    epochs: int = 0
    built: tuple[Schema, Variables] | None = None

    def to(self, place: Place) -> Self:
        if self.built is None:
            return self
        schema, variables = self.built
        require_dtype(place, schema.dtype)
        return self._replace(built=(schema._replace(place=place), variables.map(place.put)))
