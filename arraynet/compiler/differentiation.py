"""Reverse-mode differentiation of traced formulas.

Its rules are formulas too, so they run in any array library and can be traced in turn. At kinks
they follow PyTorch: `abs` has slope 0 at 0, and equal maxima or minima share the gradient evenly.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from arraynet import primitives
from arraynet.arrays import Array, Arrays, Namespace, Place, Shape, dtype_name
from arraynet.compiler.evaluation import dtype_at, evaluate, reversed_axes
from arraynet.compiler.graph import ROUNDINGS
from arraynet.compiler.symbols import Symbol, as_symbol, kind_of
from arraynet.compiler.tracing import TRACED, ancestry
from arraynet.ops import as_matrix, column_sum


class Tape:
    """Traces formulas on stand-ins for the arrays of one place, and works out their gradients."""

    place = TRACED

    def __init__(self, home: Place) -> None:
        self._home = home
        # If the arrays are symbols already, each result is its own value.
        self._is_nested = home.xp is TRACED.xp
        self._watched: set[int] = set()
        self._values: dict[int, Array] = {}

    def watch(self, array: Array) -> Symbol:
        if self._is_nested:
            # A symbol of its own tells this use of the array from any other.
            symbol = Symbol("reshape", (as_symbol(array),), array.shape, array.kind)
        else:
            symbol = Symbol("input", (), tuple(array.shape), kind_of(dtype_name(array)))
        self._values[symbol.serial] = array
        self._watched.add(symbol.serial)
        return symbol

    def values(self, results: Arrays) -> Arrays:
        symbols = {name: as_symbol(result) for name, result in results.items()}
        for symbol in () if self._is_nested else ancestry(symbols):
            if symbol.serial not in self._values:
                operands = [self._value(x) for x in symbol.inputs]
                self._values[symbol.serial] = evaluate(symbol, operands, self._home)
        return {name: self._value(symbol) for name, symbol in symbols.items()}

    def gradients(self, output: Array, d_output: Array, watched: Arrays) -> Arrays:
        output, xp = as_symbol(output), self._home.xp
        varying = {symbol.serial for symbol in watched.values()}
        steps = []
        for symbol in ancestry({"": output}, stop=self._watched):
            is_smooth = symbol.kind.startswith("float") and symbol.op not in ROUNDINGS
            depends = any(x.serial in varying for x in symbol.inputs)
            if is_smooth and depends and symbol.serial not in self._watched:
                varying.add(symbol.serial)
                steps.append(symbol)
        grads = {output.serial: d_output}
        for symbol in reversed(steps):
            if (g := grads.pop(symbol.serial, None)) is None:
                continue
            values = [self._value(x) for x in (*symbol.inputs, symbol)]
            for position, x in enumerate(symbol.inputs):
                if x.serial in varying:
                    part = _operand_gradient(symbol, position, g, values, self._home)
                    grads[x.serial] = grads[x.serial] + part if x.serial in grads else part
        return {
            name: grads[x.serial] if x.serial in grads else xp.zeros_like(self._value(x))
            for name, x in watched.items()
        }

    def _value(self, symbol: Symbol) -> Array:
        if self._is_nested and symbol.serial not in self._watched:
            return as_symbol(symbol)
        return self._values[symbol.serial]


def _wins(a: Array, b: Array, xp: Namespace, dtype: Any) -> Array:
    return 0.5 * (xp.astype(a > b, dtype) + xp.astype(a >= b, dtype))


# The slope of `y` with respect to each operand, from `xp`, the operands and `y`.
_SLOPES: dict[str, Sequence[Callable[..., Array]]] = {
    "exp": [lambda xp, x, y: y],
    "expm1": [lambda xp, x, y: xp.exp(x)],
    "log": [lambda xp, x, y: 1 / x],
    "log1p": [lambda xp, x, y: 1 / (1 + x)],
    "tanh": [lambda xp, x, y: 1 - y * y],
    "sqrt": [lambda xp, x, y: 0.5 / y],
    "sin": [lambda xp, x, y: xp.cos(x)],
    "cos": [lambda xp, x, y: -xp.sin(x)],
    "erf": [lambda xp, x, y: xp.exp(-x * x) * (2 / math.sqrt(math.pi))],
    "abs": [lambda xp, x, y: xp.astype(x > 0, x.dtype) - xp.astype(x < 0, x.dtype)],
    "multiply": [lambda xp, a, b, y: b, lambda xp, a, b, y: a],
    "divide": [lambda xp, a, b, y: 1 / b, lambda xp, a, b, y: -y / b],
    "pow": [
        lambda xp, a, b, y: xp.where(b == 0, 0.0, b * xp.pow(a, b - 1)),
        lambda xp, a, b, y: xp.where(y == 0, 0.0, y * xp.log(a)),
    ],
    "maximum": [
        lambda xp, a, b, y: _wins(a, b, xp, y.dtype),
        lambda xp, a, b, y: _wins(b, a, xp, y.dtype),
    ],
    "minimum": [
        lambda xp, a, b, y: _wins(b, a, xp, y.dtype),
        lambda xp, a, b, y: _wins(a, b, xp, y.dtype),
    ],
}
_BOUNDED = ("tanh", "erf", "abs", "maximum", "minimum")


def _operand_gradient(
    symbol: Symbol, position: int, g: Array, values: Sequence[Array], place: Place
) -> Array:
    """What the gradient `g` of `symbol` gives one operand. `values` ends with that of `symbol`."""
    xp, op, attr, operand = place.xp, symbol.op, symbol.attr, symbol.inputs[position]
    shape = operand.shape
    if op in _SLOPES:
        slope = _SLOPES[op][position](xp, *values)
        # No gradient stays none, even at an infinite slope: think of a branch that `where` drops.
        is_finite = op in _BOUNDED or (op == "multiply" and symbol.inputs[1 - position].ndim == 0)
        return _summed_to(shape, g * slope if is_finite else xp.where(g == 0, g, g * slope), xp)
    match op:
        case "add" | "broadcast_to":
            return _summed_to(shape, g, xp)
        case "subtract":
            return -_summed_to(shape, g, xp) if position else _summed_to(shape, g, xp)
        case "negative":
            return -g
        case "where":
            branches = (g, 0.0) if position == 1 else (0.0, g)
            return _summed_to(shape, xp.where(values[0], *branches), xp)
        case "astype":
            return xp.astype(g, dtype_at(place, operand.kind))
        case "reshape":
            return xp.reshape(g, shape)
        case "permute_dims":
            return xp.permute_dims(g, tuple(attr.index(axis) for axis in range(len(attr))))
        case "slice":
            return _unsliced(g, attr, shape, xp)
        case "concat":
            start = sum(x.shape[attr] for x in symbol.inputs[:position])
            return g[(*[slice(None)] * attr, slice(start, start + shape[attr]), ...)]
        case "pad":
            return g[tuple(slice(a, a + size) for (a, _), size in zip(attr, shape, strict=True))]
        case "windows":
            return primitives.overlap_add(g, shape[1:3], attr[1], xp)
        case "take":
            rows, count = xp.moveaxis(g, attr, 0), shape[attr]
            indices = xp.where(values[1] < 0, values[1] + count, values[1])
            return xp.moveaxis(primitives.scatter_add(rows, indices, count, xp), 0, attr)
        case "scatter_add":
            return xp.take(g, values[1], axis=0)
        case "matmul":
            return _product_gradient(position, g, values[0], values[1], xp)
    kept = tuple(1 if axis in attr else size for axis, size in enumerate(shape))
    g = xp.reshape(g, kept)
    if op == "sum":
        return xp.broadcast_to(g, shape)
    assert op in ("max", "min"), op
    hits = xp.astype(values[0] == xp.reshape(values[1], kept), g.dtype)
    return hits * (g / xp.sum(hits, axis=attr, keepdims=True))


def _summed_to(shape: Shape, g: Array, xp: Namespace) -> Array:
    """The transpose of broadcasting from `shape`."""
    padded = (1,) * (g.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != g.shape[axis])
    if axes:
        is_column_sum = padded[-1] == g.shape[-1] == math.prod(shape)
        g = column_sum(g, xp) if is_column_sum else xp.sum(g, axis=axes)
    return xp.reshape(g, shape)


def _unsliced(g: Array, ranges: Sequence[range], shape: Shape, xp: Namespace) -> Array:
    """Zeros of this shape, with `g` at the positions in `ranges`."""
    g = xp.flip(g, axis=axes) if (axes := reversed_axes(ranges)) else g
    margins = []
    for axis, part in enumerate(ranges):
        first, last = sorted((part[0], part[-1]))
        margins.append((first, shape[axis] - 1 - last))
        if last - first >= len(part):
            gaps = [(0, abs(part.step) - 1 if i == axis + 1 else 0) for i in range(g.ndim + 1)]
            spread = primitives.pad(xp.expand_dims(g, axis=axis + 1), gaps, 0.0, xp)
            g = xp.reshape(spread, (*g.shape[:axis], -1, *g.shape[axis + 1 :]))
            g = g[(*[slice(None)] * axis, slice(last - first + 1), ...)]
    return primitives.pad(g, margins, 0.0, xp)


def _product_gradient(position: int, g: Array, a: Array, b: Array, xp: Namespace) -> Array:
    if position == 0:
        return _summed_to(tuple(a.shape), g @ xp.matrix_transpose(b), xp)
    if b.ndim == 2:  # one product, and not a stack of them that is then summed
        return as_matrix(a, xp).T @ as_matrix(g, xp)
    return _summed_to(tuple(b.shape), xp.matrix_transpose(a) @ g, xp)
