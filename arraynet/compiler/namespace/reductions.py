"""Reductions and products."""

import math
from typing import Any

import numpy as np

from arraynet.compiler.namespace.creation import arange, astype
from arraynet.compiler.namespace.elementwise import apply, where
from arraynet.compiler.namespace.extensions import pad
from arraynet.compiler.namespace.manipulation import (
    axes_of,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
)
from arraynet.compiler.symbols import Operand, Symbol, as_symbol, common_kind

__all__ = [
    *("all", "any", "argmax", "argmin", "count_nonzero", "matmul", "max", "mean", "min", "std"),
    *("cumulative_sum", "prod", "sum", "tensordot", "var", "vecdot"),
]


def _reduce(op: str, operand: Operand, axis: Any, keepdims: bool) -> Symbol:
    x = as_symbol(operand)
    if x.kind == "bool":
        return astype(_reduce(op, astype(x, "int32"), axis, keepdims), "bool")
    axes = tuple(sorted(axes_of(x, axis)))
    if not axes:
        return x
    kept = [1 if i in axes else size for i, size in enumerate(x.shape)]
    reduced = Symbol(op, (x,), tuple(n for i, n in enumerate(kept) if i not in axes), x.kind, axes)
    return reshape(reduced, kept) if keepdims else reduced


def sum(x: Operand, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Symbol:
    x = as_symbol(x)
    wide = x.kind if x.kind.startswith("float") else "int64"
    return _reduce("sum", astype(x, wide if dtype is None else dtype), axis, keepdims)


def max(x: Operand, axis: Any = None, *, keepdims: bool = False) -> Symbol:
    return _reduce("max", x, axis, keepdims)


def min(x: Operand, axis: Any = None, *, keepdims: bool = False) -> Symbol:
    return _reduce("min", x, axis, keepdims)


def any(x: Operand, axis: Any = None, *, keepdims: bool = False) -> Symbol:
    return max(astype(x, "bool"), axis, keepdims=keepdims)


def all(x: Operand, axis: Any = None, *, keepdims: bool = False) -> Symbol:
    return min(astype(x, "bool"), axis, keepdims=keepdims)


def count_nonzero(x: Operand, axis: Any = None, *, keepdims: bool = False) -> Symbol:
    return sum(astype(x, "bool"), axis, keepdims=keepdims)


def prod(x: Symbol, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Symbol:
    """By multiplying halves, so that zeros and signs need no care."""
    x, axes = sum(x, (), dtype=dtype), axes_of(x, axis)
    kept = [1 if i in axes else size for i, size in enumerate(x.shape)]
    x = reshape(moveaxis(x, axes, tuple(range(len(axes)))), (_count(x, axes), -1))
    while (rows := x.shape[0]) > 1:
        x = pad(x, ((0, rows % 2), (0, 0)), 1)
        x = x[: (rows + 1) // 2, :] * x[(rows + 1) // 2 :, :]
    return reshape(x, kept) if keepdims else squeeze(reshape(x, kept), axes)


def cumulative_sum(
    x: Symbol, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Symbol:
    """By adding shifted copies, each twice as far as the last."""
    (axis,) = axes_of(x, axis)
    x, gap = sum(x, (), dtype=dtype), 1

    def after_zeros(part: Symbol, count: int) -> Symbol:
        return pad(part, [(count * (i == axis), 0) for i in range(x.ndim)], 0)

    while gap < x.shape[axis]:
        x = x + after_zeros(x[(*[slice(None)] * axis, slice(-gap))], gap)
        gap *= 2
    return after_zeros(x, int(include_initial))


def _count(x: Symbol, axis: Any) -> int:
    return math.prod(x.shape[i] for i in axes_of(x, axis))


def mean(x: Symbol, axis: Any = None, *, keepdims: bool = False) -> Symbol:
    return sum(x, axis, keepdims=keepdims) / _count(x, axis)


def var(x: Symbol, axis: Any = None, *, correction: float = 0, keepdims: bool = False) -> Symbol:
    squares = (x - mean(x, axis, keepdims=True)) ** 2
    return sum(squares, axis, keepdims=keepdims) / (_count(x, axis) - correction)


def std(x: Symbol, axis: Any = None, *, correction: float = 0, keepdims: bool = False) -> Symbol:
    return apply("sqrt", var(x, axis, correction=correction, keepdims=keepdims))


def _first_extreme(op: str, x: Symbol, axis: int | None, keepdims: bool) -> Symbol:
    if axis is None:
        first = _first_extreme(op, reshape(x, -1), 0, False)
        return reshape(first, [1] * x.ndim) if keepdims else first
    (axis,) = axes_of(x, axis)
    count = x.shape[axis]
    positions = reshape(arange(count, dtype="int32"), (count, *[1] * (x.ndim - axis - 1)))
    hits = (x == _reduce(op, x, axis, True)) | (x != x)  # as in NumPy, a NaN wins
    return astype(min(where(hits, positions, 2**31 - 1), axis, keepdims=keepdims), "int64")


def argmax(x: Symbol, axis: int | None = None, *, keepdims: bool = False) -> Symbol:
    return _first_extreme("max", x, axis, keepdims)


def argmin(x: Symbol, axis: int | None = None, *, keepdims: bool = False) -> Symbol:
    return _first_extreme("min", x, axis, keepdims)


def vecdot(a: Symbol, b: Symbol, *, axis: int = -1) -> Symbol:
    product = a * b
    return sum(product, axis, dtype=product.dtype)


def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Symbol:
    a, b = as_symbol(a), as_symbol(b)
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = axes_of(a, left), axes_of(b, right)
    if [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        raise ValueError(f"cannot contract axes {left} of {a.shape} with {right} of {b.shape}")
    shared = _count(a, left)
    a = permute_dims(a, [*(i for i in range(a.ndim) if i not in left), *left])
    b = permute_dims(b, [*right, *(i for i in range(b.ndim) if i not in right)])
    product = matmul(reshape(a, (-1, shared)), reshape(b, (shared, -1)))
    return reshape(product, a.shape[: a.ndim - len(left)] + b.shape[len(right) :])


def matmul(a: Operand, b: Operand) -> Symbol:
    kind, _ = common_kind(a, b)
    a, b = as_symbol(a, kind), as_symbol(b, kind)
    if b.ndim == 1:
        return squeeze(matmul(a, reshape(b, (-1, 1))), -1)
    if a.ndim == 1:
        return squeeze(matmul(reshape(a, (1, -1)), b), -2)
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if b.ndim > 2 else a.shape[:-2]
    return Symbol("matmul", (a, b), (*stack, a.shape[-2], b.shape[-1]), kind)
