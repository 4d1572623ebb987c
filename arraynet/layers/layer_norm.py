"""Layer normalisation."""

from dataclasses import dataclass
from typing import Any

from arraynet.arrays import Array, Arrays, Shape
from arraynet.initializers import Initializer
from arraynet.layers.base import Backward, Context, Forward, Initial, Layer, describe
from arraynet.ops import column_sum
from arraynet.settings import settle_real


@dataclass(frozen=True)
class LayerNorm(Layer):
    """`y = gamma (x - mean) / sqrt(var + eps) + beta`, with statistics over the last axis."""

    eps: float = 1e-5

    def __post_init__(self) -> None:
        settle_real(self, "eps", positive=True)

    def init(self, shape: Shape, ctx: Context) -> Initial:
        if shape[-1] < 2:
            raise ValueError(
                f"{describe(self, ctx.path)} normalises over the last axis, so it would erase "
                f"samples of shape {shape}, which have one value there"
            )
        zeros = ctx.xp.zeros(shape[-1], dtype=ctx.dtype, device=ctx.device)
        return {"gamma": zeros + 1, "beta": zeros}, {}, shape

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        xp = ctx.xp
        centred = x - xp.mean(x, axis=-1, keepdims=True)
        scale = 1 / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + self.eps)
        unit = centred * scale
        return params["gamma"] * unit + params["beta"], (unit, scale), state

    def backward(self, params: Arrays, saved: Any, dy: Array, ctx: Context) -> Backward:
        (unit, scale), xp = saved, ctx.xp
        d_unit = dy * params["gamma"]
        shift = xp.mean(d_unit, axis=-1, keepdims=True)
        stretch = xp.mean(d_unit * unit, axis=-1, keepdims=True)
        grads = {"gamma": column_sum(dy * unit, xp), "beta": column_sum(dy, xp)}
        return (d_unit - shift - unit * stretch) * scale, grads

    def initializer_before(self, after: Initializer) -> Initializer:
        return after
