"""What is compiled, and how seldom."""

import re
from dataclasses import replace

import numpy as np
import pytest

import arraynet as an
from arraynet.compiler.cpu.machine import CpuMachine
from arraynet.training.eager import EagerEngine
from tests.support import assert_close, assert_same, classification, make_model, mlp

X, Y = classification(44)


@pytest.fixture
def programs(monkeypatch):
    """The graphs that the CPU has been asked to load so far."""
    graphs, load = [], CpuMachine.load

    def counting(machine, graph, feeds):
        graphs.append(graph)
        return load(machine, graph, feeds)

    monkeypatch.setattr(CpuMachine, "load", counting)
    return graphs


class Halve(an.Callback):
    def on_epoch(self, model, history):
        model.optimizer = replace(model.optimizer, lr=model.optimizer.lr / 2)


class Shrink(an.Callback):
    def on_epoch(self, model, history):
        model.params = {name: 0.9 * array for name, array in model.params.items()}


class Doubled(an.Layer):
    def forward(self, params, state, x, ctx):
        return 2 * x, None, state


OPTIONS = {
    "none": ({}, {}),
    "schedule by epoch": ({"optimizer": an.Adam(an.StepDecay(0.01, 0.5, every=1))}, {}),
    "schedule by step": (
        {"optimizer": an.Adam(an.CosineDecay(0.01, length=12, unit="step", warmup=4))},
        {},
    ),
    "clipping, decay and smoothing": (
        {
            "clip_norm": 0.1,
            "l2": 0.01,
            "optimizer": an.Adam(0.01, weight_decay=0.1),
            "loss": an.SoftmaxCrossEntropy(label_smoothing=0.1),
        },
        {},
    ),
    "weights": ({}, {"sample_weight": np.arange(44.0), "class_weight": "balanced"}),
    "Standardize": ({"net": an.Sequential(an.Standardize(), an.Dense(3))}, {}),
    "a user's layer": ({"net": an.Sequential(an.Dense(3), Doubled())}, {}),
    "validation": ({}, {"validation": (X[:9], Y[:9]), "callbacks": [an.EarlyStopping(patience=9)]}),
    "a checkpoint": ({}, {"callbacks": [an.Checkpoint("model.safetensors")]}),
    "a stream": ({}, {"x": [(X[:16], Y[:16]), (X[16:32], Y[16:32]), (X[32:], Y[32:])], "y": None}),
    "a callback that sets the rate": ({}, {"callbacks": [Halve()]}),
    "a callback that sets the parameters": ({}, {"callbacks": [Shrink()]}),
}


@pytest.mark.parametrize(("settings", "options"), OPTIONS.values(), ids=OPTIONS)
def test_no_option_leaves_the_compiled_path_or_compiles_after_the_first_epoch(
    settings, options, programs, monkeypatch, tmp_path
):
    def run(compile, after_first_epoch):
        model = make_model(**{"net": net} | settings, compile=compile)
        arguments = {"x": X, "y": Y, "batch_size": 16} | options
        model.fit(**arguments, epochs=1)
        after_first_epoch()
        return model.fit(**arguments, epochs=3) | model.params

    monkeypatch.chdir(tmp_path)
    net = an.Sequential(an.Dense(8, bias=False), *mlp().layers[1:])
    expected = run(False, lambda: None)
    assert not programs
    monkeypatch.delattr(EagerEngine, "run")
    assert_close(run(None, programs.clear), expected, 1e-9)
    assert not programs


def test_a_new_learning_rate_takes_effect_without_compiling(programs):
    model, reference = (make_model(compile=c, optimizer=an.Momentum(0.1)) for c in (True, False))
    for lr in (0.1, 0.1, 0.03, 0.0, 1, 0.5):
        for each in (model, reference):
            each.optimizer = an.Momentum(lr)
            each.train_step(X, Y)
        assert_close(model.params, reference.params)
    assert len(programs) == 1


def test_any_other_new_setting_of_the_optimizer_takes_effect():
    model, reference = (make_model(compile=c) for c in (True, False))
    optimizers = (an.Momentum(0.1), an.Momentum(0.1, 0.5), an.Momentum(0.1, 0.5, nesterov=True))
    for optimizer in (*optimizers, an.SGD(0.1), *optimizers):
        for each in (model, reference):
            each.optimizer = optimizer
            each.train_step(X, Y)
            each.train_step(X, Y)
        assert_close(model.params, reference.params)


def test_200_row_counts_share_a_few_programs(programs):
    x = np.random.default_rng(0).normal(size=(3000, 5))
    model, reference = (make_model(compile=c).build(x) for c in (True, False))
    expected = reference(x)
    for rows in (*range(1, 101), *range(101, 3000, 29)):
        assert_close(model(x[:rows]), expected[:rows])
    assert len(programs) <= 20
    programs.clear()
    for rows in range(102, 3000, 29):
        assert_close(model(x[:rows]), expected[:rows])
    assert not programs


def test_the_programs_of_many_batch_sizes_are_not_all_kept(programs):
    model = make_model(None, an.Dense(3), optimizer=an.SGD(0.1), compile=True)
    for rows in (*range(1, 45), 1):
        model.train_step(X[:rows], Y[:rows])
    assert len(programs) == 45


def test_a_repeated_call_sees_new_data_and_weights_and_returns_a_new_array():
    model, reference = (
        make_model(compile=c, optimizer=an.SGD(0.1)).build(X) for c in (True, False)
    )
    x, kept = X[:4].copy(), []
    changes = (
        lambda each: None,
        lambda each: each.train_step(X, Y),
        lambda each: each.train_step(X, Y),
        lambda each: each.fit(X, Y, epochs=1),
        lambda each: setattr(each, "params", {k: v + 1 for k, v in each.params.items()}),
        lambda each: setattr(each, "state", {k: v + 1 for k, v in each.state.items()}),
    )
    for change in changes:
        change(model)
        change(reference)
        for _ in range(2):
            x += 0.5
            kept.append((model(x), reference(x)))
    for found, expected in kept:
        assert_close(found, expected)


def test_models_that_share_code_share_no_state():
    first, second, alone = (make_model(compile=True, seed=seed) for seed in (0, 1, 0))
    for _ in range(3):
        first.train_step(X, Y)
        second.train_step(X, Y)
    for _ in range(3):
        alone.train_step(X, Y)
    assert_same(first.params, alone.params)


def test_the_fused_groups_are_printed_on_request(monkeypatch, capsys):
    def printed(width):  # a width of its own, since a graph is planned once
        net = an.Sequential(an.Dense(width), an.Tanh())
        make_model(None, net, compile=True).build(X)(X)
        return capsys.readouterr()

    assert printed(77) == ("", "")
    monkeypatch.setenv("ARRAYNET_PRINT_GROUPS", "1")
    out, err = printed(78)
    assert not out
    assert err.startswith("stage 0")
    assert any("product" in group and "tanh" in group for group in re.split("group", err))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("bad", [1.0, np.inf, np.nan])
def test_state_is_read_later_as_it_was_and_never_wrongly_called_finite(dtype, bad):
    values = np.ones((3, 21), dtype)
    values[2, 20] = bad
    machine = CpuMachine({"count": 7, "values": values})
    read, is_finite = machine.read_later()
    machine.write({"count": 8, "values": np.zeros_like(values)})
    assert is_finite == np.isfinite(bad)
    assert read()["count"] == 7
    np.testing.assert_array_equal(read()["values"], values)
