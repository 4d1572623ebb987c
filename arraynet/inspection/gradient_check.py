"""Checks hand-written backward passes against central differences."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from arraynet.arrays import HOST, Array, Arrays, Place, dtype_name, to_numpy
from arraynet.layers import Context, Layer, Sequential
from arraynet.layers.base import describe
from arraynet.optimizers import is_weight
from arraynet.random import Purpose, Stream
from arraynet.settings import real_number, whole_number
from arraynet.training.model import Model
from arraynet.training.step import Step
from arraynet.training.variables import Variables

_INPUT = "the input"
_DIRECTIONS = 3
# As shares of an array's scale. A longer step gets past rounding, and a shorter one past curvature.
_STEPS = (1e-6, 1e-4, 1e-7)
_STEPS_OFF_A_KINK = (1e-6, 1e-7, 1e-5, 1e-8, 1e-8)
_WAY_OFF_A_KINK = 0.05
_LEAST_PARAMETER_SCALE = 0.01
# One-sided slopes that differ by less than this share of a mismatch cannot account for it.
_KINK_SHARE = 0.01


class Finding(NamedTuple):
    """The verdict on one gradient."""

    where: str
    """A layer, the loss, or the whole model."""
    array: str
    """A parameter's name, or "the input"."""
    verdict: Literal["ok", "kink", "wrong"]
    """At a kink there is no slope to compare with, but the gradient is right nearby."""
    error: float
    """The mismatch, relative to the gradient's size."""
    note: str = ""

    def __str__(self) -> str:
        detail = self.note or f"relative error {self.error:.1e}"
        return f"{self.verdict:5}  {self.where}, {self.array}: {detail}"


@dataclass(frozen=True, repr=False)
class GradientReport:
    """What `check_gradients` found. It is true if the check passed, and prints the faults."""

    findings: tuple[Finding, ...]

    @property
    def failures(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.verdict == "wrong")

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        count, failures = len(self.findings), self.failures
        if failures:
            head = f"Gradient check failed: {len(failures)} of {count} gradients are wrong."
            return "\n".join([head, *(f"  {finding}" for finding in failures)])
        text = f"Gradient check passed: all {count} gradients match central differences."
        if kinks := sum(finding.verdict == "kink" for finding in self.findings):
            text += f" For {kinks}, the point was on a kink, and one nearby was used."
        return text


def check_gradients(
    model: Model, x: Any, y: Any, *, rtol: float = 1e-5, atol: float = 1e-8, max_rows: int = 256
) -> GradientReport:
    """Compare every gradient with central differences, on a float64 copy of the model.

    Each layer and the loss are checked alone, under a random upstream gradient, so that a fault is
    named where it arises. If all pass, so is the whole objective, L2 included. Each array is probed
    along a few random directions, with dropout's masks held fixed.

    Args:
        rtol: The mismatch allowed, as a share of the slope.
        atol: What is allowed beyond that, as a share of the function's value.
        max_rows: How many of the first rows make up the batch.
    """
    rtol, atol = real_number("rtol", rtol), real_number("atol", atol)
    max_rows = whole_number("max_rows", max_rows)
    snapshot = Model.from_snapshot(model.snapshot()).build(x).snapshot()
    assert snapshot.built
    schema, variables = snapshot.built
    with schema.place.active():
        examples = schema.examples(snapshot.recipe, x, y)
    place = schema.place if schema.place.has_dtype("float64") else HOST

    def widened(array: Array, dtype: str | None = None) -> Array:
        dtype = dtype or dtype_name(array)
        return place.put(array, "float64" if "float" in dtype else dtype)

    rows = min(max_rows, examples.rows)
    batch = {name: widened(f.array[:rows, ...], f.dtype) for name, f in examples.feeds.items()}
    step, probe = Step(snapshot.recipe, place, "float64"), _Probe(place, rtol, atol)
    with place.active():
        return GradientReport(tuple(_check_model(step, variables.map(widened), batch, probe)))


class _Function(NamedTuple):
    """A number that depends on some arrays, and the gradients that are claimed for it."""

    where: str
    point: Arrays
    value: Callable[[Arrays], float]
    gradients: Callable[[Arrays], Arrays]
    size: float
    """How large the terms of the value are, which sets its rounding error."""


