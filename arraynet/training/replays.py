"""A short cut for small calls that repeat, whose time would otherwise nearly all go to Python."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from arraynet.arrays import Array, Arrays
from arraynet.compiler.interface import Feed

MOST_REPLAYS = 32
_MOST_BYTES = 1 << 18


class Replay(NamedTuple):
    """A run that is bound to arrays of its own. Filling them is quicker than binding new ones."""

    inputs: list[Array]
    run: Callable[[], Arrays]


def replay_key(task: object, x: Any, y: Any = None) -> tuple[Any, ...] | None:
    """What decides every check on these arguments, other than the checks on their values."""
    if type(x) is not np.ndarray or x.nbytes > _MOST_BYTES:
        return None
    if y is None:
        return task, x.shape, x.dtype
    return (task, x.shape, x.dtype, y.shape, y.dtype) if type(y) is np.ndarray else None


def with_own_arrays(feeds: Mapping[str, Feed]) -> dict[str, Feed]:
    return {
        name: feed._replace(array=np.zeros(feed.array.shape, feed.array.dtype))
        for name, feed in feeds.items()
    }
