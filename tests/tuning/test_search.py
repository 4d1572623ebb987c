import math
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import arraynet as an
from arraynet.compiler.plan import plan
from arraynet.tuning import Choice, Linear, Log, NearOne, PowersOfTwo, ready_space
from tests.support import assert_close, assert_same, classification, make_model, regression

TRAIN, DEV = regression(), regression(seed=1)
SPACE = {"lr": Log(1e-4, 0.3)}


@pytest.fixture(autouse=True)
def optuna():
    return pytest.importorskip("optuna")


def build(values, seed=0):
    optimizer = an.SGD(values["lr"])
    return make_model(net=an.Dense(1), loss=an.MeanSquaredError(), optimizer=optimizer, seed=seed)


REUSED = build({"lr": 0.1})


def search(build=build, space=SPACE, train=TRAIN, **options):
    return an.tune(build, space, train, DEV, **{"trials": 6, "epochs": 4} | options)


def outcomes(trials):
    return [(trial.number, trial.values, trial.status, trial.scores) for trial in trials]


def test_the_best_model_comes_back_on_every_backend(backend):
    train, dev = (classification(8, place=backend.place, dtype="float32", seed=s) for s in (0, 1))

    def build(values):
        return make_model(backend, optimizer=an.Adam(values["lr"]))

    model, trials = an.tune(build, SPACE, train, dev, trials=2, epochs=2)
    assert model.optimizer.lr == trials[0].values["lr"]
    assert_close(model.evaluate(*dev)["loss"], min(min(trial.scores) for trial in trials), 1e-6)


def test_a_trial_is_an_ordinary_fit_with_its_values():
    space = SPACE | {"batch_size": PowersOfTwo(4, 16), "epochs": Choice(2, 3), "fixed": [1]}
    weights = np.arange(40.0)
    _, trials = search(space=space, prune=False, sample_weight=weights)
    assert [trial.score for trial in trials] == sorted(min(trial.scores) for trial in trials)
    for trial in trials:
        options = {name: trial.values[name] for name in ("epochs", "batch_size")}
        history = build(trial.values).fit(*TRAIN, validation=DEV, sample_weight=weights, **options)
        assert (trial.scores, trial.values["fixed"]) == (history["val_loss"], [1])


def test_trials_that_differ_only_in_numbers_compile_nothing_new():
    def build(v):
        net = an.Sequential(an.Dense(7), an.Dropout(v["rate"]), an.Dense(1))
        optimizer = an.Adam(v["lr"], v["beta"])
        loss = an.MeanSquaredError()
        return make_model(net=net, loss=loss, optimizer=optimizer, l2=v["l2"], compile=True)

    space = SPACE | {"rate": Linear(0.1, 0.5), "beta": NearOne(0.5, 0.9), "l2": Log(1e-5, 1e-2)}
    plan.cache_clear()
    search(build, space, trials=1, seed=1)
    compiled = plan.cache_info().misses
    search(build, space, trials=4)
    assert plan.cache_info().misses == compiled > 0


def test_a_stream_of_batches_will_do():
    halves = [(TRAIN[0][rows], TRAIN[1][rows]) for rows in (slice(20), slice(20, 40))]
    whole, streamed = search(shuffle=False, batch_size=20).trials, search(train=halves).trials
    assert outcomes(streamed) == outcomes(whole)


