"""What the kernel modules need in order to turn a pass into calls."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from arraynet.arrays import Array
from arraynet.compiler.cpu.jit import Kernel
from arraynet.compiler.cpu.layout import Layout, address_of
from arraynet.compiler.cpu.target import Target
from arraynet.compiler.feeds import FeedForm
from arraynet.compiler.matrices import Axis, Matrix
from arraynet.compiler.passes import Pass

REGION_BITS = 52
ARENA, STATE_BLOCK = 1 << REGION_BITS, 2 << REGION_BITS
"""Added to offsets into a program's or a machine's memory, until their addresses are known."""
FAULT = ARENA
"""The word that a kernel sets to stop the run."""
NOT_FINITE, OUT_OF_RANGE = 1, 2


class Tile(NamedTuple):
    """The part of a pass's domain that one call covers."""

    top: int
    bottom: int
    left: int
    right: int

    @classmethod
    def of(cls, each: Pass, axis: Axis, start: int, stop: int) -> Self:
        rows, columns = each.domain
        return cls(start, stop, 0, columns) if axis == "rows" else cls(0, rows, start, stop)


Call: TypeAlias = tuple[Kernel, Sequence[int]]
Locate: TypeAlias = Callable[[Matrix], int]
"""The address of a matrix's first element. A private matrix holds only the present tile, so for
it this is where that element would be."""
Caller: TypeAlias = Callable[[Tile, Locate], Iterable[Call]]


class Context:
    def __init__(self, target: Target, forms: dict[str, FeedForm]) -> None:
        self.target, self.forms = target, forms
        self.layouts: dict[Matrix, Layout] = {}
        """Those of private matrices."""
        self.bindings: dict[Matrix, int] = {}
        """For each feed and drain, the address of the words that say where its array is."""
        self.tables: dict[bytes, Array] = {}

    def layout(self, matrix: Matrix) -> Layout:
        return self.layouts.get(matrix) or Layout.of(matrix.shape, matrix.dtype)

    def table(self, words: Array) -> int:
        """The address of a lasting copy."""
        data = np.asarray(words, np.int64).tobytes()
        return address_of(self.tables.setdefault(data, np.frombuffer(data, np.int64)))

    def offsets(self, matrix: Matrix, positions: Array) -> int:
        """The address of a table of the byte offsets of these row-major positions."""
        return self.table(self.layout(matrix).offsets(positions))
