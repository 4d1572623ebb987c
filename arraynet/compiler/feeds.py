"""How generated code finds its way around a caller's array, on any back end."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from arraynet.arrays import Array, Shape
from arraynet.compiler.interface import Feed, Steps


class FeedForm(NamedTuple):
    """What a feed's code depends on."""

    dtype: str
    row_shape: Shape
    row_strides: tuple[int, ...]

    def offsets(self) -> Array:
        """In bytes, of each element of a row."""
        offsets = np.zeros(1, np.int64)
        for size, stride in zip(self.row_shape, self.row_strides, strict=True):
            offsets = np.add.outer(offsets, np.arange(size) * stride).ravel()
        return offsets


FeedForms: TypeAlias = tuple[tuple[str, FeedForm], ...]


def forms_of(feeds: Mapping[str, Feed]) -> FeedForms:
    return tuple(
        (name, FeedForm(array.dtype.name, array.shape[1:], array.strides[1:]))
        for name, (array, _, _) in feeds.items()
    )


class FeedBinding(NamedTuple):
    """The words through which each run tells a feed's code about its array."""

    address: int
    row_bytes: int
    last_row: int
    start: int
    rows_per_step: int
    order: int
    """The address of int32 row numbers, or 0."""

    @classmethod
    def of(cls, feed: Feed, steps: Steps, address_of: Callable[[Array], int]) -> Self:
        """The order in `steps` must be contiguous int32 already."""
        array, order = feed.array, steps.order
        rows, row_bytes = (len(array), array.strides[0]) if array.ndim else (1, 0)
        start, advance, listed = 0, int(feed.part == "number"), 0
        if feed.part == "rows":
            start, advance = steps.start, steps.rows
            if order is not None:
                if len(order) != rows:
                    raise ValueError(f"an order of {len(order)} cannot shuffle {rows} rows")
                listed = address_of(order)
        if not array.size:
            raise ValueError("a feed cannot be empty")
        return cls(address_of(array), row_bytes, rows - 1, start, advance, listed)
