"""A user's own code is compiled where that changes nothing, and otherwise runs as written."""

import itertools
import random
import warnings
from dataclasses import dataclass

import numpy as np
import pytest

import arraynet as an
from tests.support import assert_close, assert_same, classification, make_model, regression

X, Y = classification()


@dataclass(frozen=True)
class Scaled(an.Layer):
    """`y = factor(x, ctx) x`, where the factor counts as a constant."""

    factor: object

    def forward(self, params, state, x, ctx):
        factor = self.factor(x, ctx)
        return factor * x, factor, state

    def backward(self, params, factor, dy, ctx):
        return factor * dy, {}


def model_with(factor, compile=None):
    net = an.Sequential(an.Dense(4), an.Residual(an.Tanh(), Scaled(factor)), an.Dense(3))
    return make_model(None, net, compile=compile)


def run(model):
    history = model.fit(X, Y, epochs=2, batch_size=10)
    steps = [model.train_step(X, Y) for _ in range(3)]
    outputs = [model(X[:5]) for _ in range(3)]
    return {**history, "steps": steps, "outputs": np.stack(outputs), **model.params}


UNTRACEABLE = {
    "a branch": (lambda x, ctx: 1.0 if ctx.xp.max(x) > 0.9 else 2.0, "branches on a computed"),
    "a float": (lambda x, ctx: float(ctx.xp.mean(x)), ""),
    "an unknown function": (lambda x, ctx: ctx.xp.sort(x), "xp.sort"),
    "a NumPy function": (lambda x, ctx: np.cbrt(x), "NumPy"),
    "a method": (lambda x, ctx: x.std(), "std"),
    "a mask": (lambda x, ctx: ctx.xp.mean(x[x > 0]), "index"),
    "a branch on the step": (lambda x, ctx: 1.0 if ctx.step < 3 else 2.0, "branches"),
}


@pytest.mark.parametrize(("factor", "cause"), UNTRACEABLE.values(), ids=UNTRACEABLE)
def test_untraceable_code_trains_uncompiled_after_one_warning(factor, cause):
    words = rf"layer 1\.1 \(Scaled\) cannot be compiled: .*{cause}"
    with pytest.warns(RuntimeWarning, match=words) as caught:
        found = run(model_with(factor))
    assert [warning.filename for warning in caught] == [__file__]
    assert_same(found, run(model_with(factor, compile=False)))

    strict = model_with(factor, compile=True).build(X)
    before = strict.params
    with pytest.raises(an.CompileError, match=words):
        strict.fit(X, Y, epochs=1)
    assert_same(strict.params, before)


@pytest.mark.parametrize(
    "factor",
    [
        lambda x, ctx: np.random.random(x.shape),  # noqa: NPY002
        lambda x, ctx: float(np.random.random() < 0.99),  # noqa: NPY002
        lambda x, ctx: random.choice([1.0, 1.0, 1.0, 2.0]),
    ],
    ids=["an array", "a value that seldom changes", "Python's"],
)
def test_a_global_generator_gives_the_very_numbers_that_it_does_uncompiled(factor):
    def seeded_run(compile):
        np.random.seed(0)  # noqa: NPY002
        random.seed(0)
        return run(model_with(factor, compile))

    with pytest.warns(RuntimeWarning, match=r"Scaled.* global random generator") as caught:
        found = seeded_run(None)
    assert len(caught) == 1
    assert_same(found, seeded_run(False))


@pytest.mark.parametrize("source", ["generator", "counter"])
def test_a_value_that_differs_at_each_call_is_not_frozen(source):
    draw = {"generator": np.random.default_rng(0).random, "counter": itertools.count(1).__next__}
    model = model_with(lambda x, ctx: draw[source]() / 100)
    with pytest.warns(RuntimeWarning, match=r"layer 1\.1 \(Scaled\).* different result each time"):
        model.fit(X, Y, epochs=1, batch_size=10)
    assert len({model(X).tobytes() for _ in range(3)}) == 3


