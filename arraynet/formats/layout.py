"""Checks that arrays are those of an architecture, without allocating what it merely claims."""

import reprlib
from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np

from arraynet.arrays import HOST, Array, Arrays, Place, Shape
from arraynet.layers import Context
from arraynet.random import Stream
from arraynet.training.step import Recipe
from arraynet.training.variables import Variables

# An `init` may make scratch arrays besides those that it returns.
_SCRATCH_FACTOR = 4
_SCRATCH_ELEMENTS = 1 << 22


class _RationedNumPy:
    """NumPy, with a limit on the elements that may be created from a mere size."""

    def __init__(self, held: int) -> None:
        self._held, self._left = held, _SCRATCH_FACTOR * held + _SCRATCH_ELEMENTS

    def __getattr__(self, name: str) -> Any:
        function = getattr(np, name)
        if name not in _SIZES:
            return function

        def rationed(*args: Any, **kwargs: Any) -> Array:
            self._left -= max(0, _SIZES[name](*args, **kwargs))
            if self._left < 0:
                raise ValueError(f"its layers need far more numbers than the {self._held:,} it has")
            return function(*args, **kwargs)

        return rationed


def _shape_size(shape: Any, *_: Any, **__: Any) -> int:
    return prod(map(int, shape)) if np.iterable(shape) else int(shape)


def _range_size(start: Any, stop: Any = None, step: Any = 1, **_: Any) -> int:
    return int((start if stop is None else stop - start) // step)


_SIZES: Mapping[str, Callable[..., int]] = {
    **dict.fromkeys(("zeros", "ones", "empty", "full"), _shape_size),
    "arange": _range_size,
    "linspace": lambda start, stop, num=50, **_: int(num),
    "eye": lambda rows, columns=None, **_: int(rows) * int(columns or rows),
}


class _BlankStream(Stream):
    """Constants in place of random numbers, which take long to draw and would not be used."""

    def child(self, position: int) -> Stream:
        return self

    def uniform(self, shape: Shape) -> Array:
        return self._place.xp.full(shape, 0.5, dtype=self._dtype)

    normal = uniform


def arranged(
    recipe: Recipe, dtype: str, input_shape: Shape, arrays: Arrays
) -> tuple[Arrays, Shape]:
    """The NumPy `arrays` in the model's own order, if they fit it, and its output shape.

    The order matters to the last bit, as in the sum of squares behind `clip_norm`.
    """
    place = Place(_RationedNumPy(sum(array.size for array in arrays.values())), "cpu")
    random = _BlankStream((0, 0), place, np.float64)
    with HOST.active():
        ctx = Context.start(place, "float64")._replace(random=random)
        params, state, output_shape = recipe.net.init(input_shape, ctx)
        # Parameters come first, so that the slots are made only for real ones.
        params = _matched({f"params/{name}": p for name, p in params.items()}, arrays)
        params = {name.removeprefix("params/"): p for name, p in params.items()}
        expected = Variables(params, state, recipe.optimizer.init(params), 0, 0).arrays()
    found = _matched(expected, arrays)
    if extra := arrays.keys() - found.keys():
        raise ValueError(f"the array {reprlib.repr(min(extra))} belongs to no layer or optimizer")
    for name, array in found.items():
        is_param, is_float = (
            name.startswith("params/"),
            np.asarray(expected[name]).dtype.kind == "f",
        )
        if (is_param and array.dtype != dtype) or is_float != (array.dtype.kind == "f"):
            raise ValueError(f"{name} holds {array.dtype}, which does not suit a {dtype} model")
        if is_param and not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite")
    return found, tuple(output_shape)


def _matched(expected: Arrays, arrays: Arrays) -> Arrays:
    for name, model in expected.items():
        if name not in arrays:
            raise ValueError(f"the array {name} is missing")
        if arrays[name].shape != np.shape(model):
            raise ValueError(
                f"{name} has shape {arrays[name].shape}, but its layer needs {np.shape(model)}"
            )
    return {name: arrays[name] for name in expected}
