"""Reading and replacing a model's parameters, state and optimizer."""

from collections.abc import Mapping
from dataclasses import fields
from types import MappingProxyType
from typing import Any

import numpy as np

from arraynet.arrays import Array, Arrays, Place, Shape, dtype_name
from arraynet.optimizers import Optimizer
from arraynet.training.conversion import as_array, check_finite


def read_only_copies(arrays: Arrays, place: Place) -> Mapping[str, Array]:
    with place.active():
        copies = {name: place.xp.asarray(array, copy=True) for name, array in arrays.items()}
    if place.xp is np:
        for copy in copies.values():
            copy.flags.writeable = False
    return MappingProxyType(copies)


def checked_like(given: Mapping[str, Any], current: Arrays, what: str, place: Place) -> Arrays:
    """Copies of the `given` arrays, if they can stand in for the `current` ones."""
    shapes, copies = {name: tuple(old.shape) for name, old in current.items()}, {}
    with place.active():
        for name, array in arrays_like(given, shapes, what, place).items():
            check_finite(array, f"{what}[{name!r}]", dtype_name(current[name]))
            copies[name] = place.xp.astype(array, current[name].dtype, copy=True)
    return copies


def arrays_like(
    given: Mapping[str, Any], shapes: dict[str, Shape], what: str, place: Place
) -> Arrays:
    """The `given` values as arrays, if they have these names and shapes."""
    if not isinstance(given, Mapping):
        raise TypeError(
            f"{what} must be a mapping from names to arrays, not {type(given).__name__}"
        )
    if given.keys() != shapes.keys():
        missing, unknown = sorted(shapes.keys() - given.keys()), sorted(given.keys() - shapes)
        raise ValueError(
            f"{what} must have the model's names: missing {missing}, unknown {unknown}"
        )
    arrays = {name: as_array(given[name], f"{what}[{name!r}]", place) for name in shapes}
    for name, shape in shapes.items():
        if (found := tuple(arrays[name].shape)) != shape:
            raise ValueError(f"{what}[{name!r}] has shape {found}, not {shape}")
    return arrays


def shares_slots(old: Optimizer, new: Optimizer) -> bool:
    """Whether the two differ only in their numbers and schedules."""
    if type(old) is not type(new):
        return False
    pairs = [(getattr(old, f.name), getattr(new, f.name)) for f in fields(old) if f.name != "lr"]
    return all(a == b or {type(a), type(b)} <= {int, float} for a, b in pairs)
