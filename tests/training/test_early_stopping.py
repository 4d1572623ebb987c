import math

import numpy as np
import pytest

import arraynet as an
from tests.support import assert_close, assert_same, classification, make_model

X, Y = classification()


class Script(an.Callback):
    """Adds the given scores to the history, and keeps each epoch's arrays."""

    def __init__(self, *scores):
        self.scores, self.arrays = scores, []

    def on_start(self, model, history):
        history["scripted_loss"] = []

    def on_epoch(self, model, history):
        score = self.scores[len(self.arrays)]
        self.arrays.append({**model.params, **model.state})
        if callable(score):
            score = score(model)
        history["scripted_loss"].append(score)


def arrays(model):
    return {**model.params, **model.state}


def test_it_restores_the_best_weights_and_statistics(backend):
    x, y = classification(8, place=backend.place, dtype="float32")
    model, script = make_model(backend), Script(3, 1, 2, 2)
    stopping = an.EarlyStopping(patience=2, monitor="scripted_loss")
    history = model.fit(x, y, epochs=99, callbacks=[script, stopping])
    assert (len(history["loss"]), stopping.best_epoch, stopping.stopped) == (4, 2, True)
    assert_same(arrays(model), script.arrays[1])


@pytest.mark.parametrize(("metric", "best"), [("val_loss", min), ("val_accuracy", max)])
def test_the_direction_follows_from_the_name(metric, best):
    dev = classification(seed=1)
    noisy = np.where(np.arange(len(Y)) % 3, Y, (Y + 1) % 3)
    model, stopping = make_model(optimizer=an.Adam(0.1)), an.EarlyStopping(5, monitor=metric)
    history = model.fit(X, noisy, epochs=300, validation=dev, callbacks=[stopping])
    assert stopping.best_score == best(history[metric])
    assert len(history[metric]) == history[metric].index(stopping.best_score) + 1 + 5
    assert_close(model.evaluate(*dev)[metric.removeprefix("val_")], stopping.best_score)


@pytest.mark.parametrize(
    ("scores", "options", "epochs", "best"),
    [
        ((3, 2, 2, 1, 1, 1, 0), {"patience": 2}, 6, 4),
        ((1, 2, 3, 2, 9), {"patience": 1, "mode": "max"}, 4, 3),
        ((2, 1, 1, 0), {"patience": 0}, 3, 2),
        ((3, 2.9, 2.8, 0), {"patience": 2, "min_delta": 0.5}, 3, 3),
        ((3, 2.7, 2.4, 2.3, 2.35, 0), {"patience": 2, "min_delta": 0.5}, 5, 4),
        ((math.nan, 2, math.nan, 3, 0), {"patience": 2}, 4, 2),
        ((2, 1, 3), {"patience": 9}, 3, 2),
    ],
)
def test_when_it_stops_and_which_epoch_it_keeps(scores, options, epochs, best):
    model, script = make_model(), Script(*scores)
    stopping = an.EarlyStopping(monitor="scripted_loss", **options)
    model.fit(X, Y, epochs=len(scores), callbacks=[script, stopping])
    assert (model.epochs, stopping.best_epoch) == (epochs, best)
    assert_same(arrays(model), script.arrays[best - 1])


def interrupt(model):
    raise KeyboardInterrupt


def fail(model):
    raise RuntimeError


def blow_up(model):
    model.optimizer = an.SGD(1e30)
    return 9


@pytest.mark.parametrize(
    ("event", "error"),
    [(interrupt, KeyboardInterrupt), (fail, RuntimeError), (blow_up, an.DivergenceError)],
)
def test_it_restores_however_the_run_ends(event, error):
    model, script = make_model(), Script(2, 1, 3, event)
    callbacks = [script, an.EarlyStopping(monitor="scripted_loss")]
    with pytest.raises(error):
        model.fit(X, Y, epochs=9, batch_size=8, callbacks=callbacks)
    assert_same(arrays(model), script.arrays[1])


def test_restoring_can_be_turned_off():
    model, script = make_model(), Script(1, 2)
    stopping = an.EarlyStopping(1, monitor="scripted_loss", restore=False)
    model.fit(X, Y, epochs=9, callbacks=[script, stopping])
    assert_same(arrays(model), script.arrays[1])


def test_one_instance_serves_several_fits_and_models():
    stopping = an.EarlyStopping(1, monitor="scripted_loss")
    make_model().fit(X, Y, epochs=9, callbacks=[Script(1, 2), stopping])
    model, script = make_model(net=an.Dense(3)), Script(9, 8, 7)
    model.fit(X, Y, epochs=3, callbacks=[script, stopping])
    assert (stopping.best_score, stopping.stopped) == (7, False)
    assert_same(arrays(model), script.arrays[2])


def test_a_function_can_give_the_score():
    stopping = an.EarlyStopping(2, monitor=lambda model: -abs(model.epochs - 3), mode="max")
    assert len(make_model().fit(X, Y, epochs=9, callbacks=[stopping])["loss"]) == 5


@pytest.mark.parametrize(
    ("metric", "message"), [("val_loss", "Pass validation="), ("odd_loss", "records .*accuracy")]
)
def test_a_score_that_will_not_exist_is_refused_before_training(metric, message):
    model = make_model().build(X)
    before = arrays(model)
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y, epochs=1, callbacks=[an.EarlyStopping(monitor=metric)])
    assert_same(arrays(model), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monitor": "f1"}, "which way is better"),
        ({"monitor": 3}, "monitor must be"),
        ({"mode": "up"}, "mode must be"),
        ({"patience": -1}, "patience must be"),
        ({"min_delta": -1}, "min_delta must be"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        an.EarlyStopping(**options)
