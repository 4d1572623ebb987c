"""Dividing batches and cores among the ranks."""

from hypothesis import given
from hypothesis import strategies as st

from arraynet.compiler.interface import Steps
from arraynet.distributed.cores import fair_share
from arraynet.distributed.shares import Shares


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


def test_ranks_divide_the_cores_that_they_have_in_common():
    assert fair_share([range(8)] * 2, 0) == 4
    assert fair_share([range(2)] * 3, 2) == 1
    assert [fair_share([range(6), range(6, 8)], rank) for rank in (0, 1)] == [6, 2]
