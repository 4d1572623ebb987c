"""Helper threads: how many start, what they cost when idle, and sharing a process with others."""

import copy
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import arraynet as an
from tests.support import assert_close, assert_same, classification, in_new_process, make_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it forks and sets affinity")

NET = an.Sequential(an.Dense(256), an.BatchNorm(), an.ReLU(), an.Dropout(0.2), an.Dense(3))
X, Y = classification(512, 200, dtype="float32")


def trained(seed=0, epochs=2):
    """A model whose steps are worth several threads."""
    model = make_model(None, NET, optimizer=an.SGD(0.05), seed=seed, compile=True)
    model.fit(X, Y, epochs=epochs)
    return model


def helpers():
    return [thread for thread in threading.enumerate() if thread.name == "arraynet"]


def helper_seconds():
    return sum(time.clock_gettime(time.pthread_getcpuclockid(t.ident)) for t in helpers())


def in_child(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(timeout=300)


def threads_under(environment, cores=None):
    os.environ.update(environment)
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    trained()
    return 1 + len(helpers())


def threads_for_a_tiny_net():
    make_model(compile=True).fit(*classification(), epochs=3)
    return 1 + len(helpers())


def count_threads():
    trained()  # the children inherit its code
    return {
        "tiny net": in_child(threads_for_a_tiny_net),
        "two cores": in_child(threads_under, {}, 2),
        "one core": in_child(threads_under, {}, 1),
        "own 1": in_child(threads_under, {"ARRAYNET_NUM_THREADS": "1"}),
        "own 3": in_child(threads_under, {"ARRAYNET_NUM_THREADS": "3", "OMP_NUM_THREADS": "1"}),
        "OpenMP 1": in_child(threads_under, {"OMP_NUM_THREADS": "1"}),
        "OpenMP nested": in_child(threads_under, {"OMP_NUM_THREADS": "1,4"}),
        "OpenMP above the cores": in_child(threads_under, {"OMP_NUM_THREADS": "8"}, 1),
        "OpenMP unreadable": in_child(threads_under, {"OMP_NUM_THREADS": "many"}, 2),
    }


def test_the_number_of_threads_follows_the_work_the_affinity_and_the_environment():
    two = min(2, len(os.sched_getaffinity(0)))
    assert in_new_process(count_threads) == {
        "tiny net": 1,
        "two cores": two,
        "one core": 1,
        "own 1": 1,
        "own 3": 3,
        "OpenMP 1": 1,
        "OpenMP nested": 1,
        "OpenMP above the cores": 1,
        "OpenMP unreadable": two,
    }


@pytest.mark.parametrize(
    ("name", "value"),
    [("ARRAYNET_NUM_THREADS", v) for v in ("0", "-1", "two")] + [("ARRAYNET_VECTOR_BITS", "64")],
)
def test_a_bad_setting_is_named(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=f"{name} must be .*, not '{value}'"):
        trained()


def test_the_number_of_threads_changes_nothing_but_rounding(monkeypatch):
    monkeypatch.setenv("ARRAYNET_NUM_THREADS", "1")
    alone = trained(epochs=1)
    for threads in ("2", "3", "16"):
        monkeypatch.setenv("ARRAYNET_NUM_THREADS", threads)
        assert_close(trained(epochs=1).params, alone.params, 1e-4)


def test_trainings_at_once_equal_those_in_turn_bit_for_bit(monkeypatch):
    """With more threads than cores, who runs which share differs from step to step."""
    monkeypatch.setenv("ARRAYNET_NUM_THREADS", "4")
    seeds = (0, 1, 0, 1, 0, 1)
    expected = {seed: trained(seed, 5).params for seed in set(seeds)}
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(lambda seed: trained(seed, 5), seeds))
    for seed, model in zip(seeds, models, strict=True):
        assert_same(model.params, expected[seed])


def test_one_model_predicts_from_several_threads(monkeypatch):
    monkeypatch.setenv("ARRAYNET_NUM_THREADS", "2")
    model = trained()
    parts = [X[start : start + rows] for start in range(40) for rows in (1, 8, 400)]
    expected = copy.deepcopy(model)(X)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(model, parts))
    for i, outputs in enumerate(found):
        assert_close(outputs, expected[i // 3 :][: len(parts[i])], 1e-5)


def test_predictions_during_training_leave_the_run_alone():
    model = trained(epochs=1)
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(model.fit, X, Y, epochs=9)
        while not training.done():
            assert np.isfinite(model(X[:8])).all()
        training.result()
    assert_same(model.params, trained(epochs=10).params)


def test_idle_helpers_sleep(monkeypatch):
    monkeypatch.setenv("ARRAYNET_NUM_THREADS", "2")
    trained()
    assert helpers()
    # A thread that spins would never let the same reading come twice.
    readings = [helper_seconds()]
    while len(readings) < 100 and (len(readings) < 2 or readings[-1] != readings[-2]):
        time.sleep(0.05)
        readings.append(helper_seconds())
    assert readings[-1] == readings[-2]
    assert readings[-1] - readings[0] < 0.02


INHERITED = []


def train_inherited():
    (model,) = INHERITED
    model.fit(X, Y, epochs=1)
    return dict(model.params), len(helpers())


def fork_beside_a_training_thread():
    INHERITED.append(model := trained())
    before, stop = model.params, threading.Event()

    def keep_training():
        other = trained(1)
        while not stop.is_set():
            other.fit(X, Y, epochs=1)

    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(keep_training)
        try:
            children = [in_child(train_inherited) for _ in range(3)]
        finally:
            stop.set()
        training.result()
    assert_same(model.params, before)
    for params, _ in children:
        assert_same(params, trained(epochs=3).params)
    return [count for _, count in children]


def test_a_forked_child_trains_its_own_copy_with_helpers_of_its_own():
    assert in_new_process(fork_beside_a_training_thread, ARRAYNET_NUM_THREADS="2") == [1, 1, 1]


def train_on(model):
    model.fit(X, Y, epochs=1)
    return model, 1 + len(helpers())


def train_in_joblib():
    import joblib

    with joblib.parallel_config("loky", inner_max_num_threads=1):
        results = joblib.Parallel(2)(joblib.delayed(train_on)(trained(s, 1)) for s in range(2))
    for seed, (model, _) in enumerate(results):
        assert_close(model.params, trained(seed, 2).params, 1e-4)
    return [threads for _, threads in results]


def test_joblibs_workers_train_within_their_limit_of_threads():
    pytest.importorskip("joblib")
    assert in_new_process(train_in_joblib) == [1, 1]
