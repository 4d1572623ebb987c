import math

import numpy as np
import pytest

import arraynet as an
from arraynet.arrays import Place, dtype_name
from tests.support import assert_close, assert_same, make_model

# Where a weight of 1 stands after gradients of 2 and then -1, at a rate of 0.1.
TWO_STEPS = [
    (an.SGD(0.1), 1 - 0.2 + 0.1),
    (an.Momentum(0.1, 0.5), 1 - 0.2 + 0.0),
    (an.Momentum(0.1, 0.5, nesterov=True), 1 - 0.3 + 0.1),
    (an.Momentum(0.1, 0.75, average=True), 1 - 0.05 - 0.0125),
    (an.Momentum(0.1, 0.5, average=True, nesterov=True), 1 - 0.15 + 0.05),
    (an.AdaGrad(0.1, eps=1), 1 - 0.2 / 3 + 0.1 / (math.sqrt(5) + 1)),
    (an.RMSProp(0.1, 0.75, eps=1), 1 - 0.2 / 2 + 0.1 / 2),
    (an.Adam(0.1, 0.75, 0.5, eps=1), 1 - 0.2 / 3 - 0.1 * (2 / 7) / (math.sqrt(2) + 1)),
    (an.Adam(0.1, 0.5, 0.5, eps=1, weight_decay=2), (0.8 - 0.2 / 3) * 0.8),
]


def one_weight(backend, optimizer, dtype="float64"):
    model = make_model(backend, an.Dense(1), loss=an.MeanSquaredError(), optimizer=optimizer)
    model.build(backend.place.put([[1]], dtype)).params = {"weight": [[1.0]], "bias": [1.0]}
    return model


@pytest.mark.parametrize(("optimizer", "expected"), TWO_STEPS, ids=repr)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_alone_on_a_dict_of_arrays(place, optimizer, expected, dtype):
    start = params = {"weight": place.put([1], dtype)}
    slots = first_slots = optimizer.init(params)
    for grad in (2, -1):
        params, slots = optimizer.update(params, {"weight": place.put([grad], dtype)}, slots)
    assert_close(params["weight"], [expected], 10 * np.finfo(dtype).eps)
    assert (Place.of(params["weight"]), dtype_name(params["weight"])) == (place, dtype)
    assert_same(start["weight"], [1])
    assert_same(first_slots.arrays["weight"], {name: [0] for name in optimizer.slot_names})


@pytest.mark.parametrize(("optimizer", "expected"), TWO_STEPS, ids=repr)
def test_in_a_model(backend, optimizer, expected):
    model = one_weight(backend, optimizer)
    for grad in (2.0, -1.0):
        model.apply_gradients({"weight": [[grad]], "bias": [0.0]})
    # A bias is not decayed.
    assert_close(model.params, {"weight": [[expected]], "bias": [1]})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_adam_moves_by_half_of_lr_when_the_gradient_equals_eps(backend, dtype):
    model = one_weight(backend, an.Adam(0.5, eps=1e-8), dtype)
    model.apply_gradients({"weight": [[1e-8]], "bias": [-1e-8]})
    assert_close(model.params, {"weight": [[0.75]], "bias": [1.25]}, 1e-6)


def test_default_rates():
    kinds = an.SGD, an.Momentum, an.AdaGrad, an.RMSProp, an.Adam
    assert [kind().lr for kind in kinds] == [0.01, 0.01, 0.01, 0.001, 0.001]


def test_numpy_scalars_as_settings_do_not_widen_float32():
    optimizer, params = an.Adam(np.float64(0.1), np.float64(0.9)), {0: np.ones(2, np.float32)}
    assert optimizer.update(params, params, optimizer.init(params))[0][0].dtype == np.float32


@pytest.mark.parametrize(
    ("grads", "words"), [({"b": np.ones(2)}, "same names"), ({"a": np.ones((2, 1))}, "shape")]
)
def test_gradients_must_match_the_parameters(grads, words):
    optimizer, params = an.SGD(), {"a": np.ones(2)}
    with pytest.raises(ValueError, match=words):
        optimizer.update(params, grads, optimizer.init(params))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: an.SGD(-1), "SGD's lr"),
        (lambda: an.SGD(math.inf), "SGD's lr must be at least 0 and finite"),
        (lambda: an.SGD(lambda t: 0.1), "subclass Schedule"),
        (lambda: an.Momentum(beta=1), "Momentum's beta"),
        (lambda: an.Momentum(nesterov="no"), "Momentum's nesterov"),
        (lambda: an.AdaGrad(eps=0), "AdaGrad's eps"),
        (lambda: an.RMSProp(beta=-0.1), "RMSProp's beta"),
        (lambda: an.Adam(beta2=1), "Adam's beta2"),
        (lambda: an.Adam(weight_decay=math.nan), "Adam's weight_decay"),
    ],
)
def test_bad_settings_are_refused(make, words):
    with pytest.raises(ValueError, match=words):
        make()
