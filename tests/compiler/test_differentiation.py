"""The derivative of every traced operation, and its value in every array library."""

import numpy as np
import pytest

import arraynet as an
from arraynet.arrays import HOST
from arraynet.compiler import graph
from arraynet.compiler.differentiation import Tape
from arraynet.compiler.graph import TraceError
from arraynet.compiler.tracing import TRACED, ancestry, array_input
from tests.formulas import FORMULAS, SHAPE, Formula
from tests.support import assert_close, assert_same, make_model

X = np.random.default_rng(0).normal(size=(2, *SHAPE))


def both_passes(formula, x, dy=None, place=HOST):
    with place.active():
        tape = Tape(place)
        watched = {"x": tape.watch(place.put(x))}
        result = formula(watched["x"], tape.place.xp)
        y = tape.values({"y": result})["y"]
        dy = np.ones(y.shape) if dy is None else dy
        return y, tape.gradients(result, place.put(dy), watched)["x"]


def test_the_formulas_use_every_operation():
    x = array_input("x", X.shape, "float32")
    used = {s.op for s in ancestry({name: f(x, TRACED.xp) for name, f in FORMULAS.items()})}
    rows = [line.split("|")[1] for line in graph.__doc__.splitlines() if line.startswith("|")]
    listed = {op.strip() for row in rows[2:] for op in row.split(",")}
    # No layer can write an exchange: only a data-parallel step has one.
    assert used == (listed | graph.ELEMENTWISE) - {"exchange"}


@pytest.mark.parametrize("name", FORMULAS)
def test_values_match_numpy_and_gradients_match_finite_differences(name, place):
    formula, rng = FORMULAS[name], np.random.default_rng(1)
    expected = formula(X, np)
    dy = rng.normal(size=expected.shape)
    y, dx = both_passes(formula, X, dy, place)
    assert_close(y, expected, 1e-12)
    moves = 1e-6 * np.eye(X.size).reshape(-1, *X.shape)
    rises = [np.sum((formula(X + move, np) - formula(X - move, np)) * dy) for move in moves]
    assert_close(dx, np.reshape(rises, X.shape) / 2e-6, 1e-6)


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize(
    "backend",
    [("numpy", True), pytest.param(("cupy", True), marks=pytest.mark.gpu)],
    ids=["numpy", "cupy"],
    indirect=True,
)
def test_compiled_gradients_match(name, backend):
    net = an.Sequential(an.Dense(2), Formula(name), an.Flatten())
    model, reference = (make_model(b, net, loss=an.MeanSquaredError()) for b in (backend, None))
    y = np.random.default_rng(1).normal(size=reference.build(X)(X).shape)
    there = map(backend.place.put, (X, y))
    assert_close(model.gradients(*there)[1], reference.gradients(X, y)[1])


@pytest.mark.parametrize(
    ("formula", "slopes"),
    [
        (lambda x, xp: xp.abs(x), [-1, 0, 0, 1]),
        (lambda x, xp: xp.sign(x), [0, 0, 0, 0]),
        (lambda x, xp: xp.maximum(x, 0.0), [0, 0.5, 0.5, 1]),
        (lambda x, xp: xp.min(x * x + x, keepdims=True), [0, 0.5, 0.5, 0]),
        (lambda x, xp: xp.asinh(x)[1:3], [0, 1, 1, 0]),
        (lambda x, xp: xp.logaddexp(x, 0.0), [0, 0.5, 0.5, 1]),
        (lambda x, xp: 1 / (1 + xp.exp(-x)), [0, 0.25, 0.25, 0]),
        (lambda x, xp: xp.where(x > 0, xp.sqrt(x) + 0 * x * xp.log(x), 0.0), [0, 0, 0, 0.005]),
        (lambda x, xp: x**0 + xp.ones_like(x), [0, 0, 0, 0]),
    ],
)
def test_kinks_overflows_and_dropped_branches_have_finite_slopes(formula, slopes):
    assert_close(both_passes(formula, np.array([-1e4, 0, 0, 1e4]))[1], slopes)


@pytest.mark.parametrize(
    "key",
    [
        np.s_[::-1, 3:0:-2],
        np.s_[[1, -1, 1]],
        np.s_[..., [1, 0, 1]],
        np.s_[:, np.array([[0], [-1]]), np.array([4, 2, 2]), 1:],
        np.s_[np.arange(2), 3],
    ],
)
def test_indexing_follows_numpy(key):
    y, dx = both_passes(lambda x, xp: x[key], X)
    assert_same(y, X[key])
    counts = np.zeros_like(X)
    np.add.at(counts, key, 1)
    assert_same(dx, counts)


@pytest.mark.parametrize("key", [X > 0, np.s_[[0], :, [1]], np.s_[None, [0]]])
def test_other_indexing_is_refused(key):
    with pytest.raises(TraceError, match="it indexes"):
        array_input("x", X.shape, "float64")[key]
