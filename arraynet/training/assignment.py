"""Reading and replacing a model's parameters, state and optimizer."""

from collections.abc import Mapping
from dataclasses import fields
from types import MappingProxyType
from typing import Any

import numpy as np

from arraynet.arrays import Array, Arrays, Place, dtype_name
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
    if not isinstance(given, Mapping):
        raise TypeError(
            f"{what} must be a mapping from names to arrays, not {type(given).__name__}"
        )
    if given.keys() != current.keys():
        missing, unknown = sorted(current.keys() - given.keys()), sorted(given.keys() - current)
        raise ValueError(
            f"{what} must have the model's names: missing {missing}, unknown {unknown}"
        )
    copies = {}
    with place.active():
        for name, old in current.items():
            label = f"{what}[{name!r}]"
            array = as_array(given[name], label, place)
            if array.shape != old.shape:
                raise ValueError(f"{label} has shape {tuple(array.shape)}, not {tuple(old.shape)}")
            check_finite(array, label, dtype_name(old))
            copies[name] = place.xp.astype(array, old.dtype, copy=True)
    return copies


def shares_slots(old: Optimizer, new: Optimizer) -> bool:
    """Whether the two differ only in their numbers and schedules."""
    if type(old) is not type(new):
        return False
    pairs = [(getattr(old, f.name), getattr(new, f.name)) for f in fields(old) if f.name != "lr"]
    return all(a == b or {type(a), type(b)} <= {int, float} for a, b in pairs)
