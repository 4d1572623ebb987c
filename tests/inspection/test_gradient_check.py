from dataclasses import dataclass

import numpy as np
import pytest

import arraynet as an
from arraynet.arrays import Place
from arraynet.objectives import BatchObjective
from tests.support import assert_same, classification, make_model, mlp


def flawed(base, spoil):
    """A subclass of a layer, whose backward results pass through `spoil`."""

    def backward(self, params, saved, dy, ctx):
        return spoil(
            *base.backward(self, params, saved, dy, ctx._replace(needs_input_gradient=True))
        )

    return type(f"Bad{base.__name__}", (base,), {"backward": backward})


def faults(net, x=None, y=None, **settings):
    if x is None:
        x, y = classification(12)
    report = an.check_gradients(make_model(None, net, **settings), x, y)
    assert report.ok == bool(report) == (not report.failures)
    return [(finding.where, finding.array) for finding in report.failures]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_passes_with_dropout_l2_and_a_bias_before_batch_norm(backend, dtype):
    x, y = classification(12, place=backend.place, dtype=dtype)
    model = make_model(backend, l2=0.1)
    report = an.check_gradients(model, x, y)
    assert report.ok, report
    assert "passed" in str(report)
    whole = {f.array for f in report.findings if f.where == "the whole model"}
    assert whole == set(model.build(x).params)
    assert ("Sequential", "the input") in [finding[:2] for finding in report.findings]


@pytest.mark.parametrize("activation", [an.ReLU(), an.LeakyReLU(0.1)], ids=repr)
@pytest.mark.parametrize("zero_rows", [1, 12])
def test_a_kink_is_not_an_error(activation, zero_rows):
    x, y = classification(12)
    x[:zero_rows] = 0
    net = an.Sequential(an.Dense(6), activation, an.Dense(6), activation, an.Dense(3))
    report = an.check_gradients(make_model(None, net), x, y)
    assert report.ok, report
    assert "kink" in str(report)
    assert f"layer 1 ({type(activation).__name__})" in [
        finding.where for finding in report.findings if finding.verdict == "kink"
    ]


@pytest.mark.parametrize("zeros", [False, True], ids=["smooth", "on a kink"])
def test_names_a_layer_that_is_one_percent_off_and_no_other(place, zeros):
    x, y = classification(12)
    x[:4] *= not zeros
    bad = flawed(an.ReLU, lambda dx, grads: (1.01 * dx, grads))()
    net = an.Sequential(an.Dense(6), an.Sequential(bad, an.Dense(6)), an.Tanh(), an.Dense(3))
    report = an.check_gradients(make_model(None, net), place.put(x), place.put(y))
    assert not report.ok
    assert [finding[:2] for finding in report.failures] == [("layer 1.0 (BadReLU)", "the input")]
    assert "layer 1.0 (BadReLU)" in str(report)
    if not zeros:
        assert report.failures[0].error == pytest.approx(0.01, rel=0.02)


def one_element_off(grad):
    grad = grad.copy()
    grad[2, 1] *= 1.05
    return grad


@pytest.mark.parametrize(
    ("spoil", "array"),
    [
        (lambda dx, g: (dx, g | {"weight": g["weight"].T}), "weight"),
        (lambda dx, g: (dx, g | {"weight": one_element_off(g["weight"])}), "weight"),
        (lambda dx, g: (dx, g | {"bias": g["bias"] / 12}), "bias"),
        (lambda dx, g: (dx, g | {"bias": g["bias"][None]}), "bias"),
        (lambda dx, g: (dx, g | {"bias": g["bias"] * np.nan}), "bias"),
        (lambda dx, g: (dx, {"weight": g["weight"]}), "bias"),
        (lambda dx, g: (dx, g | {"gain": g["bias"]}), "gain"),
        (lambda dx, g: (-dx, g), "the input"),
        (lambda dx, g: (dx[::-1], g), "the input"),
        (lambda dx, g: (None, g), "the input"),
    ],
)
def test_names_the_array_at_fault(spoil, array):
    net = an.Sequential(an.Dense(5), an.Tanh(), flawed(an.Dense, spoil)(5), an.Dense(3))
    assert faults(net) == [("layer 2 (BadDense)", array)]


def test_catches_batch_norm_that_takes_its_statistics_for_constants():
    class Shortcut(an.BatchNorm):
        def backward(self, params, saved, dy, ctx):
            return super().backward(params, saved, dy, ctx._replace(training=False))

    assert faults(an.Sequential(Shortcut(), an.Dense(3))) == [("layer 0 (Shortcut)", "the input")]


