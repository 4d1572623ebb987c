"""Each kind of generated kernel, against NumPy."""

import math

import numpy as np
import pytest

from arraynet import primitives
from arraynet.compiler.graph import COMPARISONS, REAL_FUNCTIONS, ROUNDINGS
from arraynet.compiler.interface import STATE, Feed, NotFiniteError, Steps
from arraynet.compiler.symbols import Symbol
from arraynet.compiler.tracing import TRACED, array_input, graph_of
from tests.compiler.random_graphs import RandomFunction, compiled
from tests.gpu.support import TUNINGS, cuda_machine, on_gpu, tune
from tests.support import assert_close, assert_same

pytestmark = pytest.mark.gpu
every_real = pytest.mark.parametrize("dtype", ["float32", "float64"])
every_tuning = pytest.mark.parametrize("tuning", TUNINGS)


def assert_like_numpy(function, *arrays, tolerance=0):
    """The arrays go in as state, since a feed must be finite."""
    inputs = {f"{STATE}{i}": array for i, array in enumerate(arrays)}
    found, _ = compiled(lambda xp, a: function(xp, *a.values()), inputs, cuda_machine(), on_gpu)
    with np.errstate(all="ignore"):
        expected = function(np, *arrays)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name].get(), values, tolerance, err_msg=name, strict=True)


def whole_numbers(*shapes, dtype="float32"):
    """Their sums and products are exact, in any order."""
    rng = np.random.default_rng(0)
    return [rng.integers(-3, 4, shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("seed", range(24))
def test_random_graphs(seed, monkeypatch):
    tune(monkeypatch, list(TUNINGS)[seed % 4])
    dtype, tolerance = (("float32", 2e-4), ("float64", 1e-11))[seed // 4 % 2]
    function = RandomFunction(seed, dtype, large=seed % 3 == 0)
    results, state = compiled(function, function.inputs, cuda_machine(), on_gpu)
    assert_close(results, function.expected(), tolerance)
    assert_same(state, {name: function.inputs[STATE + name] for name in state})


@every_real
def test_every_operation_on_special_values(dtype):
    def results(xp, x):
        a, b = x[:, None], x[None]
        pairs = (*COMPARISONS, "add", "subtract", "multiply", "maximum", "minimum", "pow")
        singles = {*REAL_FUNCTIONS, *ROUNDINGS, "abs", "negative", "sign", "isnan"} - {"erf"}
        erf = np.vectorize(math.erf, [dtype])(x) if xp is np else primitives.erf(x, xp)
        return {
            **{name: getattr(xp, name)(a, b) for name in pairs},
            **{name: getattr(xp, name)(x) for name in sorted(singles)},
            "divide": a / b,
            "where": xp.where(a > 0, a, b),
            "erf": erf,
        }

    sizes = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, 1e4, 2.0**23 + 1, np.inf])
    x = np.array([np.nan, *sizes, *-sizes], dtype)
    assert_like_numpy(results, x, tolerance=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_extreme_integers_wrap_and_never_trap(dtype):
    def results(xp, a, b):
        names = ("add", "subtract", "multiply", "floor_divide", "remainder", "maximum", "less")
        names += tuple(f"bitwise_{n}" for n in ("left_shift", "right_shift", "and", "or", "xor"))
        return {name: getattr(xp, name)(a, b) for name in names} | {
            "abs": xp.abs(b),
            "negative": -b,
            "largest": xp.max(a[:1] + 0 * b),
            "smallest": xp.min(a[-1:] + 0 * b),
        }

    info = np.iinfo(dtype)
    x = np.array([info.min, -7, -1, 0, 1, 3, 31, 32, 63, 64, info.max], dtype)
    assert_like_numpy(results, x[:, None], x)


def test_nan_and_infinity_reach_their_own_rows_and_columns_only():
    def results(xp, x, weight):
        names, axes = ("sum", "max", "min"), (0, 1, None)
        totals = {f"{n} {axis}": getattr(xp, n)(x, axis=axis) for n in names for axis in axes}
        return totals | {"product": x @ weight, "transposed": x.T @ weight}

    x, weight = whole_numbers((19, 19), (19, 19))
    x[0, 0], x[7, 16], x[18, 18] = np.nan, np.inf, -np.inf
    assert_like_numpy(results, x, weight)


@every_tuning
@every_real
def test_products(dtype, tuning, monkeypatch):
    def results(xp, a, b, long, stack):
        return {
            "plain": a @ b,
            "both transposed": b.T @ a.T,
            "left transposed": a.T @ a,
            "right transposed": a @ a.T,
            "sliced": a[1:, 2:] @ b[2:, 1:],
            "strided": a[::-1, ::2] @ b[::2],
            "one row": a[:1] @ b,
            "one column": a @ b[:, :1],
            "one term": a[:, :1] @ b[:1],
            "many terms": long.T @ long,
            "a prime count of terms": long[:2999].T @ long[:2999],
            "stacked": stack @ stack.mT,
            "stacked, with many terms": stack.mT @ stack,
        }

    tune(monkeypatch, tuning)
    arrays = whole_numbers((67, 131), (131, 70), (3000, 5), (3, 150, 7), dtype=dtype)
    assert_like_numpy(results, *arrays)


@every_tuning
def test_long_reductions(tuning, monkeypatch):
    def results(xp, tall, wide):
        return {
            "down": xp.sum(tall, axis=0),
            "largest": xp.max(tall * tall[::-1], axis=0),
            "groups": xp.sum(xp.reshape(tall[:5000], (2, 2500, 3)), axis=1),
            "across": xp.sum(wide, axis=1),
            "smallest": xp.min(wide * 2, axis=1),
            "all": xp.sum(wide),
        }

    tune(monkeypatch, tuning)
    assert_like_numpy(results, *whole_numbers((5003, 3), (2, 20_011)))


def by_index(xp, table, rows, indices):
    added = primitives.scatter_add(rows, indices, table.shape[0], xp)
    return {"taken": xp.take(table, indices, axis=0), "added": added}


@pytest.mark.parametrize(("count", "width", "length"), [(3, 5, 3000), (300, 40, 600)])
def test_rows_are_taken_and_added_at_repeated_indices(count, width, length):
    indices = np.random.default_rng(0).integers(count, size=length)
    assert_like_numpy(by_index, *whole_numbers((count, width), (length, width)), indices)


@pytest.mark.parametrize("name", ["taken", "added"])
def test_every_index_is_checked(name):
    table, rows = whole_numbers((4, 3), (2, 3))
    for bad in (4, -5, 2**32, -(2**63)):
        with pytest.raises(IndexError):
            assert_like_numpy(
                lambda *given: {name: by_index(*given)[name]}, table, rows, np.array([0, bad])
            )


class RunningTotal:
    """A program that adds each batch to its state, and gives the batch back."""

    def __init__(self, x, rows):
        self.feeds, self.rows = {"x": Feed(x, "float32")}, rows
        batch = array_input("x", (rows, *x.shape[1:]), "float32")
        total = array_input(STATE + "total", x.shape[1:], "float32") + TRACED.xp.sum(batch, axis=0)
        self.machine = cuda_machine()({"total": on_gpu(np.zeros(x.shape[1:], "float32"))})
        self.program = self.machine.load(graph_of({"y": batch, STATE + "total": total}), self.feeds)

    def run(self, *steps):
        return self.program.run(self.feeds, Steps(self.rows, *steps))["y"]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint64", "float16", "float64"])
def test_feeds_are_shuffled_and_converted_whatever_their_strides(dtype):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(6, 23, 8)) * 10.0 ** rng.integers(-7, 2, (6, 23, 8))).clip(-100, 100)
    x, order = (x if "float" in dtype else abs(x)).astype(dtype), rng.permutation(23)

    def strided(array):
        return array.transpose(1, 0, 2)[::-1, 1:, ::2]

    # The last batch runs past the end, where it repeats the last row.
    expected = strided(x)[order[np.arange(3, 28).clip(max=22)]].astype("float32")
    assert_same(RunningTotal(strided(on_gpu(x)), 5).run(5, 3, on_gpu(order)), expected)


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e39])
def test_a_value_that_is_not_finite_stops_the_run_before_its_step(bad):
    x = np.ones((10, 3))
    x[5, 1] = bad
    total = RunningTotal(on_gpu(x), 2)
    with pytest.raises(NotFiniteError):
        total.run(5)
    assert_same(total.machine.read()["total"], np.full(3, 4))
    total.run(2, 6)
    assert_same(total.machine.read()["total"], np.full(3, 8))


