"""Measures how well a model fits a sample, beside what a constant and near rows would do."""

from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple, Self

import numpy as np

from arraynet.arrays import Array, to_numpy
from arraynet.inspection.sampling import Sample
from arraynet.layers import Softmax
from arraynet.losses import Loss
from arraynet.training.step import Step
from arraynet.training.variables import Variables

_NEIGHBOURS = 5
_MOST_NEIGHBOUR_ROWS = 1024
_RAREST_SHARE = 1e-9
_LARGEST_LOGIT = 20
_HALVINGS = 64


class Mean(NamedTuple):
    value: float
    standard_error: float

    @classmethod
    def of(cls, rows: Array) -> Self:
        return cls(float(np.mean(rows)), float(np.std(rows)) / sqrt(len(rows)))


@dataclass(frozen=True)
class Scores:
    """Means over the sampled rows, in inference mode."""

    rows: int
    loss: Mean
    error: Mean | None
    """One minus the accuracy, for a classifier."""

    @classmethod
    def of(cls, loss: Loss, output: Array, y: Array) -> Self:
        error = Mean.of(1 - loss.accuracy(output, y, np)) if loss.has_accuracy else None
        return cls(len(y), Mean.of(loss.forward(output, y, np)[0]), error)


@dataclass(frozen=True)
class Quality:
    training: Scores
    validation: Scores | None
    constant: Scores
    """The training scores of the best answer that ignores the input."""
    missed: Mean
    """The part of the model's squared residuals that near rows share, and that therefore is not
    noise, as a share of the constant's squared residuals."""
    target_scale: float
    """How large the outputs should be: the targets' root mean square, or 1 for a classifier."""

    def by_name(self) -> dict[str, Scores]:
        sets = {"training": self.training, "validation": self.validation, "constant": self.constant}
        return {name: scores for name, scores in sets.items() if scores}


def measure_quality(
    step: Step, variables: Variables, training: Sample, validation: Sample | None
) -> Quality:
    loss = step.recipe.loss
    output, y = _outputs_and_targets(step, variables, training)
    constant = np.broadcast_to(_best_constant(loss, output, y), output.shape)
    few = slice(min(len(y), _MOST_NEIGHBOUR_ROWS))
    residuals, plain = (_residuals(loss, guess[few], y[few]) for guess in (output, constant))
    shared = _shared_with_neighbours(to_numpy(training.x[few, ...]), residuals)
    return Quality(
        Scores.of(loss, output, y),
        Scores.of(loss, *_outputs_and_targets(step, variables, validation)) if validation else None,
        Scores.of(loss, constant, y),
        Mean.of(shared / np.square(plain).sum(axis=1).mean()),
        1.0 if loss.has_accuracy else sqrt(np.mean(np.square(y, dtype=np.float64))),
    )


def _outputs_and_targets(step: Step, variables: Variables, sample: Sample) -> tuple[Array, Array]:
    """Both in NumPy, where the rest is worked out in float64."""
    outputs = [to_numpy(step.outputs(variables, {"x": x})[1]["y"]) for x, _ in sample.batches()]
    y = to_numpy(sample.y)
    return np.concat(outputs, dtype=np.float64), y.astype(np.float64) if y.dtype.kind == "f" else y


def _best_constant(loss: Loss, output: Array, y: Array) -> Array:
    if loss.built_in_activation is Softmax:
        shares = loss.classes(y, output.shape[1:], output.dtype, np).mean(axis=0)
        return np.log(shares + _RAREST_SHARE)
    if y.shape != output.shape:
        return np.zeros(output.shape[1:])
    # Bisect for the output that predicts the mean target: itself, or its logit or its logarithm.
    mean = y.mean(axis=0, keepdims=True)
    guess, reach = np.zeros_like(mean), np.abs(mean) + _LARGEST_LOGIT
    for _ in range(_HALVINGS):
        guess = guess - reach * np.sign(_residuals(loss, guess, mean)).reshape(mean.shape)
        reach = reach / 2
    return guess


def _residuals(loss: Loss, output: Array, y: Array) -> Array:
    """The loss's gradient: for each built-in loss, a multiple of prediction minus target."""
    return loss.backward(loss.forward(output, y, np)[1], np.ones(len(y)), np).reshape(len(y), -1)


def _shared_with_neighbours(x: Array, residuals: Array) -> Array:
    """Each row's residual times the mean of its nearest rows'. Noise gives 0 on average."""
    x = x.reshape(len(x), -1).astype(np.float64)
    x -= x.mean(axis=0)
    span = np.ptp(x, axis=0)
    x /= np.where(span > 0, span, 1)
    lengths = np.einsum("ij,ij->i", x, x)
    distances = lengths[:, None] + lengths - 2 * (x @ x.T)
    # A row's copies may share its noise too, so they are no more its neighbours than it is itself.
    distances[distances <= 1e-12 * lengths.max()] = np.inf
    count = min(_NEIGHBOURS, len(x))
    nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
    real = np.isfinite(np.take_along_axis(distances, nearest, axis=1))
    products = [np.einsum("ij,ij->i", residuals, residuals[column]) for column in nearest.T]
    return (np.stack(products, axis=1) * real).mean(axis=1)
