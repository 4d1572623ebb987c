"""Vector forms of exp, log and their relatives, good to a few units in the last place.

The C library has only scalar ones. Subnormal numbers count as zero here, as in all kernels.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from arraynet.compiler.cpu.ir import Value
from arraynet.primitives import ERF_LIMIT, erf_coefficients

# ln 2 in two parts. The first is short, so that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058277e-4


class _Format(NamedTuple):
    whole: str
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int


_FORMATS = {"float": _Format("i32", 23, 127, 7, 5), "double": _Format("i64", 52, 1023, 13, 11)}


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, coefficient)
    return total


def _at_most(x: Value, limit: float) -> Value:
    return x.unless(x > limit, limit)  # NaN passes


def _reduced(x: Value) -> tuple[Value, Value]:
    """A whole `n` and a small `q` with `exp(x) = 2**n (1 + q)`."""
    form = _FORMATS[x.kind]
    # Adding this leaves the nearest whole number in the lowest bits.
    shift = x.like(1.5 * 2.0**form.fraction_bits)
    shifted = x.times_plus(1 / math.log(2), shift)
    n = shifted - shift
    r = n.times_plus(-_LN2_LOW, n.times_plus(-_LN2_HIGH, x))
    series = polynomial(r, [1 / math.factorial(k) for k in range(2, form.exp_terms + 1)])
    whole = shifted.convert("bitcast", form.whole) - shift.convert("bitcast", form.whole)
    return whole, series.times_plus(r * r, r)


def _two_to(n: Value, kind: str) -> Value:
    form = _FORMATS[kind]
    return ((n + form.bias) << form.fraction_bits).convert("bitcast", kind)


def _exp_parts(x: Value) -> tuple[Value, Value, Value]:
    limit = (_FORMATS[x.kind].bias + 2) * math.log(2)
    n, q = _reduced(_at_most(x.unless(x < -limit, -limit), limit))
    # Two factors, since one cannot reach the exponents that give zero and infinity.
    half = n >> 1
    return (q + 1) * _two_to(half, x.kind) * _two_to(n - half, x.kind), n, q


def exp(x: Value) -> Value:
    return _exp_parts(x)[0]


def expm1(x: Value) -> Value:
    power, n, q = _exp_parts(x)
    return (power - 1).unless(n.equals(0), q)


def tanh(x: Value) -> Value:
    n, q = _reduced(_at_most(x.intrinsic("fabs"), 20) * 2)
    scale = _two_to(n, x.kind)
    growth = q.times_plus(scale, scale - 1)
    return (growth / (growth + 2)).intrinsic("copysign", x)


def log(x: Value) -> Value:
    form = _FORMATS[x.kind]
    # x = 2**n m, with m between sqrt(1/2) and sqrt(2)
    lowest = x.like(math.sqrt(0.5)).convert("bitcast", form.whole)
    bits = x.convert("bitcast", form.whole)
    exponent = (bits - lowest) >> form.fraction_bits
    m = (bits - (exponent << form.fraction_bits)).convert("bitcast", x.kind)
    n = exponent.convert("trunc", "i32").convert("sitofp", x.kind)
    s = (m - 1) / (m + 1)
    log_m = s * polynomial(s * s, [2 / (2 * k + 1) for k in range(form.log_terms)])
    result = n.times_plus(_LN2_HIGH, n.times_plus(_LN2_LOW, log_m))
    result = result.unless(x.compare("ult", 0), math.nan).unless(x.equals(0), -math.inf)
    return result.unless(x.equals(math.inf), math.inf)


def log1p(x: Value) -> Value:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + lost.unless(lost.differs(lost), 0)


def erf(x: Value) -> Value:
    """By the fit of `primitives.polynomial_erf`."""
    a = _at_most(x.intrinsic("fabs"), ERF_LIMIT)
    u = x.like(2) - x.like(9) / (a + 3)
    total = polynomial(u, erf_coefficients(x.kind == "double")[::-1])
    return expm1(-a * (a + total)).intrinsic("copysign", x)
