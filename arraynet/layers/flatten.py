"""From samples of any shape to flat rows."""

from dataclasses import dataclass
from math import prod

from arraynet.arrays import Array, Arrays, Shape
from arraynet.initializers import Initializer
from arraynet.layers.base import Backward, Context, Forward, Initial, Layer


@dataclass(frozen=True)
class Flatten(Layer):
    """Merge every axis but the first."""

    def init(self, shape: Shape, ctx: Context) -> Initial:
        return {}, {}, (prod(shape),)

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        return ctx.xp.reshape(x, (x.shape[0], prod(x.shape[1:]))), tuple(x.shape), state

    def backward(self, params: Arrays, shape: Shape, dy: Array, ctx: Context) -> Backward:
        return ctx.xp.reshape(dy, shape), {}

    def initializer_before(self, after: Initializer) -> Initializer:
        return after
