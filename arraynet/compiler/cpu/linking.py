"""Turns a graph into the table of calls that the native loop runs."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from arraynet.arrays import Array
from arraynet.compiler.cpu import jit, sharing
from arraynet.compiler.cpu.calls import ARENA, Call, Caller, Context, Tile
from arraynet.compiler.cpu.exchanges import exchange_calls
from arraynet.compiler.cpu.indexing import index_calls
from arraynet.compiler.cpu.lookahead import lines_ahead
from arraynet.compiler.cpu.loops import loop_calls
from arraynet.compiler.cpu.placement import Arena
from arraynet.compiler.cpu.products import fetching, product_calls
from arraynet.compiler.cpu.runtime import RunKernel
from arraynet.compiler.cpu.target import Target
from arraynet.compiler.cpu.transfers import feed_calls, move_calls
from arraynet.compiler.feeds import FeedForms
from arraynet.compiler.graph import Structure
from arraynet.compiler.passes import Pass
from arraynet.compiler.plan import plan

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
    forms: FeedForms,
    state_offsets: tuple[tuple[str, int], ...],
    limit: int,
    target: Target,
) -> Image:
    return _Linker(structure, Context(target, dict(forms)), dict(state_offsets)).image(limit)


class _Linker:
    def __init__(self, structure: Structure, context: Context, state: dict[str, int]) -> None:
        self._stages, self._context = plan(structure), context
        self._groups = [group for stage in self._stages for group in stage]
        self._arena = arena = Arena(self._stages, context, state)
        self._callers = {
            each: _CALLERS[each.kind](arena.stand_ins.get(each, each), context)
            for group in self._groups
            for each in group.axes
        }

    def _calls(self, part: sharing.Part, scratch: int, fetches: bool) -> Iterator[Call]:
        group, locate = part.group, self._arena.addresses.__getitem__
        size = sharing.tile_size(group, self._context.target)
        for start in range(part.start, part.stop, size):
            self._arena.enter_tile(group, start, scratch)
            stop = min(start + size, part.stop)
            tiles = [(each, Tile.of(each, axis, start, stop)) for each, axis in group.axes.items()]
            for position, (each, tile) in enumerate(tiles):
                calls = self._callers[each](tile, locate)
                if each.kind == "product" and fetches:
                    lines = lines_ahead(tiles[position:], group.private, locate, self._context)
                    calls = fetching(calls, lines, scratch, self._context.target)
                yield from calls

    def image(self, limit: int) -> Image:
        target, arena = self._context.target, self._arena
        cost = sum(sharing.group_cost(group, target) for group in self._groups)
        threads = sharing.useful_threads(cost, limit)
        scratches = [arena.reserve_scratch() for _ in range(threads)]
        # Without state to update, a step writes little but its own tiles, which are in cache.
        trains = any(each.assigns for group in self._groups for each in group.axes)
        fetches = trains and sharing.is_large(cost)
        words: list[int] = []
        stage_words: list[int] = []
        kernels: dict[int, tuple[jit.Kernel, list[int]]] = {}
        for stage in self._stages or [[]]:
            shares = sharing.share_out(stage, threads, target) or [[]]
            stage_words.append(len(shares))
            for share, scratch in zip(shares, scratches, strict=False):
                stage_words.append(ARENA + arena.size + 8 * len(words))
                for part in share:
                    for kernel, arguments in self._calls(part, scratch, fetches):
                        kernels.setdefault(id(kernel), (kernel, []))[1].append(len(words) + 1)
                        words += (8 * (len(arguments) + 2), 0, *arguments)
            stage_words.append(ARENA + arena.size + 8 * len(words))
        table = np.array(words + stage_words, np.int64)
        entry, *addresses = jit.addresses([RunKernel(), *(k for k, _ in kernels.values())], target)
        for address, (_, positions) in zip(addresses, kernels.values(), strict=True):
            table[positions] = address
        bindings, placed = self._context.bindings.items(), arena.addresses.items()
        return Image(
            entry=entry,
            size=arena.size + table.nbytes,
            header_size=arena.header_size,
            words=table,
            words_offset=arena.size,
            stages_offset=arena.size + 8 * len(words),
            numbers=[(a - ARENA, m.attr, m.dtype) for m, a in placed if m.op == "number"],
            feeds={m.attr: a - ARENA for m, a in bindings if m.op == "feed"},
            drains={m.attr: a - ARENA for m, a in bindings if m.op == "drain"},
            threads=threads,
            cost=cost,
            constants=[*arena.constants, *self._context.tables.values()],
        )
