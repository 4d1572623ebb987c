"""Symbolic arrays, which record what is done to them, and the rules for their dtypes."""

import functools
import importlib
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NoReturn, TypeAlias

import numpy as np

from arraynet.arrays import Namespace, Shape
from arraynet.compiler.graph import COMPARISONS, DTYPES, REAL_FUNCTIONS, ROUNDINGS, TraceError

DEVICE = "traced"
Operand: TypeAlias = Any
"""A symbol, a Python number or a NumPy array."""

find_origin: ContextVar[Callable[[], str] | None] = ContextVar("find_origin", default=None)
"""If set, it is asked where each new symbol comes from."""

_serials = itertools.count()
_NUMPY_DTYPES = {name: np.dtype(name) for name in DTYPES}
_NAMES: dict[Any, str] = {dtype: name for name, dtype in _NUMPY_DTYPES.items()}
_PYTHON_DTYPES = {bool: "bool", int: "int64", float: "float64"}
_RANKS = {"bool": 0, "int32": 1, "int64": 1, "float32": 2, "float64": 2}
_WHOLE_ONLY = ("floor_divide", "remainder", "bitwise_left_shift", "bitwise_right_shift")


def namespace() -> Namespace:
    return importlib.import_module("arraynet.compiler.namespace")


def _operator(op: str, swap: bool = False) -> Callable[["Symbol", Operand], "Symbol"]:
    if swap:
        return lambda self, other: elementwise(op, other, self)
    return lambda self, other: elementwise(op, self, other)


class Symbol:
    """An array with a shape and a dtype, and no values.

    A weak symbol stands for a Python number: it takes on the dtype of the array that it meets.
    """

    __slots__ = ("attr", "inputs", "kind", "op", "origin", "serial", "shape", "weak")
    __array_priority__ = 100  # NumPy's operators defer to the ones below; its functions do not
    device = DEVICE

    def __init__(
        self,
        op: str,
        inputs: tuple["Symbol", ...],
        shape: Shape,
        kind: str,
        attr: Any = None,
        weak: bool = False,
    ) -> None:
        if 0 in shape:
            raise TraceError("it makes an empty array")
        self.op, self.inputs, self.shape, self.attr, self.weak = op, inputs, shape, attr, weak
        self.kind = kind
        """The dtype's name."""
        self.serial = next(_serials)
        finder = find_origin.get()
        self.origin = finder() if finder else ""

    def __repr__(self) -> str:
        return f"<traced {self.kind} array of shape {self.shape}>"

    def __array_namespace__(self, *, api_version: str | None = None) -> Namespace:
        return namespace()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"it uses .{name}, which arrays do not have in the Array API")

    @property
    def dtype(self) -> Any:
        return _NUMPY_DTYPES[self.kind]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return namespace().permute_dims(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Any:
        return namespace().matrix_transpose(self)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i, ...] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return namespace().index(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TraceError("it assigns into an array")

    def _needs_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError("it branches on a computed value, or turns one into a Python number")

    __bool__ = __float__ = __int__ = __index__ = _needs_value

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError("it passes an array to NumPy, and not to xp")

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__ = _operator("bitwise_left_shift"), _operator("bitwise_left_shift", True)
    __rshift__ = _operator("bitwise_right_shift")
    __rrshift__ = _operator("bitwise_right_shift", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]

    def __pow__(self, exponent: Operand) -> "Symbol":
        return power(self, exponent)

    def __rpow__(self, base: Operand) -> "Symbol":
        return power(base, self)

    def __matmul__(self, other: Operand) -> Any:
        return namespace().matmul(self, other)

    def __rmatmul__(self, other: Operand) -> Any:
        return namespace().matmul(other, self)

    def __neg__(self) -> "Symbol":
        return elementwise("negative", self)

    def __pos__(self) -> "Symbol":
        return self

    def __abs__(self) -> "Symbol":
        return elementwise("abs", self)

    def __invert__(self) -> "Symbol":
        return self ^ (True if self.kind == "bool" and not self.weak else -1)


def kind_of(dtype: Any) -> str:
    kind = _NAMES.get(dtype) or np.dtype(dtype).name
    if kind not in DTYPES:
        raise TraceError(f"it computes in {kind}, which is not one of {', '.join(DTYPES)}")
    return kind


def as_symbol(x: Operand, kind: str | None = None) -> Symbol:
    """`x` as a symbol that is not weak, of dtype `kind` if that is given."""
    if not isinstance(x, Symbol):
        return _constant(x, kind)
    if kind in (None, x.kind):
        return Symbol(x.op, x.inputs, x.shape, x.kind, x.attr) if x.weak else x
    return Symbol("astype", (x,), x.shape, kind)


def _constant(x: Operand, kind: str | None) -> Symbol:
    if type(x) is float and kind == "float64" and x == x:
        return Symbol("number", (), (), kind, x)
    array = np.asarray(x, dtype=kind)
    kind = kind or kind_of(array.dtype)
    # Code is generated on the understanding that a number is never NaN.
    if array.ndim or array != array:
        return Symbol("table", (), array.shape, kind, array.tobytes())
    if _RANKS[kind] < 2:
        return Symbol("literal", (), (), kind, array.item())
    # A Python int stays one, which tells a part of the formula from a setting.
    return Symbol("number", (), (), kind, int(array) if type(x) is int else array.item())


def common_kind(*operands: Operand) -> tuple[str, bool]:
    """The dtype in which operands meet, as in NumPy, and whether all of them are weak."""
    strong, weak = None, "bool"
    for x in operands:
        if isinstance(x, Symbol):
            kind, is_weak = x.kind, x.weak
        elif type(x) in _PYTHON_DTYPES:
            kind, is_weak = _PYTHON_DTYPES[type(x)], True
        else:
            kind, is_weak = np.asarray(x).dtype.name, False
        if is_weak:
            weak = kind if _RANKS[kind] > _RANKS[weak] else weak
        else:
            strong = kind if strong in (None, kind) else np.promote_types(strong, kind).name
    if strong is None:
        return weak, True
    strong = strong if strong in _RANKS else kind_of(strong)
    return (weak if _RANKS[weak] > _RANKS[strong] else strong), False


def common_shape(*symbols: Symbol) -> Shape:
    shapes = {x.shape for x in symbols if x.shape}
    return np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())


