"""Carrying out traced operations in any array library."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arraynet import primitives
from arraynet.arrays import Array, Place
from arraynet.compiler.graph import ELEMENTWISE, REDUCTIONS
from arraynet.compiler.symbols import Symbol

_NARROWER = {"int64": "int32", "float64": "float32"}


def dtype_at(place: Place, kind: str) -> Any:
    """The dtype of this name or, on a device without 64-bit types, the nearest."""
    narrow = kind in _NARROWER and not place.has_dtype(kind)
    return getattr(place.xp, _NARROWER[kind] if narrow else kind)


def evaluate(symbol: Symbol, operands: Sequence[Array], place: Place) -> Array:
    """The value of a symbol other than an input, given those of the symbols that it is made of."""
    (xp, device), op, attr, shape = place, symbol.op, symbol.attr, symbol.shape
    match op:
        case "number" | "literal":
            return xp.full((), attr, dtype=dtype_at(place, symbol.kind), device=device)
        case "table":
            table = np.frombuffer(attr, symbol.kind).reshape(shape).copy()
            return xp.asarray(table, dtype=dtype_at(place, symbol.kind), device=device)
        case "arange":
            return xp.arange(shape[0], dtype=xp.int32, device=device)
        case "astype":
            return xp.astype(operands[0], dtype_at(place, symbol.kind), copy=False)
        case "erf":
            return primitives.erf(operands[0], xp)
        case "reshape" | "broadcast_to":
            return getattr(xp, op)(operands[0], shape)
        case "permute_dims":
            return xp.permute_dims(operands[0], attr)
        case "slice":
            forward = [part if part.step > 0 else part[::-1] for part in attr]
            x = operands[0][tuple(slice(part[0], part[-1] + 1, part.step) for part in forward)]
            # PyTorch has no negative steps.
            return xp.flip(x, axis=axes) if (axes := reversed_axes(attr)) else x
        case "concat":
            return xp.concat(list(operands), axis=attr)
        case "pad":
            return primitives.pad(operands[0], attr, pad_fill(symbol), xp)
        case "windows":
            return primitives.windows(operands[0], attr[0], attr[1], xp)
        case "take":
            return xp.take(*operands, axis=attr)
        case "scatter_add":
            return primitives.scatter_add(operands[0], operands[1], shape[0], xp)
        case "sum":
            return xp.sum(operands[0], axis=attr, dtype=operands[0].dtype)
    if op in REDUCTIONS:
        return getattr(xp, op)(operands[0], axis=attr)
    assert op in ELEMENTWISE or op == "matmul", op
    return getattr(xp, op)(*operands)


def reversed_axes(ranges: Sequence[range]) -> tuple[int, ...]:
    return tuple(axis for axis, part in enumerate(ranges) if part.step < 0)


def pad_fill(symbol: Symbol) -> Any:
    """The Python number with which a "pad" symbol fills."""
    fill = symbol.inputs[1]
    return np.frombuffer(fill.attr, fill.kind).item() if fill.op == "table" else fill.attr
