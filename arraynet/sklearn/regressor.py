"""The multi-layer perceptron for real-valued targets."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.metaestimators import available_if

from arraynet.arrays import Array
from arraynet.losses import MeanSquaredError, PoissonDeviance
from arraynet.objectives import BatchObjective
from arraynet.sklearn.base import BaseMLP, works_in_batches


@dataclass(repr=False, eq=False)
class MLPRegressor(RegressorMixin, BaseMLP):  # type: ignore[misc]
    """A drop-in for `sklearn.neural_network.MLPRegressor`, with all its parameters and attributes.

    Args:
        solver: Also "rmsprop", "adagrad", or an `Optimizer`, which is used as it is.
        dropout: The share of each hidden layer's units that training drops.
        batch_norm: Whether to normalise each hidden layer before its activation.
    """

    loss: str = "squared_error"
    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = BaseMLP._parameter_constraints | {
        "loss": [StrOptions({"squared_error", "poisson"})]
    }

    score = BaseMLP.score

    @available_if(works_in_batches)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one more epoch on these rows."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """A value for each row, or a row of values if there are several outputs."""
        return self._predictions(X)

    def _encoded(self, y: Any) -> Array:
        return check_array(y, ensure_2d=False, dtype=("float64", "float32"), input_name="y")

    def _head(self, y: Array) -> tuple[int, str, BatchObjective]:
        # Both losses are halved, and summed over the outputs.
        outputs = 1 if y.ndim == 1 else y.shape[1]
        if self.loss == "poisson":
            return outputs, "exp", BatchObjective(PoissonDeviance(), outputs / 2)
        # scikit-learn follows the gradient of that sum, but reports the mean.
        return outputs, "identity", BatchObjective(MeanSquaredError(), outputs / 2, 1 / outputs)

    def _metric(self, y: Any, predicted: Any, sample_weight: Any) -> float:
        return float(r2_score(y, predicted, sample_weight=sample_weight))
