"""An access's offsets as arithmetic, which is quicker than waiting for a table in memory."""

from collections.abc import Callable

import numpy as np

from arraynet.arrays import Array


def stride_of(offsets: Array) -> int | None:
    """The gap between them, if they are evenly spaced."""
    gaps = np.diff(offsets)
    if not len(gaps):
        return 0
    return int(gaps[0]) if (gaps == gaps[0]).all() else None


def offset_terms(offsets: Array, index: str, table: Callable[[Array], str]) -> list[str]:
    """C++ terms that add up to `offsets[index] - offsets[0]`.

    Offsets mostly come from several evenly spaced axes, each of which is one digit of the index.
    Any others are looked up in an array, whose name `table` gives.
    """
    offsets, found, divisor = offsets - offsets[0], list[str](), 1
    wide = "LL" if np.abs(offsets).max() >= 2**31 else ""
    while len(offsets) > 1:
        digit = index if divisor == 1 else f"uint32({index}) / {divisor}"
        gaps = np.diff(offsets)
        count = 1 + int(np.argmax(np.append(gaps != gaps[0], True)))
        if len(offsets) % count or (np.diff(offsets.reshape(-1, count)) != gaps[0]).any():
            return [*found, f"{table(offsets)}[{digit}]"]
        if count < len(offsets):
            digit = f"uint32({digit}) % {count}" if divisor == 1 else f"{digit} % {count}"
        if gaps[0]:
            digit = digit if digit == index else f"int({digit})"
            found.append(digit if gaps[0] == 1 else f"{digit} * {gaps[0]}{wide}")
        offsets, divisor = offsets[::count], divisor * count
    return found
