"""Reads MNIST or Fashion-MNIST from a folder of IDX files, gzipped or not."""

import gzip
from math import prod
from pathlib import Path

import numpy as np

_UNSIGNED_BYTES = b"\x00\x00\x08"


def read(path):
    """One IDX file of unsigned bytes, as an array."""
    data = Path(path).read_bytes()
    if Path(path).suffix == ".gz":
        data = gzip.decompress(data)
    if len(data) < 4 or not data.startswith(_UNSIGNED_BYTES):
        raise ValueError(f"{path} is not an IDX file of unsigned bytes")
    shape = np.frombuffer(data, ">u4", count=data[3], offset=4).tolist()
    values = np.frombuffer(data, np.uint8, offset=4 + 4 * len(shape))
    if values.size != prod(shape):
        raise ValueError(f"{path} should hold {prod(shape)} values, but holds {values.size}")
    return values.reshape(shape)


def load(folder):
    """`(x_train, y_train), (x_test, y_test)`: uint8 images of shape (rows, 28, 28), and labels."""

    def find(name):
        for path in (Path(folder, name), Path(folder, f"{name}.gz")):
            if path.is_file():
                return read(path)
        raise FileNotFoundError(f"{folder} has neither {name} nor {name}.gz")

    return tuple(
        (find(f"{part}-images-idx3-ubyte"), find(f"{part}-labels-idx1-ubyte"))
        for part in ("train", "t10k")
    )
