"""Nets built to have each fault, and healthy ones on which `diagnose` must stay quiet."""

import numpy as np
import pytest

import arraynet as an
from tests.support import classification, make_model

MSE = an.MeanSquaredError()


def stack(depth, activation=an.ReLU, *, width=32, outputs=3, init=None, before=(), after=()):
    block = [an.Dense(width, init=init), *before, activation(), *after]
    return an.Sequential(*block * depth, an.Dense(outputs, init=init))


def labelled(rows, seed=0):
    return classification(rows, dtype="float32", seed=seed)


def wave(rows, noise, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, (rows, 2)).astype("float32")
    return x, np.sin(2 * x[:, 0]) + x[:, 1] / 2 + random.normal(0, noise, rows)


def trained(net, data, validation=None, epochs=20, **settings):
    model = make_model(net=net, **settings)
    model.fit(*data, epochs=epochs)
    return an.diagnose(model, *data, validation=validation)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("net", "fault"),
    [
        (stack(8, an.Sigmoid), "vanishing gradients"),
        (stack(5, init=an.Normal(0.01)), "vanishing gradients"),
        (stack(4, an.Tanh, init=an.Normal(0.01)), "vanishing gradients"),
        (stack(2, init=an.Normal(0)), "vanishing gradients"),
        (stack(6, init=an.Normal(1)), "exploding gradients"),
        (stack(12, an.Tanh, init=an.Normal(1)), "exploding gradients"),
        (stack(12, init=an.Normal(1e4)), "exploding gradients"),
        (stack(2, an.Tanh, init=an.Normal(2)), "saturated units"),
        (stack(2, an.Sigmoid, init=an.Normal(5)), "saturated units"),
    ],
)
def test_a_bad_start(net, fault, seed):
    faults = an.diagnose(make_model(net=net, seed=seed), *labelled(128)).faults
    assert fault in faults
    assert not {"vanishing gradients", "exploding gradients"} <= set(faults)


@pytest.mark.parametrize(("scale", "fault"), [(1e-6, "vanishing"), (1e6, "exploding")])
def test_unscaled_inputs_and_their_remedies(scale, fault):
    x, y = labelled(128)
    assert an.diagnose(make_model(net=stack(2)), x * scale, y).faults == (f"{fault} gradients",)
    assert an.diagnose(make_model(net=an.Sequential(an.Standardize(), stack(2))), x * scale, y).ok


@pytest.mark.parametrize("deviation", [0.01, 1])
def test_batch_norm_cures_a_bad_start(deviation):
    net = stack(6, init=an.Normal(deviation), before=[an.BatchNorm()])
    assert an.diagnose(make_model(net=net), *labelled(128)).ok


def test_an_overflow_is_not_taken_for_dead_units():
    diagnosis = an.diagnose(make_model(net=stack(20, init=an.Normal(1e4))), *labelled(128))
    assert diagnosis.faults == ("exploding gradients",)


def test_dead_units_name_their_layer():
    x, y = labelled(128)
    model = make_model(net=stack(2)).build(x)
    model.params = dict(model.params) | {"2.bias": np.where(np.arange(32) < 28, -50.0, 1.0)}
    (finding,) = an.diagnose(model, x, y).findings
    assert finding.fault == "dead units"
    assert "layer 3 (ReLU), 88%" in finding.evidence


def test_a_high_learning_rate_kills_units():
    assert "dead units" in trained(stack(3), labelled(512), optimizer=an.Adam(1.0)).faults


def test_a_line_underfits_a_wave_though_it_beats_a_constant():
    diagnosis = trained(an.Dense(1), wave(512, 0.1), wave(256, 0.1, 1), epochs=100, loss=MSE)
    assert diagnosis.quality.training.loss.value < 0.6 * diagnosis.quality.constant.loss.value
    assert diagnosis.faults == ("underfitting",)


def test_a_line_underfits_a_chequerboard():
    x, _ = labelled(512)
    assert trained(an.Dense(2), (x, x[:, 0] * x[:, 1] > 0)).faults == ("underfitting",)


def random_labels(rows, seed):
    return classification(rows, 30, dtype="float32", seed=seed)[0], labelled(rows, seed + 9)[1]


def test_a_classifier_that_learns_by_heart_overfits():
    diagnosis = trained(stack(2), random_labels(100, 0), random_labels(200, 1), epochs=60)
    assert diagnosis.faults == ("overfitting",)


def test_a_regressor_that_learns_the_noise_overfits():
    x, noise = classification(400, 30)[0], np.random.default_rng(1).normal(size=400)
    y = x[:, 0] + noise
    diagnosis = trained(stack(2, outputs=1), (x[:100], y[:100]), (x[100:], y[100:]), 60, loss=MSE)
    assert diagnosis.faults == ("overfitting",)


def test_underfitting_and_overfitting_at_once():
    diagnosis = trained(stack(1, width=3), random_labels(300, 0), random_labels(600, 1), epochs=60)
    assert diagnosis.faults == ("underfitting", "overfitting")


def test_a_small_validation_set_proves_no_gap():
    x, y = labelled(10, 1)
    y[0] = (y[0] + 1) % 3
    assert trained(stack(1), labelled(512), (x, y)).ok


def test_acceptable_loss_decides_underfitting():
    data = wave(512, noise=3)
    model = make_model(net=stack(1, outputs=1), loss=MSE)
    model.fit(*data, epochs=20)
    assert an.diagnose(model, *data).faults == ("underfitting",)
    assert an.diagnose(model, *data, acceptable_loss=10).ok
    assert an.diagnose(model, *data, acceptable_loss=5).faults == ("underfitting",)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "net",
    [
        stack(0),
        stack(1),
        stack(6),
        stack(2, an.Sigmoid),
        stack(4, an.Tanh),
        stack(3, an.LeakyReLU, after=[an.Dropout(0.2)]),
        stack(4, before=[an.BatchNorm()]),
        stack(2, an.Tanh, before=[an.BatchNorm()], after=[an.Dropout(0.3)]),
    ],
)
def test_a_healthy_classifier_is_left_in_peace(net, seed):
    data, unseen = labelled(768, seed), labelled(256, seed + 10)
    assert an.diagnose(make_model(net=net, seed=seed), *data).faults == ()
    assert trained(net, data, unseen, epochs=15, seed=seed, optimizer=an.Adam(0.02)).faults == ()


@pytest.mark.parametrize("activation", [an.ReLU, an.Tanh])
def test_a_deep_net_with_default_weights_is_left_in_peace(activation):
    assert an.diagnose(make_model(net=stack(20, activation, width=64)), *labelled(256)).faults == ()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("noise", [0, 0.3, 1])
@pytest.mark.parametrize("activation", [an.ReLU, an.Tanh])
def test_noise_in_a_regression_is_not_underfitting(activation, noise, seed):
    data, unseen = wave(768, noise, seed), wave(256, noise, seed + 10)
    net = stack(2, activation, outputs=1)
    assert trained(net, data, unseen, epochs=30, loss=MSE, seed=seed).faults == ()


def test_copies_of_rows_do_not_make_noise_look_like_a_pattern():
    data = tuple(np.repeat(array, 4, axis=0) for array in wave(256, 0.7))
    assert trained(stack(2, outputs=1), data, loss=MSE).faults == ()


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_units_of_the_targets_raise_no_alarm(scale):
    x, y = wave(512, 0.1)
    model = make_model(net=stack(2, outputs=1), loss=MSE)
    model.fit(x, y, epochs=30)
    model.params = {k: p * scale if k.startswith("4.") else p for k, p in model.params.items()}
    assert an.diagnose(model, x, y * scale).faults == ()
