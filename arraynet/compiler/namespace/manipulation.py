"""Functions that rearrange elements."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from arraynet.arrays import Shape
from arraynet.compiler.graph import TraceError
from arraynet.compiler.symbols import Operand, Symbol, as_symbol, common_kind, common_shape

__all__ = [
    *("broadcast_arrays", "broadcast_to", "concat", "expand_dims", "flip", "index"),
    *("matrix_transpose", "moveaxis", "permute_dims", "repeat", "reshape", "roll", "squeeze"),
    *("stack", "take", "unstack"),
]


def _as_shape(shape: Any) -> Shape:
    return tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))


def axes_of(x: Symbol, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def reshape(x: Operand, shape: Any, *, copy: Any = None) -> Symbol:
    x, shape = as_symbol(x), _as_shape(shape)
    shape = tuple(x.size // -math.prod(shape) if size == -1 else size for size in shape)
    if math.prod(shape) != x.size or min(shape, default=1) < 0:
        raise ValueError(f"cannot reshape an array of shape {x.shape} into {shape}")
    return x if shape == x.shape else Symbol("reshape", (x,), shape, x.kind)


def broadcast_to(x: Operand, shape: Any) -> Symbol:
    x, shape = as_symbol(x), _as_shape(shape)
    if x.shape and np.broadcast_shapes(x.shape, shape) != shape:
        raise ValueError(f"cannot broadcast an array of shape {x.shape} to {shape}")
    return x if shape == x.shape else Symbol("broadcast_to", (x,), shape, x.kind)


def broadcast_arrays(*arrays: Symbol) -> list[Symbol]:
    return [broadcast_to(x, common_shape(*arrays)) for x in arrays]


def permute_dims(x: Symbol, axes: Sequence[int]) -> Symbol:
    axes = axes_of(x, axes)
    if len(axes) != x.ndim:
        raise ValueError(f"the axes {axes} do not match an array of shape {x.shape}")
    if axes == tuple(range(x.ndim)):
        return x
    return Symbol("permute_dims", (x,), tuple(x.shape[axis] for axis in axes), x.kind, axes)


def moveaxis(x: Symbol, source: Any, destination: Any) -> Symbol:
    moved = axes_of(x, source)
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for position, axis in sorted(zip(axes_of(x, destination), moved, strict=True)):
        order.insert(position, axis)
    return permute_dims(x, order)


def matrix_transpose(x: Symbol) -> Symbol:
    return moveaxis(x, -1, -2)


def expand_dims(x: Symbol, axis: int = 0) -> Symbol:
    axis = normalize_axis_index(axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(x: Symbol, axis: Any) -> Symbol:
    return reshape(x, [size for i, size in enumerate(x.shape) if i not in axes_of(x, axis)])


def _sliced(x: Symbol, ranges: Sequence[range]) -> Symbol:
    if all(part == range(size) for part, size in zip(ranges, x.shape, strict=True)):
        return x
    return Symbol("slice", (x,), tuple(map(len, ranges)), x.kind, tuple(ranges))


def index(x: Symbol, key: Any) -> Symbol:
    """`x[key]`."""
    parts = list(key) if isinstance(key, tuple) else [key]
    if isinstance(parts[0] if parts else None, Symbol | np.ndarray | list):
        indices = as_symbol(parts[0])
        if indices.kind.startswith("int") and all(part is Ellipsis for part in parts[1:]):
            return reshape(take(x, reshape(indices, -1), axis=0), indices.shape + x.shape[1:])
    if any(isinstance(part, Symbol | np.ndarray | list | bool) for part in parts):
        raise TraceError("it indexes with a mask, or with an array past the first axis")
    at = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
    missing = x.ndim - sum(part is not None and part is not Ellipsis for part in parts)
    parts[at : at + 1] = [slice(None)] * missing
    ranges: list[range] = []
    shape = []
    for part in parts:
        chosen = range(1) if part is None else range(x.shape[len(ranges)])[part]
        if part is not None:
            ranges.append(chosen if isinstance(chosen, range) else range(chosen, chosen + 1))
        if isinstance(chosen, range):
            shape.append(len(chosen))
    return reshape(_sliced(x, ranges), shape)


def flip(x: Symbol, *, axis: Any = None) -> Symbol:
    axes = axes_of(x, axis)
    return _sliced(x, [range(n)[:: -1 if i in axes else 1] for i, n in enumerate(x.shape)])


def take(x: Operand, indices: Operand, *, axis: int | None = None) -> Symbol:
    x, indices = as_symbol(x), as_symbol(indices)
    if indices.ndim != 1 or not indices.kind.startswith("int") or (axis is None and x.ndim != 1):
        raise TraceError("it calls take without an axis and a vector of whole numbers")
    axis = normalize_axis_index(axis or 0, x.ndim)
    shape = (*x.shape[:axis], indices.size, *x.shape[axis + 1 :])
    return Symbol("take", (x, indices), shape, x.kind, axis)


def _reordered(x: Symbol, axis: int | None, order: Any) -> Symbol:
    x, axis = (reshape(x, -1), 0) if axis is None else (x, axis)
    return take(x, order(np.arange(x.shape[axis])), axis=axis)


def repeat(x: Symbol, repeats: int, *, axis: int | None = None) -> Symbol:
    return _reordered(x, axis, lambda positions: np.repeat(positions, operator.index(repeats)))


def roll(x: Symbol, shift: int, *, axis: int | None = None) -> Symbol:
    rolled = _reordered(x, axis, lambda positions: np.roll(positions, operator.index(shift)))
    return reshape(rolled, x.shape)


def concat(arrays: Sequence[Operand], *, axis: int | None = 0) -> Symbol:
    kind, _ = common_kind(*arrays)
    parts = tuple(as_symbol(x if axis is not None else reshape(x, -1), kind) for x in arrays)
    axis = normalize_axis_index(axis or 0, parts[0].ndim)
    if len({(x.shape[:axis], x.shape[axis + 1 :], x.ndim) for x in parts}) > 1:
        raise ValueError(f"cannot join arrays of shapes {[x.shape for x in parts]}")
    shape = list(parts[0].shape)
    shape[axis] = sum(x.shape[axis] for x in parts)
    return parts[0] if len(parts) == 1 else Symbol("concat", parts, tuple(shape), kind, axis)


def stack(arrays: Sequence[Operand], *, axis: int = 0) -> Symbol:
    return concat([expand_dims(as_symbol(x), axis) for x in arrays], axis=axis)


def unstack(x: Symbol, *, axis: int = 0) -> tuple[Symbol, ...]:
    return tuple(moveaxis(x, axis, 0))
