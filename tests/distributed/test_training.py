"""Real ranks on uneven shards, against one process that holds all the rows."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

import arraynet as an
from arraynet.arrays import Place, to_numpy
from arraynet.objectives import BatchObjective
from tests.distributed.jobs import on_ranks, shard
from tests.support import assert_close, assert_same, classification, make_model, regression


def normed_net():
    return an.Sequential(an.Standardize(), an.Dense(8), an.BatchNorm(), an.Tanh(), an.Dense(3))


def arrays(model):
    return {name: to_numpy(array) for name, array in {**model.params, **model.state}.items()}


def assert_all_same(comm, model):
    assert_same(arrays(model), comm.bcast(arrays(model)))


def compare(comm, net, x, y, fit=None, edges=(7, 29), **settings):
    """Full-batch training, in which `fit` gives the options for a function that picks rows."""
    models, histories = [], []
    for pick, chosen, compile in (
        (lambda *whole: whole, None, False),
        (lambda *whole: shard(comm, *whole, edges=edges), comm, settings.pop("compile")),
    ):
        models.append(make_model(net=net, compile=compile, **settings))
        options = {"epochs": 4, "batch_size": x.shape[0]} | (fit(pick) if fit else {})
        histories.append(models[-1].fit(*pick(x, y), comm=chosen, **options))
    assert_close(arrays(models[1]), arrays(models[0]), 1e-8)
    assert_close(histories[1], histories[0], 1e-8)
    assert comm.allgather(histories[1]) == [histories[1]] * comm.size
    assert_all_same(comm, models[1])


def full_batch(comm, compile):
    x, y = classification()
    x = x + np.arange(40)[:, None] / 4  # so that no shard has the statistics of the whole
    dev = classification(33, seed=1)
    weights = np.linspace(0.1, 3, 40)

    def weighted(pick):
        (own,) = pick(weights)
        return {"validation": pick(*dev), "sample_weight": own, "class_weight": "balanced"}

    compare(comm, normed_net(), x, y, weighted, l2=0.01, clip_norm=0.3, compile=compile)


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("ranks", [2, 3])
def test_full_batch_training_equals_one_process(ranks, compile):
    on_ranks(ranks, full_batch, compile)


def other_formulas(comm):
    x, y = classification(features=16)
    images = an.Sequential(an.Conv2D(2, 3), an.BatchNorm(), an.Flatten(), an.Dense(3))
    compare(comm, images, x.reshape(40, 4, 4, 1), y, compile=True)

    def weighted(pick):
        return {"sample_weight": pick(np.arange(40.0))[0]}

    loss = BatchObjective(an.MeanSquaredError())
    for fit in (None, weighted):
        compare(comm, an.Dense(1), *regression(), fit, loss=loss, l2=0.5, compile=bool(fit))


def test_images_and_per_batch_objectives_equal_one_process():
    on_ranks(2, other_formulas)


@dataclass(frozen=True)
class Mixing(an.Layer):
    """It sums a matrix over the whole batch, and its weight's gradient is a transposed view."""

    def init(self, shape, ctx):
        return {"weight": ctx.random.normal((16, 16))}, {}, shape

    def forward(self, params, state, x, ctx):
        rows = ctx.peers.rows(x.shape[0])
        gram = ctx.peers.sum({"gram": x.T @ x}, ctx.xp)["gram"] / rows
        mixed = ctx.xp.sum(x[:, None, :] * gram, axis=-1)
        return mixed @ params["weight"], mixed, state

    def backward(self, params, mixed, dy, ctx):
        return None, {"weight": (dy.T @ mixed).T}


def wide_matrices(comm):
    """Those whose rows fill cache lines cross in the compiler's own layout."""
    os.environ["ARRAYNET_NUM_THREADS"] = "2"
    x, y = classification(features=16)
    dense = an.Dense(136), an.BatchNorm(), an.Tanh(), an.Dense(64), an.Tanh(), an.Dense(3)
    images = an.Conv2D(16, 3), an.Flatten(), an.Dense(3)
    tokens = an.Embedding(9, 24), an.Flatten(), an.Dense(3)
    for layers, data, settings in (
        ((Mixing(), *dense), x, {"l2": 0.01, "clip_norm": 0.3}),
        (images, x.reshape(40, 4, 4, 1), {}),
        (tokens, np.arange(80).reshape(40, 2) % 9, {"dtype": "float64"}),
    ):
        compare(comm, an.Sequential(*layers), data, y, edges=[1], compile=True, **settings)


def test_wide_matrices_equal_one_process_though_a_rank_has_one_row():
    on_ranks(2, wide_matrices)


def other_inputs(comm):
    import array_api_strict as xp
    from scipy.sparse import csr_array

    x, y = classification()
    compare(comm, an.Dense(3), csr_array(x), y, compile=True)
    place = Place.of(xp.zeros(1, device=xp.Device("device1")))
    compare(comm, normed_net(), *classification(place=place), compile=False)


def test_sparse_rows_and_another_device_equal_one_process():
    pytest.importorskip("array_api_strict")
    pytest.importorskip("scipy")
    on_ranks(2, other_inputs)


