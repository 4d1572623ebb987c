"""Convolution over channels-last images."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import add
from typing import Any, Literal

from arraynet.arrays import Array, Arrays, Namespace, Shape, row_chunks
from arraynet.initializers import Initializer, as_initializer
from arraynet.layers.base import Backward, Context, Forward, Initial, Layer
from arraynet.layers.images import as_pair, brief, require_images
from arraynet.ops import as_matrix, column_sum
from arraynet.primitives import Pair, pad, window_counts, windows
from arraynet.settings import settle_flag, settle_whole

_NONE = (0, 0)


@dataclass(frozen=True, init=False)
class Conv2D(Layer):
    """Slide a weight of shape (height, width, inputs, outputs) over images, and add a bias.

    "valid" keeps the windows that lie inside the image. "same" surrounds it with zeros, so that
    the output has `ceil(size / stride)` pixels each way. An odd zero goes below or to the right.
    """

    channels: int
    kernel: Pair
    stride: Pair
    padding: Literal["valid", "same"]
    initializer: Initializer | None
    bias: bool

    # Written out because the argument `init` cannot be a field: a method has that name.
    def __init__(
        self,
        channels: int,
        kernel: int | Pair,
        stride: int | Pair = 1,
        padding: Literal["valid", "same"] = "valid",
        *,
        init: Initializer | str | None = None,
        bias: bool = True,
    ) -> None:
        if padding not in ("valid", "same"):
            raise ValueError(f'Conv2D\'s padding must be "valid" or "same", not {padding!r}')
        vars(self).update(
            channels=channels,
            kernel=as_pair(self, "kernel", kernel),
            stride=as_pair(self, "stride", stride),
            padding=padding,
            initializer=None if init is None else as_initializer(init),
            bias=bias,
        )
        settle_whole(self, "channels")
        settle_flag(self, "bias")

    def __repr__(self) -> str:
        parts = [f"{self.channels}, {brief(self.kernel)}"]
        parts += [f"stride={brief(self.stride)}"] * (self.stride != (1, 1))
        parts += [f"padding={self.padding!r}"] * (self.padding != "valid")
        parts += [f"init={self.initializer}"] * (self.initializer is not None)
        parts += ["bias=False"] * (not self.bias)
        return f"{type(self).__name__}({', '.join(parts)})"

    def init(self, shape: Shape, ctx: Context) -> Initial:
        require_images(self, shape, ctx, self.kernel if self.padding == "valid" else (1, 1))
        initializer = self.initializer or ctx.initializer
        params = {"weight": initializer((*self.kernel, shape[2], self.channels), ctx.random)}
        if self.bias:
            params["bias"] = ctx.xp.zeros(self.channels, dtype=ctx.dtype, device=ctx.device)
        padded = [n + sum(margin) for n, margin in zip(shape, self._margins(shape), strict=False)]
        return params, {}, (*window_counts(padded, self.kernel, self.stride), self.channels)

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        shape = tuple(x.shape[1:])
        padded = pad(x, (_NONE, *self._margins(shape), _NONE), 0.0, ctx.xp)
        y = _correlate(padded, params["weight"], self.stride, ctx.xp)
        return (y + params["bias"] if self.bias else y), (padded, shape), state

    def backward(self, params: Arrays, saved: Any, dy: Array, ctx: Context) -> Backward:
        (padded, shape), weight, xp = saved, params["weight"], ctx.xp
        chunks = _patches(padded, self.kernel, self.stride, xp)
        products = (patches.T @ as_matrix(dy[rows, ...], xp) for rows, patches in chunks)
        grads = {"weight": xp.reshape(reduce(add, products), weight.shape)}
        if self.bias:
            grads["bias"] = column_sum(dy, xp)
        dx = self._input_gradient(weight, shape, dy, xp) if ctx.needs_input_gradient else None
        return dx, grads

    def _margins(self, shape: Shape) -> list[Pair]:
        """The zeros above and below an image, and then those to its left and right."""
        if self.padding == "valid":
            return [_NONE, _NONE]
        sides = zip(shape[:2], self.kernel, self.stride, strict=True)
        totals = [max(kernel - 1 - (size - 1) % stride, 0) for size, kernel, stride in sides]
        return [(total // 2, total - total // 2) for total in totals]

    def _input_gradient(self, weight: Array, shape: Shape, dy: Array, xp: Namespace) -> Array:
        """Another convolution, of `dy` with the flipped weight.

        Cut into cells the size of the stride, the weight meets each cell of the input whole. So
        one pass of stride 1 gives all the pixels of a cell at once, as if they were channels.
        """
        margins, crop, cells, spare = [], [], [], []
        for axis, (before, _) in enumerate(self._margins(shape)):
            kernel, stride, size = self.kernel[axis], self.stride[axis], shape[axis]
            reach = -(-kernel // stride)
            first, last = before // stride, (before + size - 1) // stride
            margins.append((reach - 1 - first, last + 1 - dy.shape[1 + axis]))
            crop.append(slice(before % stride, before % stride + size))
            cells += [reach, stride]
            spare.append((0, reach * stride - kernel))
        weight = xp.reshape(pad(weight, (*spare, _NONE, _NONE), 0.0, xp), (*cells, shape[2], -1))
        weight = xp.permute_dims(xp.flip(weight, axis=(0, 2)), (0, 2, 5, 1, 3, 4))
        weight = xp.reshape(weight, (*weight.shape[:3], -1))
        dx = _correlate(pad(dy, (_NONE, *margins, _NONE), 0.0, xp), weight, (1, 1), xp)
        if self.stride == (1, 1):
            return dx
        rows, down, across, _ = dx.shape
        dx = xp.reshape(dx, (rows, down, across, *self.stride, shape[2]))
        dx = xp.permute_dims(dx, (0, 1, 3, 2, 4, 5))
        dx = xp.reshape(dx, (rows, down * self.stride[0], across * self.stride[1], shape[2]))
        return dx[:, crop[0], crop[1], :]


def _correlate(x: Array, weight: Array, stride: Pair, xp: Namespace) -> Array:
    size, matrix = (weight.shape[0], weight.shape[1]), as_matrix(weight, xp)
    parts = [patches @ matrix for _, patches in _patches(x, size, stride, xp)]
    y = parts[0] if len(parts) == 1 else xp.concat(parts)
    return xp.reshape(y, (x.shape[0], *window_counts(x.shape[1:], size, stride), matrix.shape[1]))


def _patches(x: Array, size: Pair, stride: Pair, xp: Namespace) -> Iterator[tuple[slice, Array]]:
    """Runs of images, each with its windows as the rows of a matrix."""
    columns = prod(size) * x.shape[3]
    # A namespace's own windows are a view. Others are copies, which are made a few at a time.
    are_views = hasattr(xp, "PRIMITIVES")
    elements = columns * prod(window_counts(x.shape[1:], size, stride))
    for rows in [slice(None)] if are_views else row_chunks(x, elements // 4):
        yield rows, xp.reshape(windows(x[rows, ...], size, stride, xp), (-1, columns))
