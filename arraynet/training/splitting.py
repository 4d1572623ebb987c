"""Dividing data into train, dev and test parts."""

import math
import secrets
from collections.abc import Sequence
from typing import Any

import array_api_compat as compat
import numpy as np

from arraynet.arrays import HOST, Array, Place, take_rows, to_numpy
from arraynet.random import Purpose, Stream
from arraynet.settings import real_number, whole_number
from arraynet.training import allotment


def split(
    x: Any,
    y: Any,
    *,
    fractions: Sequence[float] | None = None,
    seed: int | None = None,
    stratify: Any = None,
    groups: Any = None,
    times: Any = None,
    shuffle: bool = True,
) -> tuple[tuple[Any, Any], ...]:
    """Train, dev and test pairs `(x, y)`, of the same types and on the same device as the data.

    >>> train, dev, test = split(list(range(10)), ["cat"] * 5 + ["dog"] * 5, seed=0)
    >>> len(train[0]), sorted(dev[1]), sorted(test[1])
    (6, ['cat', 'dog'], ['cat', 'dog'])

    Args:
        fractions: The share of each part. Two fractions give two pairs. By default 6:2:2 up to
            2,000 rows, after which dev and test grow slowly, to 10,000 rows each at a million.
        stratify: Whether each part gets its share of each class, or other labels to go by. By
            default it does if `y` holds class labels or one-hot rows.
        groups: A label for each row. Rows with the same label stay in one part.
        times: A time for each row. Train gets the earliest rows, and test the latest.
        shuffle: If false, the rows are in time order already.
    """
    rows = _length(x, "x")
    for name, column in (("y", y), ("groups", groups), ("times", times)):
        if (name == "y" or column is not None) and _length(column, name) != rows:
            raise ValueError(f"{name} has {_length(column, name)} rows, but x has {rows}")
    sizes = _sizes(rows, fractions)
    seed = secrets.randbits(63) if seed is None else whole_number("seed", seed, least=0)
    if seed >= 2**63:
        raise ValueError(f"seed must be below 2**63, not {seed}")
    if times is not None or not shuffle:
        if stratify is not None and stratify is not False:
            raise ValueError("a split in time order cannot be stratified too")
        order, parts = _in_order(rows, sizes, groups, times)
    else:
        random = Stream.start(seed, Purpose.SPLIT, 0, HOST, "float32")
        order, parts = _at_random(rows, sizes, y, stratify, groups, random)
    chosen = [order[parts == part] for part in range(len(sizes))]
    return tuple((_take(x, indices), _take(y, indices)) for indices in chosen)


def _in_order(rows: int, sizes: Array, groups: Any, times: Any) -> tuple[Array, Array]:
    """The rows from first to last, and the part of each."""
    if times is not None and groups is not None:
        raise ValueError("give groups or times, not both: a group could span a cut in time")
    if times is not None:
        units, what = np.unique(_column(times, "times"), return_inverse=True)[1], "different times"
    elif groups is not None:
        units, what = _codes(_column(groups, "groups")), "groups"
    else:
        units, what = np.arange(rows), "rows"
    _require_enough(units.max() + 1, what, sizes)
    order = np.argsort(units, kind="stable") if groups is None else np.arange(rows)
    return order, allotment.in_order(np.bincount(units), sizes)[units[order]]


def _at_random(
    rows: int, sizes: Array, y: Any, stratify: Any, groups: Any, random: Stream
) -> tuple[Array, Array]:
    """The rows in shuffled order, and the part of each."""
    order, labels = random.permutation(rows), _labels(y, stratify, rows)
    classes = np.zeros(rows, int) if labels is None else _codes(labels[order])
    # Many different whole numbers are more likely counts than classes. Forcing each rare one into
    # dev and test would skew them.
    are_classes = stratify is not None or bool(classes.max() < max(20, math.sqrt(rows)))
    if groups is None:
        return order, allotment.by_class(classes, sizes, in_every_part=are_classes)
    units = _codes(_column(groups, "groups")[order])
    _require_enough(units.max() + 1, "groups", sizes)
    classes = classes if are_classes else np.zeros_like(classes)
    return order, allotment.by_group(units, classes, sizes, random)


