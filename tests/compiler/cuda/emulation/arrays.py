"""CuPy's arrays, worked out by NumPy.

As in CuPy, they do not mix with NumPy's arrays or turn into them unasked. Work on an array whose
device is not current is an error, and each wait for the device or copy to it is noted.
"""

import math
import operator
from types import SimpleNamespace

import numpy as np

from tests.compiler.cuda.emulation import card

_FUNCTIONS = """
    all any arange argmax argmin argsort broadcast_arrays broadcast_to concatenate cumsum dot
    empty_like expand_dims eye flip full full_like isclose linspace max mean min moveaxis ones
    ones_like prod reshape roll round searchsorted sort squeeze stack std sum swapaxes
    take_along_axis tensordot tile transpose tril triu var where zeros zeros_like result_type
"""
_UFUNCS = """
    abs add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or bitwise_xor
    ceil copysign cos cosh divide equal exp expm1 floor floor_divide greater greater_equal hypot
    invert isfinite isinf isnan left_shift less less_equal log log10 log1p log2 logaddexp
    logical_and logical_not logical_or logical_xor matmul maximum minimum multiply negative
    not_equal positive power reciprocal remainder right_shift sign signbit sin sinh sqrt square
    subtract tan tanh trunc
"""
_METHODS = "all any copy fill max mean min reshape sum transpose view"
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_WAITING = "array_equal bincount nonzero repeat unique"
_AS_IN_NUMPY = """
    bool_ can_cast complex128 complex64 complexfloating dtype e finfo float16 float32 float64
    floating iinfo inf int16 int32 int64 int8 integer intp issubdtype nan newaxis pi signedinteger
    uint16 uint32 uint64 uint8 unsignedinteger
"""


def _require_current(array):
    if array.device != card.Device():
        raise ValueError(f"the array is on {array.device}, but {card.Device()} is current")


def _note(event):
    card.events.append((event, card.current_stream()))


def _call(function, *arguments, **named):
    inputs = []

    def unwrapped(value):
        if isinstance(value, np.ndarray):
            raise TypeError(f"Unsupported type {type(value)}")
        if isinstance(value, ndarray):
            inputs.append(value)
            return value._values
        return type(value)(map(unwrapped, value)) if type(value) in (list, tuple) else value

    def wrapped(value):
        if type(value) in (list, tuple):
            return type(value)(map(wrapped, value))
        if inputs and isinstance(value, np.ndarray):
            if value is inputs[0]._values:
                return inputs[0]
            if np.may_share_memory(value, inputs[0]._values):
                return ndarray(value, inputs[0].device.id)  # a view needs no device
        for array in inputs:
            _require_current(array)
        return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value

    card.current_stream().catch_up()
    with np.errstate(all="ignore"):
        return wrapped(function(*unwrapped(arguments), **{k: unwrapped(named[k]) for k in named}))


def _on_device(function, waits=False):
    def call(*arguments, **named):
        if waits:
            _note("wait")
        return _call(function, *arguments, **named)

    if isinstance(function, np.ufunc):
        call.at = _on_device(function.at)
    return call


def _key(key):
    """The ellipsis makes NumPy give a view where it would give a scalar."""
    parts = key if isinstance(key, tuple) else (key,)
    parts = [asarray(part) if isinstance(part, list | np.ndarray) else part for part in parts]
    if any(isinstance(part, ndarray) and part.dtype == bool for part in parts):
        _note("wait")
    return (*parts, ...) if all(part is not ... for part in parts) else tuple(parts)


class ndarray:
    __array_ufunc__ = __hash__ = None

    def __init__(self, values, device=None):
        self._values, self._device = values, card.Device(device).id

    @property
    def device(self):
        return card.Device(self._device)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data)

    def __array__(self, *arguments, **named):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self._values)

    def __repr__(self):
        return repr(self._values)

    def __reduce__(self):
        with self.device:
            return asarray, (self.get(),)

    def __getitem__(self, key):
        return _call(operator.getitem, self, _key(key))

    def __setitem__(self, key, value):
        _call(operator.setitem, self, _key(key), value)

    def get(self):
        # CuPy would wait for a stream of the current device, and not for the array's own.
        _require_current(self)
        card.current_stream().synchronize()
        return np.array(self._values, order="C")

    def set(self, values):
        _require_current(self)
        assert type(values) is np.ndarray
        assert (values.dtype, values.shape) == (self.dtype, self.shape)
        assert self._values.flags.forc
        card.current_stream().catch_up()
        _note("upload")
        self._values[...] = values

    def astype(self, dtype, copy=True):
        return _call(np.ndarray.astype, self, dtype, copy=copy)


def _reflected(function):
    return lambda self, other: _call(function, other, self)


for name in ("shape", "dtype", "ndim", "size", "nbytes", "strides", "itemsize"):
    setattr(ndarray, name, property(operator.attrgetter(f"_values.{name}")))
for name in ("T", "mT"):
    setattr(ndarray, name, property(_on_device(operator.attrgetter(name))))
for name in _METHODS.split():
    setattr(ndarray, name, _on_device(getattr(np.ndarray, name)))
for name in ("__bool__", "__float__", "__int__", "item", "tolist"):
    setattr(ndarray, name, lambda self, name=name: getattr(self.get(), name)())
for name in ("abs", "neg", "pos", "invert", "lt", "le", "eq", "ne", "gt", "ge"):
    setattr(ndarray, f"__{name}__", _on_device(getattr(operator, f"__{name}__")))
for name in _OPERATORS.split():
    setattr(ndarray, f"__{name}__", _on_device(getattr(operator, f"__{name}__")))
    setattr(ndarray, f"__i{name}__", _on_device(getattr(operator, f"__i{name}__")))
    setattr(ndarray, f"__r{name}__", _reflected(getattr(operator, f"__{name}__")))


def empty(shape, dtype=float):
    size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
    return ndarray(card.allocate(size).view(dtype).reshape(shape))


def array(values, dtype=None, copy=True, order="K"):
    if isinstance(values, ndarray):
        with values.device:
            card.current_stream().catch_up()
        host = np.asarray(values._values, dtype, order=order)
        if not copy and host is values._values and values.device == card.Device():
            return values
    else:
        _note("upload")
        host = np.asarray(values, dtype)
    if order == "K" and host.ndim > 1 and host.flags.f_contiguous and not host.flags.c_contiguous:
        result = empty(host.shape[::-1], host.dtype).T
    else:
        result = empty(host.shape, host.dtype)
    result._values[...] = host
    return result


def asarray(values, dtype=None, order="K"):
    return array(values, dtype, copy=False, order=order)


def take(values, indices, axis=None):
    return _call(np.take, values, indices, axis=axis, mode="wrap")


NAMESPACE = {
    **{name: _on_device(getattr(np, name)) for name in (_FUNCTIONS + _UFUNCS).split()},
    **{name: _on_device(getattr(np, name), waits=True) for name in _WAITING.split()},
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{each.__name__: each for each in (ndarray, empty, array, asarray, take)},
}
