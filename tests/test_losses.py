import math

import numpy as np
import pytest

import arraynet as an
from arraynet.arrays import to_numpy
from tests.support import assert_close, assert_same, classification, make_model, regression

LOG = math.log


def identity(backend, loss, x):
    """A model whose outputs are its inputs, so that the bias's gradient is the loss's own."""
    model, width = make_model(backend, an.Sequential(an.Dense(x.shape[1])), loss=loss), x.shape[1]
    model.build(x).params = {"0.weight": np.eye(width).tolist(), "0.bias": [0.0] * width}
    return model


@pytest.mark.parametrize(
    ("loss", "y", "value", "slope"),
    [
        # The logits are log 1 and log 3: a softmax of 1/4 and 3/4, and sigmoids of 1/2 and 3/4.
        (an.SoftmaxCrossEntropy(), [1], -LOG(3 / 4), [1 / 4, -1 / 4]),
        (an.SoftmaxCrossEntropy(), [[0, 1]], -LOG(3 / 4), [1 / 4, -1 / 4]),
        (an.SoftmaxCrossEntropy(), [[0.5, 0.5]], -LOG(3 / 16) / 2, [-1 / 4, 1 / 4]),
        (an.SoftmaxCrossEntropy(0.2), [1], -0.1 * LOG(1 / 4) - 0.9 * LOG(3 / 4), [0.15, -0.15]),
        (an.BinaryCrossEntropy(), [[1, 0]], -LOG(1 / 8) / 2, [-1 / 4, 3 / 8]),
        (
            an.BinaryCrossEntropy(0.2),
            [[1, 0]],
            -(LOG(1 / 2) + 0.1 * LOG(3 / 4) + 0.9 * LOG(1 / 4)) / 2,
            [-0.2, 0.325],
        ),
        (an.MeanSquaredError(), [[2, 0]], (4 + LOG(3) ** 2) / 2, [-2, LOG(3)]),
    ],
)
def test_values_worked_out_from_the_formulas(backend, loss, y, value, slope):
    x, y = backend.place.put(np.log([[1, 3]] * 2)), backend.place.put(y * 2)
    found, grads = identity(backend, loss, x).gradients(x, y)
    assert_close(found, value)
    assert_close(grads["0.bias"], slope)


@pytest.mark.parametrize(
    ("loss", "y", "value", "slope"),
    [
        (an.SoftmaxCrossEntropy(), [1], 2e4, [1, -1]),
        (an.SoftmaxCrossEntropy(), [[1.0, 0.0]], 0, [0, 0]),
        (an.BinaryCrossEntropy(), [[0, 1]], 1e4, [0.5, -0.5]),
        (an.BinaryCrossEntropy(), [[1, 0]], 0, [0, 0]),
    ],
)
def test_huge_logits_give_a_finite_loss_and_gradient(backend, loss, y, value, slope):
    x = backend.place.put([[1e4, -1e4]], "float32")
    model = identity(backend, loss, x)
    found, grads = model.gradients(x, backend.place.put(y))
    assert_close(found, value, 1e-6)
    assert_close(grads["0.bias"], slope, 1e-6)
    assert_close(model.predict_proba(x), [[1, 0]], 1e-6)


def test_softmax_predictions_and_accuracy(backend):
    put = backend.place.put
    x = put(np.log([[1, 2, 5], [6, 1, 1], [3, 3, 2], [1, 6, 1]]))
    model = identity(backend, an.SoftmaxCrossEntropy(), x)
    assert_same(model.predict(x), [2, 0, 0, 1])
    assert_close(model.predict_proba(x), np.exp(to_numpy(x)) / 8)
    expected = {"loss": -np.mean(np.log([5 / 8, 6 / 8, 3 / 8, 1 / 8])), "accuracy": 0.75}
    assert_close(model.evaluate(x, put([2, 0, 0, 2])), expected)
    assert_close(model.evaluate(x, put(np.eye(3)[[2, 0, 0, 2]])), expected)


def test_multi_label_predictions_and_accuracy(backend):
    x = backend.place.put(np.log([[3, 1 / 3], [1 / 4, 4]]))
    model = identity(backend, an.BinaryCrossEntropy(), x)
    assert_same(model.predict(x), [[1, 0], [0, 1]])
    assert_close(model.predict_proba(x), [[0.75, 0.25], [0.2, 0.8]])
    assert model.evaluate(x, backend.place.put([[1, 1], [0, 1]]))["accuracy"] == 0.75


def test_a_regressor_has_no_probabilities_or_accuracy(backend):
    x, y = regression(place=backend.place)
    model = make_model(backend, an.Dense(1), loss=an.MeanSquaredError()).build(x)
    assert list(model.evaluate(x, y)) == ["loss"]
    with pytest.raises(ValueError, match="no probabilities"):
        model.predict_proba(x)


@pytest.mark.parametrize(
    ("loss", "outputs"),
    [(an.MeanSquaredError(), 1), (an.BinaryCrossEntropy(), 1), (an.SoftmaxCrossEntropy(), 2)],
)
def test_a_column_of_targets_and_a_vector_are_both_paired_row_by_row(backend, loss, outputs):
    x, y = classification(8, classes=2, place=backend.place)
    flat, column = (make_model(backend, an.Dense(outputs), loss=loss) for _ in range(2))
    assert_close(flat.train_step(x, y), column.train_step(x, y[:, None]))
    assert_close(flat.params, column.params)
    assert flat.predict(x).shape == (8,)
    if outputs == 1:
        assert column.predict(x).shape == (8, 1)
    if not loss.has_accuracy:
        errors = to_numpy(flat(x))[:, 0] - to_numpy(y)
        assert_close(flat.evaluate(x, y)["loss"], np.mean(errors**2))


@pytest.mark.parametrize(
    ("loss", "last"),
    [
        (an.SoftmaxCrossEntropy(), an.Softmax()),
        (an.SoftmaxCrossEntropy(), an.Sequential(an.Softmax())),
        (an.BinaryCrossEntropy(), an.Sigmoid()),
    ],
)
def test_the_losses_own_activation_is_refused_as_a_last_layer(loss, last):
    with pytest.raises(ValueError, match="takes logits"):
        make_model(None, an.Sequential(an.Dense(3), last), loss=loss)


@pytest.mark.parametrize("loss", [an.SoftmaxCrossEntropy, an.BinaryCrossEntropy])
@pytest.mark.parametrize("amount", [-0.1, 1])
def test_bad_label_smoothing_is_refused(loss, amount):
    with pytest.raises(ValueError, match="label_smoothing"):
        loss(label_smoothing=amount)


def test_poisson_value_gradient_and_prediction(place):
    loss, xp = an.PoissonDeviance(), place.xp
    output, target = place.put(np.log([[2.0, 4.0]])), place.put([[0.0, 1.0]])
    rows, saved = loss.forward(output, target, xp)
    assert_close(rows, np.array([2 + (np.log(1 / 4) - 1 + 4)]))
    assert_close(loss.backward(saved, place.put([0.5]), xp), np.array([[1.0, 1.5]]))
    assert_close(loss.predict(output, xp), np.array([[2.0, 4.0]]))


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_poisson_targets_must_be_counts_or_rates(bad):
    model = make_model(net=an.Dense(1), loss=an.PoissonDeviance())
    with pytest.raises(ValueError, match=r"row 1.*at least 0"):
        model.fit(np.eye(2), [0.5, bad], epochs=1)
