"""Checks on the numbers that configure layers, losses, optimizers and runs."""

import math
from numbers import Integral, Real
from typing import Any


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def real_number(
    name: str, value: Any, least: float = 0.0, below: float = math.inf, *, positive: bool = False
) -> float:
    """`value` as a Python float: a NumPy scalar would turn float32 arrays into float64."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ValueError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not (math.isfinite(number) and least <= number < below) or (positive and number == 0):
        limits = ["above 0" if positive else f"at least {least:g}"] * math.isfinite(least)
        limits += [f"below {below:g}" if math.isfinite(below) else "finite"]
        raise ValueError(f"{name} must be {' and '.join(limits)}, not {value!r}")
    return number


def settle_flag(config: object, field: str) -> None:
    """Check a field of a frozen dataclass, and store it as a Python bool."""
    if (value := getattr(config, field)) not in (False, True):
        raise ValueError(f"{type(config).__name__}'s {field} must be True or False, not {value!r}")
    object.__setattr__(config, field, bool(value))


def settle_whole(config: object, field: str, least: int = 1) -> None:
    """Check a field of a frozen dataclass, and store it as a Python int."""
    name = f"{type(config).__name__}'s {field}"
    object.__setattr__(config, field, whole_number(name, getattr(config, field), least))


def settle_real(
    config: object,
    field: str,
    least: float = 0.0,
    below: float = math.inf,
    *,
    positive: bool = False,
    owner: str = "",
) -> None:
    """Check a field of a frozen dataclass, and store it as a Python float."""
    name = f"{owner or type(config).__name__}'s {field}"
    value = real_number(name, getattr(config, field), least, below, positive=positive)
    object.__setattr__(config, field, value)
