"""The accuracy of compiled functions, and what they make of NaN, infinity and extreme integers."""

import ctypes
import ctypes.util
import math
import platform

import numpy as np
import pytest

import arraynet as an
from arraynet import primitives
from arraynet.compiler.cpu.machine import CpuMachine
from arraynet.compiler.graph import COMPARISONS, REAL_FUNCTIONS, ROUNDINGS
from arraynet.compiler.interface import STATE
from tests.compiler.random_graphs import compiled
from tests.support import assert_same, classification, make_model

every_real = pytest.mark.parametrize("dtype", ["float32", "float64"])


@pytest.fixture(params=["128", "256", "512"])
def every_width(request, monkeypatch):
    monkeypatch.setenv("ARRAYNET_VECTOR_BITS", request.param)


def natively(function, *arrays):
    """The arrays go in as state, since a feed must be finite."""
    inputs = {f"{STATE}{i}": array for i, array in enumerate(arrays)}
    return compiled(lambda xp, given: function(xp, *given.values()), inputs, CpuMachine)[0]


def assert_like_numpy(function, *arrays, tolerance=0):
    found = natively(function, *arrays)
    with np.errstate(all="ignore"):
        expected = function(np, *arrays)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=tolerance, err_msg=name, strict=True)


def real_function(name, xp):
    if name != "erf":
        return getattr(xp, name)
    if xp is np:
        return lambda x: np.vectorize(math.erf)(x.astype(float)).astype(x.dtype)
    return lambda x: primitives.erf(x, xp)


