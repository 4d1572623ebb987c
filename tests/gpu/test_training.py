"""Whole runs, compiled for the GPU, against the formulas as written on NumPy."""

import numpy as np
import pytest

import arraynet as an
from asv_benchmarks.suite.networks import NETWORKS
from tests.compiler.random_nets import KINDS, RandomNet
from tests.gpu.nets import BATCH_SIZE, CASES
from tests.gpu.support import TUNINGS, on_gpu, tune
from tests.support import assert_close, assert_same, classification, make_model

pytestmark = pytest.mark.gpu


def test_the_cases_have_every_layer():
    exported = {getattr(an.layers, name) for name in an.layers.__all__}
    used = {type(layer) for case in CASES.values() for layer in case.layers}
    assert exported - used == {an.Context, an.Layer, an.Sequential}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-10)])
def test_every_layer_trains_as_it_does_uncompiled(name, dtype, tolerance):
    expected = CASES[name].trained(np.asarray, dtype="float64", compile=False)
    assert_close(CASES[name].trained(on_gpu, dtype=dtype, compile=True), expected, tolerance)


@pytest.mark.parametrize("tuning", list(TUNINGS)[1:])
@pytest.mark.parametrize("kind", KINDS)
def test_random_nets(kind, tuning, monkeypatch):
    tune(monkeypatch, tuning)
    RandomNet(list(TUNINGS).index(tuning), kind).check("float64", on_gpu)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_benchmark_networks_at_full_size(name):
    network = NETWORKS[name]._replace(steps=1)

    def gradients(put, **options):
        return network.model(**options).gradients(*map(put, network.data()))

    loss, grads = gradients(on_gpu, compile=True)
    true_loss, true_grads = gradients(np.asarray, compile=False, dtype="float64")
    assert loss == pytest.approx(true_loss, rel=1e-5)
    for key, truth in true_grads.items():
        # By their norms, since in float32 a few of so many values fall on the other side of a kink.
        assert np.linalg.norm(grads[key].get() - truth) <= 5e-3 * np.linalg.norm(truth) + 1e-5, key


def test_two_fits_equal_one_bit_for_bit():
    case = CASES["sequences"]
    x, y = on_gpu(case.x), on_gpu(case.y)
    once, twice = (case.model(compile=True) for _ in range(2))
    for model, epochs in ((once, 2), (twice, 1), (twice, 1)):
        model.fit(x, y, epochs=epochs, batch_size=BATCH_SIZE)
    assert_same(twice.params, once.params)


def test_a_users_own_loop():
    def loop(put, compile):
        model, (x, y) = make_model(compile=compile), map(put, classification())
        losses = [model.train_step(x, y)]
        model.params = {name: param * 0.5 for name, param in model.params.items()}
        model.optimizer = an.Adam(0.001, eps=0.01)
        loss, grads = model.gradients(x, y)
        model.apply_gradients(grads)
        return {"losses": [*losses, loss], **model.evaluate(x, y), "labels": model.predict(x)}

    assert_close(loop(on_gpu, True), loop(np.asarray, False), 1e-7)


def test_data_that_is_not_finite_is_named_and_changes_nothing():
    x, y = classification()
    model = make_model(compile=True).build(on_gpu(x))
    before, x[33, 2] = model.params, np.nan
    with pytest.raises(ValueError, match="nan at row 33, column 2"):
        model.fit(on_gpu(x), on_gpu(y), epochs=1, batch_size=8)
    assert_same(model.params, before)
