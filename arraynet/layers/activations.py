"""Nonlinearities without parameters."""

import math
from dataclasses import dataclass

from arraynet.arrays import Array, Arrays
from arraynet.initializers import He, Initializer
from arraynet.layers.base import Backward, Context, Forward, Layer
from arraynet.ops import sigmoid, softmax
from arraynet.settings import settle_real


@dataclass(frozen=True)
class ReLU(Layer):
    """`y = max(x, 0)`. Its slope at 0 is taken to be 0."""

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        y = ctx.xp.maximum(x, 0.0)
        return y, y, state

    def backward(self, params: Arrays, y: Array, dy: Array, ctx: Context) -> Backward:
        return dy * ctx.xp.astype(y > 0, dy.dtype), {}

    def initializer_before(self, after: Initializer) -> Initializer:
        return He()


@dataclass(frozen=True)
class LeakyReLU(Layer):
    """`y = x` where `x` is positive, and `slope x` elsewhere."""

    slope: float = 0.01

    def __post_init__(self) -> None:
        settle_real(self, "slope", least=-math.inf)

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        return ctx.xp.where(x > 0, x, self.slope * x), x, state

    def backward(self, params: Arrays, x: Array, dy: Array, ctx: Context) -> Backward:
        return ctx.xp.where(x > 0, dy, self.slope * dy), {}

    def initializer_before(self, after: Initializer) -> Initializer:
        return He()


@dataclass(frozen=True)
class Sigmoid(Layer):
    """`y = 1 / (1 + exp(-x))`."""

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        y = sigmoid(x, ctx.xp)
        return y, y, state

    def backward(self, params: Arrays, y: Array, dy: Array, ctx: Context) -> Backward:
        return dy * y * (1 - y), {}


@dataclass(frozen=True)
class Tanh(Layer):
    """`y = tanh(x)`."""

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        y = ctx.xp.tanh(x)
        return y, y, state

    def backward(self, params: Arrays, y: Array, dy: Array, ctx: Context) -> Backward:
        return dy * (1 - y * y), {}


@dataclass(frozen=True)
class Softmax(Layer):
    """`y = exp(x) / sum(exp(x))`, over the last axis."""

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        y = softmax(x, ctx.xp)
        return y, y, state

    def backward(self, params: Arrays, y: Array, dy: Array, ctx: Context) -> Backward:
        return y * (dy - ctx.xp.sum(dy * y, axis=-1, keepdims=True)), {}
