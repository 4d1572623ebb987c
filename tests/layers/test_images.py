import numpy as np
import pytest

import arraynet as an
from tests.support import assert_close, assert_same, make_model


def test_convolution_by_hand():
    net = an.Conv2D(1, (1, 2), stride=(1, 2), padding="same")
    x = np.arange(1.0, 7.0).reshape(1, 2, 3, 1)
    model = make_model(net=net, loss=an.MeanSquaredError()).build(x)
    model.params = {"weight": np.array([1.0, 10.0]).reshape(1, 2, 1, 1), "bias": np.array([0.5])}
    assert_same(model(x)[0, ..., 0], [[21.5, 3.5], [54.5, 6.5]])


def test_the_first_of_equal_maxima_gets_the_gradient(backend):
    # The two channels sum to 1 at three pixels, and their gradients tell which one was taken.
    x = np.array([[[[0.0, 0.0], [0.25, 0.75]], [[1.0, 0.0], [0.5, 0.5]]]])
    net = an.Sequential(an.Dense(1, bias=False), an.MaxPool2D(2), an.Flatten())
    x, y = backend.place.put(x), backend.place.put(np.array([0.5]))
    model = make_model(backend, net, loss=an.MeanSquaredError()).build(x)
    model.params = {"0.weight": [[1.0], [1.0]]}
    assert_close(model.gradients(x, y)[1]["0.weight"], [[0.25], [0.75]])


def test_a_convolutional_net_trains_as_in_numpy(backend):
    net = an.Sequential(
        an.Conv2D(4, 3, stride=2, padding="same"),
        an.BatchNorm(),
        an.ReLU(),
        an.Residual(an.Conv2D(4, (1, 3), padding="same"), an.GELU()),
        an.MaxPool2D(3, stride=1),
        an.Conv2D(3, 2, stride=2),
        an.GlobalAvgPool2D(),
    )
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(6, 10, 9, 2)), rng.integers(3, size=6)
    model, reference = (make_model(b, net, optimizer=an.SGD(0.1)) for b in (backend, None))
    model.fit(backend.place.put(x), backend.place.put(y), epochs=2)
    reference.fit(x, y, epochs=2)
    assert_close(model.params, reference.params)


@pytest.mark.parametrize(
    "layer", [an.Conv2D(2, 3), an.MaxPool2D(2), an.AvgPool2D(2), an.GlobalAvgPool2D()], ids=repr
)
def test_samples_that_are_not_images_are_refused(layer):
    model = make_model(net=an.Sequential(an.ReLU(), layer))
    with pytest.raises(ValueError, match=rf"layer 1 \({type(layer).__name__}.*x\[\.\.\., None\]"):
        model.build(np.zeros((2, 8, 8)))
    with pytest.raises(ValueError, match=r"takes images .* shape \(64,\)\.$"):
        model.build(np.zeros((2, 64)))


@pytest.mark.parametrize("layer", [an.Conv2D(2, 3), an.MaxPool2D(3)], ids=repr)
def test_channels_first_images_that_are_too_flat_are_refused(layer):
    with pytest.raises(ValueError, match=r"3 x 3, which does not fit .* 1 x 28.*height, width"):
        make_model(net=layer).build(np.zeros((2, 1, 28, 28)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: an.Conv2D(0, 3), "Conv2D's channels"),
        (lambda: an.Conv2D(2, (3, 3, 3)), "Conv2D's kernel"),
        (lambda: an.Conv2D(2, 3, stride=(1, 0)), "Conv2D's stride"),
        (lambda: an.Conv2D(2, 3, padding=1), "Conv2D's padding"),
        (lambda: an.MaxPool2D(2.5), "MaxPool2D's size"),
        (lambda: an.Embedding(0, 2), "Embedding's count"),
        (lambda: an.LayerNorm(0), "LayerNorm's eps"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_layer_norm_refuses_to_erase_a_single_channel():
    with pytest.raises(ValueError, match="LayerNorm normalises over the last axis"):
        make_model(net=an.LayerNorm()).build(np.zeros((2, 8, 8, 1)))


def test_a_convolution_takes_its_initializer_from_the_activation_past_pooling():
    net = an.Sequential(an.Conv2D(64, 3), an.BatchNorm(), an.MaxPool2D(2), an.GELU())
    weight = make_model(net=net).build(np.zeros((2, 4, 4, 32))).params["0.weight"]
    assert weight.std() == pytest.approx(np.sqrt(2 / (9 * 32)), rel=0.02)
