import io
import sys

import numpy as np
import pytest

import arraynet as an
from arraynet.arrays import Place, to_numpy
from tests.support import assert_close, assert_same, classification, make_model, regression


def everything(model):
    return model.params | model.state


def is_finite(model):
    return all(np.isfinite(to_numpy(array)).all() for array in everything(model).values())


def test_one_seed_gives_the_same_run_on_every_backend(backend):
    def run(model, place):
        data, dev = classification(50, **place), classification(seed=1, **place)
        return model.fit(*data, epochs=4, batch_size=16, validation=dev) | everything(model)

    expected = run(make_model(l2=0.01), {})
    assert_close(run(make_model(backend, l2=0.01), {"place": backend.place}), expected, 1e-6)


def test_one_float32_step_is_the_same_on_every_backend(backend):
    model, reference = make_model(backend, optimizer=an.SGD(1)), make_model(optimizer=an.SGD(1))
    model.fit(*classification(place=backend.place, dtype="float32"), epochs=1)
    reference.fit(*classification(dtype="float32"), epochs=1)
    assert_close(everything(model), everything(reference), 1e-5)


def test_learns_a_boundary_that_is_not_linear(backend):
    x = np.random.default_rng(0).uniform(-1, 1, size=(640, 2))
    x, y = backend.place.put(x, "float32"), backend.place.put(x[:, 0] * x[:, 1] > 0)
    net = an.Sequential(an.Dense(32), an.ReLU(), an.Dense(1))
    model = make_model(backend, net, loss=an.BinaryCrossEntropy(), optimizer=an.Adam(0.05))
    model.fit(x[:512, :], y[:512], epochs=15)
    assert model.evaluate(x[512:, :], y[512:])["accuracy"] > 0.9


def test_two_fits_of_one_epoch_equal_one_of_two(backend):
    x, y = classification(50, place=backend.place)
    once, twice = make_model(backend), make_model(backend)
    whole = once.fit(x, y, epochs=2, batch_size=16)
    first, second = (twice.fit(x, y, epochs=1, batch_size=16) for _ in range(2))
    assert whole == {name: first[name] + second[name] for name in first}
    assert_same(everything(twice), everything(once))
    assert once.epochs == twice.epochs == 2


def test_history_holds_means_over_rows(backend):
    data, dev = classification(21, place=backend.place), classification(place=backend.place, seed=1)
    model = make_model(backend, an.Dense(3), optimizer=an.SGD(0))
    history = model.fit(*data, epochs=2, batch_size=16, validation=dev)
    scores = model.evaluate(*data) | {f"val_{k}": v for k, v in model.evaluate(*dev).items()}
    assert_close(history, {name: [value] * 2 for name, value in (scores | {"lr": 0}).items()})
    assert {type(value) for values in history.values() for value in values} == {float}


def test_validation_does_not_change_the_run(backend):
    data = classification(place=backend.place)
    watched, plain = make_model(backend), make_model(backend)
    watched.fit(*data, epochs=2, validation=data)
    assert list(plain.fit(*data, epochs=2)) == ["loss", "accuracy", "lr"]
    assert_same(everything(watched), everything(plain))


def test_each_epoch_visits_every_row_once_in_a_new_order(backend):
    # With one-hot rows each weight has a row of its own, and records the rate of its visit.
    rates = an.InverseTimeDecay(0.5, rate=1, unit="step")
    net, loss = an.Dense(1, init=an.Normal(0), bias=False), an.MeanSquaredError()
    model = make_model(backend, net, loss=loss, optimizer=an.SGD(rates))
    x, y, orders = backend.place.put(np.eye(12)), backend.place.put(np.ones(12)), []
    for epoch in range(2):
        model.build(x).params = {"weight": [[0.0]] * 12}
        model.fit(x, y, epochs=1, batch_size=1)
        orders.append(1 / to_numpy(model.params["weight"])[:, 0] - 1 - 12 * epoch)
        assert_close(np.sort(orders[-1]), np.arange(12))
    assert len({tuple(np.round(order)) for order in (*orders, np.arange(12))}) == 3


