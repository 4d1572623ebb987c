"""SciPy's sparse matrices as input. Only a bounded block of rows is ever dense."""

import sys
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from arraynet.arrays import Array, Arrays, Namespace
from arraynet.compiler.interface import Feed, Steps
from arraynet.training.step import ROW_WISE_TASKS, Task

_BLOCK_ELEMENTS = 1 << 21

Owner = TypeVar("Owner")


def is_sparse(data: Any) -> bool:
    # Nobody holds a sparse matrix without having imported SciPy, which is slow to import.
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(data))


class SparseRows:
    """A sparse matrix that passes for a NumPy array. Indexing it gives dense rows."""

    device = "cpu"

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix.tocsr()
        self.shape, self.ndim, self.dtype = matrix.shape, matrix.ndim, matrix.dtype

    def __array_namespace__(self, *, api_version: str | None = None) -> Namespace:
        return np

    def __getitem__(self, index: Any) -> Array:
        """The rows at a slice or a vector of indices, which `...` may follow."""
        rows = index[0] if isinstance(index, tuple) else index
        return self.matrix[rows].toarray()


def block_rows(width: int) -> int:
    """How many rows of this width may be dense at once: a power of two, to divide batches."""
    return 1 << max(0, (_BLOCK_ELEMENTS // width).bit_length() - 1)


def accepts_sparse(
    run: Callable[[Owner, Task, dict[str, Feed], Steps], Arrays],
) -> Callable[[Owner, Task, dict[str, Feed], Steps], Arrays]:
    """Let a method that runs steps on dense feeds take a sparse "x", with the same results."""

    @wraps(run)
    def run_in_blocks(owner: Owner, task: Task, feeds: dict[str, Feed], steps: Steps) -> Arrays:
        if "x" not in feeds or not isinstance(feeds["x"].array, SparseRows):
            return run(owner, task, feeds, steps)
        parts = [run(owner, task, *block) for block in _dense_blocks(task, feeds, steps)]
        return {name: np.concat([part[name] for part in parts]) for name in parts[0]}

    return run_in_blocks


def _dense_blocks(
    task: Task, feeds: dict[str, Feed], steps: Steps
) -> Iterator[tuple[dict[str, Feed], Steps]]:
    """The same steps in blocks of many batches, each gathered in the order of its use."""
    limit, total = block_rows(feeds["x"].array.shape[1]), steps.rows * steps.repeats
    # Training needs a batch whole, however wide it is.
    may_cut = steps.rows > limit and task in ROW_WISE_TASKS
    size = limit if may_cut else steps.rows * max(1, limit // steps.rows)
    for done in range(0, total, size):
        count = min(size, total - done)
        positions = slice(steps.start + done, steps.start + done + count)
        index = {
            "rows": positions if steps.order is None else steps.order[positions],
            "number": slice(done // steps.rows, None),
        }
        block = {
            name: feed
            if feed.part == "whole"
            else feed._replace(array=feed.array[index[feed.part]])
            for name, feed in feeds.items()
        }
        batch = min(steps.rows, count)
        yield block, Steps(batch, count // batch, exchange=steps.exchange)
