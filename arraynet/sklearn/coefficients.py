"""`coefs_` and `intercepts_`: lists of arrays that users edit, over a model that gives copies."""

from typing import Any

import numpy as np

from arraynet.arrays import Array, Arrays, Place, to_numpy
from arraynet.layers import Dense
from arraynet.training.model import Model

_ATTRIBUTES = {"weight": "coefs_", "bias": "intercepts_"}


def dense_layers(model: Model) -> list[str]:
    return [path for path, layer in model.net.leaves() if isinstance(layer, Dense)]


def assign(model: Model, arrays: Arrays) -> None:
    """Replace some of the parameters, with arrays from any library."""
    params = dict(model.params)
    place = Place.of(next(iter(params.values())))
    dtype = None if place.has_dtype("float64") else "float32"
    model.params = params | {name: place.put(array, dtype) for name, array in arrays.items()}


class Coefficients:
    """Holds a model, lends out its weights and biases, and takes edits back before each use."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._lent: dict[str, list[Array]] = {}
        self._agreed: Arrays = {}
        """What the lent arrays and the model both held when they last agreed."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Coefficients, (self.model(),)

    def model(self) -> Model:
        for kind, arrays in self._lent.items():
            self._take_edits(kind, arrays)
        return self._model

    def get(self, kind: str) -> list[Array]:
        """The "weight" or the "bias" of each dense layer."""
        params = self.model().params
        current = {name: to_numpy(params[name]) for name in self._names(kind)}
        if self._changed(current):
            self._lent[kind] = [array.copy() for array in current.values()]
            self._agreed |= current
        return self._lent[kind]

    def set(self, kind: str, arrays: list[Array]) -> None:
        self._lent.pop(kind, None)
        for name in self._names(kind):
            self._agreed.pop(name, None)
        self._take_edits(kind, arrays)
        self._lent[kind] = arrays

    def _take_edits(self, kind: str, arrays: list[Array]) -> None:
        names = self._names(kind)
        if len(arrays) != len(names):
            raise ValueError(
                f"{_ATTRIBUTES[kind]} must hold {len(names)} arrays, not {len(arrays)}"
            )
        if edits := self._changed(dict(zip(names, map(to_numpy, arrays), strict=True))):
            assign(self._model, edits)
            params = self._model.params
            # As the model holds them, which may be narrower, so that `get` sees no change.
            self._agreed |= {name: to_numpy(params[name]) for name in edits}

    def _changed(self, arrays: Arrays) -> Arrays:
        def agrees(name: str, array: Array) -> bool:
            agreed = self._agreed.get(name)
            return agreed is not None and np.array_equal(np.asarray(array, agreed.dtype), agreed)

        return {name: array for name, array in arrays.items() if not agrees(name, array)}

    def _names(self, kind: str) -> list[str]:
        return [f"{path}.{kind}" for path in dense_layers(self._model)]
