"""Recognises the formulas for which ONNX has one operation, which runtimes run much faster."""

import math
from collections.abc import Mapping
from itertools import permutations
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx

from arraynet.arrays import HOST, Array, Shape
from arraynet.compiler.symbols import Symbol
from arraynet.formats.onnx.operations import Translation, Value
from arraynet.formats.onnx.writer import Tensor, integers

Pattern: TypeAlias = Any
"""An operation and its operands, a number, or a name. A name in capitals matches only constants."""
Found: TypeAlias = dict[str, Symbol]

_COMMUTATIVE = ("add", "multiply", "maximum")
_WINDOW_AXES = (3, 4)

_RELU = ("maximum", "x", 0.0)
_LEAKY_RELU = ("where", ("less", 0.0, "x"), "x", ("multiply", "SLOPE", "x"))
_SIGMOID = ("divide", 1.0, ("add", 1.0, ("exp", ("negative", "x"))))
_ERF = ("erf", ("multiply", "x", math.sqrt(0.5)))
_GELU = ("multiply", "x", ("add", 0.5, ("multiply", 0.5, _ERF)))
_POWERS = ("exp", ("subtract", "x", ("row_max", "x")))
_SOFTMAX = ("divide", _POWERS, ("row_sum", _POWERS))
_CENTRED = ("subtract", "x", ("row_mean", "x"))
_DEVIATION = ("sqrt", ("add", ("row_mean", ("multiply", _CENTRED, _CENTRED)), "EPS"))
_UNIT = ("multiply", _CENTRED, ("divide", 1.0, _DEVIATION))
_LAYER_NORM = ("add", ("multiply", "GAMMA", _UNIT), "BETA")


def translate(outputs: Mapping[int, Symbol], shape: Shape, dtype: Any) -> onnx.ModelProto:
    """The model for samples of this shape and dtype, given its output at two batch sizes."""
    graph = _Recogniser(outputs, dtype)
    for symbol in graph.symbols:
        if symbol.serial not in graph.values:
            graph.values[symbol.serial] = graph.recognised(symbol) or graph.direct(symbol)
    y = graph.symbols[-1]
    sizes = ["batch" if i in graph.free_axes[y.serial] else n for i, n in enumerate(y.shape)]
    return graph.writer.model(graph.plain(y), (dtype, ["batch", *shape]), (y.dtype, sizes))


class _Product(NamedTuple):
    """`source @ weight + bias`, into which later scales and shifts of the columns are folded."""

    source: Tensor
    weight: Array
    bias: Array
    ndim: int
    """That of the source."""
    convolution: dict[str, Any] | None = None
    image: Shape | None = None


