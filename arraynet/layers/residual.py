"""A skip connection."""

from dataclasses import dataclass
from typing import Any

from arraynet.arrays import Array, Arrays, Shape
from arraynet.layers.base import Backward, Context, Forward, Initial, describe
from arraynet.layers.sequential import Sequential


@dataclass(frozen=True, init=False, repr=False)
class Residual(Sequential):
    """`y = x + f(x)`, where `f` is a chain of layers that keeps the shape."""

    def init(self, shape: Shape, ctx: Context) -> Initial:
        params, state, output = super().init(shape, ctx)
        if tuple(output) != tuple(shape):
            raise ValueError(
                f"{describe(self, ctx.path)} adds its input to its output, but its layers turn "
                f"samples of shape {shape} into {output}. End them with {shape[-1]} units or "
                'channels, and give convolutions padding="same".'
            )
        return params, state, shape

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        y, saved, state = super().forward(params, state, x, ctx)
        return x + y, saved, state

    def backward(self, params: Arrays, saved: Any, dy: Array, ctx: Context) -> Backward:
        dx, grads = super().backward(params, saved, dy, ctx)
        return (dy + dx if ctx.needs_input_gradient else None), grads

    def input_dtype(self, data: str, model: str) -> str:
        return model
