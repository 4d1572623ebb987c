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
    run: Callable[[], Arrays | None]


def replay_key(task: object, *arrays: Any) -> tuple[Any, ...] | None:
    """What decides every check on these arguments, other than the checks on their values."""
    key: tuple[Any, ...] = (task,)
    for array in arrays:
        if type(array) is not np.ndarray or array.nbytes > _MOST_BYTES:
            return None
        key += array.shape, array.dtype
    return key


def with_own_arrays(feeds: Mapping[str, Feed]) -> dict[str, Feed]:
    return {
        name: feed._replace(array=np.zeros(feed.array.shape, feed.array.dtype))
        for name, feed in feeds.items()
    }
