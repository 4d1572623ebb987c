"""Functions that rearrange elements."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from arraynet.arrays import Shape
from arraynet.compiler.graph import TraceError
from arraynet.compiler.symbols import (
    Operand,
    Symbol,
    as_symbol,
    common_kind,
    common_shape,
    namespace,
)

__all__ = [
    *("broadcast_arrays", "broadcast_to", "concat", "expand_dims", "flip", "index"),
    *("matrix_transpose", "moveaxis", "permute_dims", "repeat", "reshape", "roll", "squeeze"),
    *("diff", "stack", "take", "take_along_axis", "tile", "unstack"),
]


def _as_shape(shape: Any) -> Shape:
    return tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))


def axes_of(x: Symbol, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def reshape(operand: Operand, shape: Any, *, copy: Any = None) -> Symbol:
    x, shape = as_symbol(operand), _as_shape(shape)
    shape = tuple(x.size // -math.prod(shape) if size == -1 else size for size in shape)
    if math.prod(shape) != x.size or min(shape, default=1) < 0:
        raise ValueError(f"cannot reshape an array of shape {x.shape} into {shape}")
    if shape == x.shape:
        return x
    if x.op == "table":  # it stays a table, so that indices stay known
        return Symbol("table", (), shape, x.kind, x.attr)
    return Symbol("reshape", (x,), shape, x.kind)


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
    at = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
    missing = x.ndim - sum(part is not None and part is not Ellipsis for part in parts)
    parts[at : at + 1] = [slice(None)] * missing
    if missing < 0:
        raise IndexError(f"too many indices for an array of shape {x.shape}")
    if any(isinstance(part, Symbol | np.ndarray | list | bool) for part in parts):
        return _gathered(x, parts)
    ranges: list[range] = []
    shape = []
    for part in parts:
        chosen = range(1) if part is None else range(x.shape[len(ranges)])[part]
        if part is not None:
            ranges.append(chosen if isinstance(chosen, range) else range(chosen, chosen + 1))
        if isinstance(chosen, range):
            shape.append(len(chosen))
    return reshape(_sliced(x, ranges), shape)


def _gathered(x: Symbol, parts: Sequence[Any]) -> Symbol:
    """`x[parts]` for arrays of indices on neighbouring axes, with slices on the others."""
    axes = [axis for axis, part in enumerate(parts) if not isinstance(part, slice)]
    arrays = [as_symbol(parts[axis]) for axis in axes if parts[axis] is not None]
    if len(arrays) <= axes[-1] - axes[0] or not all(a.kind.startswith("int") for a in arrays):
        raise TraceError("it indexes with a mask, or with arrays and None or slices between them")
    x = index(x, tuple(part if isinstance(part, slice) else slice(None) for part in parts))
    before, after, flat = x.shape[: axes[0]], x.shape[axes[-1] + 1 :], None
    for axis, indices in zip(axes, arrays, strict=True):
        counted = _from_start(indices, x.shape[axis])
        flat = counted if flat is None else flat * x.shape[axis] + counted
    assert flat is not None
    taken = take(reshape(x, (*before, -1, *after)), reshape(flat, -1), axis=axes[0])
    return reshape(taken, (*before, *flat.shape, *after))


def _from_start(indices: Symbol, size: int) -> Symbol:
    """Indices into an axis of this size, with negative ones counted from its start.

    They are looked up among the positions, so that one out of range is refused, and not misread.
    """
    if indices.op != "table":
        return reshape(take(namespace().arange(size), reshape(indices, -1)), indices.shape)
    table = np.frombuffer(indices.attr, indices.kind).reshape(indices.shape)
    return as_symbol(np.arange(size)[table])


def flip(x: Symbol, *, axis: Any = None) -> Symbol:
    axes = axes_of(x, axis)
    return _sliced(x, [range(n)[:: -1 if i in axes else 1] for i, n in enumerate(x.shape)])


def take(x: Operand, indices: Operand, *, axis: int | None = None) -> Symbol:
    x, indices = as_symbol(x), as_symbol(indices)
    if indices.ndim != 1 or not indices.kind.startswith("int") or (axis is None and x.ndim != 1):
        raise TraceError("it calls take without an axis and a vector of whole numbers")
    axis = normalize_axis_index(axis or 0, x.ndim)
    shape = (*x.shape[:axis], indices.size, *x.shape[axis + 1 :])
    if indices.op == "table":
        indices = _from_start(indices, x.shape[axis])
    return Symbol("take", (x, indices), shape, x.kind, axis)


def take_along_axis(x: Symbol, indices: Operand, axis: int = -1) -> Symbol:
    """By comparison with every position, which suits the short axes that it is used on."""
    xp, indices, axis = namespace(), as_symbol(indices), normalize_axis_index(axis, x.ndim)
    if indices.ndim != x.ndim or not indices.kind.startswith("int"):
        raise ValueError(f"take_along_axis needs whole numbers with {x.ndim} axes, not {indices}")
    count = x.shape[axis]
    wanted = moveaxis(_from_start(indices, count), axis, -1)[..., None]
    hits, options = wanted == xp.arange(count, dtype=wanted.dtype), moveaxis(x, axis, -1)
    picked = xp.sum(xp.where(hits, options[..., None, :], 0), axis=-1)
    return moveaxis(as_symbol(picked, x.kind), -1, axis)


def tile(x: Symbol, repetitions: Sequence[int]) -> Symbol:
    spare = len(repetitions) - x.ndim
    pairs = list(zip((1,) * -spare + tuple(repetitions), (1,) * spare + x.shape, strict=True))
    x = reshape(x, [n for _, size in pairs for n in (1, size)])
    return reshape(broadcast_to(x, [n for pair in pairs for n in pair]), map(math.prod, pairs))


def diff(
    x: Symbol, *, axis: int = -1, n: int = 1, prepend: Operand = None, append: Operand = None
) -> Symbol:
    x = concat([part for part in (prepend, x, append) if part is not None], axis=axis)
    before = [slice(None)] * normalize_axis_index(axis, x.ndim)
    for _ in range(n):
        x = index(x, (*before, slice(1, None))) - index(x, (*before, slice(-1)))
    return x


def _reordered(x: Symbol, axis: int | None, order: Any) -> Symbol:
    x, axis = (reshape(x, -1), 0) if axis is None else (x, axis)
    return take(x, order(np.arange(x.shape[axis])), axis=axis)


def repeat(x: Symbol, repeats: int, *, axis: int | None = None) -> Symbol:
    return _reordered(x, axis, lambda positions: np.repeat(positions, operator.index(repeats)))


def roll(x: Symbol, shift: Any, *, axis: Any = None) -> Symbol:
    if isinstance(axis, tuple):
        for one_shift, one_axis in zip(np.broadcast_to(shift, len(axis)), axis, strict=True):
            x = roll(x, one_shift, axis=one_axis)
        return x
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
