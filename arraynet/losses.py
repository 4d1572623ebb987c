"""Losses. Each gives one value per row, and the model takes their weighted mean."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, ClassVar

from arraynet.arrays import Array, Namespace, Shape
from arraynet.derived import derive_unless_written, record_loss, recorded
from arraynet.layers import Layer, Sigmoid, Softmax
from arraynet.ops import one_hot, row_mean, sigmoid, softmax
from arraynet.settings import settle_real

_ROW_SUM_TOLERANCE = 1e-3  # lets through probabilities that were stored as float16


class Loss(ABC):
    """A frozen dataclass of settings. Only `forward` must be written: `backward` can be derived."""

    built_in_activation: ClassVar[type[Layer] | None] = None
    """The activation that the loss applies itself, and that the net must not end with."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        derive_unless_written(cls, Loss.backward, _recorded_forward)

    @abstractmethod
    def forward(self, output: Array, target: Array, xp: Namespace) -> tuple[Array, Any]:
        """The loss of each row, and whatever the backward pass will need."""

    def backward(self, saved: Any, d_rows: Array, xp: Namespace) -> Array:
        """The output's gradient, given that of each row's loss."""
        return recorded(saved, self)(d_rows)

    def predict(self, output: Array, xp: Namespace) -> Array:
        """Labels or values."""
        return output

    def probabilities(self, output: Array, xp: Namespace) -> Array:
        raise ValueError(f"{type(self).__name__} gives no probabilities. Use predict.")

    def accuracy(self, output: Array, target: Array, xp: Namespace) -> Array:
        """The share of each row that is predicted rightly. Only a classifier's loss has this."""
        raise NotImplementedError

    @property
    def has_accuracy(self) -> bool:
        return type(self).accuracy is not Loss.accuracy

    def classes(self, target: Array, output: Shape, dtype: Any, xp: Namespace) -> Array:
        """Each row's share in each class, by which class weights apply."""
        raise ValueError(f"{self} has no single class for each row. Use sample_weight.")

    def target_shape(self, given: Shape, output: Shape) -> Shape:
        """The shape in which one target reaches `forward`. Neither shape has a batch axis."""
        return output if _squeezed(given) == _squeezed(output) else given

    def valid_targets(
        self, target: Array, output: Shape, xp: Namespace
    ) -> tuple[Array, str] | None:
        """Which of these finite floating-point targets are allowed, and the rule in words."""
        return None


def _recorded_forward(
    forward: Any, self: Loss, inherits: bool, output: Array, target: Array, xp: Namespace
) -> tuple[Array, Any]:
    return record_loss(partial(forward, self), type(self).__name__, inherits, output, target, xp)


@dataclass(frozen=True)
class SoftmaxCrossEntropy(Loss):
    """`-sum(target log(softmax(logits)))`, for class indices, one-hot rows or soft rows.

    Label smoothing `a` turns a target into `(1 - a) target + a / classes`.
    """

    label_smoothing: float = 0.0

    built_in_activation: ClassVar[type[Layer]] = Softmax

    def __post_init__(self) -> None:
        settle_real(self, "label_smoothing", below=1)

    def forward(self, output: Array, target: Array, xp: Namespace) -> tuple[Array, Any]:
        shares = self.classes(target, output.shape[1:], output.dtype, xp)
        shares = _smoothed(shares, self.label_smoothing, output.shape[-1])
        shifted = output - xp.max(output, axis=-1, keepdims=True)
        powers = xp.exp(shifted)
        total = xp.sum(powers, axis=-1)
        # Soft rows sum to 1 only roughly, and the gradient must be that of the loss as computed.
        mass = 1 if target.ndim == 1 else xp.sum(shares, axis=-1)
        rows = mass * xp.log(total) - xp.sum(shares * shifted, axis=-1)
        return rows, (powers, mass / total, shares)

    def backward(self, saved: Any, d_rows: Array, xp: Namespace) -> Array:
        powers, normaliser, shares = saved
        return (powers * normaliser[:, None] - shares) * d_rows[:, None]

    def predict(self, output: Array, xp: Namespace) -> Array:
        return xp.argmax(output, axis=-1)

    def probabilities(self, output: Array, xp: Namespace) -> Array:
        return softmax(output, xp)

    def accuracy(self, output: Array, target: Array, xp: Namespace) -> Array:
        labels = target if target.ndim == 1 else xp.argmax(target, axis=-1)
        return xp.astype(xp.astype(self.predict(output, xp), labels.dtype) == labels, output.dtype)

    def classes(self, target: Array, output: Shape, dtype: Any, xp: Namespace) -> Array:
        return one_hot(target, output[-1], dtype, xp) if target.ndim == 1 else target

    def target_shape(self, given: Shape, output: Shape) -> Shape:
        if len(output) != 1 or output[0] < 2:
            raise ValueError(
                f"SoftmaxCrossEntropy needs one logit for each of two or more classes, but the net "
                f"gives outputs of shape {output}. End it with Flatten() and Dense(classes), or "
                "use BinaryCrossEntropy for a single logit."
            )
        if given not in ((), (1,), output):
            raise ValueError(
                f"each row of y has shape {given}, but the net has {output[0]} outputs. Give one "
                f"class index for each row, or rows of {output[0]} probabilities."
            )
        return output if given == output else ()

    def valid_targets(self, target: Array, output: Shape, xp: Namespace) -> tuple[Array, str]:
        count = output[-1]
        if target.ndim == 1:
            valid = (target >= 0) & (target < count) & (target == xp.floor(target))
            return valid, f"labels must be whole numbers from 0 to {count - 1}, for {count} outputs"
        sums_to_one = xp.abs(xp.sum(target, axis=-1) - 1) <= _ROW_SUM_TOLERANCE
        return sums_to_one & xp.all(target >= 0, axis=-1), (
            "rows must be probabilities that sum to 1. For several labels in a row, use "
            "BinaryCrossEntropy"
        )


