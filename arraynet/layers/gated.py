"""Smooth relatives of ReLU, which multiply each value by a gate between 0 and 1."""

import math
from dataclasses import dataclass
from typing import Any

from arraynet.arrays import Array, Arrays
from arraynet.initializers import He, Initializer
from arraynet.layers.base import Backward, Context, Forward, Layer
from arraynet.ops import sigmoid
from arraynet.primitives import erf


@dataclass(frozen=True)
class GELU(Layer):
    """`y = x (1 + erf(x / sqrt(2))) / 2`: the exact form, not the one with tanh."""

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        gate = 0.5 + 0.5 * erf(x * math.sqrt(0.5), ctx.xp)
        return x * gate, (x, gate), state

    def backward(self, params: Arrays, saved: Any, dy: Array, ctx: Context) -> Backward:
        x, gate = saved
        density = ctx.xp.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
        return dy * (gate + x * density), {}

    def initializer_before(self, after: Initializer) -> Initializer:
        return He()


@dataclass(frozen=True)
class SiLU(Layer):
    """`y = x sigmoid(x)`."""

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        gate = sigmoid(x, ctx.xp)
        y = x * gate
        return y, (y, gate), state

    def backward(self, params: Arrays, saved: Any, dy: Array, ctx: Context) -> Backward:
        y, gate = saved
        return dy * (gate + y * (1 - gate)), {}

    def initializer_before(self, after: Initializer) -> Initializer:
        return He()
