"""New arrays, and dtypes."""

from typing import Any

import numpy as np

from arraynet.compiler.namespace.manipulation import broadcast_to
from arraynet.compiler.symbols import Operand, Symbol, as_symbol, common_kind, kind_of

__all__ = [
    *("arange", "asarray", "astype", "eye", "finfo", "full", "full_like", "iinfo", "linspace"),
    *("ones", "ones_like", "result_type", "tril", "triu", "zeros", "zeros_like"),
]


def asarray(x: Operand, *, dtype: Any = None, device: Any = None, copy: Any = None) -> Symbol:
    return as_symbol(x, None if dtype is None else kind_of(dtype))


def astype(x: Operand, dtype: Any, *, copy: bool = True, device: Any = None) -> Symbol:
    return as_symbol(x, kind_of(dtype))


def full(shape: Any, fill_value: Operand, *, dtype: Any = None, device: Any = None) -> Symbol:
    return broadcast_to(asarray(fill_value, dtype=dtype), shape)


def zeros(shape: Any, *, dtype: Any = None, device: Any = None) -> Symbol:
    return full(shape, 0, dtype="float64" if dtype is None else dtype)


def ones(shape: Any, *, dtype: Any = None, device: Any = None) -> Symbol:
    return full(shape, 1, dtype="float64" if dtype is None else dtype)


def full_like(x: Symbol, fill_value: Operand, *, dtype: Any = None, device: Any = None) -> Symbol:
    return full(x.shape, fill_value, dtype=x.dtype if dtype is None else dtype)


def zeros_like(x: Symbol, *, dtype: Any = None, device: Any = None) -> Symbol:
    return full_like(x, 0, dtype=dtype)


def ones_like(x: Symbol, *, dtype: Any = None, device: Any = None) -> Symbol:
    return full_like(x, 1, dtype=dtype)


def arange(
    start: Any, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None
) -> Symbol:
    if type(start) is int and stop is None and step == 1:
        # A count is never stored: each loop works it out from its own position.
        count = Symbol("arange", (), (max(start, 0),), "int32")
        return astype(count, "int64" if dtype is None else dtype)
    return as_symbol(np.arange(start, stop, step, dtype=dtype))


def linspace(*args: Any, device: Any = None, **options: Any) -> Symbol:
    return as_symbol(np.linspace(*args, **options))


def eye(*args: Any, device: Any = None, **options: Any) -> Symbol:
    return as_symbol(np.eye(*args, **options))


def _keep(mask: Any, x: Symbol) -> Symbol:
    return Symbol("where", (as_symbol(mask), x, as_symbol(0, x.kind)), x.shape, x.kind)


def tril(x: Symbol, *, k: int = 0) -> Symbol:
    return _keep(np.tri(x.shape[-2], x.shape[-1], k, dtype=bool), x)


def triu(x: Symbol, *, k: int = 0) -> Symbol:
    return _keep(~np.tri(x.shape[-2], x.shape[-1], k - 1, dtype=bool), x)


def finfo(x: Any) -> Any:
    return np.finfo(x.dtype if isinstance(x, Symbol) else x)


def iinfo(x: Any) -> Any:
    return np.iinfo(x.dtype if isinstance(x, Symbol) else x)


def result_type(*parts: Any) -> Any:
    arrays = [np.zeros((), part) if isinstance(part, np.dtype) else part for part in parts]
    return np.dtype(common_kind(*arrays)[0])
