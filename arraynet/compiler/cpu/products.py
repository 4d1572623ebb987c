"""Matrix products, a block of registers at a time.

The left operand is read through a table of row offsets and a table of term offsets. One kernel
therefore serves plain, transposed and windowed operands, and none of them is copied.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from arraynet.arrays import Array
from arraynet.compiler.cpu.calls import Call, Caller, Context, Locate, Tile
from arraynet.compiler.cpu.ir import KINDS, Function, Value
from arraynet.compiler.cpu.layout import ITEMSIZES, LINE, column_offset
from arraynet.compiler.cpu.lookahead import LINES_PER_ROUND
from arraynet.compiler.cpu.target import Target
from arraynet.compiler.passes import Pass

_RIGHT_BLOCK_BYTES = 16 << 10
"""So much of the right operand stays in the first-level cache."""
_LEFT_BLOCK_BYTES = 128 << 10
_SUMS_IN_FLIGHT = 8
"""Fewer than this leave the multiply-add units waiting."""
_SHORT = 4
_ROUND = 2 * LINES_PER_ROUND


class ProductKernel(NamedTuple):
    """Sums some of the terms of each element of a tile, and adds those of earlier calls."""

    dtype: str
    height: int
    vectors: int
    fetches: bool = False
    """If so, its arguments end with a count and that many addresses, one for each round."""

    def emit(self, f: Function, target: Target) -> None:
        top, bottom, left, right, first, stop = f.arguments(6)
        a, a_rows, a_terms, b, b_panel, c, c_panel = f.arguments(7)
        kind, lanes = KINDS[self.dtype], target.lanes(ITEMSIZES[self.dtype])
        zeros = [f.constant(0, kind, lanes)] * (self.height * self.vectors)
        last_row, wanted = bottom - 1, f.first + 14 * 8
        last_wanted = wanted + (f.first.word(13) - 1) * 8 if self.fetches else wanted

        def with_terms(start: Value, end: Value, sums: list[Value]) -> list[Value]:
            # With 32 registers of sums and factors, unrolling makes LLVM spill some.
            unrolled = 4 if target.registers < 32 else 1
            cut = end - ((end - start) & (unrolled - 1))
            spans = [(start, cut, unrolled), (cut, end, 1)] if unrolled > 1 else [(start, end, 1)]
            for low, high, stride in spans:
                with f.count(low, high, stride, sums, maybe_empty=unrolled > 1) as terms:
                    for term in (terms.index + i for i in range(stride)):
                        offset, line, totals = a_terms.word(term), term * LINE, iter(terms.values)
                        factors = [(at + line + i).load(kind, lanes) for at, i in b_vectors]
                        scalars = ((row + offset).load(kind).splat(lanes) for row in starts)
                        pairs = ((scalar, factor) for scalar in scalars for factor in factors)
                        terms.values = [s.times_plus(x, next(totals)) for s, x in pairs]
                sums = terms.values
            return sums

        with f.count(left, right, lanes * self.vectors, [wanted]) as columns:
            b_vectors = self._vectors(b, b_panel, columns.index, target)
            c_vectors = self._vectors(c, c_panel, columns.index, target)
            with f.count(top, bottom, self.height, columns.values) as block:
                # Past the end, the last row is done again, to the same effect.
                rows = [(block.index + i).intrinsic("smin", last_row) for i in range(self.height)]
                starts = [a + a_rows.word(row) for row in rows]
                if self.fetches:
                    with f.count(first, stop, _ROUND, [*block.values, *zeros]) as rounds:
                        term, (wanted, *sums) = rounds.index, rounds.values
                        self._fetch(wanted, starts[0] + a_terms.word(term), term)
                        sums = with_terms(term, (term + _ROUND).intrinsic("umin", stop), sums)
                        rounds.values = [(wanted + 8).intrinsic("umin", last_wanted), *sums]
                    block.values, sums = rounds.values[:1], rounds.values[1:]
                else:
                    sums = with_terms(first, stop, zeros)
                places = [at + row * LINE + i for row in rows for at, i in c_vectors]
                with f.repeat(sums, skip=first.equals(0)) as once:
                    pairs = zip(once.values, places, strict=True)
                    once.values = [total + place.load(kind, lanes) for total, place in pairs]
                for place, total in zip(places, once.values, strict=True):
                    place.store(total)
            columns.values = block.values

    def _fetch(self, wanted: Value, left_element: Value, term: Value) -> None:
        """Lines for later passes, and the left operand's lines for the next block of rows."""
        listed = wanted.load()
        below = left_element + (term & (15 & -_ROUND)) * (LINE // 2)
        for i in range(LINES_PER_ROUND):
            (listed + i * LINE).prefetch(write=True)
            if self.vectors > 1:  # otherwise it has no load to spare
                (below + (self.height + i) * LINE).prefetch()

    def rounds(self, tile: Tile, terms: int, target: Target) -> int:
        width = self.vectors * target.lanes(ITEMSIZES[self.dtype])
        blocks = -(-(tile.bottom - tile.top) // self.height) * -(-(tile.right - tile.left) // width)
        return blocks * -(-terms // _ROUND)

    def _vectors(
        self, matrix: Value, panel_bytes: Value, column: Value, target: Target
    ) -> list[tuple[Value, int]]:
        """For each vector: the address of a line in the first row, and an offset within it."""
        start = matrix + column_offset(column, panel_bytes, self.dtype)
        places = [divmod(i * target.vector_bytes, LINE) for i in range(self.vectors)]
        lines = [start + panel_bytes * panel for panel in range(places[-1][0] + 1)]
        return [(lines[panel], within) for panel, within in places]


def widest_block(target: Target) -> int:
    """In vectors."""
    return target.registers // 8


def product_calls(each: Pass, context: Context) -> Caller:
    (a, b), (c,), target = each.reads, each.results, context.target
    tables = context.offsets(a.source, a.rows), context.offsets(a.source, a.columns)
    b_panel, c_panel = context.layout(b.source).panel_bytes, context.layout(c).panel_bytes
    # The blocks of terms do not depend on the rows or the tile, so neither does the rounding.
    widest = widest_block(target)
    vectors = min(widest, -(-each.domain[1] // target.lanes(ITEMSIZES[c.dtype])))
    most = max(128, _RIGHT_BLOCK_BYTES // (widest * target.vector_bytes)) * widest // vectors
    terms = -(-each.depth // -(-each.depth // most))
    band = max(1, _LEFT_BLOCK_BYTES // (terms * ITEMSIZES[c.dtype] * 24)) * 24

    def calls(tile: Tile, locate: Locate) -> Iterator[Call]:
        rows = each.group or each.domain[0]
        for level in range(tile.top // rows, -(-tile.bottom // rows)):
            top, bottom = max(tile.top, level * rows), min(tile.bottom, (level + 1) * rows)
            right = locate(b.source) + level * each.depth * LINE
            operands = locate(a.source), *tables, right, b_panel, locate(c), c_panel
            blocks = list(_blocks(tile._replace(top=top, bottom=bottom), band, c.dtype, target))
            for first in range(0, each.depth, terms):
                for kernel, part in blocks:
                    yield kernel, (*part, first, min(first + terms, each.depth), *operands)

    return calls


def fetching(calls: Iterable[Call], lines: Array, idle: int, target: Target) -> Iterator[Call]:
    """A product's calls, with as many of these lines to fetch as they have time for.

    `idle` is an address that no other thread uses, for those that have none.
    """
    for kernel, words in calls:
        assert isinstance(kernel, ProductKernel)
        count = kernel.rounds(Tile(*words[:4]), words[5] - words[4], target)
        own, lines = lines[:count].tolist() or [idle], lines[count:]
        yield kernel._replace(fetches=True), (*words, len(own), *own)


def _blocks(
    tile: Tile, band: int, dtype: str, target: Target
) -> Iterator[tuple[ProductKernel, Tile]]:
    """Cover a tile with kernels, wasting as few rows and lanes as their sizes allow."""
    lanes, single = target.lanes(ITEMSIZES[dtype]), tile.bottom - tile.top == 1
    widest = _SUMS_IN_FLIGHT if single else widest_block(target)
    if tile.right - tile.left <= widest * lanes or tile.bottom - tile.top < 1.5 * band:
        band = tile.bottom - tile.top  # bands only serve to use the left operand again
    for top in range(tile.top, tile.bottom, band):
        bottom, left, vectors = min(top + band, tile.bottom), tile.left, widest
        while left < tile.right:
            right = left + -(-(tile.right - left) // lanes) // vectors * vectors * lanes
            tall = 1 if single else min(_SUMS_IN_FLIGHT, (target.registers - 2) // vectors - 1)
            cut = bottom - _short_rows(bottom - top, tall, vectors)
            for height, start, stop in ((tall, top, cut), (_SHORT, cut, bottom)):
                if start < stop and left < right:
                    yield ProductKernel(dtype, height, vectors), Tile(start, stop, left, right)
            left, rest = right, -(-(tile.right - right) // lanes)
            vectors = rest if 0 < rest < vectors and not single else vectors // 2


def _short_rows(rows: int, tall: int, vectors: int) -> int:
    """How many of the last rows to leave to the short kernel."""
    if _SHORT * vectors < _SUMS_IN_FLIGHT or tall <= _SHORT:
        return 0
    rest = rows % tall
    if 0 < rest <= 2 * _SHORT - tall and rows > tall:
        return rest + tall
    return rest if rest <= _SHORT else 0
