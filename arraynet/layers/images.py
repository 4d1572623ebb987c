"""Checks that the layers for images share."""

from typing import Any

from arraynet.arrays import Shape
from arraynet.layers.base import Context, Layer, describe
from arraynet.primitives import Pair
from arraynet.settings import whole_number


def as_pair(layer: Layer, field: str, value: Any) -> Pair:
    """A setting for the height and the width, given as one number or two."""
    name = f"{type(layer).__name__}'s {field}"
    parts = value if isinstance(value, tuple | list) else (value, value)
    if len(parts) != 2:
        raise ValueError(f"{name} must be a whole number or (height, width), not {value!r}")
    return whole_number(name, parts[0]), whole_number(name, parts[1])


def brief(pair: Pair) -> Pair | int:
    return pair[0] if pair[0] == pair[1] else pair


def require_images(layer: Layer, shape: Shape, ctx: Context, window: Pair = (1, 1)) -> None:
    """Refuse samples that are not images, or that have no room for one window."""
    if len(shape) != 3:
        hint = " For images without a channel axis, use x[..., None]." if len(shape) == 2 else ""
        raise ValueError(
            f"{describe(layer, ctx.path)} takes images of shape (height, width, channels), but "
            f"gets samples of shape {shape}.{hint}"
        )
    if shape[0] < window[0] or shape[1] < window[1]:
        raise ValueError(
            f"{describe(layer, ctx.path)} has a window of {window[0]} x {window[1]}, which does "
            f"not fit in its images of {shape[0]} x {shape[1]}. Their shape, {shape}, is read as "
            "(height, width, channels)."
        )
