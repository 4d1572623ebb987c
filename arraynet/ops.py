"""Small formulas that layers and losses share, and that the Array API lacks."""

from math import prod

from array_api_compat import device

from arraynet.arrays import Array, Namespace, Scalar

_LONGEST_SUM = 4096


def larger(a: Scalar, b: Scalar) -> Scalar:
    """`max(a, b)` without a branch, so that it can be traced."""
    return a * (a >= b) + b * (a < b)


def one_hot(labels: Array, classes: int, dtype: object, xp: Namespace) -> Array:
    indices = xp.arange(classes, dtype=labels.dtype, device=device(labels))
    return xp.astype(labels[..., None] == indices, dtype)


def sigmoid(x: Array, xp: Namespace) -> Array:
    """`1 / (1 + exp(-x))`. Where `exp` overflows, this gives the right limit of zero."""
    return 1 / (1 + xp.exp(-x))


def softmax(x: Array, xp: Namespace) -> Array:
    powers = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return powers / xp.sum(powers, axis=-1, keepdims=True)


def as_matrix(x: Array, xp: Namespace) -> Array:
    """Merge every axis but the last."""
    return x if x.ndim == 2 else xp.reshape(x, (prod(x.shape[:-1]), x.shape[-1]))


def column_sum(x: Array, xp: Namespace) -> Array:
    """The sum over every axis but the last, accurate however many rows there are."""
    while x.ndim > 2:
        x = xp.sum(x, axis=-2) if x.shape[-2] <= _LONGEST_SUM else as_matrix(x, xp)
    rows = x.shape[0]
    if rows <= _LONGEST_SUM:
        return xp.sum(x, axis=0)
    # Libraries add rows one at a time, and a long float32 total stops taking in small terms.
    whole = rows - rows % _LONGEST_SUM
    total = column_sum(xp.reshape(x[:whole, :], (-1, _LONGEST_SUM, x.shape[1])), xp)
    return total if whole == rows else total + xp.sum(x[whole:, :], axis=0)


def row_mean(x: Array, xp: Namespace) -> Array:
    """The mean over every axis but the first."""
    return xp.mean(x, axis=tuple(range(1, x.ndim))) if x.ndim > 1 else x
