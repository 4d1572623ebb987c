"""The values that the basic layers compute. Their gradients are in the contract test."""

import math

import numpy as np
import pytest

import arraynet as an
from arraynet.arrays import HOST, to_numpy
from tests.support import assert_close, assert_same, classification, make_model


def apply(layer, x, place=HOST, dtype="float64", **settings):
    ctx = an.Context.start(place, dtype, **settings)
    with place.active():
        return to_numpy(layer.forward({}, {}, place.put(x, dtype), ctx)[0])


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (an.ReLU(), [0, 0, 0, math.log(3), 1e4]),
        (an.LeakyReLU(), [-100, -0.01 * math.log(3), 0, math.log(3), 1e4]),
        (an.Sigmoid(), [0, 0.25, 0.5, 0.75, 1]),
        (an.Tanh(), [-1, -0.8, 0, 0.8, 1]),
        (an.Softmax(), [0, 0, 0, 0, 1]),
    ],
    ids=repr,
)
def test_activation_values(place, layer, expected):
    x = [[-1e4, -math.log(3), 0, math.log(3), 1e4]]
    assert_close(apply(layer, x, place), [expected])
    assert np.isnan(apply(layer, [[math.nan]], place)).all()


def test_softmax_is_over_the_last_axis():
    assert_close(apply(an.Softmax(), np.log([[[1, 3], [4, 1]]])), [[[0.25, 0.75], [0.8, 0.2]]])


def test_dropout_keeps_the_right_share_and_the_mean(place):
    y = apply(an.Dropout(0.2), np.ones((200, 200)), place, training=True)
    assert set(np.unique(y)) == {0, 1.25}
    assert np.mean(y > 0) == pytest.approx(0.8, abs=4 * math.sqrt(0.16 / y.size))


def test_dropout_does_nothing_in_inference_or_at_rate_zero():
    x = np.arange(12.0).reshape(3, 4)
    assert_same(apply(an.Dropout(0.9), x), x)
    assert_same(apply(an.Dropout(0), x, training=True), x)


def test_each_dropout_layer_has_its_own_mask():
    net = an.Sequential(an.Dropout(0.5), an.Sequential(an.Dropout(0.5)), an.Dropout(0.5))
    kept = np.mean(apply(net, np.ones((200, 200)), training=True) > 0)
    assert kept == pytest.approx(1 / 8, abs=0.01)


@pytest.mark.parametrize(
    ("layers", "variance"),
    [
        ([an.Dense(300), an.ReLU()], 2 / 100),
        ([an.Dense(300), an.BatchNorm(), an.Dropout(0.1), an.LeakyReLU()], 2 / 100),
        ([an.Sequential(an.Dense(300)), an.Sequential(an.Flatten(), an.ReLU())], 2 / 100),
        ([an.Dense(300), an.Tanh(), an.ReLU()], 1 / 100),
        ([an.Dense(300), an.Dense(2), an.ReLU()], 1 / 100),
        ([an.Dense(300)], 1 / 100),
        ([an.Dense(300, init="xavier"), an.ReLU()], 1 / 100),
        ([an.Dense(300, init="he")], 2 / 100),
        ([an.Dense(300, init="glorot")], 2 / 400),
        ([an.Dense(300, init=an.Normal(0.5))], 0.25),
    ],
)
def test_initial_weights_suit_the_activation_that_follows(layers, variance):
    params = make_model(None, an.Sequential(*layers)).build(np.zeros((1, 100))).params
    weight, bias = list(params.values())[:2]
    assert weight.shape == (100, 300)
    assert np.mean(weight**2) == pytest.approx(variance, rel=0.04)
    assert not bias.any()


def test_arrays_are_keyed_by_position():
    net = an.Sequential(
        an.Dense(4, bias=False), an.ReLU(), an.Sequential(an.Dense(3), an.BatchNorm())
    )
    model = make_model(None, net).build(classification()[0])
    assert list(model.params) == ["0.weight", "2.0.weight", "2.0.bias", "2.1.gamma", "2.1.beta"]
    assert list(model.state) == ["2.1.mean", "2.1.var"]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: an.Dense(0), "Dense's units"),
        (lambda: an.Dense(2.5), "Dense's units"),
        (lambda: an.Dense(2, bias="no"), "Dense's bias"),
        (lambda: an.Dense(2, init="lecun"), "init must be"),
        (lambda: an.Dropout(1), "Dropout's rate must be at least 0 and below 1"),
        (lambda: an.Dropout(-0.1), "Dropout's rate"),
        (lambda: an.Dropout("0.1"), "must be a number"),
        (lambda: an.LeakyReLU(math.nan), "slope must be finite"),
        (lambda: an.BatchNorm(decay=1), "BatchNorm's decay"),
        (lambda: an.BatchNorm(eps=0), "BatchNorm's eps"),
    ],
)
def test_bad_settings_are_refused(make, words):
    with pytest.raises(ValueError, match=words):
        make()


@pytest.mark.parametrize("argument", [an.ReLU, [an.ReLU()]])
def test_sequential_takes_only_layers(argument):
    with pytest.raises(TypeError, match="argument 1"):
        an.Sequential(an.Dense(2), argument)
