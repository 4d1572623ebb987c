"""Dividing batches and cores among the ranks."""

import os

from hypothesis import given
from hypothesis import strategies as st

import arraynet as an
from arraynet.compiler.cpu import team
from arraynet.compiler.interface import Steps
from arraynet.distributed.shares import Shares
from tests.distributed.jobs import on_ranks, shard
from tests.support import classification, make_model


@given(st.lists(st.integers(1, 60), min_size=2, max_size=6), st.integers(1, 40), st.integers(1, 5))
def test_batches_have_the_global_size_and_use_every_row_once(shards, batch_size, pace):
    whole, rest = divmod(sum(shards), batch_size)
    spans = [Steps(batch_size, whole), Steps(rest, 1, whole * batch_size)]
    spans = [span for span in spans if span.rows * span.repeats]
    runs = [
        Steps(span.rows, min(pace, span.repeats - done), span.start + done * span.rows)
        for span in spans
        for done in range(0, span.repeats, pace)
    ]
    sizes = []
    for rank, rows in enumerate(shards):
        own = [steps for run in runs for steps in Shares(shards, spans, rank).own(run)]
        used = [steps.start + i for steps in own for i in range(steps.rows * steps.repeats)]
        assert used == list(range(rows))
        sizes.append([steps.rows for steps in own for _ in range(steps.repeats)])
        assert len(set(sizes[-1][:whole])) <= 2
    assert list(map(sum, zip(*sizes, strict=True))) == [batch_size] * whole + [rest] * (rest > 0)


def cores(comm):
    from arraynet.distributed.cores import fair_share  # this starts MPI

    assert fair_share([range(8)] * 2, 0) == 4
    assert fair_share([range(2)] * 3, 2) == 1
    assert [fair_share([range(6), range(6, 8)], rank) for rank in (0, 1)] == [6, 2]

    class Check(an.Callback):
        def on_epoch(self, model, history):
            limits.append(team.thread_limit())

    os.environ.pop("ARRAYNET_NUM_THREADS", None)
    limits, before = [], team.thread_limit()
    make_model().fit(*shard(comm, *classification()), epochs=1, callbacks=[Check()], comm=comm)
    assert limits == [min(before, max(1, len(team.usable_cores()) // 2))]
    assert team.thread_limit() == before


def test_ranks_divide_the_cores_that_they_have_in_common():
    on_ranks(2, cores)
