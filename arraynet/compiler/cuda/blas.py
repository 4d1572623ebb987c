"""Large products as calls of cuBLAS's `gemm`."""

import math
from typing import NamedTuple

from arraynet.compiler.cuda.offsets import stride_of
from arraynet.compiler.cuda.tiling import Tuning
from arraynet.compiler.matrices import Access
from arraynet.compiler.passes import Pass


class Operand(NamedTuple):
    """A matrix in cuBLAS's terms. It is column-major, and so sees the transpose of one of ours."""

    start: int
    """In elements of the source."""
    transposed: bool
    leading: int


def operand(read: Access) -> Operand | None:
    """None unless its rows and its columns are evenly spaced, and one of them is consecutive."""
    height, width = read.shape
    start = int(read.rows[0] + read.columns[0])
    down, across = stride_of(read.rows), stride_of(read.columns)
    if height == 1:
        down = 1 if across != 1 and width > 1 else width
    if width == 1:
        across = 1
    if down is None or across is None:
        return None
    if across == 1 and down >= width:
        return Operand(start, False, down)
    if down == 1 and across >= height:
        return Operand(start, True, across)
    return None


def suits_cublas(each: Pass, tuning: Tuning) -> bool:
    if each.kind != "product" or each.group:
        return False
    large = math.prod(each.domain) * each.depth >= tuning.cublas_terms
    return large and all(map(operand, each.reads))