def elementwise(op: str, *operands: Operand) -> Symbol:
    kind, weak = common_kind(*operands)
    if _RANKS[kind] < 2 and (op == "divide" or op in REAL_FUNCTIONS):
        kind = "float64"
    elif kind == "bool" and op not in ("equal", "not_equal", "bitwise_and", "bitwise_or"):
        if not (weak or op == "bitwise_xor"):
            raise TraceError(f"it applies {op} to booleans")
        kind = "bool" if op == "bitwise_xor" else "int64"
    if _RANKS[kind] == 2 and (op in _WHOLE_ONLY or op.startswith("bitwise")):
        raise TraceError(f"it applies {op} to floating-point values")
    inputs = tuple(
        x if isinstance(x, Symbol) and x.kind == kind else as_symbol(x, kind) for x in operands
    )
    for x, symbol in zip(operands, inputs, strict=True) if weak else ():
        symbol.weak = symbol.weak or (x is not symbol and symbol.op == "number")
    if op in ROUNDINGS and _RANKS[kind] < 2:
        return inputs[0]
    return Symbol(
        op, inputs, common_shape(*inputs), "bool" if op in COMPARISONS else kind, weak=weak
    )


def power(base: Operand, exponent: Operand) -> Symbol:
    is_real = _RANKS[common_kind(base, exponent)[0]] == 2
    if type(exponent) in (int, float) and isinstance(base, Symbol):
        if exponent == 0.5:
            return elementwise("sqrt", base)
        if exponent in (1, 2, 3, 4) and (type(exponent) is int or _RANKS[base.kind] == 2):
            return functools.reduce(operator.mul, [base] * int(exponent))
    if not is_real:
        raise TraceError("it raises whole numbers to a power")
    return elementwise("pow", base, exponent)
