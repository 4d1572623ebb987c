"""How matrices lie in memory: in panels, each one cache line wide.

A panel's rows are consecutive lines. So a vector never straddles two lines, a few columns of a
matrix are one run of memory, and a product needs no packed copy of its operands. Lanes past the
last column hold junk, which no result depends on. Booleans are held as int32.
"""

from typing import NamedTuple, Self

import numpy as np

from arraynet.arrays import Array
from arraynet.compiler.cpu.ir import BITS, KINDS, Value
from arraynet.compiler.matrices import Extent

LINE = 64
STORED = {dtype: "int32" if dtype == "bool" else dtype for dtype in KINDS}
ITEMSIZES = {dtype: BITS[KINDS[STORED[dtype]]] // 8 for dtype in KINDS}


class Layout(NamedTuple):
    shape: Extent
    dtype: str
    panel_bytes: int
    """From one panel to the next."""

    @classmethod
    def of(cls, shape: Extent, dtype: str, rows_held: int | None = None) -> Self:
        # An odd number of lines keeps the panels from competing for the same cache sets.
        return cls(shape, dtype, ((rows_held or shape[0]) | 1) * LINE)

    @property
    def panel_width(self) -> int:
        return LINE // ITEMSIZES[self.dtype]

    def size(self, columns_held: int | None = None) -> int:
        return -(-(columns_held or self.shape[1]) // self.panel_width) * self.panel_bytes

    def offsets(self, positions: Array) -> Array:
        """In bytes, of the elements at these row-major positions."""
        rows, columns = np.divmod(positions, self.shape[1])
        panels, lanes = np.divmod(columns, self.panel_width)
        return panels * self.panel_bytes + rows * LINE + lanes * ITEMSIZES[self.dtype]

    def panels(self, memory: Array) -> Array:
        """The bytes of `memory` as an array of (row, panel, lane)."""
        lines = memory[: self.size()].view(STORED[self.dtype])
        lines = lines.reshape(-1, self.panel_bytes // LINE, self.panel_width)
        return lines[:, : self.shape[0]].transpose(1, 0, 2)

    def read(self, panels: Array) -> Array:
        rows = panels.copy().reshape(self.shape[0], -1)
        return np.ascontiguousarray(rows[:, : self.shape[1]], self.dtype)

    def write(self, panels: Array, values: Array) -> None:
        rows, (whole, rest) = (
            np.reshape(values, self.shape),
            divmod(self.shape[1], self.panel_width),
        )
        cut = whole * self.panel_width
        panels[:, :whole] = rows[:, :cut].reshape(self.shape[0], whole, self.panel_width)
        panels[:, whole:, :rest] = rows[:, None, cut:]


def allocate(size: int) -> Array:
    """Zeroed bytes that start on a line, with a spare line for vectors that overhang the end."""
    raw = np.zeros(size + 2 * LINE, np.uint8)
    return raw[-address_of(raw) % LINE :][: size + LINE]


def address_of(array: Array) -> int:
    return int(array.ctypes.data)


def column_offset(column: Value, panel_bytes: Value, dtype: str, itemsize: int = 0) -> Value:
    """`Layout.offsets` for one column, in a kernel. An outside array has its own `itemsize`."""
    width = LINE // ITEMSIZES[dtype]
    within = (column & (width - 1)) * (itemsize or ITEMSIZES[dtype])
    return (column >> (width.bit_length() - 1)) * panel_bytes + within


def load(address: Value, dtype: str, lanes: int = 1) -> Value:
    value = address.load(KINDS[STORED[dtype]], lanes)
    return value.differs(0) if dtype == "bool" else value


def store(address: Value, value: Value) -> None:
    address.store(value.convert("zext", "i32") if value.kind == "i1" else value)
