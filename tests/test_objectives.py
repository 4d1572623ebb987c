import numpy as np
import pytest

import arraynet as an
from arraynet.objectives import BatchObjective
from tests.support import assert_close, make_model, regression


def linear_model(backend):
    loss = BatchObjective(an.MeanSquaredError(), scale=0.5, report_scale=0.25)
    return make_model(backend, an.Dense(1), loss=loss, optimizer=an.SGD(0.1), l2=3.0)


@pytest.mark.parametrize("weighted", [False, True])
def test_each_batch_is_divided_by_its_own_weight(backend, weighted):
    (x, y), put = regression(rows=10), backend.place.put
    weights = np.arange(1.0, 11) if weighted else np.ones(10)
    model = linear_model(backend).build(put(x))
    model.params = {"weight": put(np.ones((5, 1))), "bias": put(np.zeros(1))}
    history = model.fit(
        put(x),
        put(y),
        epochs=1,
        batch_size=6,
        shuffle=False,
        sample_weight=put(weights) if weighted else None,
    )
    weight, bias, reported = np.ones(5), 0.0, 0.0
    for rows in (slice(6), slice(6, 10)):
        w, error = weights[rows], x[rows] @ weight + bias - y[rows]
        reported += (0.25 * 0.5 * w @ error**2 + 1.5 * weight @ weight) / w.sum() * len(w) / 10
        weight = weight - 0.1 * ((w * error) @ x[rows] + 3 * weight) / w.sum()
        bias -= 0.1 * w @ error / w.sum()
    assert_close(model.params, {"weight": weight[:, None], "bias": np.array([bias])})
    assert_close(history["loss"][0], reported)


def test_a_batch_without_weight_has_no_gradient(backend):
    x, y = regression(place=backend.place)
    zeros = backend.place.put(np.zeros(40))
    loss, grads = linear_model(backend).gradients(x, y, sample_weight=zeros)
    assert loss == 0
    assert_close(grads, {"weight": np.zeros((5, 1)), "bias": np.zeros(1)})


def test_the_inner_loss_keeps_its_checks():
    loss = BatchObjective(an.SoftmaxCrossEntropy())
    with pytest.raises(ValueError, match="takes logits"):
        make_model(net=an.Sequential(an.Dense(3), an.Softmax()), loss=loss)
    with pytest.raises(ValueError, match="from 0 to 2"):
        make_model(loss=loss).fit(np.eye(2), [0, 3], epochs=1)
