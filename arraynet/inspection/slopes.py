"""Recognises an activation, and where it passes no gradient, from how the layer behaves."""

from typing import NamedTuple

import numpy as np

from arraynet.arrays import Array, Arrays, Place, dtype_name, to_numpy
from arraynet.layers import Context, Layer

_POINTS = np.array([-30, -0.25, 0.25, 30, -2, -1, 0, 1, 2])
_TAILS, _MIDDLE = [0, 3], [1, 2]
# Both are shares of the steepest slope. LeakyReLU's 0.01 counts as alive.
_DEAD_SLOPE = 1e-3
_SATURATED_SLOPE = 0.05


class Activation(NamedTuple):
    squashes: bool
    """Whether it is steep around 0 and flat at both ends, like tanh and unlike ReLU."""
    flat_below: float
    """The slope under which a unit counts as saturated if it squashes, and otherwise as off."""


def slopes(layer: Layer, params: Arrays, saved: object, y: Array, ctx: Context) -> Array:
    """The slope of an elementwise layer at each value of a forward pass, in NumPy."""
    ctx = ctx._replace(needs_input_gradient=True)
    return to_numpy(layer.backward(params, saved, ctx.xp.ones_like(y), ctx)[0])


def as_activation(
    layer: Layer, params: Arrays, state: Arrays, like: Array, path: str
) -> Activation | None:
    """None unless the layer is elementwise, not linear and not random, on rows like these."""
    place, dtype = Place.of(like), dtype_name(like)
    shape = (len(_POINTS), *like.shape[1:])
    x = place.put(np.broadcast_to(_POINTS.reshape(-1, *[1] * (like.ndim - 1)), shape), dtype)
    first, second = (
        Context.start(place, dtype, training=True, step=step)._replace(path=path) for step in (0, 1)
    )
    y, saved, _ = layer.forward(params, state, x, first)
    slope = slopes(layer, params, saved, y, first)
    # An elementwise layer multiplies any gradient by that slope, whatever the random stream.
    dy = np.random.default_rng(0).uniform(1, 2, shape)
    saved = layer.forward(params, state, x, second)[1]
    dx = to_numpy(layer.backward(params, saved, place.put(dy, dtype), second)[0])
    if not np.allclose(dx, slope * dy, rtol=1e-3, atol=1e-6) or np.allclose(slope, slope[0]):
        return None
    profile = np.abs(slope).reshape(len(_POINTS), -1).mean(axis=1)
    flat = profile < _SATURATED_SLOPE * profile.max()
    squashes = bool(flat[_TAILS].all() and not flat[_MIDDLE].any())
    share = _SATURATED_SLOPE if squashes else _DEAD_SLOPE
    return Activation(squashes, share * float(profile.max()))
