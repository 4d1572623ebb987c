"""No input makes native code touch memory out of bounds.

Arrays lie against pages that cannot be read, in a process of their own, so a stray access kills it.
"""

import ctypes
import itertools
import mmap
import sys
from unittest import mock

import numpy as np
import pytest

import arraynet as an
from arraynet import primitives
from arraynet.compiler.cpu import layout
from arraynet.compiler.cpu.machine import CpuMachine
from arraynet.compiler.interface import Feed, Steps
from arraynet.compiler.tracing import array_input, graph_of
from tests.compiler.random_graphs import RandomFunction, compiled
from tests.compiler.random_nets import KINDS, RandomNet
from tests.support import assert_close, assert_same, classification, in_new_process, make_model

needs_mprotect = pytest.mark.skipif(sys.platform == "win32", reason="it calls mprotect")
_FENCE = 64 * mmap.PAGESIZE
_NO_ACCESS = 0


def fenced(array, at_end=True, writable=False):
    """A copy that ends, or starts, right at a fence. By default it cannot be written either."""
    inside = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * _FENCE), np.uint8)
    start = _FENCE + (inside - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    allowed = mmap.PROT_READ | mmap.PROT_WRITE * writable
    for offset, size, access in ((0, memory.size, _NO_ACCESS), (_FENCE, inside, allowed)):
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(size), access) == 0
    return copy


LAYOUTS = (
    lambda a, at_end: fenced(a, at_end),
    lambda a, at_end: fenced(a.T, at_end).T,
    lambda a, at_end: np.flip(fenced(np.flip(a), at_end)),
    lambda a, at_end: fenced(np.repeat(a, 2, axis=-1)[..., :-1], at_end)[..., ::2],
    lambda a, at_end: fenced(a[::-1], at_end)[::-1],
)


def train_on_fenced_data():
    rng, runs = np.random.default_rng(0), 0
    cases = [*itertools.product(("float32", "float64", "uint8"), (1, 16, 19), LAYOUTS[:1])]
    cases += [("float16", 33, LAYOUTS[0]), ("int64", 7, LAYOUTS[0])]
    cases += [("float32", 19, arrange) for arrange in LAYOUTS[1:]]
    for (dtype, width, arrange), at_end in itertools.product(cases, (True, False)):
        x, y = rng.integers(3, size=(14, width)).astype(dtype), rng.integers(3, size=14)
        results = []
        for compile, data in ((True, [arrange(a, at_end) for a in (x, y)]), (False, (x, y))):
            model = make_model(None, an.Dense(3), optimizer=an.SGD(0.01), compile=compile)
            model.fit(*data, epochs=1, batch_size=7)
            # Fourteen rows run as a block of sixteen.
            results.append({"outputs": model(data[0])} | model.evaluate(*data))
        assert_close(*results, 1e-5)
        runs += 1
    return runs


@needs_mprotect
def test_data_that_starts_or_ends_at_a_page_boundary():
    assert in_new_process(train_on_fenced_data) == 30


