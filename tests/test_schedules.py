from dataclasses import dataclass

import numpy as np
import pytest

import arraynet as an
from tests.support import assert_close, assert_same, classification, make_model


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (an.Constant(2), [2, 2, 2, 2, 2]),
        (an.InverseTimeDecay(12, rate=1), [12, 6, 4, 3, 2.4]),
        (an.ExponentialDecay(8, rate=0.5), [8, 4, 2, 1, 0.5]),
        (an.StepDecay(8, rate=0.5, every=2), [8, 8, 4, 4, 2]),
        (an.CosineDecay(4, length=3), [4, 3, 1, 0, 0]),
        (an.Constant(3, warmup=3), [1, 2, 3, 3, 3]),
        (an.ExponentialDecay(8, rate=0.5, warmup=4), [2, 2, 1.5, 1, 0.5]),
    ],
    ids=repr,
)
def test_rates(schedule, rates):
    assert_close([schedule(t) for t in range(5)], rates)


@dataclass(frozen=True)
class Zigzag(an.Schedule):
    def factor(self, t):
        return 1 if t % 2 else 0.25


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (an.ExponentialDecay(0.8, 0.5), [0.8, 0.8, 0.4, 0.4, 0.2, 0.2]),
        (an.ExponentialDecay(0.8, 0.5, unit="step"), [0.8, 0.4, 0.2, 0.1, 0.05, 0.025]),
        (Zigzag(0.4, unit="step", warmup=2), [0.05, 0.4, 0.1, 0.4, 0.1, 0.4]),
    ],
    ids=repr,
)
def test_fit_follows_a_schedule_across_calls(backend, schedule, rates):
    x, y = classification(8, place=backend.place)
    fitted = make_model(backend, an.Dense(3), optimizer=an.SGD(schedule))
    logs = [fitted.fit(x, y, epochs=n, batch_size=4, shuffle=False)["lr"] for n in (1, 2)]
    assert_close(logs[0] + logs[1], rates[::2])
    stepped = make_model(backend, an.Dense(3))
    for step, rate in enumerate(rates):
        rows = slice(4, 8) if step % 2 else slice(0, 4)
        stepped.optimizer = an.SGD(rate)
        stepped.train_step(x[rows, :], y[rows])
    assert_close(fitted.params, stepped.params)


def test_a_step_schedule_advances_outside_fit(backend):
    optimizer = an.SGD(an.ExponentialDecay(1, 0.5, unit="step"))
    model = make_model(backend, an.Dense(2, bias=False), optimizer=optimizer)
    params = {"weight": model.build(backend.place.put([[1.0]])).params["weight"]}
    expected, slots = params["weight"] - 1.75, optimizer.init(params)
    grads = {"weight": backend.place.put(np.ones((1, 2)))}
    for _ in range(3):
        model.apply_gradients(grads)
        params, slots = optimizer.update(params, grads, slots)
    assert_close(model.params["weight"], expected)
    assert_close(params["weight"], expected)


def test_an_epoch_schedule_raises_outside_fit():
    x, y = classification()
    model = make_model(optimizer=an.SGD(an.CosineDecay(0.1, 5))).build(x)
    params = model.params
    for step in (
        lambda: model.train_step(x, y),
        lambda: model.apply_gradients(params),
        lambda: model.optimizer.update(params, params, model.optimizer.init(params)),
    ):
        with pytest.raises(ValueError, match="advance only in fit"):
            step()
    assert_same(model.params, params)


def test_a_schedule_that_turns_negative_is_refused():
    class Linear(an.Schedule):
        def factor(self, t):
            return 1 - t

    with pytest.raises(ValueError, match="schedule's rate must be at least 0"):
        make_model(optimizer=an.SGD(Linear(0.1))).fit(*classification(), epochs=3)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: an.Constant(-1), "lr"),
        (lambda: an.Constant(1, unit="batch"), "unit"),
        (lambda: an.Constant(1, warmup=0.1), "warmup"),
        (lambda: an.ExponentialDecay(1, 1.5), "at most 1"),
        (lambda: an.StepDecay(1, 0.5, 0), "every"),
        (lambda: an.CosineDecay(1, 0), "length"),
    ],
)
def test_bad_settings_are_refused(make, words):
    with pytest.raises(ValueError, match=words):
        make()
