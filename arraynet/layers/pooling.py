"""Pooling over channels-last images."""

from dataclasses import dataclass
from math import prod
from typing import Any

from arraynet.arrays import Array, Arrays, Shape
from arraynet.initializers import Initializer
from arraynet.layers.base import Backward, Context, Forward, Initial, Layer
from arraynet.layers.images import as_pair, brief, require_images
from arraynet.primitives import Pair, overlap_add, window_counts, windows

_WINDOW_AXES = (3, 4)


@dataclass(frozen=True, init=False, repr=False)
class _Pool2D(Layer):
    """One value for each whole window and channel. By default, windows lie side by side."""

    size: Pair
    stride: Pair

    def __init__(self, size: int | Pair, stride: int | Pair | None = None) -> None:
        vars(self).update(
            size=as_pair(self, "size", size),
            stride=as_pair(self, "stride", size if stride is None else stride),
        )

    def __repr__(self) -> str:
        stride = "" if self.stride == self.size else f", stride={brief(self.stride)}"
        return f"{type(self).__name__}({brief(self.size)}{stride})"

    def init(self, shape: Shape, ctx: Context) -> Initial:
        require_images(self, shape, ctx, self.size)
        return {}, {}, (*window_counts(shape, self.size, self.stride), shape[2])

    def initializer_before(self, after: Initializer) -> Initializer:
        return after


@dataclass(frozen=True, init=False, repr=False)
class MaxPool2D(_Pool2D):
    """The largest value of each window. Of several equal ones, the first gets the gradient."""

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        parts = windows(x, self.size, self.stride, ctx.xp)
        y = ctx.xp.max(parts, axis=_WINDOW_AXES)
        return y, (parts, y, tuple(x.shape[1:3])), state

    def backward(self, params: Arrays, saved: Any, dy: Array, ctx: Context) -> Backward:
        (parts, y, image), xp, count = saved, ctx.xp, prod(self.size)
        places = xp.reshape(xp.arange(count, dtype=xp.int32, device=ctx.device), (*self.size, 1))
        candidates = xp.where(parts == _per_window(y), places, count)
        first = xp.min(candidates, axis=_WINDOW_AXES, keepdims=True)
        d_parts = xp.where(places == first, _per_window(dy), 0.0)
        return overlap_add(d_parts, image, self.stride, xp), {}


@dataclass(frozen=True, init=False, repr=False)
class AvgPool2D(_Pool2D):
    """The mean of each window."""

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        parts = windows(x, self.size, self.stride, ctx.xp)
        return ctx.xp.mean(parts, axis=_WINDOW_AXES), (tuple(parts.shape), x.shape[1:3]), state

    def backward(self, params: Arrays, saved: Any, dy: Array, ctx: Context) -> Backward:
        shape, image = saved
        d_parts = ctx.xp.broadcast_to(_per_window(dy * (1 / prod(self.size))), shape)
        return overlap_add(d_parts, image, self.stride, ctx.xp), {}


@dataclass(frozen=True)
class GlobalAvgPool2D(Layer):
    """The mean of each channel over the whole image."""

    def init(self, shape: Shape, ctx: Context) -> Initial:
        require_images(self, shape, ctx)
        return {}, {}, shape[2:]

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        return ctx.xp.mean(x, axis=(1, 2)), tuple(x.shape), state

    def backward(self, params: Arrays, shape: Shape, dy: Array, ctx: Context) -> Backward:
        return ctx.xp.broadcast_to((dy * (1 / prod(shape[1:3])))[:, None, None, :], shape), {}

    def initializer_before(self, after: Initializer) -> Initializer:
        return after


def _per_window(y: Array) -> Array:
    return y[:, :, :, None, None, :]