def test_state_can_trade_places():
    def swapped(xp, old):
        a, b = old.values()
        return {STATE + "a": b.T, STATE + "b": a[::-1] @ b.T + b}

    a, b = whole_numbers((40, 40), (40, 40))
    _, state = compiled(swapped, {STATE + "a": a, STATE + "b": b}, cuda_machine(), on_gpu)
    assert_same(state, {"a": b.T, "b": a[::-1] @ b.T + b})


def test_each_exchange_sees_its_inputs_joined_and_can_change_them():
    (x,), seen = whole_numbers((8, 300)), []

    def exchange(vector):
        seen.append(vector.get())
        vector *= 2

    batch = array_input("x", (4, 300), "float32")
    first = Symbol("exchange", (batch.T, TRACED.xp.sum(batch, axis=1)), (1204,), "float32")
    second = Symbol("exchange", (first[-4:] + 1,), (4,), "float32")
    feeds = {"x": Feed(on_gpu(x), "float32")}
    program = cuda_machine()({}).load(graph_of({"y": second - 1}), feeds)
    results = program.run(feeds, Steps(4, 2, exchange=exchange))
    assert_same(results["y"], 4 * x.sum(axis=1) + 1)
    assert len(seen) == 4
    assert_same(seen[2], np.concat([x[4:].T.ravel(), x[4:].sum(axis=1)]))
    assert_same(seen[3], 2 * x[4:].sum(axis=1) + 1)
