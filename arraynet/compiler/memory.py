"""Places buffers in one block of memory. Those that are never needed together share space."""

import bisect
from collections.abc import Callable, Iterable
from typing import NamedTuple

from arraynet.compiler.matrices import Matrix
from arraynet.compiler.passes import Pass


class Placement(NamedTuple):
    offsets: dict[Matrix, int]
    size: int


def place(moments: Iterable[Iterable[Pass]], size_of: Callable[[Matrix], int]) -> Placement:
    """Place the results of passes, given in sets that may run at the same time.

    `size_of` gives a result's aligned size in bytes, or 0 for one that is kept elsewhere.
    """
    born: dict[Matrix, int] = {}
    last_used: dict[Matrix, int] = {}
    for time, passes in enumerate(moments):
        for each in passes:
            born |= dict.fromkeys(each.results, time)
            last_used |= dict.fromkeys([*each.results, *(read.source for read in each.reads)], time)
    offsets: dict[Matrix, int] = {}
    taken: list[tuple[int, int, int]] = []  # start, end, and the last time of use
    total, now = 0, -1
    for matrix, time in born.items():
        if not (size := size_of(matrix)):
            continue
        if time > now:
            taken, now = [block for block in taken if block[2] >= time], time
        start = 0
        for begin, end, _ in taken:
            if begin - start >= size:
                break
            start = end
        bisect.insort(taken, (start, start + size, last_used[matrix]))
        offsets[matrix], total = start, max(total, start + size)
    return Placement(offsets, total)