@pytest.mark.parametrize(
    "read",
    [
        lambda knob, x, xp: knob[0],
        lambda knob, x, xp: int(knob[0]),
        lambda knob, x, xp: xp.asarray(np.arange(4) * knob[0]),
        lambda knob, x, xp: xp.ones_like(x) if knob[0] < 2 else xp.full_like(x, 0.5) ** 2,
    ],
    ids=["a float", "an int", "an array", "a branch"],
)
def test_a_global_that_changes_between_epochs_and_calls_is_followed(read):
    knob = np.ones(1)

    class Turn(an.Callback):
        def on_epoch(self, model, history):
            knob[0] += 1

    def turning_run(compile):
        knob[0] = 1
        model = model_with(lambda x, ctx: read(knob.tolist(), x, ctx.xp), compile)
        results = dict(model.fit(X, Y, epochs=3, batch_size=10, callbacks=[Turn()]))
        for i, knob[0] in enumerate((1, 1, 3, 1)):
            results |= {f"step {i}": model.train_step(X, Y), f"outputs {i}": model(X)}
        return results

    assert_close(turning_run(True), turning_run(False))


def test_the_step_and_the_random_stream_are_inputs_of_the_compiled_code():
    def factor(x, ctx):
        return ctx.random.uniform(x.shape) / (1 + ctx.step) if ctx.training else 0.5

    assert_close(run(model_with(factor, True)), run(model_with(factor, False)))


def test_a_layer_that_mixes_rows_sees_no_made_up_ones():
    def factor(x, ctx):
        return ctx.xp.mean(x, axis=0) / x.shape[0]

    found, expected = (model_with(factor, compile).build(X) for compile in (True, False))
    for rows in (5, 37):
        assert_close(found(X[:rows]), expected(X[:rows]))


def test_falling_back_midway_keeps_all_that_was_learnt():
    is_traceable = [True]

    def factor(x, ctx):
        return 0.5 if is_traceable[0] else float(ctx.xp.max(x))

    def changing_run(model):
        is_traceable[0] = True
        model.fit(X, Y, epochs=1, batch_size=10)
        is_traceable[0] = False
        return run(model)

    with pytest.warns(RuntimeWarning, match="cannot be compiled"):
        found = changing_run(model_with(factor))
    assert_close(found, changing_run(model_with(factor, False)))


def test_a_bug_in_the_code_is_raised_as_it_is_and_without_a_warning():
    is_broken = [True]
    model = model_with(lambda x, ctx: {}["missing"] if is_broken[0] else 0.5).build(X)
    with warnings.catch_warnings(action="error"), pytest.raises(KeyError, match="missing"):
        model.fit(X, Y, epochs=1)
    is_broken[0] = False
    assert_close(run(model), run(model_with(lambda x, ctx: 0.5, False)))


@dataclass(frozen=True)
class Absolute(an.Loss):
    branches: bool

    def forward(self, output, target, xp):
        error = output - target
        scale = 2.0 if self.branches and xp.max(error) > 1 else 1.0
        return scale * xp.abs(error[:, 0]), scale * xp.sign(error)

    def backward(self, slopes, d_rows, xp):
        return slopes * d_rows[:, None]


@dataclass(frozen=True)
class Averaging(an.Optimizer):
    branches: bool = False

    slot_names = ("total",)

    def rule(self, param, grad, slots, lr, step, xp):
        total = grad if self.branches and step % 3 == 0 else slots["total"] + grad
        return param - lr * total / step, {"total": total}


def regress(compile, loss, optimizer):
    model = make_model(None, an.Dense(1), loss=loss, optimizer=optimizer, compile=compile)
    return model.fit(*regression(), epochs=3, batch_size=10) | model.params


def test_a_users_loss_and_optimizer_compile():
    parts = Absolute(False), Averaging(an.CosineDecay(0.1, length=3))
    assert_close(regress(True, *parts), regress(False, *parts))


@pytest.mark.parametrize("culprit", ["Absolute", "Averaging"])
def test_an_untraceable_loss_or_optimizer_is_named(culprit):
    parts = Absolute(culprit == "Absolute"), Averaging(0.1, culprit == "Averaging")
    with pytest.warns(RuntimeWarning, match=f"^{culprit} cannot be compiled"):
        found = regress(None, *parts)
    assert_same(found, regress(False, *parts))


def test_a_users_optimizer_may_take_over_from_a_built_in_one():
    def switching_run(compile):
        model = make_model(compile=compile, optimizer=an.SGD(0.1))
        results = {"first": [model.train_step(X, Y) for _ in range(2)]}
        model.optimizer = Averaging(0.1)
        return results | run(model)

    assert_close(switching_run(True), switching_run(False))


def test_compile_true_names_a_library_that_has_no_compiler():
    xp = pytest.importorskip("array_api_strict")
    with pytest.raises(an.CompileError, match="compile=True needs NumPy or CuPy"):
        make_model(compile=True).build(xp.asarray(X))
