"""Which of a rank's rows go into each batch of an epoch. Every rank works this out for itself."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise

import numpy as np

from arraynet.arrays import Array
from arraynet.compiler.interface import Steps

_GOLDEN_SECTION = 0.382


class Shares:
    """Batches of the very sizes that one process would take, drawn from shards in proportion.

    Within a span, a rank's part of a batch varies by one row at most, so few sizes are compiled.
    """

    def __init__(self, shards: Sequence[int], spans: Sequence[Steps], rank: int) -> None:
        left, sizes = list(shards), []
        for span in spans:
            taken = _apportioned(left, span.rows * span.repeats)
            sizes.append(_dealt(taken, span.repeats, rank))
            left = [rows - used for rows, used in zip(left, taken, strict=True)]
        self._spans, self._sizes = spans, np.concat(sizes)
        self._starts = np.cumsum(self._sizes) - self._sizes

    def own(self, steps: Steps) -> Iterator[Steps]:
        """This rank's part of some steps of a span. A step in which it has no rows comes alone."""
        step = sum(
            min(max(0, steps.start - span.start) // span.rows, span.repeats) for span in self._spans
        )
        for rows, like in groupby(self._sizes[step : step + steps.repeats].tolist()):
            count = len(list(like))
            if rows:
                yield steps._replace(rows=rows, repeats=count, start=int(self._starts[step]))
            else:
                yield from [Steps(0)] * count
            step += count


def _apportioned(available: list[int], total: int) -> list[int]:
    whole = sum(available)
    edges = [edge * total // whole for edge in accumulate(available, initial=0)]
    return [stop - start for start, stop in pairwise(edges)]


def _dealt(rows: list[int], steps: int, rank: int) -> Array:
    """A rank's rows in each step. What does not divide is dealt round the steps, rank by rank."""
    turns = np.arange(steps)
    if any(0 < count < steps for count in rows):
        # Consecutive turns make long runs of one size, which are quick. But a shard with fewer
        # rows than steps would then be seen in just one stretch of the epoch.
        strides = range(math.ceil(steps * _GOLDEN_SECTION), steps)
        turns *= next(stride for stride in strides if math.gcd(stride, steps) == 1)
    even, spare = divmod(rows[rank], steps)
    return even + ((turns - sum(rows[:rank])) % steps < spare)