def run_in_fenced_memory():
    allocate, blocks = layout.allocate, []

    def allocate_fenced(size):
        blocks.append(size)
        lines = np.zeros(-(-allocate(size).size // layout.LINE) * layout.LINE, np.uint8)
        return fenced(lines, at_end, writable=True)

    with (
        mock.patch("arraynet.compiler.cpu.machine.allocate", allocate_fenced),
        mock.patch("arraynet.compiler.cpu.programs.allocate", allocate_fenced),
    ):
        for seed in range(12):
            at_end, function = seed % 4 > 0, RandomFunction(seed, "float32")
            results, _ = compiled(function, function.inputs, CpuMachine, fenced)
            assert_close(results, function.expected(), 2e-4)
        for kind in KINDS:
            RandomNet(0, kind).check("float32", fenced)
    return len(blocks)


@needs_mprotect
def test_programs_stay_inside_their_own_memory():
    assert in_new_process(run_in_fenced_memory) > 24


LOOK_UPS = {
    "rows": lambda xp, x, at: xp.take(x, at, axis=0),
    "columns": lambda xp, x, at: xp.take(x.T, at, axis=1),
    "brackets": lambda xp, x, at: x[at, :],
    "two axes": lambda xp, x, at: x.T[xp.arange(3), at],
    "along an axis": lambda xp, x, at: xp.take_along_axis(x.T[:3, :], at[:, None], axis=1),
    "scatter": lambda xp, x, at: primitives.scatter_add(x[:3, :], at, 5, xp),
}


@pytest.mark.parametrize("name", LOOK_UPS)
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_every_index_is_checked(name, dtype):
    def look_up(index):
        inputs = {"x": x, "at": np.array([0, index, 2], dtype)}
        return compiled(lambda xp, a: {"y": LOOK_UPS[name](xp, *a.values())}, inputs, CpuMachine)[0]

    x, info = np.arange(95.0).reshape(5, 19), np.iinfo(dtype)
    for bad in (5, -6, info.max, info.min, 1 << info.bits - 6, 1 << info.bits // 2):
        with pytest.raises(IndexError):
            look_up(bad)
    for good in (4, -1):
        assert_same(look_up(good)["y"], LOOK_UPS[name](np, x, np.array([0, 4, 2])))


class Table(an.Layer):
    """Looks up rows at whatever indices the data holds, with no check of its own."""

    def init(self, shape, ctx):
        return {"weight": ctx.random.normal((4, 3))}, {}, (3,)

    def forward(self, params, state, x, ctx):
        indices = ctx.xp.astype(x[:, 0], ctx.xp.int32)
        return ctx.xp.take(params["weight"], indices, axis=0), None, state


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("bad", [4, -5, 1e9])
def test_a_bad_index_in_a_users_layer_changes_nothing(compile, bad):
    x, y = np.array([[0.0], [3.0], [1.0]]), np.arange(3)
    model, twin = (make_model(None, Table(), compile=compile).build(x) for _ in range(2))
    spoilt = np.array([[0.0], [bad], [1.0]])
    for use in (
        model.predict,
        lambda x: model.train_step(x, y),
        lambda x: model.fit(x, y, epochs=1),
    ):
        with pytest.raises(IndexError):
            use(spoilt)
    assert model.train_step(x, y) == twin.train_step(x, y)
    assert_same(model.params, twin.params)


class Hinge(an.Loss):
    def forward(self, output, target, xp):
        chosen = xp.take_along_axis(output, target[:, None], axis=1)
        return xp.sum(xp.maximum(output - chosen + 1, 0.0), axis=1), None


@pytest.mark.parametrize("compile", [False, True])
def test_a_bad_label_under_a_users_loss_is_not_trained_on(compile):
    x, y = classification()
    model = make_model(compile=compile, loss=Hinge()).build(x)
    before, y[7] = model.params, 3
    with pytest.raises(IndexError):
        model.fit(x, y, epochs=1)
    assert_same(model.params, before)


@pytest.mark.parametrize("bad", [3, -1, 2**31 - 1, -(2**31), 2**40])
def test_a_label_that_is_spoilt_after_the_check_is_never_an_address(bad):
    class Spoil(an.Callback):
        def on_epoch(self, model, history):
            y[5] = bad

    x, y = classification()
    model = make_model(compile=True)
    model.fit(x, y, epochs=2, class_weight=[1, 2, 3], callbacks=[Spoil()])
    assert np.isfinite(model(x)).all()


def test_a_call_like_the_last_is_still_checked():
    x, y = classification(8)
    model, twin = make_model(compile=True), make_model(compile=True)
    for each in (model, twin, model, twin):
        each.train_step(x, y)
        each.predict(x)
    with pytest.raises(ValueError, match="y has 3 at row 0"):
        model.train_step(x, np.full_like(y, 3))
    for use in (model.predict, lambda x: model.train_step(x, y)):
        with pytest.raises(ValueError, match="x has inf at row 0"):
            use(np.full_like(x, np.inf))
    assert model.train_step(x, y) == twin.train_step(x, y)
    assert_same(model(x), twin(x))


def test_one_model_takes_data_in_one_layout_after_another():
    x = np.random.default_rng(0).normal(size=(9000, 4, 4))  # too large to be copied first
    net = an.Sequential(an.Flatten(), an.Dense(2))
    model, reference = (make_model(None, net, compile=c).build(x) for c in (True, False))
    views = (x, x.mT, x[::-1], x[::2], x[:, ::-1], np.asfortranarray(x), x.view(np.int64) >> 56)
    views += (np.broadcast_to(x[0], x.shape), np.broadcast_to(x[:, :1], x.shape))
    views += (np.lib.stride_tricks.sliding_window_view(x[:, 0], 4, axis=0), x.astype(">f8"))
    for view in views:
        assert_close(model(view), reference(view))


def test_positions_and_an_order_past_the_rows_read_the_last_row():
    feeds = {"x": Feed(np.arange(3.0)[:, None], "float64")}
    program = CpuMachine({}).load(graph_of({"y": array_input("x", (2, 1), "float64") + 1}), feeds)
    assert_same(program.run(feeds, Steps(2, 2, start=1))["y"][:, 0], [2, 3, 3, 3])
    order = np.array([2**31 - 1, 0, -1])
    assert_same(program.run(feeds, Steps(2, 2, order=order))["y"][:, 0], [3, 1, 3, 3])
    with pytest.raises(ValueError, match="cannot shuffle 3 rows"):
        program.run(feeds, Steps(2, order=order[:2]))
