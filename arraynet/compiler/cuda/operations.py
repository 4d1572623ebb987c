"""Each elementwise operation as a C++ expression, with NumPy's meaning."""

from collections.abc import Sequence

import numpy as np

OPERATIONS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "multiply_add": "fma{f}({0}, {1}, {2})",
    "negative": "-{0}",
    "abs": "fabs{f}({0})",
    "pow": "pow{f}({0}, {1})",
    "round": "rint{f}({0})",
    # Either operand may be NaN, and then so is the result.
    "maximum": "{0} < {1} || {1} != {1} ? {1} : {0}",
    "minimum": "{1} < {0} || {1} != {1} ? {1} : {0}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "where": "{0} ? {1} : {2}",
    "astype": "{0}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    **{op: op + "{f}({0})" for op in ("exp", "expm1", "log", "log1p", "tanh", "sqrt", "erf")},
    **{op: op + "{f}({0})" for op in ("sin", "cos", "floor", "ceil", "trunc")},
}
"""`{f}` is the suffix of a function of float32 values."""

_ROUNDED_UP = "({0} % {1} != 0 && ({0} ^ {1}) < 0)"
# Signed overflow is undefined in C++, and the random stream relies on its wrapping round.
WHOLE_OPERATIONS = {
    "add": "{U}({0}) + {U}({1})",
    "subtract": "{U}({0}) - {U}({1})",
    "multiply": "{U}({0}) * {U}({1})",
    "negative": "{U}(0) - {U}({0})",
    "abs": "{0} < 0 ? {U}(0) - {U}({0}) : {U}({0})",
    "bitwise_left_shift": "{U}({1}) < 8 * sizeof({0}) ? {U}({0}) << {1} : 0",
    "bitwise_right_shift": "{U}({1}) < 8 * sizeof({0}) ? {0} >> {1} : -({0} < 0)",
    "floor_divide": "{1} == 0 || {1} == -1 ? {U}({0}) * {U}({1}) : {0} / {1} - " + _ROUNDED_UP,
    "remainder": "{1} == 0 || {1} == -1 ? 0 : {0} % {1} + {1} * " + _ROUNDED_UP,
}
"""Those that differ for integers, or exist only for them. `{U}` is the unsigned type."""


def expression(op: str, dtype: str, operands: Sequence[str]) -> str:
    """The operands are names of variables, and `dtype` is that of the result."""
    is_whole = dtype.startswith("int") and op in WHOLE_OPERATIONS
    form = (WHOLE_OPERATIONS if is_whole else OPERATIONS)[op]
    return f"{dtype}({form.format(*operands, f='f' * (dtype == 'float32'), U='u' + dtype)})"


def literal(value: int, dtype: str) -> str:
    # The lowest int64 has no decimal form: C++ negates a number that is already too large.
    return f"{dtype}({int(value)}LL)" if value > -(2**63) else f"{dtype}(int64(1ULL << 63))"


def neutral(combine: str, dtype: str) -> str:
    """The total of no terms."""
    if combine == "add":
        return "0"
    if dtype == "bool":
        return literal(combine == "minimum", dtype)
    if dtype.startswith("float"):
        return "infinity()" if combine == "minimum" else "-infinity()"
    limits = np.iinfo(dtype)
    return literal(limits.max if combine == "minimum" else limits.min, dtype)
