"""What a back end offers: state that stays with it, and programs that loop over batches."""

from typing import Literal, NamedTuple

from arraynet.arrays import Array, Shape


class Feed(NamedTuple):
    """An array from outside, and the part of it that one step sees."""

    array: Array
    dtype: str
    """What the values are converted to."""
    part: Literal["rows", "whole", "number"] = "rows"
    """A batch of its rows, all of it, or (from a NumPy vector) one Python number per step."""

    def step_shape(self, rows: int) -> Shape:
        shape = tuple(self.array.shape)
        return {"rows": (rows, *shape[1:]), "whole": shape, "number": ()}[self.part]


class Steps(NamedTuple):
    """Consecutive batches of equal size."""

    rows: int
    repeats: int = 1
    start: int = 0
    """The position of the first batch's first row."""
    order: Array | None = None
    """Which row stands at each position, if they are shuffled."""
