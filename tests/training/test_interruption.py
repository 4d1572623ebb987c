"""Ctrl-C during `fit`."""

import signal
import sys
import time

import numpy as np
import pytest

import arraynet as an
from arraynet.compiler.cpu import programs
from tests.support import assert_close, assert_same, classification, make_model

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it sets an interval timer")

BATCH = 64


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("delay", [0.03, 0.08])
def test_ctrl_c_stops_at_a_whole_step_and_training_can_go_on(compile, delay, tmp_path):
    """Time is counted on this thread's own clock, so a busy machine changes nothing."""
    rng, rows = np.random.default_rng(0), 40_000 * BATCH  # an epoch takes many seconds
    x = np.lib.stride_tricks.sliding_window_view(rng.random(rows + 1, np.float32), 2)
    y = (x[:, 0] > 0.5).astype(np.uint8)
    hidden = an.Dense(256), an.BatchNorm(), an.ReLU(), an.Dropout(0.1), an.Dense(256), an.ReLU()
    net = an.Sequential(*hidden, an.Dense(2))
    model, twin = (make_model(None, net, compile=compile) for _ in range(2))

    def train(model, steps, **options):
        part = slice(steps * BATCH)
        model.fit(x[part], y[part], epochs=1, batch_size=BATCH, shuffle=False, **options)

    class Press(an.Callback):
        def on_start(self, model, history):
            self.due = time.thread_time() + delay
            signal.setitimer(signal.ITIMER_PROF, 0.005, 0.005)

        def when_due(self, *_):
            if time.thread_time() > self.due:
                self.due = float("inf")
                signal.default_int_handler(signal.SIGINT, None)

    for each in (model, twin):
        train(each, 1)  # compiles
    press = Press()
    handler = signal.signal(signal.SIGPROF, press.when_due)
    try:
        with pytest.raises(KeyboardInterrupt):
            train(model, 40_000, callbacks=[press])
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
    steps = model.snapshot().built[1].slots.step - 1
    assert 0 < steps < 10_000, "native code must come back to Python long before the epoch ends"

    model.save(tmp_path / "model.safetensors")
    train(twin, steps)
    for each in (model, an.load(tmp_path / "model.safetensors"), twin):
        train(each, 1)
        assert_same(each.params | each.state, model.params | model.state)


@pytest.mark.parametrize("threads", ["1", "3"])
def test_a_long_prediction_is_cut_into_native_calls_that_cover_every_row(threads, monkeypatch):
    monkeypatch.setenv("ARRAYNET_NUM_THREADS", threads)
    monkeypatch.setattr(programs, "_LONGEST_CALL", 1)
    calls, start = [], programs._start
    monkeypatch.setattr(programs, "_start", lambda *given: calls.append(start(*given)))
    x = classification(rows=256 * 10 + 5)[0]
    found, expected = (make_model(compile=compile).build(x)(x) for compile in (True, False))
    assert len(calls) > 10 / int(threads)
    assert_close(found, expected)