def test_catches_dropout_that_forgets_its_mask():
    class Forgetful(an.Dropout):
        def backward(self, params, mask, dy, ctx):
            return dy, {}

    net = an.Sequential(an.Dense(3), Forgetful(0.3))
    assert faults(net) == [("layer 1 (Forgetful)", "the input")]


def test_catches_a_container_whose_layers_are_right():
    bad = flawed(an.Sequential, lambda dx, grads: (2 * dx, grads))
    net = an.Sequential(an.Dense(3), bad(an.Tanh()))
    assert faults(net) == [("layer 1 (BadSequential)", "the input")]


def test_catches_a_layer_that_is_wrong_only_when_it_is_first():
    class Hasty(an.Dense):
        def backward(self, params, x, dy, ctx):
            return super().backward(params, x, dy if ctx.needs_input_gradient else 2 * dy, ctx)

    assert faults(an.Sequential(Hasty(3, bias=False))) == [("the whole model", "0.weight")]


def test_catches_a_wrong_loss():
    class Halved(an.SoftmaxCrossEntropy):
        def backward(self, saved, d_rows, xp):
            return super().backward(saved, d_rows, xp) / 2

    assert faults(mlp(), loss=Halved()) == [("the loss (Halved)", "the input")]


def test_vanishing_gradients_do_not_hide_a_fault():
    faint = [an.Dense(5, init=an.Normal(1e-3), bias=False), an.Tanh()] * 4
    bad = flawed(an.Tanh, lambda dx, grads: (1.01 * dx, grads))()
    net = an.Sequential(*faint, bad, *faint, an.Dense(3))
    assert faults(net) == [("layer 8 (BadTanh)", "the input")]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x + np.random.default_rng().normal(size=x.shape), "from call to call"),
        (np.sqrt, "not finite"),
    ],
)
def test_says_when_a_forward_pass_cannot_be_checked(function, words):
    @dataclass(frozen=True)
    class Odd(an.Layer):
        def forward(self, params, state, x, ctx):
            return function(x), None, state

        def backward(self, params, saved, dy, ctx):
            return dy, {}

    model = make_model(None, an.Sequential(Odd(), an.Dense(3)))
    (failure,) = an.check_gradients(model, *classification(12)).failures
    assert failure.where == "layer 0 (Odd)"
    assert words in failure.note


@pytest.mark.parametrize(
    ("scale", "offset", "front"),
    [(255, 0, []), (1e-8, 0, []), (1, 1e4, []), ([1e-6, 1, 1e6, 0, 1], 1.7e9, [an.Standardize()])],
)
@pytest.mark.parametrize("rows", [2, 50])
def test_passes_on_badly_scaled_data(scale, offset, front, rows):
    x, y = classification(rows)
    for body in (mlp(), an.Sequential(an.Dense(8), an.Sigmoid(), an.Dense(3))):
        assert faults(an.Sequential(*front, body), x * scale + offset, y) == []


def test_cost_does_not_grow_with_the_parameters_or_the_rows():
    rows_seen = []

    class Counted(an.Tanh):
        def forward(self, params, state, x, ctx):
            rows_seen.append(x.shape[0])
            return super().forward(params, state, x, ctx)

    counts = []
    for width in (3, 300):
        rows_seen.clear()
        net = an.Sequential(an.Dense(width), Counted(), an.Dense(3))
        assert faults(net, *classification(1000)) == []
        counts.append(len(rows_seen))
    assert counts[0] == counts[1]
    assert max(rows_seen) == 256


def test_leaves_the_model_untouched():
    x, y = classification(12, dtype="float32")
    model, twin = make_model(), make_model()
    assert an.check_gradients(model, x, y)
    assert model.snapshot().built is None
    for _ in range(2):
        assert model.train_step(x, y) == twin.train_step(x, y)
        assert an.check_gradients(model, x, y)
    assert_same(model.params, twin.params)
    assert_same(model.state, twin.state)


def test_works_on_a_device_without_float64():
    xp = pytest.importorskip("array_api_strict")
    place = Place.of(xp.zeros(1, dtype=xp.float32, device=xp.Device("no_float64")))
    assert an.check_gradients(make_model(), *classification(12, place=place, dtype="float32"))


def test_passes_where_l2_is_divided_by_the_batch():
    assert faults(mlp(), loss=BatchObjective(an.SoftmaxCrossEntropy(), 0.5), l2=0.3) == []


def test_refuses_bad_data():
    x, y = classification(12)
    with pytest.raises(ValueError, match="labels must be"):
        an.check_gradients(make_model(), x, y + 3)
