"""Which part of a split each row goes to. Part 0 is train, and `sizes` are the rows wanted."""

import numpy as np

from arraynet.arrays import Array
from arraynet.random import Stream


def by_class(classes: Array, sizes: Array, *, in_every_part: bool) -> Array:
    """The part of each shuffled row, such that every class is shared out as the whole is.

    With `in_every_part`, each class reaches train and, if it has the rows, every other part, even
    where that makes a part larger than was wanted.
    """
    left = np.bincount(classes)
    everywhere = (in_every_part & (left >= np.count_nonzero(sizes))).astype(int)
    counts = np.zeros((len(left), len(sizes)), int)
    for part in np.flatnonzero(sizes)[:0:-1]:
        kept_back = in_every_part + everywhere * np.count_nonzero(sizes[1:part])
        least, most = everywhere, left - kept_back
        taken = np.clip(_apportion(left, sizes[part]), least, most)
        taken -= _apportion(taken - least, taken.sum() - sizes[part])
        taken += _apportion(most - taken, sizes[part] - taken.sum())
        counts[:, part], left = taken, left - taken
    counts[:, 0] = left
    parts = np.empty_like(classes)
    in_class_order = np.repeat(np.tile(np.arange(len(sizes)), len(left)), counts.ravel())
    parts[np.argsort(classes, kind="stable")] = in_class_order
    return parts


def _apportion(available: Array, total: int) -> Array:
    """Whole shares of `total`, or of as much as there is, in proportion to `available`."""
    whole = available.sum()
    total = min(max(total, 0), whole)
    return np.diff((np.cumsum(available) * total + whole // 2) // max(whole, 1), prepend=0)


def in_order(lengths: Array, sizes: Array) -> Array:
    """The part of each run of rows, where runs keep their order and no wanted part gets none."""
    edges = np.cumsum(np.append(0, lengths))
    goals = np.cumsum(sizes) * (edges[-1] / sizes.sum())
    cuts = [0]
    for part, goal in enumerate(goals):
        first = cuts[-1] + bool(sizes[part])
        last = len(lengths) - np.count_nonzero(sizes[part + 1 :]) if sizes[part] else first
        cuts.append(int(np.clip(np.abs(edges - goal).argmin(), first, last)))
    return np.repeat(np.arange(len(sizes)), np.diff(cuts))


def by_group(groups: Array, classes: Array, sizes: Array, random: Stream) -> Array:
    """The part of each shuffled row. Groups stay whole, and are stratified by commonest class."""
    lengths, needed = np.bincount(groups), np.count_nonzero(sizes)
    strata = _commonest(groups, classes)
    strata[np.bincount(strata)[strata] < needed] = -1  # too few to share out alone
    # Groups are numbered as they first appear among shuffled rows, which favours large ones.
    shuffled = random.permutation(len(lengths))
    parts = np.zeros(len(lengths), int)
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    for members in np.split(by_stratum, np.flatnonzero(np.diff(strata[by_stratum])) + 1):
        if len(members) >= needed:
            room = sizes[1:].max() * lengths[members].sum() / sizes.sum()
            # A group that would overflow dev or test by itself goes to the front, for train.
            members = members[np.argsort(lengths[members] <= room, kind="stable")]
            parts[members] = in_order(lengths[members], sizes)
    return parts[groups]


def _commonest(groups: Array, classes: Array) -> Array:
    width = classes.max() + 1
    pairs, counts = np.unique(groups * width + classes, return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs // width))]
    return (pairs % width)[np.unique(pairs // width, return_index=True)[1]]
