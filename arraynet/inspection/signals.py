"""Measures what flows through each layer, forward and backward, in training mode."""

import copy
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from math import isfinite, prod, sqrt
from typing import Any

import numpy as np

from arraynet.arrays import Array, Arrays, Shape, dtype_name, to_numpy
from arraynet.inspection.sampling import Sample
from arraynet.inspection.slopes import Activation, as_activation, slopes
from arraynet.layers import Context, Layer
from arraynet.layers.base import Backward, Forward
from arraynet.training.schema import Schema
from arraynet.training.step import Recipe
from arraynet.training.variables import Variables

_MOST_BATCHES = 8


@dataclass(frozen=True)
class LayerReport:
    """One layer's measurements. Those that do not apply to it are None."""

    path: str
    layer: Layer
    shape: Shape
    """That of one row of the layer's output."""
    activation: float
    """The root mean square of the output."""
    gradient: float | None
    """The norm of one row's gradient at the output, as a root mean square over the rows."""
    parameter_gradient: float | None
    """The root mean square of the parameters' gradients for a batch, without L2."""
    dead: float | None
    """After ReLU and its like, the share of units that pass a gradient for no row."""
    saturated: float | None
    """After tanh and its like, the share of values that lie on the flat ends."""


class _Squares:
    """A running sum of squares. It is kept in float64, where an exploding float32 still fits."""

    def __init__(self) -> None:
        self._total, self._count = 0.0, 0

    def add(self, x: Array, count: int | None = None) -> None:
        self._total += float(np.square(to_numpy(x), dtype=np.float64).sum())
        self._count += prod(x.shape) if count is None else count

    def root_mean(self) -> float | None:
        return sqrt(self._total / self._count) if self._count else None


class _Meter:
    """The running totals of one layer."""

    def __init__(self) -> None:
        self.layer: Layer | None = None
        self._outputs, self._gradients, self._grads = _Squares(), _Squares(), _Squares()
        self._flat_values = self._values = 0
        self._activation: Activation | None = None
        self._alive: Array = False

    def forward(
        self, layer: Layer, params: Arrays, state: Arrays, x: Array, ctx: Context
    ) -> Forward:
        y, saved, new_state = layer.forward(params, state, x, ctx)
        if self.layer is None:
            self.layer, self._shape = layer, tuple(y.shape[1:])
            if x.shape == y.shape and x.dtype == y.dtype and "float" in dtype_name(x):
                self._activation = as_activation(layer, params, state, x, ctx.path)
        self._outputs.add(y)
        if self._activation:
            flat = np.abs(slopes(layer, params, saved, y, ctx)) < self._activation.flat_below
            self._flat_values += int(flat.sum())
            self._values += flat.size
            # A unit is an index of the last axis, such as an image's channel.
            self._alive = self._alive | ~flat.reshape(-1, flat.shape[-1]).all(axis=0)
        return y, saved, new_state

    def backward(self, dy: Array, grads: Arrays) -> None:
        rows = dy.shape[0]
        self._gradients.add(dy, rows)
        for grad in grads.values():
            self._grads.add(grad / rows)

    def report(self, path: str) -> LayerReport:
        assert self.layer is not None
        scale, dead, saturated = self._outputs.root_mean() or 0.0, None, None
        # After an overflow, a unit that passes no gradient says nothing about the unit.
        if self._activation and isfinite(scale):
            if self._activation.squashes:
                saturated = self._flat_values / self._values
            else:
                dead = 1 - float(np.mean(self._alive))
        return LayerReport(
            path,
            self.layer,
            self._shape,
            activation=scale,
            gradient=self._gradients.root_mean(),
            parameter_gradient=self._grads.root_mean(),
            dead=dead,
            saturated=saturated,
        )


@dataclass(frozen=True)
class _Metered(Layer):
    """Stands in for a layer, so that whatever holds it runs its own passes unchanged."""

    layer: Layer
    meters: dict[str, _Meter]

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        return self.meters[ctx.path].forward(self.layer, params, state, x, ctx)

    def backward(self, params: Arrays, saved: Any, dy: Array, ctx: Context) -> Backward:
        dx, grads = self.layer.backward(params, saved, dy, ctx)
        self.meters[ctx.path].backward(dy, grads)
        return dx, grads


def _metered(part: Any, meters: dict[str, _Meter]) -> Any:
    """A copy of a layer, or of one of its fields, with a meter on each of its `leaves`."""
    if type(part) in (tuple, list):
        return type(part)(_metered(item, meters) for item in part)
    if not isinstance(part, Layer):
        return part
    if [leaf for _, leaf in part.leaves()] == [part]:
        return _Metered(part, meters)
    holder = copy.copy(part)
    for name, value in vars(part).items():
        object.__setattr__(holder, name, _metered(value, meters))
    return holder


def measure_layers(
    recipe: Recipe, schema: Schema, variables: Variables, sample: Sample
) -> tuple[tuple[LayerReport, ...], float]:
    """A report on each innermost layer, and the `gradient` at the net's output."""
    meters: dict[str, _Meter] = defaultdict(_Meter)
    net, loss, (xp, device) = _metered(recipe.net, meters), recipe.loss, schema.place
    at_output = _Squares()
    for index, (x, y) in enumerate(islice(sample.batches(), _MOST_BATCHES)):
        step, rows = variables.passes + index, x.shape[0]
        ctx = Context.start(
            schema.place, schema.dtype, training=True, seed=variables.seed, step=step
        )
        output, saved, _ = net.forward(variables.params, variables.state, x, ctx)
        ones = xp.ones(rows, dtype=output.dtype, device=device)
        d_output = loss.backward(loss.forward(output, y, xp)[1], ones, xp)
        at_output.add(d_output, rows)
        net.backward(variables.params, saved, d_output, ctx._replace(needs_input_gradient=False))
    reports = tuple(meter.report(path) for path, meter in meters.items())
    return reports, at_output.root_mean() or 0.0
