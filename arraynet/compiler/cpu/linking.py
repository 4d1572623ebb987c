"""Turns a graph into the table of calls that the native loop runs."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from arraynet.arrays import Array
from arraynet.compiler import memory
from arraynet.compiler.cpu import jit, sharing
from arraynet.compiler.cpu.calls import ARENA, STATE_BLOCK, Call, Caller, Context, FeedForm, Tile
from arraynet.compiler.cpu.exchanges import exchange_calls
from arraynet.compiler.cpu.indexing import index_calls
from arraynet.compiler.cpu.layout import ITEMSIZES, LINE, Layout, address_of, allocate
from arraynet.compiler.cpu.loops import loop_calls
from arraynet.compiler.cpu.products import product_calls
from arraynet.compiler.cpu.runtime import RunKernel
from arraynet.compiler.cpu.target import Target
from arraynet.compiler.cpu.transfers import feed_calls, move_calls
from arraynet.compiler.graph import Structure
from arraynet.compiler.matrices import Matrix
from arraynet.compiler.passes import Pass
from arraynet.compiler.plan import plan
from arraynet.compiler.scheduling import Group

_CALLERS: dict[str, Callable[[Pass, Context], Caller]] = {
    "loop": loop_calls,
    "product": product_calls,
    "feed": feed_calls,
    "move": move_calls,
    "drain": move_calls,
    "exchange": exchange_calls,
    "gather": index_calls,
    "scatter": index_calls,
}


class Image(NamedTuple):
    """A program before it has memory of its own. Offsets are in bytes, into that memory."""

    entry: int
    size: int
    header_size: int
    """Of the control words, numbers and bindings, which come first."""
    words: Array
    """Its calls and then its stages, to be relocated and put at `words_offset`."""
    words_offset: int
    stages_offset: int
    numbers: list[tuple[int, int, str]]
    """The offset, index and dtype of each."""
    feeds: dict[str, int]
    drains: dict[str, int]
    """Like `feeds`, the offset of each one's binding."""
    threads: int
    cost: float
    constants: list[Array]
    """Memory that the words point to."""


@functools.lru_cache(maxsize=64)
def link(
    structure: Structure,
    forms: tuple[tuple[str, FeedForm], ...],
    state_offsets: tuple[tuple[str, int], ...],
    limit: int,
    target: Target,
) -> Image:
    return _Linker(structure, Context(target, dict(forms)), dict(state_offsets)).image(limit)