@pytest.mark.parametrize(
    ("terminal", "progress", "shown"),
    [(False, None, False), (True, None, True), (False, True, True), (True, False, False)],
)
def test_the_bar_shows_on_a_terminal_or_when_asked(monkeypatch, terminal, progress, shown):
    class Output(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr(sys, "stderr", Output())
    make_model().fit(*classification(), epochs=2, batch_size=10, progress=progress)
    text = sys.stderr.getvalue()
    assert "8/8" in text if shown else text == ""


@pytest.mark.parametrize(
    ("name", "value"),
    [("epochs", -1), ("epochs", 1.5), ("batch_size", 0), ("validation", 0.1), ("validation", ())],
)
def test_bad_arguments_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        make_model().fit(*classification(), **{"epochs": 1, name: value})


def regressor(backend, lr):
    net = an.Sequential(an.Dense(8), an.ReLU(), an.Dense(1))
    return make_model(backend, net, loss=an.MeanSquaredError(), optimizer=an.SGD(lr))


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_huge_rate_is_reported_and_the_model_can_go_on(backend, task):
    if task == "regression":
        model, data = regressor(backend, 1e6), regression(place=backend.place, dtype="float32")
    else:
        model = make_model(backend, optimizer=an.SGD(1e6))
        data = classification(place=backend.place, dtype="float32")
    start = everything(model.build(data[0]))
    with pytest.raises(an.DivergenceError, match="diverged in epoch 1"):
        model.fit(*data, epochs=3, batch_size=8)
    assert_same(everything(model), start)
    model.optimizer = an.SGD(0.05)
    losses = model.fit(*data, epochs=5, batch_size=8)["loss"]
    assert losses[-1] < losses[0]


def test_late_divergence_goes_back_to_an_earlier_epoch_of_the_same_run(backend):
    class Spike(an.Schedule):
        def factor(self, t):
            return 1e8 if t == 3 else 1

    data = regression(place=backend.place, dtype="float32")
    model, twin = regressor(backend, Spike(0.01)), regressor(backend, 0.01)
    with pytest.raises(an.DivergenceError, match="diverged in epoch 4"):
        model.fit(*data, epochs=6, batch_size=8)
    assert model.epochs >= 2
    twin.fit(*data, epochs=model.epochs, batch_size=8)
    assert_same(everything(model), everything(twin))


def test_weights_that_overflow_in_the_very_last_step_are_caught(backend):
    x, y = regression(place=backend.place, dtype="float32")
    model = regressor(backend, 1e38)
    with pytest.raises(an.DivergenceError, match="diverged in epoch 1"):
        model.fit(x, y * 1e3, epochs=1)
    assert is_finite(model)


def test_a_loss_that_starts_large_is_not_divergence(backend):
    x, y = regression(place=backend.place, dtype="float32")
    assert min(regressor(backend, 1e-9).fit(x, y * 1e4, epochs=2, batch_size=8)["loss"]) > 1e6


@pytest.mark.parametrize("lr", [1e6, 1e38])
def test_a_loop_of_train_step_that_diverges_keeps_finite_weights(backend, lr):
    x, y = regression(place=backend.place, dtype="float32")
    model = regressor(backend, lr)
    with pytest.raises(an.DivergenceError, match="diverged"):
        [model.train_step(x, y * 1e3) for _ in range(50)]
    assert is_finite(model)


@pytest.mark.interop
def test_jax_trains_without_64_bit_types():
    jax = pytest.importorskip("jax")
    x, y = classification(dtype="float32")
    settings = {"optimizer": an.SGD(0.1), "clip_norm": 0.5}
    net = an.Sequential(an.Standardize(), make_model().net)
    model, reference = (make_model(None, net, **settings) for _ in range(2))
    expected = reference.fit(x, y, epochs=1, class_weight="balanced")
    with jax.enable_x64(False):
        x, y = jax.numpy.asarray(x), jax.numpy.asarray(y)
        assert_close(model.fit(x, y, epochs=1, class_weight="balanced"), expected, 1e-5)
        assert_close(everything(model), everything(reference), 1e-5)
        assert Place.of(model.predict(x)) == Place.of(x)
        assert an.check_gradients(model, x, y)
        with pytest.raises(ValueError, match="jax_enable_x64"):
            make_model(dtype="float64").build(x)


def test_a_run_leaves_numpys_global_state_alone(backend):
    before = np.geterr(), np.random.get_state()[1].tolist()  # noqa: NPY002
    make_model(backend, seed=None).fit(*classification(place=backend.place), epochs=1)
    assert (np.geterr(), np.random.get_state()[1].tolist()) == before  # noqa: NPY002
    assert sys.float_info.min / 2 > 0, "subnormal numbers are still being flushed"


def test_compiled_training_leaves_no_subnormal_numbers_to_slow_it():
    # A column of zeros has only L2 for a gradient, so its weights and slots decay toward zero.
    x, y = classification(dtype="float32")
    x[:, 0] = 0
    counts = []
    for compile in (False, True):
        model = make_model(None, an.Dense(3), l2=1e-4, compile=compile)
        model.fit(x, y, epochs=60, batch_size=1)
        sizes = np.abs(np.concat(list(model.snapshot().built[1].arrays().values()), axis=None))
        counts.append(np.sum((sizes > 0) & (sizes < np.finfo(np.float32).tiny)))
    assert counts[0] > 0, "this run no longer decays far enough to tell"
    assert counts[1] == 0