def on_gpus(comm):
    import cupy

    cupy.cuda.Device(comm.rank % cupy.cuda.runtime.getDeviceCount()).use()
    for compile in (False, None):
        compare(comm, normed_net(), *classification(place=Place.of(cupy.zeros(1))), compile=compile)


@pytest.mark.gpu
def test_cupy_equals_one_process():
    on_ranks(2, on_gpus)


def small_batches(comm):
    # Two rows on rank 0 and four batches: it sits out two steps.
    x, y = classification(33)
    own = shard(comm, x, y, edges=[2])
    order = [2, 3, 4, 5, 6, 7, 8, 0, *range(9, 25), 1, *range(25, 33)]
    options = {"epochs": 2, "batch_size": 8, "shuffle": False}
    whole = make_model(net=normed_net())
    expected = whole.fit(x[order], y[order], **options)
    for compile in (False, True):
        model = make_model(net=normed_net(), compile=compile)
        assert_close(model.fit(*own, comm=comm, **options), expected, 1e-8)
        assert_close(arrays(model), arrays(whole), 1e-8)


def test_small_batches_equal_one_process_though_a_rank_has_no_rows_in_some():
    on_ranks(2, small_batches)


@dataclass(frozen=True)
class Spy(an.Layer):
    seen: list = field(repr=False)

    def forward(self, params, state, x, ctx):
        self.seen.append(x)
        return x, None, state

    def backward(self, params, saved, dy, ctx):
        return dy, {}


def randomness(comm):
    rows, masks = [], []
    net = an.Sequential(Spy(rows), an.Dropout(0.5), Spy(masks), an.Dense(3))
    x, y = np.arange(1.0, 21)[:, None] * np.ones(16), np.arange(20) % 3
    make_model(net=net).fit(x, y, epochs=1, batch_size=8, comm=comm)
    order = np.concat(rows)[:, 0].tolist()
    assert sorted(order) == x[:, 0].tolist()
    first, second = comm.allgather((order, np.concat(masks) > 0))
    assert first[0] != second[0]
    assert 0.35 < np.mean(first[1] == second[1]) < 0.65

    own = shard(comm, *classification())
    once, twice = make_model(), make_model()
    once.fit(*own, epochs=2, batch_size=16, comm=comm)
    for _ in range(2):
        twice.fit(*own, epochs=1, batch_size=16, comm=comm)
    assert_same(arrays(twice), arrays(once))


def test_ranks_draw_their_own_masks_and_orders_and_a_run_can_resume():
    on_ranks(2, randomness)


def first_model(comm):
    x, y = classification()
    whole = make_model(net=normed_net())
    whole.fit(x, y, epochs=3)
    for others_are_built in (False, True):
        model = make_model(net=normed_net())
        model.fit(x, y, epochs=1)
        if comm.rank:
            model = make_model(net=an.Dense(3), seed=None, optimizer=an.SGD(1.0))
            model = model.build(x) if others_are_built else model
        model.fit(*shard(comm, x, y), epochs=2, comm=comm)
        assert (model.epochs, model.seed) == (3, 0)
        assert_close(arrays(model), arrays(whole), 1e-8)

    unseeded = make_model(seed=None)
    unseeded.fit(*shard(comm, x, y), epochs=1, comm=comm)
    assert_all_same(comm, unseeded)

    alone = make_model(net=normed_net())
    alone.fit(x, y, epochs=3, comm=comm.Split(comm.rank))
    assert_same(arrays(alone), arrays(whole))


def test_every_rank_trains_the_model_of_rank_0():
    on_ranks(2, first_model)


class Stop(an.Callback):
    def on_epoch(self, model, history):
        return True


def callbacks(comm, folder):
    x, y = classification()
    dev = x, (y + 1) % 3  # its loss soon rises
    whole, expected = make_model(net=normed_net()), an.EarlyStopping(2)
    history = whole.fit(x, y, epochs=50, validation=dev, callbacks=[expected])
    assert expected.stopped

    model, stopping = make_model(net=normed_net()), an.EarlyStopping(2)
    saving = an.Checkpoint(Path(folder, f"rank{comm.rank}"), monitor="val_loss")
    own = shard(comm, x, y)
    options = {"validation": dev if comm.rank == 1 else None, "callbacks": [stopping, saving]}
    assert_close(model.fit(*own, epochs=50, comm=comm, **options), history, 1e-8)
    assert (stopping.best_epoch, saving.best_score) == (expected.best_epoch, stopping.best_score)
    assert_close(arrays(model), arrays(whole), 1e-8)
    assert [path.name for path in Path(folder).iterdir()] == ["rank0"]
    assert_same(arrays(an.load(Path(folder, "rank0"))), arrays(model))

    history = model.fit(*own, epochs=5, callbacks=[Stop()] * (comm.rank == 2), comm=comm)
    assert (len(history["loss"]), history.rank) == (1, comm.rank)

    # The ranks disagree on the best epoch.
    private = an.EarlyStopping(monitor=lambda model: model.epochs * comm.rank, mode="max")
    model.fit(*own, epochs=3, callbacks=[private], comm=comm)
    assert_all_same(comm, model)


def test_early_stopping_and_checkpoints_agree(tmp_path):
    on_ranks(3, callbacks, str(tmp_path))
