"""The loss for counts and rates."""

from dataclasses import dataclass
from typing import Any

from arraynet.arrays import Array, Namespace, Shape
from arraynet.losses import _ElementwiseLoss
from arraynet.ops import row_mean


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