class _Slopes(NamedTuple):
    """Norms, over the directions, of what one step length gave."""

    mismatch: float
    size: float
    bend: float
    """The difference between the slopes on the two sides."""


class _Probe:
    def __init__(self, place: Place, rtol: float, atol: float) -> None:
        self._place, self._rtol, self._atol = place, rtol, atol
        self._random = Stream.start(0, Purpose.PROBE, 0, HOST, "float64")

    def noise(self, like: Array) -> Array:
        return self._place.put(2 * self._random.uniform(tuple(like.shape)) - 1)

    def dot(self, a: Array, b: Array) -> float:
        return float(self._place.xp.sum(a * b))

    def norm(self, a: Array) -> float:
        return math.sqrt(self.dot(a, a))

    def check(self, f: _Function) -> Iterator[Finding]:
        value, grads = f.value(f.point), f.gradients(f.point)
        unfit = ""
        if not math.isfinite(value):
            unfit = "the forward pass is not finite"
        elif abs(f.value(f.point) - value) > 1e-13 * f.size:
            unfit = "the forward pass differs from call to call. Draw from ctx.random."
        for name, array in f.point.items():
            if fault := unfit or self._fault(grads.get(name), array):
                yield Finding(f.where, name, "wrong", math.nan, fault)
            else:
                yield self._judge(f, name, value, grads[name])
        for name in sorted(grads.keys() - f.point.keys() - {_INPUT}):
            yield Finding(f.where, name, "wrong", math.nan, "there is no parameter of this name")

    def _fault(self, grad: Array, array: Array) -> str:
        xp = self._place.xp
        if grad is None:
            return "backward gives no gradient for it"
        if grad.shape != array.shape:
            return f"the gradient has shape {tuple(grad.shape)}, not {tuple(array.shape)}"
        return "" if bool(xp.all(xp.isfinite(grad))) else "the gradient is not finite"

    def _judge(self, f: _Function, name: str, value: float, grad: Array) -> Finding:
        def finding(verdict: Literal["ok", "kink", "wrong"], slopes: _Slopes) -> Finding:
            return Finding(f.where, name, verdict, slopes.mismatch / (slopes.size or 1))

        def agrees(slopes: _Slopes) -> bool:
            return slopes.mismatch <= self._rtol * slopes.size + self._atol * f.size

        tries = []
        for step in _STEPS:
            tries.append(self._slopes(f, f.point, name, value, grad, step))
            if agrees(tries[-1]):
                return finding("ok", tries[-1])
        # A kink is confined to a point, and an error is still there some way off.
        if tries[0].bend > _KINK_SHARE * tries[0].mismatch:
            for step in _STEPS_OFF_A_KINK:
                near = {k: a + _WAY_OFF_A_KINK * self._direction(k, a) for k, a in f.point.items()}
                slopes = self._slopes(f, near, name, f.value(near), f.gradients(near)[name], step)
                if agrees(slopes):
                    return finding("kink", slopes)
        return finding("wrong", tries[0])

    def _slopes(
        self, f: _Function, point: Arrays, name: str, value: float, grad: Array, step: float
    ) -> _Slopes:
        array, rises = point[name], []
        for _ in range(_DIRECTIONS):
            move = step * self._direction(name, array)
            high, low = array + move, array - move
            above, below = f.value(point | {name: high}), f.value(point | {name: low})
            # `high - low` is the move as it was rounded, which differs where values are large.
            rises.append((self.dot(grad, high - low), above - below, above + below - 2 * value))
        claimed, measured, bend = np.array(rises).T / (2 * step)
        size = max(math.hypot(*claimed), math.hypot(*measured))
        return _Slopes(math.hypot(*(claimed - measured)), size, math.hypot(*bend))

    def _direction(self, name: str, array: Array) -> Array:
        """A random move in proportion to a parameter's size, or to each input feature's spread."""
        xp = self._place.xp
        if name == _INPUT:
            spread = xp.max(array, axis=0) - xp.min(array, axis=0)
            return self.noise(array) * xp.where(spread > 0, spread / 2, xp.ones_like(spread))
        size = self.norm(array) / math.sqrt(math.prod(array.shape) or 1)
        return self.noise(array) * max(size, _LEAST_PARAMETER_SCALE)


