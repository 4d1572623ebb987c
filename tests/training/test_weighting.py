import numpy as np
import pytest

import arraynet as an
from tests.support import assert_close, classification, make_model


def linear(backend=None, outputs=3, lr=0.5, **settings):
    net = an.Dense(outputs, init=an.Normal(0))
    return make_model(backend, net, optimizer=an.SGD(lr), **settings)


def fitted(backend, x, y, **weights):
    """The losses and parameters of two full-batch steps."""
    model, put = linear(backend), backend.place.put
    if "sample_weight" in weights:
        weights["sample_weight"] = put(weights["sample_weight"])
    history = model.fit(put(x), put(y), epochs=2, **weights)
    return model.params | {"loss": history["loss"]}


@pytest.mark.parametrize(
    ("loss", "outputs"), [(an.SoftmaxCrossEntropy(), 2), (an.BinaryCrossEntropy(), 1)]
)
def test_class_weights_scale_gradients_even_in_batches_of_one(backend, loss, outputs):
    # One-hot rows give each row weights of its own, and the slope of both losses is 1/2.
    net = an.Dense(outputs, init=an.Normal(0), bias=False)
    model = make_model(backend, net, loss=loss, optimizer=an.SGD(2))
    x, y = backend.place.put(np.eye(4)), backend.place.put([0, 0, 0, 1])
    model.fit(x, y, epochs=1, batch_size=1, class_weight={0: 1, 1: 9})
    assert_close(model.params["weight"][:, -1], np.array([-1, -1, -1, 9]) / 3)


def test_whole_weights_act_as_repeated_rows_whatever_their_scale(backend):
    x, y = classification(12)
    counts = np.arange(12) % 4
    expected = fitted(backend, np.repeat(x, counts, axis=0), np.repeat(y, counts))
    for weights in (counts, counts * 1e-7, counts[:, None] * 1e9):
        assert_close(fitted(backend, x, y, sample_weight=weights), expected)


def test_every_form_of_class_weight_equals_the_matching_sample_weight(backend):
    x, y = classification(12)
    table = np.array([1.0, 5.0, 0.0])
    expected = fitted(backend, x, y, sample_weight=table[y])
    for form in ({2: 0, 1: 5}, [1, 5, 0], backend.place.put(table)):
        assert_close(fitted(backend, x, y, class_weight=form), expected)
    assert_close(fitted(backend, x, np.eye(3)[y], class_weight=table), expected)
    balanced = fitted(backend, x, y, sample_weight=1 / np.bincount(y)[y])
    assert_close(fitted(backend, x, y, class_weight="balanced"), balanced)


def test_class_and_sample_weights_multiply(backend):
    x, y = classification(12)
    table, weights = np.array([1.0, 5.0, 2.0]), np.linspace(0, 1, 12)
    both = fitted(backend, x, y, sample_weight=weights, class_weight=table)
    assert_close(both, fitted(backend, x, y, sample_weight=weights * table[y]))


def test_a_series_of_class_weights_goes_by_its_index():
    pandas = pytest.importorskip("pandas")
    x, y = classification(6)[0], np.array([2, 2, 2, 0, 0, 1])
    by_series, balanced = linear(), linear()
    by_series.fit(x, y, epochs=1, class_weight=1 / pandas.Series(y).value_counts())
    balanced.fit(x, y, epochs=1, class_weight="balanced")
    assert_close(by_series.params, balanced.params)


def test_a_stream_is_weighted_over_all_its_batches(backend):
    x, y = classification(12, place=backend.place)
    streamed, whole = linear(backend), linear(backend)
    streamed.fit([(x[:6, :], y[:6]), (x[6:, :], y[6:])], epochs=1, class_weight="balanced")
    whole.fit(x, y, epochs=1, batch_size=6, shuffle=False, class_weight="balanced")
    assert_close(streamed.params, whole.params)


def test_a_single_batch_takes_its_weights_as_given(backend):
    x, y = classification(12, place=backend.place)
    loss, grads = linear(backend).gradients(x, y)
    tripled = linear(backend).gradients(x, y, sample_weight=[3] * 12)
    assert_close(tripled[0], 3 * loss)
    assert_close(tripled[1], {name: 3 * grad for name, grad in grads.items()})
    assert_close(linear(backend).train_step(x, y, sample_weight=[3] * 12), 3 * loss)


def test_validation_is_not_weighted(backend):
    data, model = classification(12, place=backend.place), linear(backend)
    history = model.fit(*data, epochs=1, validation=data, class_weight=[1, 5, 0])
    assert_close(history["val_loss"], [model.evaluate(*data)["loss"]])


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ({"sample_weight": [1, 1, -1, 1]}, "-1 at row 2"),
        ({"sample_weight": [1, np.nan, 1, 1]}, "nan at row 1"),
        ({"sample_weight": [0, 0, 0, 0]}, "positive, finite mean"),
        ({"sample_weight": [1, 1, 1]}, "x has 4 rows"),
        ({"sample_weight": [[1, 1]] * 4}, "one number per row"),
        ({"class_weight": {3: 1}}, "classes are 0 to 2"),
        ({"class_weight": {"0": 1}}, "classes are 0 to 2"),
        ({"class_weight": [1, 2]}, "there are 3 classes"),
        ({"class_weight": [1, -2, 1]}, "class weight must be at least 0"),
        ({"class_weight": "auto"}, "balanced"),
    ],
)
def test_bad_weights_are_refused_before_training(backend, weights, words):
    model = linear(backend)
    with pytest.raises(ValueError, match=words):
        model.fit(*classification(4, place=backend.place), epochs=1, **weights)
    assert model.snapshot().built is None


@pytest.mark.parametrize("loss", [an.MeanSquaredError(), an.BinaryCrossEntropy()], ids=repr)
def test_class_weights_need_one_class_for_each_row(loss):
    with pytest.raises(ValueError, match="Use sample_weight"):
        linear(loss=loss).fit(np.eye(3), np.eye(3), epochs=1, class_weight=[1, 2, 3])
