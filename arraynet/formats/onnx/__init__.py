"""Export to ONNX, from the traced inference graph."""

import importlib.util
import traceback
from typing import Any

import numpy as np

from arraynet.arrays import to_numpy
from arraynet.compiler.symbols import Symbol, as_symbol
from arraynet.compiler.tracing import TRACED, array_input
from arraynet.formats.atomic import FilePath, write_atomically
from arraynet.layers import Context, Layer
from arraynet.layers.base import describe
from arraynet.training.model import Model
from arraynet.training.step import Step

# What differs between traces at two batch sizes is what must be left free.
_BATCHES = (1009, 1013)


def export_onnx(model: Model, path: FilePath, *, input_dtype: Any = None) -> None:
    """Write an ONNX file whose output "y" is `model(x)`, for an input "x" of any batch size.

    Args:
        input_dtype: That of "x". By default the model's, or int64 if the net takes indices.
    """
    if importlib.util.find_spec("onnx") is None:
        raise ModuleNotFoundError(
            'export_onnx needs onnx: pip install "arraynet[onnx]"', name="onnx"
        )
    from arraynet.formats.onnx.patterns import translate

    snapshot = model.snapshot()
    if snapshot.built is None:
        raise ValueError("the model has no parameters yet. Call fit or build first.")
    schema, variables = snapshot.built
    takes_indices = "int" in model.net.input_dtype(schema.dtype, schema.dtype)
    default = "int64" if takes_indices else schema.dtype
    given = np.dtype(default if input_dtype is None else input_dtype)
    if given.kind not in ("iu" if takes_indices else "biuf"):
        raise ValueError(f"input_dtype cannot be {given} for a net that takes {default} values")
    # Nothing is narrowed on the way to a lookup, where a wrapped index would pass for a valid one.
    taken = default if takes_indices else model.net.input_dtype(given.name, schema.dtype)
    constants = variables._replace(slots=variables.slots._replace(arrays={})).arrays()
    tables = {key: as_symbol(to_numpy(array)) for key, array in constants.items()}
    variables = variables.from_flat(variables.flat() | tables)

    def trace(rows: int) -> Symbol:
        x = array_input("x", (rows, *schema.input_shape), taken)
        try:
            step = Step(snapshot.recipe, TRACED, schema.dtype)
            return as_symbol(step.outputs(variables, {"x": x})[1]["y"])
        except Exception as error:
            raise ValueError(
                f"the model cannot be exported, as {_culprit(error)} cannot be traced: {error}"
            ) from error

    outputs = {rows: trace(rows) for rows in _BATCHES}
    write_atomically(path, translate(outputs, schema.input_shape, given).SerializeToString())


def _culprit(error: Exception) -> str:
    """The innermost layer that was running when `error` was raised."""
    scopes = [frame.f_locals for frame, _ in traceback.walk_tb(error.__traceback__)]
    for scope in reversed(scopes):
        contexts = [value for value in scope.values() if isinstance(value, Context)]
        if isinstance(scope.get("self"), Layer) and contexts:
            return describe(scope["self"], contexts[0].path)
    return "its net"