def _check_model(step: Step, variables: Variables, batch: Arrays, probe: _Probe) -> list[Finding]:
    net, loss, xp = step.recipe.net, step.recipe.loss, step.place.xp
    x, target, state = batch["x"], batch["y"], variables.state

    def context() -> Context:
        # A stream counts its draws, so only a new one gives the same masks again.
        return Context.start(
            step.place, step.dtype, training=True, seed=variables.seed, step=variables.passes
        )

    def outputs(params: Arrays) -> Array:
        return net.forward(params, state, x, context())[0]

    def objective(params: Arrays) -> float:
        squares = sum(probe.dot(p, p) for name, p in params.items() if l2 and is_weight(name))
        return float(xp.mean(loss.forward(outputs(params), target, xp)[0])) + l2 / 2 * squares

    def gradients(params: Arrays) -> Arrays:
        return step.differentiate(variables._replace(params=params), batch)[2]

    findings = _check_layer(net, variables.params, state, x, context, probe)
    output = outputs(variables.params)
    l2 = float(step.objective_weights(output, batch)[1])
    if np.isfinite(to_numpy(output)).all():
        findings += probe.check(_loss_function(step, output, target, probe))
    if GradientReport(tuple(findings)):
        size = abs(objective(variables.params)) + float(xp.mean(xp.abs(output)))
        whole = _Function("the whole model", variables.params, objective, gradients, size)
        findings += probe.check(whole)
    return findings


def _check_layer(
    layer: Layer,
    params: Arrays,
    state: Arrays,
    x: Array,
    context: Callable[[], Context],
    probe: _Probe,
) -> list[Finding]:
    """Check the layers inside `layer` and then, unless one of those is at fault, `layer` itself."""
    findings: list[Finding] = []
    if isinstance(layer, Sequential):
        inner = x
        parts = zip(layer.layers, layer.by_layer(params), layer.by_layer(state), strict=True)
        for position, (child, own_params, own_state) in enumerate(parts):

            def own_context(position: int = position) -> Context:
                return context().child(position)

            findings += _check_layer(child, own_params, own_state, inner, own_context, probe)
            inner = child.forward(own_params, own_state, inner, own_context())[0]
            if not np.isfinite(to_numpy(inner)).all():
                break  # the layers after it are not to blame
    if GradientReport(tuple(findings)):
        findings += probe.check(_layer_function(layer, params, state, x, context, probe))
    return findings


def _layer_function(
    layer: Layer,
    params: Arrays,
    state: Arrays,
    x: Array,
    context: Callable[[], Context],
    probe: _Probe,
) -> _Function:
    def forward(point: Arrays, ctx: Context) -> tuple[Array, Any]:
        own = {name: point[name] for name in params}
        return layer.forward(own, state, point.get(_INPUT, x), ctx)[:2]

    def value(point: Arrays) -> float:
        return probe.dot(upstream, forward(point, context())[0])

    def gradients(point: Arrays) -> Arrays:
        own, saved = {name: point[name] for name in params}, forward(point, context())[1]
        dx, grads = layer.backward(own, saved, upstream, context())
        return grads | {_INPUT: dx}

    # Indices have no gradient.
    point = params | ({_INPUT: x} if "float" in dtype_name(x) else {})
    y = forward(point, context())[0]
    upstream = probe.noise(y)
    return _Function(describe(layer, context().path), point, value, gradients, probe.norm(y))


def _loss_function(step: Step, output: Array, target: Array, probe: _Probe) -> _Function:
    loss, xp = step.recipe.loss, step.place.xp

    def value(point: Arrays) -> float:
        return probe.dot(upstream, loss.forward(point[_INPUT], target, xp)[0])

    def gradients(point: Arrays) -> Arrays:
        return {_INPUT: loss.backward(loss.forward(point[_INPUT], target, xp)[1], upstream, xp)}

    rows = loss.forward(output, target, xp)[0]
    upstream, size = probe.noise(rows), probe.norm(rows) + probe.norm(output)
    return _Function(f"the loss ({type(loss).__name__})", {_INPUT: output}, value, gradients, size)
