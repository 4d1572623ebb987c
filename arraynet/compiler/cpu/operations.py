"""Each elementwise operation, with NumPy's meaning. None may trap, whatever a spare lane holds."""

import operator
from collections.abc import Callable

from arraynet.compiler.cpu import elementary
from arraynet.compiler.cpu.ir import BITS, Value


def astype(x: Value, kind: str, *, signed: bool = True) -> Value:
    if kind == x.kind:
        return x
    if kind == "i1":
        return x.differs(0)
    to_real, widens = kind in ("float", "double"), BITS[kind] > BITS[x.kind]
    if x.kind == "i1":
        return x.f.constant(0, kind, x.lanes).unless(x, 1)
    if x.is_real and to_real:
        return x.convert("fpext" if widens else "fptrunc", kind)
    if x.is_real:
        return x.f.value(kind, x.lanes, f"freeze {x.convert('fptosi', kind)}")
    if to_real:
        return x.convert("sitofp" if signed else "uitofp", kind)
    return x.convert(("sext" if signed else "zext") if widens else "trunc", kind)


def maximum(a: Value, b: Value, *, b_is_number: bool = False) -> Value:
    return _keeping_nan(a.unless(a < b, b), b, b_is_number)


def minimum(a: Value, b: Value, *, b_is_number: bool = False) -> Value:
    return _keeping_nan(a.unless(b < a, b), b, b_is_number)


def _keeping_nan(choice: Value, b: Value, b_is_number: bool) -> Value:
    return choice if b_is_number or not b.is_real else choice.unless(b.differs(b), b)


def _abs(x: Value) -> Value:
    return x.intrinsic("fabs") if x.is_real else x.unless(x < 0, -x)


def _floor_divide(a: Value, b: Value) -> Value:
    safe = b.unless(b.equals(0) | b.equals(-1), 1)
    quotient = a.op("sdiv", safe)
    rounded_up = (quotient * safe).differs(a) & ((a ^ safe) < 0)
    return quotient.unless(rounded_up, quotient - 1).unless(b.equals(-1), -a).unless(b.equals(0), 0)


def _shift(a: Value, b: Value, op: str, beyond: Value) -> Value:
    return beyond.unless(b.compare("ult", BITS[a.kind]), a.op(op, b))


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda x, *others: x.intrinsic(name, *others)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "multiply_add": Value.times_plus,
    "negative": operator.neg,
    "abs": _abs,
    "maximum": maximum,
    "minimum": minimum,
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: (a - _floor_divide(a, b) * b).unless(b.equals(0), 0),
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "where": lambda condition, a, b: b.unless(condition, a),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_left_shift": lambda a, b: _shift(a, b, "shl", a.like(0)),
    "bitwise_right_shift": lambda a, b: _shift(a, b, "ashr", a >> (BITS[a.kind] - 1)),
    "round": _intrinsic("rint"),
    **{op: _intrinsic(op) for op in ("sqrt", "sin", "cos", "pow", "floor", "ceil", "trunc")},
    **{op: getattr(elementary, op) for op in ("exp", "expm1", "log", "log1p", "tanh", "erf")},
}
