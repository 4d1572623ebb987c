import math

import numpy as np
import pytest

from arraynet import primitives
from arraynet.arrays import dtype_name, to_numpy
from tests.support import assert_close, assert_same


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erf_is_accurate_from_tiny_to_infinite_values(place, dtype):
    x = np.concat([np.linspace(-7, 7, 1001), np.logspace(-30, 30, 200), [np.inf, -np.inf, np.nan]])
    x = x.astype(dtype)
    result = primitives.erf(place.put(x), place.xp)
    assert dtype_name(result) == dtype
    expected = [math.erf(value) for value in x]
    np.testing.assert_allclose(to_numpy(result), expected, rtol=8 * np.finfo(dtype).eps)


def test_pad(place):
    x, widths = np.arange(6.0).reshape(2, 1, 3), [(1, 0), (0, 0), (2, 1)]
    padded = primitives.pad(place.put(x), widths, -1.0, place.xp)
    assert_same(padded, np.pad(x, widths, constant_values=-1))


@pytest.mark.parametrize(("size", "stride"), [((2, 2), (2, 2)), ((3, 2), (2, 1)), ((1, 2), (4, 3))])
def test_windows_and_their_transpose(place, size, stride):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 6, 7, 3))
    every = np.lib.stride_tricks.sliding_window_view(x, size, axis=(1, 2))
    expected = np.moveaxis(every[:, :: stride[0], :: stride[1]], 3, -1)
    assert_same(primitives.windows(place.put(x), size, stride, place.xp), expected)
    parts = rng.normal(size=expected.shape)
    image = to_numpy(primitives.overlap_add(place.put(parts), (6, 7), stride, place.xp))
    assert_close(np.sum(image * x), np.sum(parts * expected))


@pytest.mark.parametrize("indices", [[2], [3, 0, 3, 3, 1, 3, 3, 0, 3], [4] * 8])
def test_scatter_add_sums_repeats_and_keeps_rows_apart(place, indices):
    rows = np.random.default_rng(0).normal(size=(len(indices), 2, 3))
    rows[-1, 0, 0] = np.inf
    expected = np.zeros((6, 2, 3))
    for row, index in zip(rows, indices, strict=True):
        expected[index] += row
    given = place.put(rows), place.put(np.array(indices), "int32")
    assert_close(primitives.scatter_add(*given, 6, place.xp), expected)