class _Recogniser(Translation):
    def __init__(self, outputs: Mapping[int, Symbol], input_dtype: Any) -> None:
        super().__init__(outputs, input_dtype)
        self._products: dict[int, _Product] = {}

    def recognised(self, symbol: Symbol) -> Value | None:
        if not symbol.kind.startswith("float"):
            return None
        if product := self._new_product(symbol) or self._folded_product(symbol):
            self._products[symbol.serial] = product
            if symbol.op != "reshape":
                return self._write_product(product, symbol.kind)
        if found := self._match(_RELU, symbol):
            return self.map("Relu", found["x"])
        if found := self._match(_SOFTMAX, symbol):
            return Value(self.writer.add("Softmax", self.plain(found["x"]), axis=-1))
        if symbol.op == "max":
            return self._pooled(symbol, "MaxPool")
        # ONNX Runtime has the rest in float32 only, or ONNX would round their settings to it.
        return self._in_float32(symbol) if symbol.kind == "float32" else None

    def _in_float32(self, symbol: Symbol) -> Value | None:
        for op, pattern in (("Sigmoid", _SIGMOID), ("Gelu", _GELU)):
            if found := self._match(pattern, symbol):
                return self.map(op, found["x"])
        if (found := self._match(_LEAKY_RELU, symbol)) and found["SLOPE"].ndim == 0:
            return self.map("LeakyRelu", found["x"], alpha=self._number(found["SLOPE"]))
        if (found := self._match(_LAYER_NORM, symbol)) and found["EPS"].ndim == 0:
            x, gamma, beta = found["x"], found["GAMMA"], found["BETA"]
            if gamma.shape == beta.shape == x.shape[-1:]:
                operands, eps = map(self.plain, (x, gamma, beta)), self._number(found["EPS"])
                return Value(self.writer.add("LayerNormalization", *operands, epsilon=eps))
        if (total := self._total_of_mean(symbol)) is not None:
            (x,) = total.inputs
            if total.shape != symbol.shape:
                return None
            if total.attr == (1, 2) and self.is_planar(x):
                means = self.writer.add("GlobalAveragePool", self.planes(x))
                return Value(self.writer.add("Flatten", means))
            return self._pooled(total, "AveragePool")
        return None

    def _pooled(self, reduction: Symbol, op: str) -> Value | None:
        (parts,) = reduction.inputs
        if parts.op != "windows" or reduction.attr != _WINDOW_AXES:
            return None
        size, stride = parts.attr
        pooled = self.writer.add(
            op, self.planes(parts.inputs[0]), kernel_shape=size, strides=stride
        )
        return Value(pooled, reduction.shape)

    def _new_product(self, symbol: Symbol) -> _Product | None:
        if symbol.op != "matmul":
            return None
        left, right = symbol.inputs
        if right.ndim != 2 or (weight := self.constants.get(right.serial)) is None:
            return None
        bias, parts = np.zeros(right.shape[1]), _unreshaped(left)
        is_patches = parts.op == "windows" and math.prod(parts.shape[3:]) == right.shape[0]
        if is_patches and symbol.kind == "float32":
            x, margins = self._unpadded(parts.inputs[0])
            settings = {"kernel_shape": parts.attr[0], "strides": parts.attr[1], "pads": margins}
            image = (*parts.shape[:3], right.shape[1])
            return _Product(self.planes(x), weight, bias, left.ndim, settings, image)
        tensor, images = self.values[left.serial]
        if images and left.shape == (images[0], right.shape[0]):
            # Reordering the weight's rows saves a transpose of the flattened images.
            planar = weight.reshape(*images[1:], -1).transpose(2, 0, 1, 3).reshape(right.shape)
            return _Product(self.writer.add("Flatten", tensor), planar, bias, 2)
        return _Product(self.plain(left), weight, bias, left.ndim)

    def _unpadded(self, x: Symbol) -> tuple[Symbol, list[int]]:
        """The images, and the zeros around them in ONNX's order."""
        if x.op == "pad" and x.attr[0] == x.attr[3] == (0, 0) and self._is(x.inputs[1], 0.0):
            return x.inputs[0], integers(x.attr[1:3]).T.ravel().tolist()
        return x, [0] * 4

    def _folded_product(self, symbol: Symbol) -> _Product | None:
        """The product that `symbol` reshapes, or scales or shifts column by column."""
        for x, *others in permutations(symbol.inputs) if len(symbol.inputs) in (1, 2) else ():
            product = self._products.get(x.serial)
            if product is None or self.uses[x.serial] > 1 or x.shape[-1:] != symbol.shape[-1:]:
                continue
            if symbol.op == "reshape":
                return product if product.convolution else None
            if not others or others[0].ndim > 1 or others[0].serial not in self.constants:
                continue
            c, weight, bias = self.constants[others[0].serial], product.weight, product.bias
            with HOST.active():
                match symbol.op, x is symbol.inputs[0]:
                    case ("add", _) | ("subtract", True):
                        bias = bias + (c if symbol.op == "add" else -c)
                    case "multiply", _:
                        weight, bias = weight * c.astype(np.float64), bias * c
                    case _:
                        return None
            if max(np.abs(weight).max(), np.abs(bias).max()) <= np.finfo(symbol.kind).max:
                return product._replace(weight=weight, bias=bias)
        return None

    def _write_product(self, product: _Product, kind: str) -> Value:
        add, weight, bias = self.writer.add, product.weight.astype(kind), product.bias.astype(kind)
        if settings := product.convolution:
            kernel = weight.reshape(*settings["kernel_shape"], -1, bias.size).transpose(3, 2, 0, 1)
            return Value(add("Conv", product.source, kernel, bias, **settings), product.image)
        if product.ndim == 2:
            return Value(add("Gemm", product.source, weight, bias))
        result = add("MatMul", product.source, weight)
        return Value(add("Add", result, bias) if bias.any() else result)

    def _match(self, pattern: Pattern, symbol: Symbol, found: Found | None = None) -> Found | None:
        """The symbols that the pattern's names stand for, together with those in `found`."""
        found = found or {}
        if isinstance(pattern, float):
            return found if self._is(symbol, pattern) else None
        if isinstance(pattern, str):
            fits = found.get(pattern, symbol) is symbol
            is_known = pattern.islower() or symbol.serial in self.constants
            return found | {pattern: symbol} if fits and is_known else None
        op, *parts = pattern
        operands = self._operands(op, symbol)
        if len(operands) != len(parts):
            return None
        for order in permutations(operands) if op in _COMMUTATIVE else [operands]:
            attempt: Found | None = found
            for part, operand in zip(parts, order, strict=True):
                attempt = None if attempt is None else self._match(part, operand, attempt)
            if attempt is not None:
                return attempt
        return None

    def _operands(self, op: str, symbol: Symbol) -> tuple[Symbol, ...]:
        """None unless `symbol` is an `op`. A "row_" one reduces the last axis, and keeps it."""
        if not op.startswith("row_"):
            return symbol.inputs if symbol.op == op else ()
        reduction = self._total_of_mean(symbol) if op == "row_mean" else _unreshaped(symbol)
        if reduction is None or reduction.op != ("max" if op == "row_max" else "sum"):
            return ()
        (x,) = reduction.inputs
        return (x,) if (reduction.attr, symbol.shape) == ((x.ndim - 1,), (*x.shape[:-1], 1)) else ()

    def _total_of_mean(self, symbol: Symbol) -> Symbol | None:
        """If `symbol` is a mean, the sum that it divides."""
        if symbol.op == "divide" and (total := _unreshaped(symbol.inputs[0])).op == "sum":
            return total if self._is(symbol.inputs[1], total.inputs[0].size / total.size) else None
        return None

    def _is(self, symbol: Symbol, number: float) -> bool:
        constant = self.constants.get(symbol.serial)
        return constant is not None and constant.ndim == 0 and bool(constant == number)

    def _number(self, symbol: Symbol) -> float:
        return float(self.constants[symbol.serial])


def _unreshaped(symbol: Symbol) -> Symbol:
    while symbol.op == "reshape":
        (symbol,) = symbol.inputs
    return symbol
