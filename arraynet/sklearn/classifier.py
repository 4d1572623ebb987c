"""The multi-layer perceptron for class labels."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from arraynet.arrays import Array, Place, to_numpy
from arraynet.losses import BinaryCrossEntropy, SoftmaxCrossEntropy
from arraynet.objectives import BatchObjective
from arraynet.sklearn.base import BaseMLP, works_in_batches
from arraynet.sklearn.data import Data, checked_samples, on_host


@dataclass(repr=False, eq=False)
class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """A drop-in for `sklearn.neural_network.MLPClassifier`, with all its parameters and attributes.

    Args:
        solver: Also "rmsprop", "adagrad", or an `Optimizer`, which is used as it is.
        dropout: The share of each hidden layer's units that training drops.
        batch_norm: Whether to normalise each hidden layer before its activation.
        class_weight: "balanced", a dict from label to weight or, for multi-label targets, a list
            with such a dict for each column. It multiplies `sample_weight`.
    """

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    class_weight: Any = field(default=None, kw_only=True)

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = BaseMLP._parameter_constraints | {
        "class_weight": [StrOptions({"balanced"}), dict, list, None]
    }

    score = BaseMLP.score

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @available_if(works_in_batches)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one more epoch on these rows. The first call needs all the `classes`."""
        return self._partial_fit(X, y, sample_weight, on_host(classes))

    def predict(self, X: Any) -> Array:
        """A label for each row or, for multi-label targets, a row of zeros and ones."""
        codes = self._predictions(X)
        place, classes = Place.of(codes), self.classes_
        xp = place.xp
        with place.active():
            if self._multilabel:
                codes = xp.astype(codes, xp.int64)
                return self._sparse_type(codes) if self._sparse_type and xp is np else codes
            if len(classes) == 1:
                codes = xp.zeros_like(codes)
            if xp is np or classes.dtype.kind not in "biuf":
                return classes[to_numpy(codes)]
            return xp.take(place.put(classes), codes)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, in the order of `classes_`."""
        chances = self.model_.predict_proba(checked_samples(self, X))
        if self.n_outputs_ > 1:
            return chances
        place = Place.of(chances)
        with place.active():
            return place.xp.concat([1 - chances, chances], axis=1)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        chances = self.predict_proba(X)
        place = Place.of(chances)
        with place.active():
            return place.xp.log(chances)

    def _learn_targets(self, y: Any, *, partial: bool, classes: Any) -> None:
        kind = type_of_target(y, input_name="y", raise_unknown=True)
        if kind == "multiclass-multioutput":
            raise ValueError(
                "Multioutput target data is not supported: the columns of y must be binary. "
                "Wrap the estimator in MultiOutputClassifier."
            )
        first = not self.__sklearn_is_fitted__()
        if partial and classes is None:
            if first:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            return
        given = unique_labels(classes if partial else y)
        if first:
            self.classes_, self._multilabel = given, kind == "multilabel-indicator"
            self._sparse_type = type(y) if issparse(y) else None
        elif not np.array_equal(given, self.classes_):
            raise ValueError(
                f"`classes={classes!r}` is not the same as on last call to partial_fit, was: "
                f"{self.classes_!r}"
                if partial
                else "warm_start can only be used where `y` has the same classes as in the "
                f"previous call to fit. Previously got {self.classes_}, `y` has {given}"
            )

    def _encoded(self, y: Any) -> Array:
        """Positions in `classes_`, or the indicator matrix of multi-label targets."""
        labels, known = unique_labels(y), self.classes_
        if not set(labels.tolist()) <= set(known.tolist()):
            raise ValueError(
                f"`y` has classes not in `self.classes_`. `self.classes_` has {known}. "
                f"'y' has {labels}."
            )
        if y.shape[1:] != ((len(known),) if self._multilabel else ()):
            each = f"{len(known)} binary columns" if self._multilabel else "one label for each row"
            raise ValueError(f"y has shape {y.shape}, but this classifier takes {each}.")
        if self._multilabel:
            return y.toarray() if issparse(y) else y
        return np.searchsorted(known, y)

    def _weighted(self, data: Data, *, partial: bool) -> Data:
        if self.class_weight is None:
            return data
        if partial and self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' would balance each call to partial_fit by itself. Pass "
                "a dict, such as one from sklearn.utils.class_weight.compute_class_weight."
            )
        if self._multilabel:
            weights = compute_sample_weight(self.class_weight, data.y)
        else:
            # Balancing covers the classes that have rows, and a dict may name the others too.
            codes = np.arange(len(self.classes_))
            codes = np.unique(data.y) if self.class_weight == "balanced" else codes
            with np.errstate(divide="ignore"):
                table = compute_class_weight(
                    self.class_weight,
                    classes=self.classes_[codes],
                    y=self.classes_[data.y],
                    sample_weight=data.weights,
                )
            if self.class_weight == "balanced":
                table[np.isinf(table)] = 0  # a class whose rows all have no weight
            weights = table[np.searchsorted(codes, data.y)]
        return data._replace(weights=weights if data.weights is None else weights * data.weights)

    def _head(self, y: Array) -> tuple[int, str, BatchObjective]:
        count = len(self.classes_)
        if count > 2 and not self._multilabel:
            return count, "softmax", BatchObjective(SoftmaxCrossEntropy())
        outputs = count if self._multilabel else 1
        return outputs, "logistic", BatchObjective(BinaryCrossEntropy(), scale=outputs)

    def _metric(self, y: Any, predicted: Any, sample_weight: Any) -> float:
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))
