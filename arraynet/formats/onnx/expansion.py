"""Rewrites the operations that ONNX or ONNX Runtime lacks in terms of those that they have."""

import numpy as np

from arraynet.arrays import Array
from arraynet.compiler.symbols import Symbol
from arraynet.compiler.tracing import TRACED, ancestry
from arraynet.primitives import polynomial_erf

xp = TRACED.xp


def expanded(output: Symbol) -> Symbol:
    for _ in range(2):  # the form of erf holds operations that need expanding in turn
        new: dict[int, Symbol] = {}
        for old in ancestry({"": output}):
            inputs = tuple(new[x.serial] for x in old.inputs)
            new[old.serial] = _expand(Symbol(old.op, inputs, old.shape, old.kind, old.attr))
        output = new[output.serial]
    return output


def _expand(symbol: Symbol) -> Array:
    match symbol.op, symbol.inputs:
        case "erf", [x] if x.kind == "float64":
            return polynomial_erf(x, xp)
        # Kahan's forms, in which the rounding error of `u` cancels.
        case "expm1", [x]:
            u = xp.exp(x)
            return xp.where(u == 1, x, xp.where(abs(x) < 1, (u - 1) * (x / xp.log(u)), u - 1))
        case "log1p", [x]:
            u = 1 + x
            return xp.where(u == 1, x, xp.log(u) * xp.where(abs(x) < 1, x / (u - 1), 1))
        case "trunc", [x]:
            return xp.where(x < 0, xp.ceil(x), xp.floor(x))
        case "not_equal", [a, b]:
            return ~(a == b)
        case "where", [condition, a, b] if a.kind == "bool":
            return (condition & a) | (~condition & b)
        # ONNX shifts only unsigned values. In two halves, each power of two fits the dtype.
        case "bitwise_left_shift", [x, bits]:
            return x * _two_to_the(bits // 2) * _two_to_the(bits - bits // 2)
        case "bitwise_right_shift", [x, bits]:
            return x // _two_to_the(bits // 2) // _two_to_the(bits - bits // 2)
    return symbol


def _two_to_the(bits: Symbol) -> Array:
    return xp.asarray((2 ** np.arange(33)).astype(bits.kind))[bits]
