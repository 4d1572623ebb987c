"""Elementwise functions. Those that the graph lacks are written in terms of those it has."""

import math
from collections.abc import Callable

from arraynet.compiler import graph
from arraynet.compiler.symbols import (
    Operand,
    Symbol,
    as_symbol,
    common_kind,
    common_shape,
    elementwise,
    power,
)

_DIRECT = sorted(graph.ELEMENTWISE - {"astype", "erf", "pow", "where"})
__all__ = [  # noqa: PLE0604, RUF100
    *_DIRECT,
    *("bitwise_invert", "clip", "cosh", "greater", "greater_equal", "isfinite", "isinf", "isnan"),
    *("log2", "log10", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor"),
    *("positive", "pow", "reciprocal", "sign", "sinh", "square", "tan", "where"),
    *("acosh", "asinh", "atanh", "hypot"),
]


def apply(op: str, *operands: Operand) -> Symbol:
    """Unlike an operator, a function gives an array even if all its arguments are numbers."""
    return as_symbol(elementwise(op, *operands))


def _function(op: str) -> Callable[..., Symbol]:
    return lambda *operands: apply(op, *operands)


globals().update({op: _function(op) for op in _DIRECT})


def where(condition: Operand, a: Operand, b: Operand) -> Symbol:
    kind, _ = common_kind(a, b)
    inputs = as_symbol(condition, "bool"), as_symbol(a, kind), as_symbol(b, kind)
    return Symbol("where", inputs, common_shape(*inputs), kind)


def pow(base: Operand, exponent: Operand) -> Symbol:
    return as_symbol(power(base, exponent))


def greater(a: Operand, b: Operand) -> Symbol:
    return apply("less", b, a)


def greater_equal(a: Operand, b: Operand) -> Symbol:
    return apply("less_equal", b, a)


def logical_and(a: Operand, b: Operand) -> Symbol:
    return as_symbol(a, "bool") & as_symbol(b, "bool")


def logical_or(a: Operand, b: Operand) -> Symbol:
    return as_symbol(a, "bool") | as_symbol(b, "bool")


def logical_xor(a: Operand, b: Operand) -> Symbol:
    return as_symbol(a, "bool") ^ as_symbol(b, "bool")


def logical_not(x: Operand) -> Symbol:
    return ~as_symbol(x, "bool")


def bitwise_invert(x: Operand) -> Symbol:
    return ~as_symbol(x)


def isnan(x: Operand) -> Symbol:
    return apply("not_equal", x, x)


def isinf(x: Operand) -> Symbol:
    return apply("equal", apply("abs", x), math.inf)


def isfinite(x: Operand) -> Symbol:
    return apply("abs", x) < math.inf


def positive(x: Operand) -> Symbol:
    return as_symbol(x)


def square(x: Operand) -> Symbol:
    return apply("multiply", x, x)


def reciprocal(x: Operand) -> Symbol:
    return apply("divide", 1, x)


def sign(x: Operand) -> Symbol:
    x = as_symbol(x)
    # Rounding leaves 0 and NaN as they are, and has no slope.
    return where(x > 0, 1, where(x < 0, -1, apply("trunc", x)))


def clip(x: Operand, min: Operand = None, max: Operand = None) -> Symbol:
    x = as_symbol(x) if min is None else apply("maximum", x, min)
    return x if max is None else apply("minimum", x, max)


def log2(x: Operand) -> Symbol:
    return apply("log", x) / math.log(2)


def log10(x: Operand) -> Symbol:
    return apply("log", x) / math.log(10)


def logaddexp(a: Operand, b: Operand) -> Symbol:
    # Equal infinities have no difference.
    gap = where(apply("equal", a, b), 0, abs(apply("subtract", a, b)))
    return apply("maximum", a, b) + apply("log1p", apply("exp", -gap))


def sinh(x: Operand) -> Symbol:
    return (apply("expm1", x) - apply("expm1", -x)) / 2


def cosh(x: Operand) -> Symbol:
    return (apply("exp", x) + apply("exp", -x)) / 2


def tan(x: Operand) -> Symbol:
    return apply("sin", x) / apply("cos", x)


def asinh(x: Operand) -> Symbol:
    sign = where(apply("less", x, 0), -1, as_symbol(1, common_kind(x, 1.0)[0]))
    size = sign * x  # unlike abs, this keeps the slope at 0
    return sign * apply("log1p", size + size * (size / (1 + hypot(size, 1))))


def acosh(x: Operand) -> Symbol:
    return apply("log1p", x - 1 + apply("sqrt", x - 1) * apply("sqrt", x + 1))


def atanh(x: Operand) -> Symbol:
    return (apply("log1p", x) - apply("log1p", -x)) / 2


def hypot(a: Operand, b: Operand) -> Symbol:
    kind, _ = common_kind(a, b, 1.0)
    a, b = as_symbol(a, kind), as_symbol(b, kind)
    # Scaled, so that the squares neither overflow nor vanish.
    largest = apply("maximum", apply("abs", a), apply("abs", b))
    scale = where((largest > 0) & (largest < math.inf), largest, 1)
    return scale * apply("sqrt", square(a / scale) + square(b / scale))