class _ElementwiseLoss(Loss):
    """A mean over all elements, of outputs and targets that pair one to one."""

    def target_shape(self, given: Shape, output: Shape) -> Shape:
        if super().target_shape(given, output) != output:
            raise ValueError(
                f"each row of y has shape {given}, but the net gives outputs of shape {output}. "
                f"{type(self).__name__} needs one target for each output."
            )
        return output

    @staticmethod
    def _mean_backward(slope: Array, d_rows: Array, xp: Namespace) -> Array:
        d_elements = d_rows / prod(slope.shape[1:])
        return slope * xp.reshape(d_elements, (-1,) + (1,) * (slope.ndim - 1))


@dataclass(frozen=True)
class BinaryCrossEntropy(_ElementwiseLoss):
    """`-t log(p) - (1 - t) log(1 - p)` with `p = sigmoid(logit)`, for one label or several.

    Label smoothing `a` turns a target into `(1 - a) t + a / 2`.
    """

    label_smoothing: float = 0.0

    built_in_activation: ClassVar[type[Layer]] = Sigmoid

    def __post_init__(self) -> None:
        settle_real(self, "label_smoothing", below=1)

    def forward(self, output: Array, target: Array, xp: Namespace) -> tuple[Array, Any]:
        target = _smoothed(xp.reshape(target, output.shape), self.label_smoothing, 2)
        losses = xp.maximum(output, 0.0) - target * output + xp.log1p(xp.exp(-xp.abs(output)))
        return row_mean(losses, xp), (output, target)

    def backward(self, saved: Any, d_rows: Array, xp: Namespace) -> Array:
        output, target = saved
        return self._mean_backward(sigmoid(output, xp) - target, d_rows, xp)

    def predict(self, output: Array, xp: Namespace) -> Array:
        return xp.astype(output > 0, xp.int32)

    def probabilities(self, output: Array, xp: Namespace) -> Array:
        return sigmoid(output, xp)

    def accuracy(self, output: Array, target: Array, xp: Namespace) -> Array:
        return row_mean(xp.astype((output > 0) == (target > 0.5), output.dtype), xp)

    def classes(self, target: Array, output: Shape, dtype: Any, xp: Namespace) -> Array:
        if output != (1,):
            return super().classes(target, output, dtype, xp)
        return xp.concat([1 - target, target], axis=1)

    def valid_targets(self, target: Array, output: Shape, xp: Namespace) -> tuple[Array, str]:
        return (target >= 0) & (target <= 1), "binary labels must be from 0 to 1"


@dataclass(frozen=True)
class MeanSquaredError(_ElementwiseLoss):
    """`(output - target) ** 2`."""

    def forward(self, output: Array, target: Array, xp: Namespace) -> tuple[Array, Any]:
        error = output - xp.reshape(target, output.shape)
        return row_mean(error * error, xp), error

    def backward(self, saved: Any, d_rows: Array, xp: Namespace) -> Array:
        return self._mean_backward(2 * saved, d_rows, xp)


@dataclass(frozen=True)
class PoissonDeviance(_ElementwiseLoss):
    """`2 (t log(t / rate) - t + rate)`, where the net's output is `log(rate)`."""

    def forward(self, output: Array, target: Array, xp: Namespace) -> tuple[Array, Any]:
        target = xp.reshape(target, output.shape)
        error = xp.exp(output) - target
        # t log(t) tends to 0 with t.
        log_target = xp.log(xp.where(target > 0, target, xp.ones_like(target)))
        return 2 * row_mean(target * (log_target - output) + error, xp), error

    def backward(self, saved: Any, d_rows: Array, xp: Namespace) -> Array:
        return self._mean_backward(2 * saved, d_rows, xp)

    def predict(self, output: Array, xp: Namespace) -> Array:
        return xp.exp(output)

    def valid_targets(self, target: Array, output: Shape, xp: Namespace) -> tuple[Array, str]:
        valid = (target >= 0) & xp.isfinite(target)
        return valid, "Poisson targets must be finite and at least 0"


def _smoothed(target: Array, amount: float, classes: int) -> Array:
    return (1 - amount) * target + amount / classes if amount else target


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
