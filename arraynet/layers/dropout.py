"""Inverted dropout."""

from dataclasses import dataclass

from arraynet.arrays import Array, Arrays
from arraynet.initializers import Initializer
from arraynet.layers.base import Backward, Context, Forward, Layer
from arraynet.settings import settle_real


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, keep each unit with probability `1 - rate` and divide it by that."""

    rate: float

    def __post_init__(self) -> None:
        settle_real(self, "rate", below=1)

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        if not ctx.training or self.rate == 0:
            return x, None, state
        keep = 1 - self.rate
        mask = ctx.xp.astype(ctx.random.bernoulli(keep, x.shape), x.dtype) * (1 / keep)
        return x * mask, mask, state

    def backward(self, params: Arrays, mask: Array, dy: Array, ctx: Context) -> Backward:
        return (dy if mask is None else dy * mask), {}

    def initializer_before(self, after: Initializer) -> Initializer:
        return after