def whole_range(dtype):
    """Normal numbers of every size and both signs, with more where the functions bend."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = 2 ** rng.uniform(info.minexp + 1, info.maxexp - 1, 3000)
    near_one = 1 + 2 ** rng.uniform(-info.nmant, 0, 1000) * rng.choice([-1, 1], 1000)
    spans = [rng.uniform(0, top, 3000) for top in (1, 6, 25, 1.1 * math.log(info.max))]
    x = np.concatenate([sizes, near_one, *spans, [info.max, math.log(info.max) - 0.01]])
    return np.stack([x, -x]).astype(dtype)


@every_real
@pytest.mark.usefixtures("every_width")
def test_functions_are_within_four_units_in_the_last_place(dtype):
    x, info = whole_range(dtype), np.finfo(dtype)
    found = natively(lambda xp, x: {f: real_function(f, xp)(x) for f in REAL_FUNCTIONS}, x)
    for name in REAL_FUNCTIONS:
        with np.errstate(all="ignore"):
            exact = real_function(name, np)(x.astype(np.longdouble))
            rounded = exact.astype(dtype)
            errors = np.abs(found[name] - exact)
            units = errors / np.spacing(np.abs(rounded))
        finite, normal = np.isfinite(rounded), np.abs(rounded) >= 2 * info.tiny
        assert units[finite & normal].max() <= 4, name
        assert errors[finite & ~normal].max(initial=0) <= 2 * info.tiny, name
        np.testing.assert_array_equal(found[name][~finite], rounded[~finite], name)


def special(dtype):
    largest = np.finfo(dtype).max
    sizes = [0, 0.5, 1, 1.5, 2, 2.5, 3, 1e4, 2.0**23 + 1, largest / 8, np.inf]
    return np.array([np.nan, *sizes, *np.negative(sizes, dtype=float)], dtype)


@every_real
@pytest.mark.usefixtures("every_width")
def test_functions_of_special_values(dtype):
    names = (*REAL_FUNCTIONS, *ROUNDINGS, "abs", "negative", "sign", "isnan", "isinf", "isfinite")

    def results(xp, x):
        return {name: real_function(name, xp)(x) for name in names}

    assert_like_numpy(results, special(dtype), tolerance=4 * np.finfo(dtype).eps)


@every_real
@pytest.mark.usefixtures("every_width")
def test_pairs_of_special_values(dtype):
    names = (*COMPARISONS, "greater", "greater_equal", "add", "subtract", "multiply")
    names += ("maximum", "minimum", "pow")

    def results(xp, a, b):
        return {name: getattr(xp, name)(a, b) for name in names} | {
            "divide": xp.where(xp.abs(b) > 1e30, a, a / b),  # no subnormal quotients
            "where": xp.where(a > 0, a, b),
        }

    x = special(dtype)
    assert_like_numpy(results, x[:, None], x[None], tolerance=2 * np.finfo(dtype).eps)


@every_real
def test_no_simplification_forgets_nan_or_infinity(dtype):
    def results(xp, x):
        return {
            "times zero": x * 0,
            "times zeros": x * xp.zeros_like(x),
            "less itself": x - x,
            "over itself": x / x,
            "equals itself": x == x,
            "relu": xp.maximum(x, 0.0),
            "relu, reversed": xp.maximum(0.0, x),
            "ceiling": xp.minimum(1.0, x),
            "clip": xp.clip(x, -1.0, 1.0),
            "against nan": xp.maximum(x, math.nan),
            "masked": x * xp.astype(x > 0, x.dtype),
        }

    assert_like_numpy(results, special(dtype))


@every_real
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_special_value_reaches_its_own_row_and_column_only(dtype, value):
    def results(xp, x, weight):
        reductions = {
            f"{name} over {axis}": getattr(xp, name)(x, axis=axis)
            for name in ("sum", "max", "min")
            for axis in (0, 1, None)
        }
        return reductions | {"product": x @ weight, "transposed product": x.T @ weight}

    rng = np.random.default_rng(0)
    weight = rng.integers(-2, 3, (19, 19)).astype(dtype)
    for position in ((0, 0), (7, 16), (18, 18)):
        x = rng.integers(1, 9, (19, 19)).astype(dtype)
        x[position] = value
        assert_like_numpy(results, x, weight)


@every_real
@pytest.mark.usefixtures("every_width")
def test_the_spare_lanes_of_a_vector_never_count(dtype):
    """Rows are padded with zeros, whose logarithms and reciprocals are infinite."""

    def results(xp, x):
        return {
            "sum": xp.sum(xp.log(x), axis=1),
            "max": xp.max(-x, axis=1),
            "min": xp.min(x),
            "product": (1 / x) @ xp.log(x).T,
            "transposed product": (1 / x).T @ xp.log(x),
        }

    x = np.random.default_rng(0).uniform(2, 3, (5, 19)).astype(dtype)
    assert_like_numpy(results, x, tolerance=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.usefixtures("every_width")
def test_extreme_integers_wrap_and_never_trap(dtype):
    names = ("add", "subtract", "multiply", "floor_divide", "remainder", "maximum", "less")
    names += ("bitwise_left_shift", "bitwise_right_shift", "bitwise_xor")
    info = np.iinfo(dtype)
    x = np.array([info.min, -7, -1, 0, 1, 3, 31, 32, 63, 64, info.max], dtype)
    assert_like_numpy(lambda xp, a, b: {n: getattr(xp, n)(a, b) for n in names}, x[:, None], x)


def subnormals_survive():
    tiny = np.full(1, np.finfo(np.float32).tiny)
    # By their bits, since a comparison would flush them too.
    return (tiny / 4 * 2).view(np.int32)[0] == 1 << 22


def test_subnormal_numbers_are_flushed_inside_a_run_only():
    tiny = np.full(1, np.finfo(np.float32).tiny)
    assert natively(lambda xp, x: {"half": x / 2}, tiny)["half"] == 0
    assert subnormals_survive()
    x, y = classification()
    model = make_model(compile=True)
    model.fit(x, y, epochs=1)
    assert subnormals_survive()
    with pytest.raises(ValueError, match="nan at row 0"):
        model.predict(x * np.nan)
    assert subnormals_survive()


@pytest.mark.skipif(platform.system() != "Linux", reason="it calls the C library")
def test_the_callers_rounding_mode_is_neither_used_nor_lost():
    c = ctypes.CDLL(ctypes.util.find_library("m"))
    toward_zero = {"x86_64": 0xC00, "aarch64": 0xC00000}[platform.machine()]
    x = classification()[0]
    model = make_model(net=an.Sequential(an.Dense(3), an.Tanh()), compile=True).build(x)
    expected, one = model(x), np.float32(1)
    c.fesetround(toward_zero)
    try:
        found, third = model(x), one / np.float32(3)
    finally:
        c.fesetround(0)
    assert_same(found, expected)
    assert third < one / np.float32(3)
