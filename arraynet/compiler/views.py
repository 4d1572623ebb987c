"""Arrays of any shape as rearrangements of a matrix, which cost nothing until they are read."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from arraynet.arrays import Array, Shape
from arraynet.compiler.matrices import Access, Extent, Matrix

_ORIGIN = np.zeros(1, np.int64)


def matrix_shape(shape: Shape) -> Extent:
    return math.prod(shape[:-1]), shape[-1] if shape else 1


class View(NamedTuple):
    """The element at (i, j, ...) is at row-major position `start + axes[0][i] + axes[1][j] ...`."""

    source: Matrix
    shape: Shape
    axes: tuple[Array, ...] | None = None
    """None stands for the whole source, in order."""
    start: int = 0

    def offsets(self) -> tuple[Array, ...]:
        if self.axes is not None:
            return self.axes
        return tuple(
            np.arange(n) * math.prod(self.shape[i + 1 :]) for i, n in enumerate(self.shape)
        )

    def with_axes(self, axes: Sequence[Array], start: int = 0) -> Self:
        return type(self)(self.source, tuple(map(len, axes)), tuple(axes), self.start + start)

    def permute(self, order: Sequence[int]) -> Self:
        if list(order) == sorted(order):
            return self
        axes = self.offsets()
        return self.with_axes([axes[axis] for axis in order])

    def pick(self, positions: dict[int, Array]) -> Self:
        """Keep these positions along some of the axes. They may repeat."""
        axes = enumerate(self.offsets())
        return self.with_axes([a[positions[i]] if i in positions else a for i, a in axes])

    def broadcast(self, shape: Shape) -> Self:
        if self.axes is None and math.prod(shape) == math.prod(self.shape):
            return self._replace(shape=shape)
        axes = (_ORIGIN,) * (len(shape) - len(self.shape)) + self.offsets()
        pairs = zip(axes, shape, strict=True)
        return self.with_axes([a if len(a) == size else a.repeat(size) for a, size in pairs])

    def reshape(self, shape: Shape) -> Self | None:
        """None if no offsets for the new axes add up to the old ones."""
        if self.axes is None:
            return self._replace(shape=shape)
        old, new = list(self.axes), list[Array]()
        start, merged = 0, _ORIGIN
        for size in reversed(shape):
            while len(merged) % size:
                merged = _merged([old.pop(), merged])
            grid = merged.reshape(-1, size)
            merged, inner = grid[:, 0], grid[0] - grid[0, 0]
            if len(merged) > 1 and size > 1 and (grid != merged[:, None] + inner).any():
                return None
            new.append(inner)
        start = int(_merged([*old, merged])[0])
        return self.with_axes(new[::-1], start)

    def access(self) -> Access | None:
        """The view as a matrix. None if its rows and its columns both cut across the source's."""
        height, width = self.source.shape
        if self.axes is None and matrix_shape(self.shape) == (height, width):
            return Access(self.source)
        *leading, columns = self.offsets() or (_ORIGIN,)
        rows = _merged(leading)
        lowest = columns.min()
        rows, columns = rows + (self.start + lowest), columns - lowest
        if height == 1 or not (columns % width).any():
            return Access(self.source, rows, columns)
        indent = rows % width
        if (indent == indent[0]).all():
            return Access(self.source, rows - indent, columns + indent[0])
        return None


def _merged(axes: Sequence[Array]) -> Array:
    return functools.reduce(np.add.outer, axes).ravel() if axes else _ORIGIN
