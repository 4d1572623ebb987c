"""How a pass is shared among blocks and threads, and a rough count of the cycles that takes.

The order in which the terms of a sum are added depends only on the shape of its own pass, and not
on the card or on which thread comes first. So a generated sum has the same bits on every run.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from arraynet.compiler.matrices import ACROSS
from arraynet.compiler.passes import Pass

THREADS = 256
"""In every block."""
SCRATCH_BYTES = 24 << 10
SECTOR = 8
"""Memory is read in runs of this many float32 values."""

_BATCH = 4
_MOST_LOADS_HELD = 32
_FEWEST_TERMS = 64
"""In a piece of a sum."""
_MOST_PARTIAL_TOTALS = 1 << 22
_TRIP = 400
"""Cycles to global memory and back."""
_JOIN = 200
_BYTES_PER_CYCLE = 32


class Tuning(NamedTuple):
    """Estimates for a large card. They steer speed, and never decide whether a result is right."""

    launch_cycles: int = 3500
    """What one more kernel costs in a graph."""
    blocks: int = 256
    """How many keep the whole card busy."""
    cublas_terms: int = 1 << 26
    """A product with so many multiplications goes to cuBLAS."""


class Tile(NamedTuple):
    """What one block covers of a pass's domain."""

    height: int
    width: int
    pieces: int = 1
    """The terms of each sum are shared among so many blocks, and a later pass adds their totals."""

    def blocks(self, each: Pass) -> int:
        rows, columns = each.domain
        return math.ceil(rows / self.height) * math.ceil(columns / self.width) * self.pieces


class Patch(NamedTuple):
    """The part of a product's tile that is in registers at one time. See `product` in C++."""

    chunk: int
    down: int
    across: int
    tall: int
    wide: int


def _power_above(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _itemsize(each: Pass) -> int:
    return np.dtype(each.results[0].dtype).itemsize


def reduces(each: Pass) -> bool:
    return each.kind == "loop" and each.group is not None


def terms(each: Pass) -> int:
    """In each sum of a product, a scatter or a reduction."""
    if each.kind == "scatter":
        return each.reads[0].shape[0]
    if not reduces(each):
        return each.depth
    return each.group or each.domain[1]


def lanes(each: Pass) -> int:
    """How many threads share each result of a reduction."""
    count, totals = terms(each), sum(combine is not None for _, combine in each.body.writes)
    if count <= _BATCH or 8 * totals * THREADS > SCRATCH_BYTES:
        return 1
    if each.group == ACROSS:
        return min(_power_above(count), THREADS if count > 1024 else 32)
    results = math.prod(each.domain) // count
    side_by_side = min(max(SECTOR, results // THREADS), results, THREADS)
    return min(_power_above(count), THREADS // _power_above(side_by_side))


def _visits(each: Pass, tile: Tile) -> tuple[int, int]:
    """How many results a thread helps with, and how many elements it visits for each."""
    area = tile.height * tile.width
    if not reduces(each):
        return 1, math.ceil(area / THREADS)
    sharing, count = lanes(each), terms(each)
    return math.ceil(area // count * sharing / THREADS), math.ceil(count / tile.pieces / sharing)


def batch(each: Pass, tile: Tile) -> int:
    """How many elements a thread loads before it uses any."""
    loads = sum(read.source.op != "number" for read in each.reads)
    return max(1, min(_BATCH, _visits(each, tile)[1], _MOST_LOADS_HELD // max(1, loads)))


def _band(each: Pass, tile: Tile) -> int:
    """How many rows of a product's tile meet the same matrix."""
    return min(tile.height, each.group or tile.height)


def patch(each: Pass, tile: Tile) -> Patch:
    width = min(_power_above(tile.width), 64 if _band(each, tile) > 32 else 128)
    height = min(_power_above(_band(each, tile)), 64 if width > 32 else 128)
    down = min(height, THREADS // min(width, 16))
    across = min(width, THREADS // down)
    chunk = min(max(4, _power_above(math.ceil(each.depth / tile.pieces))), 128)
    while (height + width) * (chunk + 4) * _itemsize(each) > SCRATCH_BYTES:
        chunk //= 2
    return Patch(chunk, down, across, height // down, width // across)


def _block_cycles(each: Pass, tile: Tile) -> float:
    count = math.ceil(terms(each) / tile.pieces)
    if each.kind == "product":
        chunk, down, across, tall, wide = patch(each, tile)
        height, width, warps = down * tall, across * wide, math.ceil(down * across / 32)
        fetching = max(_TRIP, (height + width) * chunk * _itemsize(each) / _BYTES_PER_CYCLE)
        per_term = max(6, warps * 0.6 * (tall + wide), warps * 0.3 * tall * wide)
        band = _band(each, tile)
        patches = tile.height // band * math.ceil(band / height) * math.ceil(tile.width / width)
        return patches * (_TRIP + math.ceil(count / chunk) * fetching / 2 + count * per_term)
    if each.kind == "scatter":
        hits = count * tile.height / each.domain[0] / (THREADS // tile.width)
        return _TRIP * (1 + math.ceil(count / THREADS) + hits)
    rounds, visits = _visits(each, tile)
    joins = reduces(each) and lanes(each) > 1
    return rounds * (_TRIP * math.ceil(visits / _BATCH) + 50 * visits + _JOIN * joins)


def cycles(each: Pass, tile: Tile, tuning: Tuning) -> float:
    return _block_cycles(each, tile) * max(1, tile.blocks(each) / tuning.blocks)


def best_tile(each: Pass, tuning: Tuning, *, whole_sums: bool = False) -> Tile:
    """For a pass that has the card to itself."""
    results = math.prod(each.domain) // (terms(each) if reduces(each) else 1)
    most = 1 if whole_sums else min(terms(each) // _FEWEST_TERMS, _MOST_PARTIAL_TOTALS // results)
    counts = [1 << power for power in range(max(1, most).bit_length())]

    def total(tile: Tile) -> float:
        finishing = (tuning.launch_cycles + _TRIP) * (tile.pieces > 1)
        return cycles(each, tile, tuning) + finishing

    return min((Tile(*extent, count) for count in counts for extent in _extents(each)), key=total)


def _extents(each: Pass) -> Iterator[tuple[int, int]]:
    rows, columns = each.domain
    if each.group == ACROSS:
        yield min(rows, THREADS // lanes(each)), columns
    elif reduces(each):
        side_by_side = THREADS // lanes(each)
        yield min(rows, terms(each) * max(1, side_by_side // columns)), min(columns, side_by_side)
    elif each.kind == "scatter":
        width = min(columns, 32)
        yield from ((min(rows, area // width), width) for area in (THREADS, 2048))
    elif each.kind == "product":
        for side in (16, 32, 64):
            height = min(rows, 128, side * side // _power_above(min(columns, side)))
            if each.group:
                whole_parts = (n for n in range(height, height // 2, -1) if each.group % n == 0)
                height = next(whole_parts, each.group)
            yield height, min(columns, 128, side * side // _power_above(min(height, 128)))
    else:
        # What a transposing move reads down its columns, the next rows of its tile find in cache.
        scattered = any(read.along_row == "scattered" for read in each.reads)
        for area in (THREADS, THREADS * _BATCH):
            width = min(columns, 32 if scattered and rows >= area // 32 else area)
            yield min(rows, area // width), width