class _Linker:
    def __init__(self, structure: Structure, context: Context, state: dict[str, int]) -> None:
        self._stages, self._context = plan(structure), context
        self._groups = [group for stage in self._stages for group in stage]
        self._size = LINE  # the control words
        self._addresses: dict[Matrix, int] = {}
        self._constants: list[Array] = []
        for each in (each for group in self._groups for each in group.axes):
            for matrix in (*(read.source for read in each.reads), *each.results):
                if matrix not in self._addresses:
                    self._place_lasting(matrix, state)
        self._header_size = self._size
        self._place_temporaries()
        self._tiles: dict[int, tuple[int, memory.Placement]] = {
            id(group): self._place_private(group) for group in self._groups
        }
        self._callers = {
            each: _CALLERS[each.kind](each, context) for g in self._groups for each in g.axes
        }

    def _reserve(self, size: int) -> int:
        self._size += size
        return ARENA + self._size - size

    def _place_lasting(self, matrix: Matrix, state: dict[str, int]) -> None:
        if matrix.op == "state":
            self._addresses[matrix] = STATE_BLOCK + state[matrix.attr]
        elif matrix.op == "number":
            self._addresses[matrix] = self._reserve(LINE)
        elif matrix.op == "table":
            layout = self._context.layout(matrix)
            self._constants.append(block := allocate(layout.size()))
            layout.write(layout.panels(block), matrix.attr)
            self._addresses[matrix] = address_of(block)
        elif matrix.op in ("feed", "drain") and matrix not in self._context.bindings:
            self._context.bindings[matrix] = self._reserve(LINE)

    def _place_temporaries(self) -> None:
        private = {matrix for group in self._groups for matrix in group.private}

        def size_of(matrix: Matrix) -> int:
            elsewhere = matrix in private or matrix.op in ("state", "drain")
            return 0 if elsewhere else self._context.layout(matrix).size()

        moments = ([each for group in stage for each in group.axes] for stage in self._stages)
        offsets, size = memory.place(moments, size_of)
        start = self._reserve(size)
        self._addresses |= {matrix: start + offset for matrix, offset in offsets.items()}

    def _place_private(self, group: Group) -> tuple[int, memory.Placement]:
        tile, sizes = sharing.tile_size(group, self._context.target), {}
        for matrix, axis in group.private.items():
            layout = Layout.of(matrix.shape, matrix.dtype, tile if axis == "rows" else None)
            self._context.layouts[matrix] = layout
            sizes[matrix] = layout.size(tile if axis == "columns" else None)
        return tile, memory.place(([each] for each in group.axes), lambda m: sizes.get(m, 0))

    def _calls(self, part: sharing.Part, scratch: int) -> list[Call]:
        group, calls = part.group, list[Call]()
        size, placement = self._tiles[id(group)]
        for start in range(part.start, part.stop, size):
            stop = min(start + size, part.stop)
            for matrix, axis in group.private.items():
                layout = self._context.layouts[matrix]
                skipped = (
                    LINE if axis == "rows" else layout.panel_bytes * ITEMSIZES[matrix.dtype] // LINE
                )
                self._addresses[matrix] = scratch + placement.offsets[matrix] - start * skipped
            for each, axis in group.axes.items():
                rows, columns = each.domain
                tile = (
                    Tile(start, stop, 0, columns) if axis == "rows" else Tile(0, rows, start, stop)
                )
                calls += self._callers[each](tile, self._addresses.__getitem__)
        return calls

    def image(self, limit: int) -> Image:
        target = self._context.target
        cost = sum(sharing.group_cost(group, target) for group in self._groups)
        threads = sharing.useful_threads(cost, limit)
        scratch_size = max((placement.size for _, placement in self._tiles.values()), default=0)
        scratches = [self._reserve(scratch_size + LINE) for _ in range(threads)]
        words: list[int] = []
        stage_words: list[int] = []
        kernels: dict[int, tuple[jit.Kernel, list[int]]] = {}
        for stage in self._stages or [[]]:
            shares = sharing.share_out(stage, threads, target) or [[]]
            stage_words.append(len(shares))
            for share, scratch in zip(shares, scratches, strict=False):
                stage_words.append(ARENA + self._size + 8 * len(words))
                for kernel, arguments in (c for part in share for c in self._calls(part, scratch)):
                    kernels.setdefault(id(kernel), (kernel, []))[1].append(len(words) + 1)
                    words += (8 * (len(arguments) + 2), 0, *arguments)
            stage_words.append(ARENA + self._size + 8 * len(words))
        table = np.array(words + stage_words, np.int64)
        entry, *addresses = jit.addresses([RunKernel(), *(k for k, _ in kernels.values())], target)
        for address, (_, positions) in zip(addresses, kernels.values(), strict=True):
            table[positions] = address
        bindings = self._context.bindings.items()
        return Image(
            entry=entry,
            size=self._size + table.nbytes,
            header_size=self._header_size,
            words=table,
            words_offset=self._size,
            stages_offset=self._size + 8 * len(words),
            numbers=[
                (a - ARENA, m.attr, m.dtype) for m, a in self._addresses.items() if m.op == "number"
            ],
            feeds={m.attr: a - ARENA for m, a in bindings if m.op == "feed"},
            drains={m.attr: a - ARENA for m, a in bindings if m.op == "drain"},
            threads=threads,
            cost=cost,
            constants=[*self._constants, *self._context.tables.values()],
        )
