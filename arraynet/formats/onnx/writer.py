"""Collects ONNX nodes, and makes a model of those that the output needs."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from arraynet.arrays import Array

Tensor: TypeAlias = Any
"""The name of a node's result, or a constant NumPy array."""
Signature: TypeAlias = tuple[Any, Sequence[int | str]]
"""A dtype and a shape, in which a string is a free size."""

_OPSET, _IR_VERSION = 20, 9


def integers(values: Any) -> Array:
    return np.array(values, np.int64)


def element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Writer:
    def __init__(self) -> None:
        self._nodes: dict[str, tuple[str, Sequence[Tensor], dict[str, Any]]] = {}
        self._shared: dict[str, str] = {}

    def add(self, op: str, *inputs: Tensor, **attributes: Any) -> str:
        """The name of the node's result. A node that proves to be unused costs nothing."""
        name = f"{op}_{len(self._nodes)}"
        if all(isinstance(x, str) for x in inputs):
            name = self._shared.setdefault(repr((op, inputs, attributes)), name)
        self._nodes[name] = op, inputs, attributes
        return name

    def model(self, output: Tensor, x: Signature, y: Signature) -> onnx.ModelProto:
        is_node = isinstance(output, str) and output in self._nodes
        last = output if is_node else self.add("Identity", output)
        needed, nodes, constants = {last}, [], []
        for name, (op, inputs, attributes) in reversed(self._nodes.items()):
            if name not in needed:
                continue
            names = [t if isinstance(t, str) else f"{name}_{i}" for i, t in enumerate(inputs)]
            for tensor, label in zip(inputs, names, strict=True):
                if not isinstance(tensor, str):
                    constants.append(numpy_helper.from_array(np.asarray(tensor), label))
            needed.update(names)
            result = "y" if name == last else name
            nodes.append(helper.make_node(op, names, [result], name, **attributes))
        ends = [
            [helper.make_tensor_value_info(name, element_type(dtype), shape)]
            for name, (dtype, shape) in (("x", x), ("y", y))
        ]
        return helper.make_model(
            helper.make_graph(nodes[::-1], "net", ends[0], ends[1], constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="arraynet",
            producer_version=version("arraynet"),
        )
