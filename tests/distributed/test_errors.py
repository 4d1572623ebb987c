"""An error on one rank reaches the others, or else ends the job. None is left waiting."""

import signal
from dataclasses import dataclass

import numpy as np
import pytest

import arraynet as an
from arraynet.arrays import HOST
from arraynet.compiler.interface import Feed, Steps
from arraynet.distributed.batch import SharedBatch
from arraynet.training.runner import Runner
from arraynet.training.step import Step
from tests.distributed.jobs import launch, on_ranks, shard
from tests.support import assert_same, classification, make_model, regression


@dataclass
class Calling(an.Callback):
    function: object

    def on_epoch(self, model, history):
        self.function(model)


def shared_errors(comm, folder):
    x, y = shard(comm, *classification())
    model = make_model(net=an.Dense(3), compile=True)
    model.fit(x, y, epochs=1, comm=comm)

    def refused(kind, message, on_rank=1, **changes):
        options = {"x": x, "y": y, "epochs": 2} | (changes if comm.rank == on_rank else {})
        with pytest.raises(kind, match=message):
            model.fit(**options, comm=comm)
        assert_same(model.params, comm.bcast(dict(model.params)))

    def change_rate(model):
        model.optimizer = an.Adam(0.5)

    class Unpicklable(Exception):
        pass

    def fail(model):
        raise Unpicklable("out of luck")

    before = model.params
    refused(ValueError, "row 0, column 0", x=x * np.nan)
    refused(ValueError, "x has no rows", x=x[:0], y=y[:0])
    refused(ValueError, "y has", y=y + 3)
    refused(ValueError, "validation x", validation=(x[:, :2], y))
    refused(ValueError, "epochs", epochs=-1)
    refused(ValueError, "agree on epochs, but rank 0 has 2 and rank 1 has 3", epochs=3)
    refused(ValueError, "agree on batch_size", batch_size=5)
    refused(ValueError, "agree on whether there is a class_weight", class_weight="balanced")
    refused(ValueError, "not a stream", x=[(x, y)], y=None)
    refused(OSError, "Not a regular file", on_rank=0, callbacks=[an.Checkpoint(folder)])
    assert_same(model.params, before)
    refused(ValueError, "agree on the learning rate", callbacks=[Calling(change_rate)])
    refused(Exception, "out of luck", callbacks=[Calling(fail)])
    interrupt = Calling(lambda _: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    refused(KeyboardInterrupt, None, callbacks=[interrupt])
    assert len(model.fit(x, y, epochs=2, comm=comm)["loss"]) == 2

    with pytest.raises(ValueError, match="agree on the shape of a row of x"):
        make_model().fit(x[:, comm.rank :], y, epochs=1, comm=comm)
    with pytest.raises(TypeError, match="comm must be an mpi4py intracommunicator"):
        model.fit(x, y, epochs=1, comm="world")

    model = make_model(net=an.Dense(1), loss=an.MeanSquaredError(), optimizer=an.SGD(1e6))
    with pytest.raises(an.DivergenceError):
        model.fit(*shard(comm, *regression()), epochs=5, batch_size=4, comm=comm)
    assert np.isfinite(model.params["weight"]).all()
    assert_same(model.params, comm.bcast(dict(model.params)))


def test_every_rank_raises_the_error_of_one_and_can_go_on(tmp_path):
    on_ranks(2, shared_errors, str(tmp_path))


def faulty(act):
    """A model that calls `act` with the context of each training pass."""

    @dataclass(frozen=True)
    class Faulty(an.Layer):
        def forward(self, params, state, x, ctx):
            act(ctx, x)
            return x, None, state

        def backward(self, params, saved, dy, ctx):
            return dy, {}

    return an.Sequential(an.Dense(3), Faulty())


def compiled_on_one_rank(comm):
    def branch(ctx, x):
        return comm.rank and bool(x[0, 0] > 0)

    model = make_model(net=faulty(branch), compile=None)
    x, y = shard(comm, *classification())
    model.fit(x, y, epochs=0, comm=comm)
    before = model.params
    with pytest.raises(ValueError, match="agree on whether the step can be compiled"):
        model.fit(x, y, epochs=1, comm=comm)
    assert_same(model.params, before)


def test_a_step_that_compiles_on_only_one_rank_is_refused():
    on_ranks(2, compiled_on_one_rank)


@pytest.mark.parametrize("compile", [False, None])
def test_no_backward_pass_is_derived_through_a_sum_over_the_ranks(compile):
    @dataclass(frozen=True)
    class Centre(an.Layer):
        def forward(self, params, state, x, ctx):
            return x - ctx.peers.sum({"x": ctx.xp.sum(x, axis=0)}, ctx.xp)["x"] / 40, None, state

    snapshot = (
        make_model(net=an.Sequential(an.Dense(3), Centre())).build(np.ones((1, 5))).snapshot()
    )
    step = Step(snapshot.recipe, HOST, "float64")
    x, y = classification()
    feeds = {
        "x": Feed(x, "float64"),
        "y": Feed(y, "int32"),
        "lr": Feed(np.ones(1), "float64", "number"),
    }
    runner = Runner(step, snapshot.built[1], compile)
    with pytest.raises(TypeError, match=r"Centre.*ctx\.peers\.sum.*write a backward method"):
        runner.run(SharedBatch(0, 40, lambda vector: vector), feeds, Steps(40))


def error_between_sums(comm):
    def fail(ctx, x):
        if comm.rank == 1 and ctx.step == 1:
            raise MemoryError("none left")

    model = make_model(net=faulty(fail))
    model.fit(*shard(comm, *classification()), epochs=1, batch_size=10, comm=comm)


def test_an_error_amid_a_run_of_steps_ends_the_job():
    job = launch(2, error_between_sums)
    assert job.returncode != 0
    assert "MemoryError: none left\nRank 1 failed in fit, and is ending the job." in job.stderr
    assert "returned" not in job.stdout


def error_beside_a_collective(comm):
    from arraynet.distributed import job

    job.PATIENCE = 0.1
    waiting = Calling(lambda _: 1 / 0 if comm.rank else comm.Barrier())
    make_model().fit(*shard(comm, *classification()), epochs=1, callbacks=[waiting], comm=comm)


def test_an_error_ends_the_job_while_another_rank_waits_in_a_callback():
    job = launch(2, error_beside_a_collective)
    assert job.returncode != 0
    assert "division by zero\nRank 1 failed in fit, and is ending the job." in job.stderr
