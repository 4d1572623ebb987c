"""From measurements to findings. Every threshold of a diagnosis is here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import hypot, isfinite, prod, sqrt
from typing import Literal, TypeAlias

from arraynet.inspection.scoring import Quality
from arraynet.inspection.signals import LayerReport
from arraynet.layers.base import describe

Fault: TypeAlias = Literal[
    "vanishing gradients",
    "exploding gradients",
    "dead units",
    "saturated units",
    "underfitting",
    "overfitting",
]

_GRADIENT_RANGE = 1e3
_DEAD = 2 / 3  # a deep ReLU net starts with up to half of a layer dead
_SATURATED, _SATURATED_YET_LEARNING = 0.5, 0.8  # a sure classifier saturates a good deal
_STANDARD_ERRORS = 2.5
# These are shares of what the best constant answer scores.
_POOR_ERROR, _POOR_CLASSIFIER_LOSS, _POOR_LOSS = 1 / 3, 0.4, 0.75
_MISSED = 0.08
_GAP = 0.1
_ERROR_GAP = 0.05
"""A gap between error rates that is too wide whatever the constant scores."""
_LOSS_RATIO = 1.25

_REMEDIES: dict[Fault, str] = {
    "vanishing gradients": (
        "Use ReLU in place of Sigmoid, leave the weights to their default initialisation, add "
        "BatchNorm, or use fewer layers. If the inputs are tiny, begin with Standardize."
    ),
    "exploding gradients": (
        "Leave the weights to their default initialisation, begin with Standardize, or add "
        "BatchNorm. If training caused it, lower the learning rate or set clip_norm."
    ),
    "dead units": (
        "Train afresh at a lower learning rate, begin with Standardize, add BatchNorm, or use "
        "LeakyReLU."
    ),
    "saturated units": (
        "Begin with Standardize, use smaller initial weights or a lower learning rate, add "
        "BatchNorm, or use ReLU."
    ),
    "underfitting": (
        "Use a larger net, train for longer, tune the learning rate, or regularise less. If the "
        "data is too noisy to do better, pass acceptable_loss."
    ),
    "overfitting": "Add L2 or Dropout, stop earlier with EarlyStopping, or train on more data.",
}


@dataclass(frozen=True)
class Finding:
    fault: Fault
    evidence: str

    @property
    def remedy(self) -> str:
        return _REMEDIES[self.fault]


def judge_gradients(
    layers: Sequence[LayerReport], output_gradient: float, target_scale: float
) -> Iterator[Finding]:
    for report in layers:
        if not isfinite(report.activation):
            yield Finding("exploding gradients", f"The outputs of {_name(report)} overflow.")
            return
    first = next((report for report in layers if report.parameter_gradient is not None), None)
    if first is None or first.gradient is None or output_gradient == 0:
        return
    gain = first.gradient / output_gradient
    # Rescaling a layer's output rescales its gradient the other way. The product does not change,
    # so it stays near 1 before a normalisation, and in whatever units the data comes.
    effect = gain * first.activation
    # Averaging over positions thins the gradient, but weights that they share gather it again.
    positions = max(1.0, prod(first.shape[:-1]) / prod(layers[-1].shape[:-1]))
    evidence = (
        f"The gradient at {_name(first)} is {gain:.2g} times that at the output, and that "
        f"layer's activations have scale {first.activation:.2g}. The product should be near 1."
    )
    if not effect < max(1.0, target_scale) * _GRADIENT_RANGE:
        yield Finding("exploding gradients", evidence)
    elif effect * sqrt(positions) < min(1.0, target_scale) / _GRADIENT_RANGE:
        yield Finding("vanishing gradients", evidence)


def judge_units(layers: Sequence[LayerReport], learns: bool) -> Iterator[Finding]:
    hidden = layers[:-1]  # the targets may call for a last activation to be flat
    if dead := [(r.dead, _name(r)) for r in hidden if r.dead and r.dead > _DEAD]:
        yield Finding("dead units", _worst(dead, "units pass no gradient for any row"))
    limit = _SATURATED_YET_LEARNING if learns else _SATURATED
    if saturated := [
        (r.saturated, _name(r)) for r in hidden if r.saturated and r.saturated > limit
    ]:
        yield Finding("saturated units", _worst(saturated, "values lie where the curve is flat"))


def judge_fit(quality: Quality, acceptable_loss: float | None) -> Iterator[Finding]:
    if evidence := _underfitting(quality, acceptable_loss):
        yield Finding("underfitting", evidence)
    if evidence := _overfitting(quality):
        yield Finding("overfitting", evidence)


def _underfitting(quality: Quality, acceptable_loss: float | None) -> str | None:
    training, constant = quality.training, quality.constant
    loss, plain_loss = training.loss.value, constant.loss.value
    if acceptable_loss is not None:
        evidence = f"The training loss is {loss:.3g}, and {acceptable_loss:.3g} is acceptable."
        return evidence if loss > acceptable_loss else None
    if training.error and constant.error:
        error, plain_error = training.error.value, constant.error.value
        poor = error > _POOR_ERROR * plain_error and loss > _POOR_CLASSIFIER_LOSS * plain_loss
        evidence = f"The training error is {error:.1%}, where a constant has {plain_error:.1%}"
    else:
        poor = loss > _POOR_LOSS * plain_loss
        evidence = f"The training loss is {loss:.3g}, where a constant has {plain_loss:.3g}"
    missed, doubt = quality.missed
    if missed > max(_MISSED, _STANDARD_ERRORS * doubt):
        return f"{evidence}. Similar rows are wrong in the same way, so this is not just noise."
    return f"{evidence}." if poor else None


def _overfitting(quality: Quality) -> str | None:
    training, validation, constant = quality.training, quality.validation, quality.constant
    if validation is None:
        return None
    if training.error and validation.error and constant.error:
        seen, unseen = training.error, validation.error
        allowed = min(_ERROR_GAP, _GAP * constant.error.value)
        evidence = f"The error is {unseen.value:.1%} in validation, and {seen.value:.1%}"
    else:
        seen, unseen = training.loss, validation.loss
        allowed = max(_GAP * constant.loss.value, (_LOSS_RATIO - 1) * seen.value)
        evidence = f"The loss is {unseen.value:.3g} in validation, and {seen.value:.3g}"
    chance = _STANDARD_ERRORS * hypot(seen.standard_error, unseen.standard_error)
    return f"{evidence} in training." if unseen.value - seen.value > max(allowed, chance) else None


def _name(report: LayerReport) -> str:
    return describe(report.layer, report.path)


def _worst(shares: list[tuple[float, str]], symptom: str) -> str:
    share, name = max(shares, key=lambda pair: pair[0])
    others = f" It is the worst of {len(shares)} such layers." if len(shares) > 1 else ""
    return f"In {name}, {share:.0%} of the {symptom}.{others}"
