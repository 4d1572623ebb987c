"""Each traced operation in ONNX, with the batch size left free."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from arraynet.arrays import HOST, Array, Shape
from arraynet.compiler.evaluation import evaluate
from arraynet.compiler.graph import ELEMENTWISE
from arraynet.compiler.symbols import Symbol
from arraynet.compiler.tracing import ancestry
from arraynet.formats.onnx.expansion import expanded
from arraynet.formats.onnx.writer import Tensor, Writer, element_type, integers
from arraynet.primitives import windows

_TO_PLANES, _FROM_PLANES = (0, 3, 1, 2), (0, 2, 3, 1)
# Other elementwise operations only take a capital.
_NAMES = {
    "negative": "Neg",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "remainder": "Mod",
    "less_equal": "LessOrEqual",
}


class Value(NamedTuple):
    tensor: Tensor
    image: Shape | None = None
    """If set, the tensor is the array reshaped to these images, and then made channels-first.

    ONNX convolves and pools only that way. Leaving results so until they must be turned back keeps
    transposes out of a chain of such layers, which a runtime can then fuse.
    """


class Translation:
    """The ONNX values of one trace. A second trace, of another batch size, shows what varies."""

    def __init__(self, outputs: Mapping[int, Symbol], input_dtype: Any) -> None:
        self.writer, self._input_dtype = Writer(), input_dtype
        (rows, output), (other_rows, other) = ((n, expanded(y)) for n, y in outputs.items())
        self.symbols, twins = ancestry({"": output}), ancestry({"": other})
        if len(self.symbols) != len(twins):
            raise _not_fixed()
        self._rows = rows
        self.free_axes = {
            symbol.serial: _free_axes(symbol, twin, rows, other_rows)
            for symbol, twin in zip(self.symbols, twins, strict=True)
        }
        self.uses = Counter(x.serial for symbol in self.symbols for x in symbol.inputs)
        self.values: dict[int, Value] = {}
        self.constants: dict[int, Array] = {}
        for symbol in self.symbols:
            known = all(x.serial in self.constants for x in symbol.inputs)
            if known and not self.free_axes[symbol.serial]:
                with HOST.active():
                    value = evaluate(
                        symbol, [self.constants[x.serial] for x in symbol.inputs], HOST
                    )
                self.constants[symbol.serial] = np.asarray(value)
                self.values[symbol.serial] = Value(np.asarray(value))

    def plain(self, symbol: Symbol) -> Tensor:
        """The tensor as the formulas see it."""
        tensor, image = self.values[symbol.serial]
        if image is None:
            return tensor
        tensor = self.writer.add("Transpose", tensor, perm=_FROM_PLANES)
        return tensor if image == symbol.shape else self._reshape(tensor, symbol)

    def planes(self, symbol: Symbol) -> Tensor:
        """The tensor with its last axis second: for images, channels-first."""
        if self.is_planar(symbol):
            return self.values[symbol.serial].tensor
        if (constant := self.constants.get(symbol.serial)) is None:
            return self.writer.add("Transpose", self.plain(symbol), perm=_TO_PLANES)
        return np.array(constant, ndmin=4).transpose(_TO_PLANES) if constant.ndim else constant

    def is_planar(self, symbol: Symbol) -> bool:
        return self.values[symbol.serial].image == symbol.shape

    def map(self, op: str, *operands: Symbol, **attributes: Any) -> Value:
        """An elementwise node, in whichever layout needs no transpose."""
        movable = all(x.ndim == 4 or x.serial in self.constants for x in operands)
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        if movable and len(shape) == 4 and any(map(self.is_planar, operands)):
            return Value(self.writer.add(op, *map(self.planes, operands), **attributes), shape)
        return Value(self.writer.add(op, *map(self.plain, operands), **attributes))

    def direct(self, symbol: Symbol) -> Value:
        """The symbol's own operation, whatever its neighbours are."""
        op, inputs = symbol.op, symbol.inputs
        if op == "astype":
            return self.map("Cast", *inputs, to=element_type(symbol.kind))
        if op.startswith("bitwise_"):
            name = op.removeprefix("bitwise_").capitalize()
            return self.map(name if symbol.kind == "bool" else f"Bitwise{name}", *inputs)
        if op in ELEMENTWISE and op != "floor_divide":
            return self.map(_NAMES.get(op, op.capitalize()), *inputs)
        if op == "reshape" and self.values[inputs[0].serial].image:
            return self.values[inputs[0].serial]
        return Value(self._node(symbol, *map(self.plain, inputs)))

    def _node(self, symbol: Symbol, *operands: Tensor) -> Tensor:
        add, attr = self.writer.add, symbol.attr
        match symbol.op:
            case "input":
                is_cast = self._input_dtype != symbol.dtype
                return add("Cast", "x", to=element_type(symbol.kind)) if is_cast else "x"
            case "arange":
                count = add("Cast", add("Squeeze", self._shape(symbol)), to=element_type("int32"))
                return add("Range", np.int32(0), count, np.int32(1))
            case "floor_divide":  # Div rounds toward zero
                return add("Div", add("Sub", operands[0], add("Mod", *operands)), operands[1])
            case "reshape":
                return self._reshape(operands[0], symbol)
            case "broadcast_to":
                return add("Expand", operands[0], self._shape(symbol))
            case "permute_dims":
                return add("Transpose", operands[0], perm=attr)
            case "slice":
                # A negative stop would count from the end.
                bounds = [
                    (part.start, part.stop if part.stop >= 0 else -(2**62), axis, part.step)
                    for axis, part in _cuts(symbol)
                ]
                return add("Slice", operands[0], *integers(bounds).T)
            case "concat":
                return add("Concat", *operands, axis=attr)
            case "pad":
                return add("Pad", operands[0], integers(attr).T.ravel(), operands[1])
            case "windows":
                _, height, width, channels = symbol.inputs[0].shape
                pixels = np.arange(height * width).reshape(1, height, width, 1)
                rows = add("Reshape", operands[0], integers([0, height * width, channels]))
                return add("Gather", rows, windows(pixels, attr[0], attr[1], np)[0, ..., 0], axis=1)
            case "take":
                return add("Gather", *operands, axis=attr)
            case "scatter_add":
                zeros = add("Expand", np.zeros((), symbol.kind), self._shape(symbol))
                indices = add("Cast", operands[1], to=element_type("int64"))
                places = add("Unsqueeze", indices, integers([1]))
                return add("ScatterND", zeros, places, operands[0], reduction="add")
            case "matmul":
                return add("MatMul", *operands)
        return add(f"Reduce{symbol.op.capitalize()}", operands[0], integers(attr), keepdims=0)

    def _reshape(self, tensor: Tensor, like: Symbol) -> Tensor:
        free = self.free_axes[like.serial]
        shape = integers([-1 if axis in free else size for axis, size in enumerate(like.shape)])
        return self.writer.add("Reshape", tensor, shape if len(free) < 2 else self._shape(like))

    def _shape(self, symbol: Symbol) -> Tensor:
        add, shape, free = self.writer.add, integers(symbol.shape), self.free_axes[symbol.serial]
        if not free:
            return shape
        is_free = np.isin(range(symbol.ndim), free)
        varying = add("Mul", add("Shape", "x", end=1), shape * is_free // self._rows)
        return add("Add", varying, shape * ~is_free)


def _cuts(symbol: Symbol) -> list[tuple[int, range]]:
    """The axes of which a slice does not take everything, each with its range."""
    sizes = symbol.inputs[0].shape
    return [(axis, part) for axis, part in enumerate(symbol.attr) if part != range(sizes[axis])]


def _free_axes(symbol: Symbol, twin: Symbol, rows: int, other_rows: int) -> tuple[int, ...]:
    """The axes that grow in proportion to the batch. Nothing else may differ."""
    if (symbol.op, symbol.kind, symbol.ndim) != (twin.op, twin.kind, twin.ndim):
        raise _not_fixed()
    same = _cuts(symbol) == _cuts(twin) if symbol.op == "slice" else symbol.attr == twin.attr
    free = {
        i: (a, b) for i, (a, b) in enumerate(zip(symbol.shape, twin.shape, strict=True)) if a != b
    }
    if not same or any(a * other_rows != b * rows for a, b in free.values()):
        raise _not_fixed()
    return tuple(free)


def _not_fixed() -> ValueError:
    return ValueError(
        "the model cannot be exported, as its forward pass is not one fixed formula. A layer "
        "computes with the number of rows in the batch, or reads a value that changes from call "
        "to call, such as one from numpy.random."
    )
