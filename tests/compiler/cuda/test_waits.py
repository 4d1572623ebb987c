"""What passes between the host and the device while a model trains."""

import cupy
import pytest

import arraynet as an
from arraynet.training.runner import Runner
from tests.compiler.cuda.emulation import card
from tests.gpu.nets import BATCH_SIZE, CASES
from tests.support import assert_close, classification, make_model


@pytest.fixture
def runs(monkeypatch):
    """For each run of steps: how many, and the events meanwhile."""
    found, run = [], Runner.run

    def watched(self, task, feeds, steps):
        start = len(card.events)
        results = run(self, task, feeds, steps)
        found.append((steps.repeats, card.events[start:]))
        return results

    monkeypatch.setattr(Runner, "run", watched)
    return found


@pytest.mark.parametrize("name", CASES)
def test_uncompiled_steps_neither_wait_nor_copy(name, runs):
    case = CASES[name]
    x, y = cupy.asarray(case.x), cupy.asarray(case.y)
    weights = {"sample_weight": cupy.ones(len(x))}
    weights |= {"class_weight": "balanced"} if name == "dense" else {}
    case.model().fit(x, y, epochs=2, batch_size=BATCH_SIZE, validation=(x, y), **weights)
    assert runs
    assert not [event for _, events in runs for event, _ in events]


@pytest.mark.parametrize("compile", [False, True])
def test_an_epoch_waits_no_more_often_for_having_more_steps(compile, monkeypatch):
    monkeypatch.setattr("arraynet.training.fitting._SECONDS_PER_RUN", 1e9)

    def traffic(steps):
        x, y = map(cupy.asarray, classification(rows=4 * steps))
        model = make_model(
            compile=compile, optimizer=an.Adam(an.CosineDecay(0.01, 99, unit="step"))
        )
        model.fit(x, y, epochs=1, batch_size=4)
        card.events.clear()
        model.fit(x, y, epochs=2, batch_size=4)
        return [event for event, _ in card.events if event != "graph"]

    assert traffic(6) == traffic(18)


def test_a_compiled_step_is_one_graph_on_the_callers_stream(runs):
    model, (x, y) = make_model(compile=True), map(cupy.asarray, classification())
    model.fit(x, y, epochs=1, batch_size=4)
    runs.clear()
    with cupy.cuda.Stream() as stream:
        model.fit(x, y, epochs=1, batch_size=4)
    assert sum(steps for steps, _ in runs) == 10
    for steps, events in runs:
        # The rates and the addresses of the arrays go up first.
        assert [event for event, _ in events] == ["upload"] * 2 + ["graph"] * steps + ["wait"]
        assert all(used is stream for _, used in events)


def test_ctrl_c_among_the_launches_stops_at_a_whole_step(monkeypatch):
    x, y = map(cupy.asarray, classification())
    model, reference = make_model(compile=True), make_model()

    class Interrupting(list):
        def append(self, event):
            if event[0] == "graph" and [kind for kind, _ in self].count("graph") == 2:
                raise KeyboardInterrupt
            super().append(event)

    monkeypatch.setattr(card, "events", Interrupting())
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, y, epochs=1, batch_size=4, shuffle=False)
    reference.fit(x[:8], y[:8], epochs=1, batch_size=4, shuffle=False)
    assert_close(model.params, reference.params, 1e-7)
