import os
import subprocess
import sys
from pathlib import Path

import pytest

import arraynet as an
from tests.support import assert_same, classification, make_model, regression

X, Y = classification()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs" / "model.safetensors"


def scripted(*scores):
    return lambda model: scores[model.epochs - 1]


def test_the_file_holds_the_last_epoch(backend, path):
    x, y = classification(8, place=backend.place, dtype="float32")
    model = make_model(backend)
    model.fit(x, y, epochs=2, callbacks=[an.Checkpoint(path)])
    loaded = an.load(path)
    assert loaded.epochs == 2
    assert_same(loaded.params, model.params)


def test_every_few_epochs_and_the_last_each_in_its_own_file(tmp_path):
    checkpoint = an.Checkpoint(tmp_path / "{odd}-{epoch:02}", every=2)
    make_model().fit(X, Y, epochs=5, callbacks=[checkpoint])
    saved = {file.name: an.load(file).epochs for file in tmp_path.iterdir()}
    assert saved == {"{odd}-02": 2, "{odd}-04": 4, "{odd}-05": 5}


@pytest.mark.parametrize("every", [1, 3])
def test_a_record_stands_across_fits(every, path):
    model = make_model()
    checkpoint = an.Checkpoint(path, every=every, monitor=scripted(1, 5, 2, 4, 6), mode="max")
    for epochs, best in ((3, 2), (1, 2), (1, 5)):
        model.fit(X, Y, epochs=epochs, callbacks=[checkpoint])
        assert an.load(path).epochs == best
    assert checkpoint.best_score == 6


def test_a_resumed_run_must_beat_the_old_record(path):
    checkpoint = an.Checkpoint(path, monitor="loss", to_beat=0.001)
    make_model().fit(X, Y, epochs=2, callbacks=[checkpoint])
    assert not path.exists()


def test_ctrl_c_within_an_epoch_saves_the_last_whole_one(path):
    class Interrupted:
        passes = 0

        def __iter__(self):
            self.passes += 1
            yield X, Y
            if self.passes == 3:
                raise KeyboardInterrupt

    net = an.Dense(3)
    with pytest.raises(KeyboardInterrupt):
        make_model(net=net).fit(Interrupted(), epochs=9, callbacks=[an.Checkpoint(path, every=5)])
    twin = make_model(net=net)
    twin.fit([(X, Y)], epochs=2)
    assert_same(an.load(path).params, twin.params)


def test_the_file_follows_the_model_back_from_divergence(path):
    model = make_model(net=an.Dense(1), loss=an.MeanSquaredError(), optimizer=an.SGD(1e6))
    with pytest.raises(an.DivergenceError, match="epoch 2"):
        model.fit(*regression(), epochs=5, callbacks=[an.Checkpoint(path)])
    assert an.load(path).epochs == 0
    assert_same(an.load(path).params, model.params)


def test_what_would_stop_a_save_is_found_before_training(tmp_path, path):
    class Unsavable(an.Tanh):
        def __init__(self, forgotten):
            pass

    for model, checkpoint, error, message in (
        (make_model(), an.Checkpoint(tmp_path), OSError, "Not a regular file"),
        (make_model(), an.Checkpoint(path, monitor="val_loss"), ValueError, "Pass validation"),
        (make_model(net=Unsavable(1)), an.Checkpoint(path), ValueError, "cannot be saved"),
    ):
        with pytest.raises(error, match=message):
            model.fit(X, Y, epochs=1, callbacks=[checkpoint])
        assert model.epochs == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_kills_at_random_moments_lose_nothing():
    script = Path(__file__).parents[1] / "formats" / "kills.py"
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    report = subprocess.check_output([sys.executable, script, "8"], text=True, env=env)
    assert report.startswith("8 kills")
