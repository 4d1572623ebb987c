"""Sample and class weights, scaled to mean 1 over a whole data set."""

from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np

from arraynet.arrays import Array, cast, row_chunks, to_numpy
from arraynet.compiler.interface import Feed
from arraynet.losses import Loss
from arraynet.settings import real_number
from arraynet.training.ranks import Ranks
from arraynet.training.schema import Examples, Schema


def weighting(
    schema: Schema,
    loss: Loss,
    data: Iterable[Examples],
    sample_weight: Any,
    class_weight: Any,
    ranks: Ranks,
) -> dict[str, Feed]:
    """The feeds that, beside any sample weights in `data`, give its rows a mean weight of 1."""
    if sample_weight is None and class_weight is None:
        return {}
    rows = 0
    totals: Array = 0.0
    for examples in data:
        rows += examples.rows
        totals = totals + _totals(schema, loss, examples, by_class=class_weight is not None)
    rows, totals = sum(ranks.gather(rows)), sum(ranks.gather(totals))
    table = np.ones(1) if class_weight is None else _class_table(class_weight, totals)
    ranks.require_same({"class_weight": table.tolist()})
    mean = float(np.sum(totals * table)) / rows
    if not 0 < mean < np.inf:
        raise ValueError(f"the rows' weights must have a positive, finite mean, not {mean}")
    name, value = (
        ("weight_scale", 1 / mean) if class_weight is None else ("class_weight", table / mean)
    )
    return {name: Feed(schema.place.put(value, schema.dtype), schema.dtype, "whole")}


def _totals(schema: Schema, loss: Loss, examples: Examples, *, by_class: bool) -> Array:
    """The sum of the sample weights, for each class or for all rows."""
    xp, feeds = schema.place.xp, examples.feeds
    wide = "float64" if schema.place.has_dtype("float64") else "float32"
    y = feeds["y"].array
    totals: Array = 0.0
    for rows in row_chunks(y, width=prod(schema.output_shape)):
        shares = 1.0
        if by_class:
            target = cast(y[rows, ...], wide, xp)
            shares = loss.classes(target, schema.output_shape, target.dtype, xp)
        if "sample_weight" in feeds:
            shares = shares * cast(feeds["sample_weight"].array[rows], wide, xp)[:, None]
        totals = totals + to_numpy(xp.sum(shares, axis=0)).astype(np.float64)
    return totals


def _class_table(class_weight: Any, totals: Array) -> Array:
    count = len(totals)
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise ValueError(
                f'the only class_weight with a name is "balanced", not {class_weight!r}'
            )
        return np.divide(1, totals, out=np.zeros(count), where=totals > 0)
    # A pandas Series goes by its index, as a mapping does: `value_counts` is not in class order.
    if hasattr(class_weight, "items"):
        class_weight = dict(class_weight.items())
        if unknown := [label for label in class_weight if label not in range(count)]:
            raise ValueError(f"class_weight names {unknown}, but the classes are 0 to {count - 1}")
        class_weight = [class_weight.get(label, 1.0) for label in range(count)]
    weights = to_numpy(class_weight)
    if weights.shape != (count,):
        raise ValueError(f"class_weight has shape {weights.shape}, but there are {count} classes")
    return np.array([real_number("a class weight", weight) for weight in weights])
