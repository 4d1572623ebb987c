"""Where an array lives, and how to move it somewhere else."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager
from math import prod
from typing import Any, NamedTuple, Self, TypeAlias

import array_api_compat as compat
import numpy as np

# The Array API has no static types that every library satisfies.
Array: TypeAlias = Any
Namespace: TypeAlias = Any
Arrays: TypeAlias = dict[str, Array]
Shape: TypeAlias = tuple[int, ...]
Scalar: TypeAlias = Any
"""A Python number or, while a step is traced for the compiler, a symbol that acts like one."""

_CHUNK_ELEMENTS = 1 << 18
_GPU_CHUNK_ELEMENTS = 1 << 26


class Place(NamedTuple):
    """An array library and one of its devices."""

    xp: Namespace
    device: Any

    @classmethod
    def of(cls, x: Array) -> Self:
        # NumPy conforms by itself, and its compatibility wrapper is slow to import and to call.
        if isinstance(x, np.ndarray | np.generic):
            return cls(np, "cpu")
        return cls(compat.array_namespace(x), compat.device(x))

    @property
    def library(self) -> str:
        if self.xp is np:
            return "numpy"
        return str(self.xp.__name__).removeprefix("array_api_compat.").partition(".")[0]

    def __str__(self) -> str:
        return f"{self.library} on {self.device}"

    def __reduce__(self) -> tuple[Any, ...]:
        # Modules and devices do not pickle, but an empty array stands for both.
        return Place.of, (self.put(np.empty(0, np.float32)),)

    def has_dtype(self, name: str) -> bool:
        if self.library in ("numpy", "cupy"):
            return True
        return name in self.xp.__array_namespace_info__().dtypes(device=self.device)

    def put(self, x: Array, dtype: str | None = None) -> Array:
        """Copy `x`, from any library or device, to this place."""
        host = np.array(to_numpy(x), dtype=dtype, order="C")
        with self.active():
            return self.xp.asarray(host, device=self.device)

    def active(self) -> AbstractContextManager[Any]:
        """The scope in which formulas run here. It leaves the caller's settings as they were."""
        if self.library == "cupy":
            return type(self.device)(self.device.id)  # type: ignore[no-any-return]
        # Overflow is reported once, as divergence, and not as a warning from each formula.
        return np.errstate(all="ignore")


HOST = Place(np, "cpu")


def to_numpy(x: Array) -> Array:
    """The values of `x` as a NumPy array, which may share memory with it."""
    if type(x) is np.ndarray:
        return x
    if compat.is_cupy_array(x):
        with x.device:  # `get` waits for a stream of the current device
            return x.get()
    if compat.is_torch_array(x):
        return (x.float() if dtype_name(x) == "bfloat16" else x).numpy(force=True)
    if compat.is_array_api_obj(x) and Place.of(x).library == "array_api_strict":
        xp = compat.array_namespace(x)
        x = x.to_device(xp.__array_namespace_info__().default_device())
    return np.asarray(x)


def dtype_name(x: Array) -> str:
    """Such as "float32", whatever the library."""
    return _name_of(x.dtype)


@functools.lru_cache(maxsize=None, typed=True)  # printing a dtype is slow
def _name_of(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]


def cast(x: Array, dtype: str, xp: Namespace) -> Array:
    return xp.astype(x, getattr(xp, dtype), copy=False)


def take_rows(x: Array, indices: Array, xp: Namespace) -> Array:
    # NumPy's `take` first copies the whole of an array that is not contiguous.
    return x[indices] if xp is np else xp.take(x, indices, axis=0)


def row_chunks(x: Array, width: int = 1) -> Iterator[slice]:
    """Slices of the rows of `x`, for a pass in little memory that may widen them to `width`."""
    # Each chunk ends in a wait for the device, so a GPU takes larger ones.
    elements = _GPU_CHUNK_ELEMENTS if compat.is_cupy_array(x) else _CHUNK_ELEMENTS
    rows, size = x.shape[0], max(1, elements // max(width, prod(x.shape[1:])))
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))
