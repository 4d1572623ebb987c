"""A checked random sample of a data set, whose size does not depend on the data set's."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np

from arraynet.arrays import Array, Place, cast, take_rows
from arraynet.training.conversion import as_array
from arraynet.training.model import Model
from arraynet.training.schema import Schema, as_samples
from arraynet.training.step import Recipe
from arraynet.training.variables import Variables

T = TypeVar("T")

_MOST_ROWS, _FEWEST_ROWS = 4096, 64
_MOST_ELEMENTS = 1 << 22
_BATCH_ROWS = 128


class Sample(NamedTuple):
    """Rows in random order, in the types that the net and the loss take."""

    x: Array
    y: Array
    batch_rows: int

    def batches(self) -> Iterator[tuple[Array, Array]]:
        """Batches of nearly equal size, so that none is too small for BatchNorm."""
        rows = self.x.shape[0]
        count = -(-rows // self.batch_rows)
        for index in range(count):
            part = slice(rows * index // count, rows * (index + 1) // count)
            yield self.x[part, ...], self.y[part, ...]


def draw(recipe: Recipe, schema: Schema, x: Any, y: Any, prefix: str = "") -> Sample:
    """The same rows for every data set of one length. Other rows are not read."""
    x = as_samples(x, f"{prefix}x", schema.place)
    y = as_array(y, f"{prefix}y", schema.place, owner="x")
    limit = _row_limit(max(prod(schema.input_shape), prod(schema.output_shape)))
    feeds = _on_sample(partial(schema.examples, recipe, prefix=prefix), limit, x, y).feeds
    x, y = (cast(feeds[name].array, feeds[name].dtype, schema.place.xp) for name in ("x", "y"))
    return Sample(x, y, min(limit // 4, _BATCH_ROWS))


def built_copy(model: Model, x: Any) -> tuple[Schema, Variables]:
    """The model's values, or those that it would start with if built on a sample of `x`."""
    snapshot = model.snapshot()
    if snapshot.built is None:
        x = as_samples(x, "x")
        build = Model.from_snapshot(snapshot).build
        snapshot = _on_sample(build, _row_limit(prod(x.shape[1:])), x).snapshot()
    assert snapshot.built is not None
    return snapshot.built


def _row_limit(width: int) -> int:
    return min(max(_MOST_ELEMENTS // width, _FEWEST_ROWS), _MOST_ROWS)


def _on_sample(accept: Callable[..., T], limit: int, *arrays: Array) -> T:
    """Give random rows of the arrays to a function that raises ValueError for bad data."""
    rows, place = arrays[0].shape[0], Place.of(arrays[0])
    if rows and all(tuple(array.shape[:1]) == (rows,) for array in arrays):
        chosen = place.put(np.random.default_rng(0).choice(rows, min(rows, limit), replace=False))
        with place.active(), suppress(ValueError):
            return accept(*(take_rows(array, chosen, place.xp) for array in arrays))
    # The data is bad. Only an error about the whole of it names the row as the user knows it.
    return accept(*arrays)
