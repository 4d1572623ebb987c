"""Matrix products, a block of registers at a time.

The left operand is read through a table of row offsets and a table of term offsets. One kernel
therefore serves plain, transposed and windowed operands, and none of them is copied.
"""

from collections.abc import Iterator
from typing import NamedTuple

from arraynet.compiler.cpu.calls import Call, Caller, Context, Locate, Tile
from arraynet.compiler.cpu.ir import KINDS, Function, Value
from arraynet.compiler.cpu.layout import ITEMSIZES, LINE, column_offset
from arraynet.compiler.cpu.target import Target
from arraynet.compiler.passes import Pass

_RIGHT_BLOCK_BYTES = 16 << 10
"""So much of the right operand stays in the first-level cache."""
_LEFT_BLOCK_BYTES = 128 << 10
_SUMS_IN_FLIGHT = 8
"""Fewer than this leave the multiply-add units waiting."""
_SHORT = 4
_UNROLLED = 4


class ProductKernel(NamedTuple):
    """Sums some of the terms of each element of a tile, and adds those of earlier calls."""

    dtype: str
    height: int
    vectors: int

    def emit(self, f: Function, target: Target) -> None:
        top, bottom, left, right, first, stop = f.arguments(6)
        a, a_rows, a_terms, b, b_panel, c, c_panel = f.arguments(7)
        kind, lanes = KINDS[self.dtype], target.lanes(ITEMSIZES[self.dtype])
        zeros = [f.constant(0, kind, lanes)] * (self.height * self.vectors)
        last_row, cut = bottom - 1, stop - ((stop - first) & (_UNROLLED - 1))
        with f.count(left, right, lanes * self.vectors) as columns:
            b_vectors = self._vectors(b, b_panel, columns.index, target)
            c_vectors = self._vectors(c, c_panel, columns.index, target)
            with f.count(top, bottom, self.height) as block:
                # Past the end, the last row is done again, to the same effect.
                rows = [(block.index + i).intrinsic("smin", last_row) for i in range(self.height)]
                starts, sums = [a + a_rows.word(row) for row in rows], zeros
                for start, end, stride in ((first, cut, _UNROLLED), (cut, stop, 1)):
                    with f.count(start, end, stride, sums, maybe_empty=True) as terms:
                        for term in (terms.index + i for i in range(stride)):
                            offset, line = a_terms.word(term), term * LINE
                            factors = [(at + line + i).load(kind, lanes) for at, i in b_vectors]
                            totals, terms.values = iter(terms.values), []
                            for row_start in starts:
                                scalar = (row_start + offset).load(kind).splat(lanes)
                                terms.values += [
                                    scalar.times_plus(x, next(totals)) for x in factors
                                ]
                    sums = terms.values
                places = [at + row * LINE + i for row in rows for at, i in c_vectors]
                with f.repeat(sums, skip=first.equals(0)) as once:
                    pairs = zip(once.values, places, strict=True)
                    once.values = [total + place.load(kind, lanes) for total, place in pairs]
                for place, total in zip(places, once.values, strict=True):
                    place.store(total)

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
    # The blocks of terms depend on nothing but their number, so neither does the rounding.
    most = _RIGHT_BLOCK_BYTES // (widest_block(target) * target.vector_bytes)
    terms = -(-each.depth // -(-each.depth // max(most, 128)))
    band = max(1, _LEFT_BLOCK_BYTES // (terms * ITEMSIZES[c.dtype] * 24)) * 24

    def calls(tile: Tile, locate: Locate) -> Iterator[Call]:
        operands = locate(a.source), *tables, locate(b.source), b_panel, locate(c), c_panel
        blocks = list(_blocks(tile, band, c.dtype, target))
        for first in range(0, each.depth, terms):
            for kernel, part in blocks:
                yield kernel, (*part, first, min(first + terms, each.depth), *operands)

    return calls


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
            left, vectors = right, vectors // 2


def _short_rows(rows: int, tall: int, vectors: int) -> int:
    """How many of the last rows to leave to the short kernel."""
    if _SHORT * vectors < _SUMS_IN_FLIGHT or tall <= _SHORT:
        return 0
    rest = rows % tall
    if 0 < rest <= 2 * _SHORT - tall and rows > tall:
        return rest + tall
    return rest if rest <= _SHORT else 0
