"""Scaling of the input by the statistics of the training set."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from arraynet.arrays import Array, Arrays, Place, Shape, cast, dtype_name, to_numpy
from arraynet.layers.base import Backward, Context, Forward, Initial, Layer

_WIDER_THAN_FLOAT32 = ("float64", "int32", "uint32", "int64", "uint64")


class Moments(NamedTuple):
    """Of some rows, in NumPy."""

    rows: int
    origin: Array
    """The first row. Measuring from it makes a constant column exactly zero."""
    mean: Array
    """Measured from the origin."""
    squares: Array
    """The sum of the squared distances from the mean."""
    precision: float

    @classmethod
    def of(cls, chunk: Array) -> "Moments":
        place = Place.of(chunk)
        xp = place.xp
        x = cast(chunk, "float64" if place.has_dtype("float64") else "float32", xp)
        origin = x[0, ...]
        x = x - origin
        mean = xp.mean(x, axis=0)
        parts = origin, mean, xp.sum(xp.square(x - mean), axis=0)
        origin, mean, squares = (to_numpy(part).astype(np.float64) for part in parts)
        precision = np.finfo("float32" if dtype_name(chunk) == "float32" else "float64").eps
        return cls(chunk.shape[0], origin, mean, squares, float(precision))

    def pooled(self, other: "Moments") -> "Moments":
        """By Chan's rule."""
        rows = self.rows + other.rows
        shift = (other.origin - self.origin) + (other.mean - self.mean)
        mean = self.mean + shift * (other.rows / rows)
        squares = self.squares + other.squares + shift**2 * (self.rows * other.rows / rows)
        return Moments(rows, self.origin, mean, squares, max(self.precision, other.precision))


@dataclass(frozen=True)
class Standardize(Layer):
    """`y = (x - mean) / deviation` for each input feature, as a net's first layer.

    The statistics are those of the first training set that the model sees. The mean is held as
    the sum of `mean` and `mean_rest`, so that a float32 model can centre float64 data such as
    timestamps.
    """

    def init(self, shape: Shape, ctx: Context) -> Initial:
        zeros = ctx.xp.zeros(shape, dtype=ctx.dtype, device=ctx.device)
        return {}, {"mean": zeros, "mean_rest": zeros, "deviation": zeros + 1}, shape

    def measure(
        self, chunks: Iterable[Array], dtype: str, gather: Callable[[Moments], list[Moments]]
    ) -> Arrays:
        """The layer's state, as NumPy arrays, for a training set given in chunks of rows.

        `gather` takes the moments of this process's rows, and gives those of every process's.
        """
        total = reduce(Moments.pooled, gather(reduce(Moments.pooled, map(Moments.of, chunks))))
        mean, deviation = total.mean + total.origin, np.sqrt(total.squares / total.rows)
        # A spread of a few rounding errors is noise, which scaling would blow up.
        noise = np.maximum(4 * total.precision * np.abs(mean), np.finfo(dtype).tiny)
        state = {"mean": mean, "mean_rest": mean - mean.astype(dtype)}
        state["deviation"] = np.where(deviation > noise, deviation, 1.0)
        return {name: value.astype(dtype) for name, value in state.items()}

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        centred = ctx.xp.astype(x - state["mean"] - state["mean_rest"], ctx.dtype, copy=False)
        scale = 1 / state["deviation"]
        return centred * scale, scale, state

    def backward(self, params: Arrays, scale: Array, dy: Array, ctx: Context) -> Backward:
        return (dy * scale if ctx.needs_input_gradient else None), {}

    def input_dtype(self, data: str, model: str) -> str:
        return "float64" if data in _WIDER_THAN_FLOAT32 else model
