"""Has a product fetch the lines that the passes after it will write.

A product leaves the memory system idle, and those passes would wait for lines that another core
has read, or that have left the cache. A processor drops a burst of requests, so a product makes a
few in each round of its innermost loop.
"""

from collections.abc import Iterable
from itertools import takewhile

import numpy as np

from arraynet.arrays import Array
from arraynet.compiler.cpu.calls import Context, Locate, Tile
from arraynet.compiler.cpu.layout import LINE
from arraynet.compiler.matrices import Matrix
from arraynet.compiler.passes import Pass

LINES_PER_ROUND = 4


def lines_ahead(
    tiles: list[tuple[Pass, Tile]], in_cache: Iterable[Matrix], locate: Locate, context: Context
) -> Array:
    """For the product that comes first: the address of each round's first line."""
    runs = [np.zeros(0, np.int64)]
    for each, tile in [tiles[0], *takewhile(lambda pair: pair[0].kind != "product", tiles[1:])]:
        rows = np.arange(tile.top, tile.bottom - LINES_PER_ROUND + 1, LINES_PER_ROUND) * LINE
        for matrix in each.results:
            if matrix.shape == each.domain and matrix not in in_cache and matrix.op != "drain":
                layout = context.layout(matrix)
                panels = np.arange(tile.left, tile.right, layout.panel_width) // layout.panel_width
                runs.append(np.add.outer(locate(matrix) + panels * layout.panel_bytes, rows))
    return np.concatenate(runs, axis=None)
