"""From data as users hold it to arrays of real numbers, without copying where that is possible."""

from typing import Any

import array_api_compat as compat
import numpy as np

from arraynet.arrays import HOST, Array, Place, dtype_name, row_chunks, to_numpy
from arraynet.compiler.interface import NotFiniteError
from arraynet.training.sparse import SparseRows

_HOW_TO_MOVE = {
    "numpy": "{name}.get() from CuPy, or numpy.asarray({name})",
    "cupy": "cupy.asarray({name}) with that device current",
    "torch": "torch.as_tensor({name}, device=...)",
    "jax": "jax.device_put({name}, ...)",
}


def as_array(data: Any, name: str, place: Place | None = None, owner: str = "the model") -> Array:
    """`data` as an array. It must be at `place`, if it is an array already and a place is given."""
    if isinstance(data, np.ndarray | np.generic):
        array = _numeric(data, name)
    elif compat.is_array_api_obj(data):
        array = data.detach() if compat.is_torch_array(data) else data
        if dtype_name(array).startswith("complex"):
            raise ValueError(f"{name} must hold real numbers, not {dtype_name(array)}")
    else:
        # Lists and data frames belong to no library, so they go wherever they are needed.
        array = _numeric(_from_container(data, name), name)
        if place is None or place == HOST:
            return array
        narrow = array.dtype == np.float64 and not place.has_dtype("float64")
        return place.put(array, "float32" if narrow else None)
    if place is not None and (found := Place.of(array)) != place:
        how = _HOW_TO_MOVE.get(place.library, "{library}.asarray({name}, device=...)")
        raise ValueError(
            f"{name} is in {found}, but {owner} is in {place}. Move {name} with "
            + how.format(name=name, library=place.library)
            + (f", or move the model with model.to({name})." if owner == "the model" else ".")
        )
    return array


def _from_container(data: Any, name: str) -> Array:
    if hasattr(data, "toarray"):
        raise ValueError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    if hasattr(data, "iloc"):
        return _from_pandas(data)
    try:
        return np.asarray(data)
    except ValueError as error:
        raise ValueError(f"the rows of {name} must all have the same shape: {error}") from None


def _from_pandas(data: Any) -> Array:
    """Nullable and mixed columns would otherwise become an array of Python objects."""
    dtypes = [
        getattr(d, "numpy_dtype", d) for d in (data.dtypes if data.ndim > 1 else [data.dtype])
    ]
    missing = data.isna().to_numpy()
    if not (dtypes and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes)):
        return np.where(missing, np.nan, data.to_numpy(dtype=object))
    if missing.any():
        return data.astype("float64").to_numpy()
    return data.to_numpy(dtype=np.result_type(*dtypes))


def _numeric(data: Array, name: str) -> Array:
    if hasattr(data, "mask") and data.mask.any():
        data = data.astype(np.float64).filled(np.nan)
    array = np.asarray(data)
    if array.dtype.kind == "O":
        return _from_objects(array, name)
    if array.dtype.kind not in "biuf":
        example = f", such as {array.flat[0].item()!r}" if array.size else ""
        raise ValueError(f"{name} must hold real numbers, not {array.dtype.name}{example}")
    if array.dtype.itemsize > 8:
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _from_objects(array: Array, name: str) -> Array:
    for index, value in np.ndenumerate(array):
        if not (value is None or hasattr(type(value), "__float__")) or isinstance(value, str):
            raise ValueError(f"{name} must hold real numbers, but has {value!r}{position(index)}")
    numbers = np.array(array.tolist())
    return numbers if numbers.dtype.kind in "biuf" else array.astype(np.float64)


def position(index: tuple[int, ...]) -> str:
    """Where an element stands, in words."""
    row, *rest = map(int, index or (0,))
    return f" at row {row}" + (f", column {rest[0] if len(rest) == 1 else rest}" if rest else "")


def first_invalid(x: Array, valid: Array, rows: slice) -> str | None:
    """The value and position of the first false entry of `valid`, which judges `x[rows]`."""
    if bool(Place.of(valid).xp.all(valid)):
        return None
    row, *rest = map(int, np.unravel_index(np.argmin(to_numpy(valid)), valid.shape))
    value = to_numpy(x[rows, ...])[(row, *rest)]
    text = f"{value:.10g}" if value.ndim == 0 else np.array2string(value, threshold=12)
    return text + position((rows.start + row, *rest))


def check_finite(x: Array, name: str, dtype: str) -> None:
    """Refuse NaN, infinity, and values that would become infinite in `dtype`."""
    source, xp = dtype_name(x), Place.of(x).xp
    if "float" not in source:
        return
    x = x if x.ndim else x[None]
    narrows = (source, dtype) == ("float64", "float32")

    def finite(values: Array) -> Array:
        return xp.abs(values) <= float(np.finfo(dtype).max) if narrows else xp.isfinite(values)

    if isinstance(x, SparseRows) and finite(x.matrix.data).all():
        return
    for rows in row_chunks(x):
        if found := first_invalid(x, finite(x[rows, ...]), rows):
            raise NotFiniteError(f"{name} has {found}. Every value must be finite in {dtype}.")
