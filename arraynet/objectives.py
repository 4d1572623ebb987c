"""A loss under which every batch is an objective of its own, as in scikit-learn."""

from dataclasses import dataclass
from typing import Any

from arraynet.arrays import Array, Namespace, Shape
from arraynet.layers import Layer
from arraynet.losses import Loss
from arraynet.settings import settle_real


@dataclass(frozen=True)
class BatchObjective(Loss):
    """Minimise `(scale sum(w loss) + l2 / 2 sum(W W)) / sum(w)`, with sums over each batch.

    Under any other loss, a model scales the rows' weights `w` over the whole training set, does
    not divide `l2`, and leaves the L2 term out of the training loss that it reports.
    """

    loss: Loss
    scale: float = 1.0
    report_scale: float = 1.0
    """Multiplies the first term in the reported training loss, and not in the gradient."""

    def __post_init__(self) -> None:
        if not isinstance(self.loss, Loss):
            raise TypeError(f"loss must be an instance of Loss, not {self.loss!r}")
        settle_real(self, "scale", positive=True)
        settle_real(self, "report_scale", positive=True)

    def forward(self, output: Array, target: Array, xp: Namespace) -> tuple[Array, Any]:
        rows, saved = self.loss.forward(output, target, xp)
        return rows * self.scale, saved

    def backward(self, saved: Any, d_rows: Array, xp: Namespace) -> Array:
        return self.loss.backward(saved, d_rows * self.scale, xp)

    @property
    def built_in_activation(self) -> type[Layer] | None:  # type: ignore[override]
        return self.loss.built_in_activation

    @property
    def has_accuracy(self) -> bool:
        return self.loss.has_accuracy

    def predict(self, output: Array, xp: Namespace) -> Array:
        return self.loss.predict(output, xp)

    def probabilities(self, output: Array, xp: Namespace) -> Array:
        return self.loss.probabilities(output, xp)

    def accuracy(self, output: Array, target: Array, xp: Namespace) -> Array:
        return self.loss.accuracy(output, target, xp)

    def classes(self, target: Array, output: Shape, dtype: Any, xp: Namespace) -> Array:
        return self.loss.classes(target, output, dtype, xp)

    def target_shape(self, given: Shape, output: Shape) -> Shape:
        return self.loss.target_shape(given, output)

    def valid_targets(
        self, target: Array, output: Shape, xp: Namespace
    ) -> tuple[Array, str] | None:
        return self.loss.valid_targets(target, output, xp)