def test_a_score_that_should_rise_and_its_best_epoch():
    model, trials = search(monitor=lambda m: m.optimizer.lr - abs(m.epochs - 2), mode="max")
    assert trials[0].values["lr"] == max(trial.values["lr"] for trial in trials)
    twin = build(trials[0].values)
    twin.fit(*TRAIN, epochs=2)
    assert_same(model.params, twin.params)


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_the_seed_fixes_the_search(sampler):
    runs = [outcomes(search(sampler=sampler, trials=12, seed=s).trials) for s in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


def test_tpe_closes_in_on_good_values():
    def miss(model):
        return abs(math.log10(model.optimizer.lr) + 2)

    def late_misses(sampler):
        trials = search(sampler=sampler, trials=30, epochs=1, monitor=miss, mode="min").trials
        return np.median([trial.score for trial in trials if trial.number >= 15])

    assert late_misses("tpe") < late_misses("random") / 2


def test_pruning_halves_the_epochs_and_keeps_the_winner(optuna):
    pruned, full = (search(trials=20, epochs=10, prune=prune).trials for prune in (True, False))
    assert sum(len(trial.scores) for trial in full) == 200
    assert sum(len(trial.scores) for trial in pruned) < 100
    assert outcomes(pruned[:1]) == outcomes(full[:1])
    assert all((trial.status == "pruned") == (len(trial.scores) < 10) for trial in pruned)
    at_once = search(prune=optuna.pruners.ThresholdPruner(upper=-1)).trials
    assert [len(trial.scores) for trial in at_once] == [1] * 6


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_a_diverged_trial_ranks_last_and_the_search_goes_on(sampler):
    model, trials = search(space={"lr": Choice(1e-6, 1e6)}, trials=12, sampler=sampler, prune=False)
    statuses = [trial.status for trial in trials]
    assert statuses == sorted(statuses)
    assert set(statuses) == {"complete", "diverged"}
    assert math.isnan(trials[-1].score)
    assert (len(trials), model.optimizer.lr) == (12, 1e-6)


def test_it_is_an_error_if_all_diverge():
    with pytest.raises(an.DivergenceError, match="all 6 trials diverged"):
        search(space={"lr": Log(1e6, 1e7)}, prune=False)


def test_a_finished_search_gives_back_the_same_model_even_without_a_seed(tmp_path):
    def unseeded(values):
        return build(values, seed=None)

    first, again = (search(unseeded, storage=tmp_path / "search.db", trials=3) for _ in range(2))
    assert again.trials == first.trials
    assert_same(again.model.params, first.model.params)


def test_a_search_can_be_extended_but_not_redefined(optuna):
    storage = optuna.storages.InMemoryStorage()
    search(storage=storage, trials=3)
    assert outcomes(search(storage=storage).trials) == outcomes(search().trials)
    for changes in ({"space": {"lr": Log(0.1, 0.2)}}, {"epochs": 5}, {"monitor": "loss"}):
        with pytest.raises(ValueError, match="another name"):
            search(storage=storage, **changes)
    assert len(search(storage=storage, name="other", epochs=1, trials=1).trials) == 1


def test_an_error_names_its_trial_which_is_run_again_later(optuna):
    storage, calls = optuna.storages.InMemoryStorage(), []

    def flaky(values):
        calls.append(values)
        if len(calls) == 3:
            raise RuntimeError("broken")
        return build(values)

    with pytest.raises(RuntimeError, match="broken\nThis was trial 2, with the values"):
        search(flaky, storage=storage)
    assert outcomes(search(flaky, storage=storage).trials) == outcomes(search().trials)


def test_a_slow_trial_is_not_taken_over_while_its_worker_lives(optuna):
    storage, begun = optuna.storages.InMemoryStorage(), threading.Event()

    def slow(values):
        begun.set()
        time.sleep(1.2)
        return build(values)

    first = threading.Thread(target=lambda: search(slow, storage=storage, trials=1, grace=0.8))
    first.start()
    begun.wait()
    (trial,) = search(storage=storage, trials=1, grace=0.8).trials
    first.join()
    assert trial.status == "complete"
    assert len(optuna.load_study(study_name="arraynet", storage=storage).trials) == 1


WORKER = """
import os, pathlib, sys, time
from tests.tuning.test_search import build, search

folder, role, calls = pathlib.Path(sys.argv[1]), sys.argv[2], 0

def watched(values):
    global calls
    calls += 1
    if role == "doomed" and calls == 3:
        print("waiting", flush=True)
        time.sleep(600)
    if role != "doomed":  # neither goes on until both have a trial
        (folder / f"{role}.ready").touch()
        while len(list(folder.glob("*.ready"))) < 2:
            time.sleep(0.01)
    return build(values)

search(watched, storage=folder / "search.db", prune=False).model.save(folder / role)
"""


def start_worker(folder, role, rootpath):
    command = [sys.executable, "-c", WORKER, folder, role]
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.Popen(command, cwd=rootpath, env=env, stdout=subprocess.PIPE, text=True)


def test_a_search_survives_a_kill(tmp_path, pytestconfig):
    with start_worker(tmp_path, "doomed", pytestconfig.rootpath) as worker:
        said = worker.stdout.readline()
        worker.kill()
    assert said == "waiting\n"
    resumed = search(storage=tmp_path / "search.db", prune=False, grace=0.3)
    unbroken = search(prune=False)
    assert outcomes(resumed.trials) == outcomes(unbroken.trials)
    assert_same(resumed.model.params, unbroken.model.params)
    assert sum(trial.worker.endswith(f":{worker.pid}") for trial in resumed.trials) == 2


def test_two_processes_share_a_search_and_both_get_the_best_model(tmp_path, pytestconfig):
    workers = [start_worker(tmp_path, role, pytestconfig.rootpath) for role in "ab"]
    try:
        assert [worker.wait(120) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()
    shared, alone = search(storage=tmp_path / "search.db").trials, search(prune=False)
    assert outcomes(shared) == outcomes(alone.trials)
    assert len({trial.worker for trial in shared}) == 2
    for role in "ab":
        assert_same(an.load(tmp_path / role).params, alone.model.params)


def test_the_table_and_the_plot():
    pytest.importorskip("matplotlib").use("agg")
    from matplotlib import pyplot

    space = {
        "lr": Log(1e-3, 1e3),
        "beta": NearOne(0.9, 0.999),
        "width": PowersOfTwo(2, 16),
        "depth": Linear(1, 3, whole=True),
        "activation": Choice(an.ReLU, an.Tanh),
    }
    _, trials = search(space=space | {"fixed": 1}, trials=8, prune=False)
    header, *lines = (line.split() for line in str(trials).splitlines())
    assert header == ["trial", "val_loss", "status", "epochs", "seconds", *space]
    assert [int(line[0]) for line in lines] == [trial.number for trial in trials]
    assert {line[-1] for line in lines} == {"ReLU", "Tanh"}

    figure = trials.plot()
    figure.canvas.draw()
    pyplot.close(figure)
    panels = {axes.get_xlabel(): axes for axes in figure.axes}
    assert list(panels) == ["epoch", "lr", "1 - beta", "width", "depth", "activation"]
    marks = {points.get_label(): points.get_offsets() for points in panels["lr"].collections}
    assert marks["best"].tolist() == [[trials[0].values["lr"], trials[0].score]]
    assert sum(map(len, marks.values())) == 8
    assert len(marks["diverged"]) > 0


def test_the_ready_space_runs_at_every_level():
    def build(v):
        net = an.Sequential(*[an.Dense(v["width"]), an.ReLU()] * v["depth"], an.Dense(1))
        lr = an.ExponentialDecay(v["lr"], v["lr_decay"])
        optimizer = an.Adam(lr, v["momentum"], v["beta2"], v["eps"])
        return make_model(net=net, loss=an.MeanSquaredError(), optimizer=optimizer, l2=v["l2"])

    searched = [list(search(build, ready_space(n), trials=1).trials.ranges) for n in (1, 2, 3, 4)]
    assert searched[1] == ["lr", "momentum", "width", "batch_size"]
    assert [len(names) for names in searched] == [1, 4, 7, 9]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"space": {"lr": [0.1, 0.2]}}, ValueError, "nothing to search"),
        ({"space": [Log(1, 2)]}, TypeError, "space must be a mapping"),
        ({"trials": 0}, ValueError, "trials must be"),
        ({"sampler": "grid"}, ValueError, "sampler must be"),
        ({"prune": "median"}, ValueError, "prune must be"),
        ({"n_jobs": 2}, TypeError, "no argument n_jobs"),
        ({"monitor": "val_accuracy"}, ValueError, "cannot be monitored"),
        ({"build": lambda values: None}, TypeError, "must return a Model"),
        ({"build": lambda values: REUSED}, ValueError, "a new Model"),
        ({"space": SPACE | {"batch_size": 2}, "batch_size": 4}, ValueError, "in the space"),
        ({"train": (TRAIN[0] * np.nan, TRAIN[1])}, ValueError, "x has nan at row 0"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        search(**options)
