"""The form in which back ends see a graph: every array is a matrix, read through offsets.

An array's last axis gives its columns, and all other axes its rows. Besides the elementwise
operations and `multiply_add`, a matrix has one of these ops:

| op | attr | value |
| --- | --- | --- |
| state | name | kept between steps |
| feed | name | copied in for each step |
| number, literal, table, arange | index, value, array | as in the graph |
| copy | | its input, in a loop |
| sum, max, min | group | of each `group` consecutive rows or, if that is `ACROSS`, of each row |
| product | group | of two matrices, the second plain. With a group, both are stacks (see below) |
| move | | its input, which may be scattered |
| gather | | the rows of its first input that its second names |
| scatter | | zeros, plus each row of its first input where its second says |
| exchange | count | that many of its inputs, as in the graph. Any other is the previous exchange |
| assign | state | its input, which replaces that state at the end of the step |
| drain | name | its input, copied out as a result |

In a stacked product, each `group` rows of the first matrix meet a matrix of their own, and these
stand one below the other in the second.

A feed, a move or a reduction across rows may be held as one long row, in row-major order.
"""

import itertools
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from arraynet.arrays import Array

Axis: TypeAlias = Literal["rows", "columns"]
Extent: TypeAlias = tuple[int, int]
ACROSS = 0
UNSTORED = ("literal", "arange")
"""Loops work these out as they go."""


@dataclass(eq=False)
class Matrix:
    op: str
    inputs: tuple["Access", ...]
    shape: Extent
    dtype: str
    attr: Any = None
    domain: Extent = (0, 0)
    """The rows and columns that the operation runs over. By default, those of its result."""
    serial: int = field(default_factory=itertools.count().__next__)

    def __post_init__(self) -> None:
        self.domain = self.domain if self.domain[0] else self.shape


class Access:
    """A matrix whose element (r, c) is at row-major position `rows[r] + columns[c]` of `source`.

    Unless the source is a single row, one of the two terms is a whole number of its rows. So
    addresses add up in the same way in any layout whose rows are evenly spaced.
    """

    def __init__(self, source: Matrix, rows: Array = None, columns: Array = None) -> None:
        self.source = source
        self.shape: Extent = source.shape
        self.plain = rows is None
        """Whether this is the source as it stands."""
        if not self.plain:
            self.rows, self.columns, self.shape = rows, columns, (len(rows), len(columns))
            self.plain = (
                self.shape == source.shape
                and _counts(columns, 1)
                and _counts(rows, source.shape[1])
            )

    @cached_property
    def rows(self) -> Array:
        return np.arange(self.shape[0]) * self.shape[1]

    @cached_property
    def columns(self) -> Array:
        return np.arange(self.shape[1])

    @cached_property
    def along_row(self) -> Literal["consecutive", "same", "scattered"]:
        """How the elements of one row lie in the source. Only a move reads scattered ones."""
        height, width = self.source.shape
        if self.plain:
            return "consecutive"
        if not self.columns.any():
            return "same"
        in_one_row = height == 1 or (self.shape[1] <= width and not (self.rows % width).any())
        return "consecutive" if in_one_row and _counts(self.columns, 1) else "scattered"

    @cached_property
    def follows(self) -> dict[Axis, Axis]:
        """The axes along which position `i` reads only position `i` of an axis of the source."""
        if self.plain:
            return {"rows": "rows", "columns": "columns"}
        (height, width), found = self.source.shape, dict[Axis, Axis]()
        pairs: list[tuple[Axis, Array, Array]] = [
            ("rows", self.rows, self.columns),
            ("columns", self.columns, self.rows),
        ]
        for axis, own, other in pairs:
            if len(own) == width and _counts(own, 1) and not (other % width).any():
                found[axis] = "columns"
            elif len(own) == height and _counts(own, width) and other.max() < width:
                found[axis] = "rows"
        return found

    @property
    def transposes(self) -> bool:
        return self.shape == self.source.shape[::-1] and (
            _counts(self.rows, 1) and _counts(self.columns, self.shape[0])
        )


def _counts(offsets: Array, stride: int) -> bool:
    count = len(offsets)
    if offsets[-1] != (count - 1) * stride:
        return False
    return count == 1 or bool((offsets == np.arange(count) * stride).all())
