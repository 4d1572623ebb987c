"""Scaling of the input by the statistics of the training set."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from arraynet.arrays import Array, Arrays, Place, Shape, cast, dtype_name, to_numpy
from arraynet.layers.base import Backward, Context, Forward, Initial, Layer

_WIDER_THAN_FLOAT32 = ("float64", "int32", "uint32", "int64", "uint64")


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

    def measure(self, chunks: Iterable[Array], dtype: str) -> Arrays:
        """The layer's state, as NumPy arrays, for a training set given in chunks of rows."""
        rows = 0
        origin: Array = None
        mean: Array = 0.0
        squares: Array = 0.0
        for chunk in chunks:
            place = Place.of(chunk)
            xp, count = place.xp, chunk.shape[0]
            x = cast(chunk, "float64" if place.has_dtype("float64") else "float32", xp)
            # Measuring from the first row makes a constant column exactly zero.
            origin = xp.asarray(x[0, ...], copy=True) if origin is None else origin
            x = x - origin
            chunk_mean = xp.mean(x, axis=0)
            chunk_squares = to_numpy(xp.sum(xp.square(x - chunk_mean), axis=0))
            # Chan's rule for pooling the moments of two samples.
            shift = to_numpy(chunk_mean).astype(np.float64) - mean
            squares = squares + chunk_squares + shift**2 * (rows * count / (rows + count))
            rows += count
            mean = mean + shift * (count / rows)
        mean, deviation = mean + to_numpy(origin), np.sqrt(squares / rows)
        # A spread of a few rounding errors is noise, which scaling would blow up.
        precision = np.finfo("float32" if dtype_name(chunk) == "float32" else "float64").eps
        noise = np.maximum(4 * precision * np.abs(mean), np.finfo(dtype).tiny)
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
