"""The outside of a model file: safetensors, with a format version and a checksum."""

import hashlib
import json
import os

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from arraynet.arrays import Arrays
from arraynet.formats.atomic import FilePath, write_atomically

FORMAT = 1

_LENGTH_BYTES = 8
_MOST_HEADER_BYTES = 1 << 24
_DTYPES = {"BOOL", "F16", "F32", "F64", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64"}


class ModelFileError(ValueError):
    """A file cannot be loaded: it is truncated, damaged, foreign or newer, or needs a class."""


def write(path: FilePath, description: str, arrays: Arrays) -> None:
    """Save a JSON description and NumPy arrays."""
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    checksum = _checksum(description, arrays)
    data = save(arrays, {"arraynet_format": str(FORMAT), "model": description, "sha256": checksum})
    if int.from_bytes(data[:_LENGTH_BYTES], "little") > _MOST_HEADER_BYTES:
        raise ValueError(f"the model's description is over {_MOST_HEADER_BYTES:,} bytes long")
    write_atomically(path, data)


def read(path: FilePath) -> tuple[str, Arrays]:
    """What `write` was given. It allocates no more than the file really holds."""
    header, data_bytes = _header(path)
    try:
        with safe_open(os.fspath(path), framework="numpy") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata.get("arraynet_format"))
            names = file.keys()
            if odd := {file.get_slice(name).get_dtype() for name in names} - _DTYPES:
                raise ModelFileError(f"{path} is damaged: it has arrays of type {min(odd)}")
            arrays = {name: file.get_tensor(name) for name in names}
    except ModelFileError:
        raise
    except (SafetensorError, ValueError, OverflowError) as error:
        if (claimed := _claimed_bytes(header)) > data_bytes:
            raise ModelFileError(
                f"{path} is truncated: its arrays need {claimed:,} bytes, but it has {data_bytes:,}"
            ) from None
        raise ModelFileError(f"{path} is damaged: {error}") from None
    description = metadata.get("model", "")
    if metadata.get("sha256") != _checksum(description, arrays):
        raise ModelFileError(f"{path} is damaged: its contents do not match its checksum")
    return description, arrays


def _header(path: FilePath) -> tuple[bytes, int]:
    """The header, and how many bytes follow it. They tell a cut file from a foreign one."""
    with open(path, "rb") as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(_LENGTH_BYTES + 1)
        length = int.from_bytes(start[:_LENGTH_BYTES], "little")
        if len(start) <= _LENGTH_BYTES and length <= _MOST_HEADER_BYTES:
            raise ModelFileError(f"{path} is truncated: it has only {size} bytes")
        if start[_LENGTH_BYTES:] != b"{":
            raise ModelFileError(f"{path} is not an arraynet model: it is not a safetensors file")
        if length > _MOST_HEADER_BYTES:
            raise ModelFileError(
                f"{path} is damaged, or not an arraynet model: it claims a header of {length:,} "
                "bytes"
            )
        if _LENGTH_BYTES + length > size:
            raise ModelFileError(f"{path} is truncated: it ends inside its header")
        file.seek(_LENGTH_BYTES)
        return file.read(length), size - _LENGTH_BYTES - length


def _claimed_bytes(header: bytes) -> int:
    """How much data the header announces, or 0 if it is too damaged to say."""
    try:
        entries = json.loads(header).items()
        return max(int(e["data_offsets"][1]) for name, e in entries if name != "__metadata__")
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return 0


def _check_format(path: FilePath, version: str | None) -> None:
    if version is None:
        raise ModelFileError(f"{path} is a safetensors file, but not an arraynet model")
    if version == str(FORMAT):
        return
    if version.isdecimal() and int(version) > FORMAT:
        raise ModelFileError(
            f"{path} has format {version}, which is newer than this arraynet's format {FORMAT}. "
            "Upgrade arraynet."
        )
    raise ModelFileError(f"{path} is damaged: its format version is {version[:20]!r}")


def _checksum(description: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(description.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"\n{name}\n{array.dtype.name}\n{list(array.shape)}\n".encode())
        digest.update(array.reshape(-1))
    return digest.hexdigest()
