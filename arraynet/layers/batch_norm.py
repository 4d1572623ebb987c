"""Batch normalisation."""

from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

from arraynet.arrays import Array, Arrays, Shape
from arraynet.initializers import Initializer
from arraynet.layers.base import Backward, Context, Forward, Initial, Layer, describe
from arraynet.ops import column_sum, larger
from arraynet.settings import settle_real


@dataclass(frozen=True)
class BatchNorm(Layer):
    """`y = gamma (x - mean) / sqrt(var + eps) + beta`, with statistics over all but the last axis.

    Training uses the batch's mean and biased variance. Inference uses a running mean and unbiased
    variance, which pass `t` moves toward the batch's by `max(1 - decay, 1 / t)`.
    """

    decay: float = 0.9
    eps: float = 1e-5

    uses_batch_statistics: ClassVar[bool] = True

    def __post_init__(self) -> None:
        settle_real(self, "decay", below=1)
        settle_real(self, "eps", positive=True)

    def init(self, shape: Shape, ctx: Context) -> Initial:
        zeros = ctx.xp.zeros(shape[-1], dtype=ctx.dtype, device=ctx.device)
        return {"gamma": zeros + 1, "beta": zeros}, {"mean": zeros, "var": zeros + 1}, shape

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        if ctx.training:
            centred, var, state = self._measure(state, x, ctx)
        else:
            centred, var = x - state["mean"], state["var"]
        scale = 1 / ctx.xp.sqrt(var + self.eps)
        unit = centred * scale
        return params["gamma"] * unit + params["beta"], (unit, scale), state

    def _measure(self, state: Arrays, x: Array, ctx: Context) -> tuple[Array, Array, Arrays]:
        """The centred batch, its variance, and the running statistics moved toward it."""
        xp, m = ctx.xp, _count(x, ctx)
        if m < 2:
            raise ValueError(
                f"{describe(self, ctx.path)} cannot train on a batch of one row, which has no "
                "variance. Use a batch size of 2 or more."
            )
        (mean,) = _batch_means(ctx, m, column_sum(x, xp))
        centred = x - mean
        # `rest` is what rounding left of the mean. It matters where the offset dwarfs the spread.
        rest, square = _batch_means(
            ctx, m, column_sum(centred, xp), column_sum(centred * centred, xp)
        )
        var = xp.maximum(square - rest * rest, 0.0)
        rate = larger(1 - self.decay, 1 / (ctx.step + 1))
        batch = {"mean": mean + rest, "var": var * (m / (m - 1))}
        state = {name: (1 - rate) * state[name] + rate * batch[name] for name in batch}
        return centred - rest, var, state

    def backward(self, params: Arrays, saved: Any, dy: Array, ctx: Context) -> Backward:
        unit, scale = saved
        d_gamma, d_beta = column_sum(dy * unit, ctx.xp), column_sum(dy, ctx.xp)
        if ctx.training:
            offset, slope = _batch_means(ctx, _count(dy, ctx), d_beta, d_gamma)
            dy = dy - offset - unit * slope
        return dy * (params["gamma"] * scale), {"gamma": d_gamma, "beta": d_beta}

    def initializer_before(self, after: Initializer) -> Initializer:
        return after


def _count(x: Array, ctx: Context) -> int:
    """The values of each feature in the whole batch, of which `x` may be one process's part."""
    return ctx.peers.rows(x.shape[0]) * prod(x.shape[1:-1])


def _batch_means(ctx: Context, count: int, *own_sums: Array) -> list[Array]:
    sums = ctx.peers.sum({str(i): own for i, own in enumerate(own_sums)}, ctx.xp)
    return [total / count for total in sums.values()]