def _sizes(rows: int, fractions: Sequence[float] | None) -> Array:
    if fractions is None:
        growth = math.log(min(max(rows, 2000), 1e6) / 2000) / math.log(1e6 / 2000)
        held = min(0.2 * rows, 400 * 25**growth)
        wanted = np.array([max(rows - 2 * held, 1), max(held, 1), max(held, 1)])
    else:
        given = fractions if np.iterable(fractions) else ()
        shares = np.array([real_number("a fraction", share) for share in given])
        if len(shares) not in (2, 3) or abs(shares.sum() - 1) > 1e-6 or not shares[0]:
            raise ValueError(
                "fractions must be the shares of train, dev and perhaps test, which add up to 1, "
                f"such as (0.8, 0.1, 0.1), not {fractions!r}"
            )
        wanted = shares * max(rows, 1)
    _require_enough(rows, "rows", wanted)
    sizes = np.maximum(np.round(wanted).astype(int), wanted > 0)
    sizes[sizes.argmax()] += rows - sizes.sum()
    return sizes


def _require_enough(count: int, what: str, sizes: Array) -> None:
    if count < (parts := np.count_nonzero(sizes)):
        raise ValueError(f"a split into {parts} parts needs at least {parts} {what}, not {count}")


def _labels(y: Any, stratify: Any, rows: int) -> Array:
    """A label for each row, or None if there is nothing to stratify by."""
    if stratify is False:
        return None
    if stratify is not None and stratify is not True:
        if (length := _length(stratify, "stratify")) != rows:
            raise ValueError(f"stratify has {length} rows, but x has {rows}")
        return _column(stratify, "stratify")
    shape, labels = np.shape(y), None
    if shape[1:] in ((), (1,)):
        labels = _column(y, "y")
        if labels.dtype.kind == "f" and not stratify and (labels != np.floor(labels)).any():
            labels = None
    elif len(shape) == 2 and not hasattr(y, "tocsr"):
        table = _on_host(y)
        if ((ones := table == 1) | (table == 0)).all() and (ones.sum(axis=1) == 1).all():
            labels = ones.argmax(axis=1)
    if stratify and labels is None:
        raise ValueError("y has no single class for each row. Pass labels as stratify.")
    return labels


def _on_host(data: Any) -> Array:
    if hasattr(data, "iloc"):
        values = data.to_numpy()
        # pandas has a missing value that cannot be compared.
        return np.where(data.isna(), None, values) if values.dtype == object else values
    return to_numpy(data)


def _column(data: Any, name: str) -> Array:
    values = _on_host(data)
    if values.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must have one value for each row, not shape {values.shape}")
    values = values.reshape(-1)
    missing = values != values
    if values.dtype == object:
        missing |= np.equal(values, np.array(None))
    if missing.any():
        raise ValueError(f"{name} has a missing value at row {missing.argmax()}")
    if values.dtype == object and isinstance(values[0], float):
        return np.array(values.tolist())
    return values


def _codes(values: Array) -> Array:
    """Numbers from 0 in order of first appearance, so that what labels are called is no matter."""
    if values.dtype.kind in "OSUT":  # sorting these is slow, or impossible
        seen: dict[Any, int] = {}
        return np.array([seen.setdefault(value, len(seen)) for value in values.tolist()])
    _, first, codes = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes]


def _length(data: Any, name: str) -> int:
    if shape := getattr(data, "shape", None):
        return int(shape[0])
    if isinstance(data, Sequence) and not isinstance(data, str):
        return len(data)
    raise ValueError(f"{name} must be an array, a data frame or a list, not {type(data).__name__}")


def _take(data: Any, indices: Array) -> Any:
    if hasattr(data, "iloc"):
        return data.iloc[indices]
    if hasattr(data, "tocsr"):
        return data.tocsr()[indices]
    if isinstance(data, Sequence):
        return [data[index] for index in indices.tolist()]
    if not compat.is_array_api_obj(data):
        return data[indices]
    place = Place.of(data)
    with place.active():
        return take_rows(data, place.put(indices), place.xp)
