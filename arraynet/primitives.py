"""The few operations that the Array API lacks, each with a portable form.

A namespace can offer its own form of any of them in `PRIMITIVES`, as the compiler's does. No
portable form reads a value, so none waits for a device.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from array_api_compat import device, is_cupy_array

from arraynet.arrays import Array, Namespace, dtype_name

Pair: TypeAlias = tuple[int, int]
_Function = TypeVar("_Function", bound=Callable[..., Array])

ERF_LIMIT = 6.0  # from here on, erf rounds to 1 in float64


def _primitive(portable: _Function) -> _Function:
    """Prefer the form that `xp`, the last argument, has under this function's name."""

    @functools.wraps(portable)
    def dispatch(*arguments: Any) -> Array:
        own = getattr(arguments[-1], "PRIMITIVES", {}).get(portable.__name__)
        return own(*arguments[:-1]) if own else portable(*arguments)

    return cast(_Function, dispatch)


@_primitive
def erf(x: Array, xp: Namespace, /) -> Array:
    """The error function, to within a few units in the last place."""
    return polynomial_erf(x, xp)


def polynomial_erf(x: Array, xp: Namespace) -> Array:
    """`erf(a) = 1 - exp(-a (a + P(u)))` for `a >= 0`, with a polynomial in a bounded `u(a)`."""
    a = xp.minimum(xp.abs(x), ERF_LIMIT)
    u = 2 - 9 / (a + 3)
    first, *others = erf_coefficients(dtype_name(x) == "float64")
    total = first
    for coefficient in others:
        total = total * u + coefficient
    negative = xp.expm1(-a * (a + total))
    return xp.where(x < 0, negative, -negative)  # `sign` would wait for a GPU


@functools.cache
def erf_coefficients(double: bool) -> list[float]:
    """Those of `P`, highest first, by a least-squares fit to the standard library's erf."""
    degree, u = 22 if double else 9, np.polynomial.chebyshev.chebpts1(400)
    a = 9 / (2 - u) - 3
    logs = np.array([math.log1p(-math.erf(v)) if v < 0.5 else math.log(math.erfc(v)) for v in a])
    target, powers = -logs / a - a, np.vander(u, degree + 1)
    coefficients = np.zeros(degree + 1)
    for _ in range(2):  # the second pass fits what rounding left of the first
        coefficients += np.linalg.lstsq(powers, target - np.polyval(coefficients, u))[0]
    return [float(coefficient) for coefficient in coefficients]


@_primitive
def pad(x: Array, widths: Sequence[Pair], fill: float, xp: Namespace, /) -> Array:
    """`x` with `fill` before and after it along each axis."""

    def block(axis: int, size: int) -> list[Array]:
        shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
        return [xp.full(shape, fill, dtype=x.dtype, device=device(x))] if size else []

    for axis, (before, after) in enumerate(widths):
        if before or after:
            x = xp.concat([*block(axis, before), x, *block(axis, after)], axis=axis)
    return x


def window_counts(image: Sequence[int], size: Pair, stride: Pair) -> Pair:
    """How many whole windows fit down and across an image of this height and width."""
    return (image[0] - size[0]) // stride[0] + 1, (image[1] - size[1]) // stride[1] + 1


@_primitive
def windows(x: Array, size: Pair, stride: Pair, xp: Namespace, /) -> Array:
    """From images (row, height, width, channel) to (row, down, across, *size, channel)."""
    rows, height, width, channels = x.shape
    down, across = window_counts((height, width), size, stride)

    def offsets(count: int, step: int) -> Array:
        return xp.arange(0, count * step, step, device=device(x))

    corners = offsets(down, stride[0] * width)[:, None] + offsets(across, stride[1])
    inside = offsets(size[0], width)[:, None] + offsets(size[1], 1)
    pixels = xp.reshape(corners[:, :, None, None] + inside, (-1,))
    taken = xp.take(xp.reshape(x, (rows, height * width, channels)), pixels, axis=1)
    return xp.reshape(taken, (rows, down, across, *size, channels))


def overlap_add(parts: Array, image: Sequence[int], stride: Pair, xp: Namespace) -> Array:
    """The transpose of `windows`: add each window into its place in images of this size."""
    rows, down, across, height, width, channels = parts.shape
    (step_down, step_across), none = stride, (0, 0)
    # Cut to the size of the stride, the same piece of every window tiles an image of its own.
    spare = (0, -height % step_down), (0, -width % step_across)
    parts = pad(parts, (none, none, none, *spare, none), 0.0, xp)
    total = None
    for top in range(0, height, step_down):
        for left in range(0, width, step_across):
            piece = parts[:, :, :, top : top + step_down, left : left + step_across, :]
            tiled = xp.reshape(
                xp.permute_dims(piece, (0, 1, 3, 2, 4, 5)),
                (rows, down * step_down, across * step_across, channels),
            )
            tall, wide = min(tiled.shape[1], image[0] - top), min(tiled.shape[2], image[1] - left)
            margins = (top, image[0] - top - tall), (left, image[1] - left - wide)
            placed = pad(tiled[:, :tall, :wide, :], (none, *margins, none), 0.0, xp)
            total = placed if total is None else total + placed
    return total


@_primitive
def scatter_add(rows: Array, indices: Array, count: int, xp: Namespace, /) -> Array:
    """`count` rows of zeros, with each of `rows` added to the one that its index names."""
    shape, width = (count, *rows.shape[1:]), math.prod(rows.shape[1:])
    if xp is np or is_cupy_array(rows):
        # `add.at` is fast only on vectors.
        total = xp.zeros(count * width, dtype=rows.dtype)
        places = xp.astype(indices, xp.int64)[:, None] * width + xp.arange(width)
        xp.add.at(total, xp.reshape(places, (-1,)), xp.reshape(rows, (-1,)))
        return xp.reshape(total, shape)
    # Sort by index, and then sum each run of equal indices into its first row by doubling.
    order = xp.argsort(indices)
    keys, sums = xp.take(indices, order), xp.take(xp.reshape(rows, (-1, width)), order, axis=0)
    length = keys.shape[0]
    for gap in (1 << power for power in range((length - 1).bit_length())):
        later = xp.where((keys[gap:] == keys[:-gap])[:, None], sums[gap:, :], 0.0)
        sums = sums + pad(later, ((0, gap), (0, 0)), 0.0, xp)
    wanted = xp.arange(count, dtype=keys.dtype, device=device(keys))
    first = xp.minimum(xp.searchsorted(keys, wanted), length - 1)
    found = (xp.take(keys, first) == wanted)[:, None]
    return xp.reshape(xp.where(found, xp.take(sums, first, axis=0), 0.0), shape)
