"""How both estimators fit: from checked data to one call of `Model.fit`, or to L-BFGS."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import _check_sample_weight, check_is_fitted

from arraynet.arrays import Array
from arraynet.objectives import BatchObjective
from arraynet.sklearn.coefficients import Coefficients, dense_layers
from arraynet.sklearn.data import Data, checked_pair, checked_samples, on_host
from arraynet.sklearn.lbfgs import fit_lbfgs
from arraynet.sklearn.models import continued, dtype_of, started
from arraynet.sklearn.monitor import Monitor
from arraynet.sklearn.parameters import Parameters
from arraynet.training.fitting import DivergenceError
from arraynet.training.model import Model
from arraynet.training.step import Recipe

_AUTO_BATCH_SIZE = 200


def works_in_batches(estimator: "BaseMLP") -> bool:
    if estimator.solver == "lbfgs":
        raise AttributeError("partial_fit needs a solver that works in batches, not 'lbfgs'.")
    return True


class BaseMLP(Parameters, ABC):
    loss_: float
    best_loss_: float | None
    loss_curve_: list[float]
    validation_scores_: list[float] | None
    best_validation_score_: float | None
    n_iter_: int
    t_: int
    _stalled_epochs: int
    _coefficients: Coefficients

    @abstractmethod
    def _encoded(self, y: Any) -> Array:
        """Checked targets as the model takes them."""

    @abstractmethod
    def _head(self, y: Array) -> tuple[int, str, BatchObjective]:
        """For encoded targets: the number of outputs, their activation's name, and the loss."""

    @abstractmethod
    def _metric(self, y: Any, predicted: Any, sample_weight: Any) -> float: ...

    def _learn_targets(self, y: Any, *, partial: bool, classes: Any) -> None:
        """Note what `_encoded` needs on the first call, and check against it on later ones."""

    def _weighted(self, data: Data, *, partial: bool) -> Data:
        """The training rows, with the weights that they train with."""
        return data

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_coefficients")

    @property
    def model_(self) -> Model:
        """The underlying model."""
        return self._fitted().model()

    @property
    def coefs_(self) -> list[Array]:
        """Each layer's weights, in NumPy. Assigning or editing them changes the model."""
        return self._fitted().get("weight")

    @coefs_.setter
    def coefs_(self, arrays: list[Array]) -> None:
        self._fitted().set("weight", arrays)

    @property
    def intercepts_(self) -> list[Array]:
        """Each layer's biases, in NumPy. Assigning or editing them changes the model."""
        return self._fitted().get("bias")

    @intercepts_.setter
    def intercepts_(self, arrays: list[Array]) -> None:
        self._fitted().set("bias", arrays)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on `X` and `y`.

        `X_val` and `y_val` are scored after each epoch. With `early_stopping`, they take the
        place of a split of the training rows.
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("A validation set needs both X_val and y_val.")
        with self._fitting(resume=self.warm_start):
            data = self._training_data(X, y, sample_weight, partial=False)
            validation = None
            if X_val is not None:
                pair = checked_pair(self, X_val, y_val, reset=False, numeric=is_regressor(self))
                validation = self._data(*pair, sample_weight_val)
                _check_validation(validation, data)
            model = self._model_for(data, partial=False)
            if self.solver == "lbfgs":
                self.n_iter_, self.loss_ = fit_lbfgs(
                    model,
                    self._weighted(data, partial=False),
                    max_iter=self.max_iter,
                    max_fun=self.max_fun,
                    tol=self.tol,
                )
                return self
            if self.early_stopping and validation is None:
                labels = data.y.ndim == 1 and not is_regressor(self)
                data, validation = data.split(self.validation_fraction, model.seed, stratify=labels)
            data = self._weighted(data, partial=False)
            ran_out = self._train(model, data, self.max_iter, validation)
        if ran_out:
            warnings.warn(
                f"Stochastic Optimizer: Maximum iterations ({self.max_iter}) reached and the "
                "optimization hasn't converged yet.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier, or the R2 score of a regressor."""
        return self._metric(on_host(y), on_host(self.predict(X)), on_host(sample_weight))

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        with self._fitting(resume=True):
            if self.early_stopping:
                raise ValueError("partial_fit does not support early_stopping=True")
            data = self._training_data(X, y, sample_weight, partial=True, classes=classes)
            data = self._weighted(data, partial=True)
            self._train(self._model_for(data, partial=True), data, epochs=1)
        return self

    def _fitted(self) -> Coefficients:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._coefficients

    def _predictions(self, X: Any) -> Array:
        values = self.model_.predict(checked_samples(self, X))
        return values[:, 0] if tuple(values.shape[1:]) == (1,) else values

    @contextmanager
    def _fitting(self, *, resume: bool) -> Iterator[None]:
        """Forget any earlier fit unless it is resumed, and bring it back if this one fails."""
        self._validate_params()
        attributes = self.__dict__
        before = dict(attributes)
        if not resume:
            for name in before:
                if name == "_coefficients" or (name.endswith("_") and not name.startswith("_")):
                    del attributes[name]
        # A resumed model trains in place, so its records must stay in step with it.
        restorable = not self.__sklearn_is_fitted__()
        try:
            yield
        except BaseException:
            if restorable:
                attributes.clear()
                attributes.update(before)
            raise

    def _training_data(
        self, X: Any, y: Any, sample_weight: Any, *, partial: bool, classes: Any = None
    ) -> Data:
        first = not self.__sklearn_is_fitted__()
        X, y = checked_pair(self, X, y, reset=first, numeric=is_regressor(self))
        self._learn_targets(y, partial=partial, classes=classes)
        return self._data(X, y, sample_weight)

    def _data(self, X: Array, y: Any, weights: Any) -> Data:
        y = self._encoded(y)
        if weights is not None:
            weights = _check_sample_weight(
                on_host(weights), y, dtype=np.float64, ensure_non_negative=True
            )
        return Data(X, y, weights)

    def _model_for(self, data: Data, *, partial: bool) -> Model:
        outputs, activation, loss = self._head(data.y)
        optimizer = self._optimizer()
        if self.__sklearn_is_fitted__():
            model = self.model_
            if (
                partial
                and self._schedule != "constant"
                and type(model.optimizer) is type(optimizer)
            ):
                optimizer = replace(optimizer, lr=model.optimizer.lr)
            recipe = Recipe(self._net(outputs), loss, optimizer, self.alpha)
            model = continued(model, recipe, keep_slots=partial)
        else:
            seed = int(check_random_state(self.random_state).randint(np.iinfo(np.int32).max))
            recipe = Recipe(self._net(outputs), loss, optimizer, self.alpha)
            model = started(recipe, self._initializer(), data.x, seed)
            self.t_ = 0
        self._coefficients = Coefficients(model)
        self.n_outputs_, self.out_activation_ = outputs, activation
        self.n_layers_ = len(dense_layers(model)) + 1
        return model

    def _train(self, model: Model, data: Data, epochs: int, validation: Data | None = None) -> bool:
        """Whether the epochs ran out before training converged."""
        rows = len(data.y)
        wanted = _AUTO_BATCH_SIZE if isinstance(self.batch_size, str) else self.batch_size
        if wanted > rows and self.batch_size != "auto":
            warnings.warn(
                "Got `batch_size` less than 1 or larger than sample size. It is going to be "
                "clipped",
                stacklevel=3,
            )
        monitor = Monitor(self, rows, validation)
        x, y, weights = data.placed(dtype_of(model))
        try:
            model.fit(
                x,
                y,
                epochs=epochs,
                batch_size=min(wanted, rows),
                shuffle=self.shuffle and wanted < rows,
                sample_weight=weights,
                callbacks=[monitor],
                progress=False,
            )
        except KeyboardInterrupt:
            warnings.warn("Training interrupted by user.", stacklevel=3)
            return False
        except DivergenceError as cause:
            raise DivergenceError(
                f"Training diverged in iteration {self.n_iter_ + 1}. The input data may contain "
                "large values and need to be scaled, or the learning rate may be too high."
            ) from cause
        return not monitor.converged


def _check_validation(validation: Data, data: Data) -> None:
    if len(validation.y) < 2:
        raise ValueError("The validation set is too small. X_val needs at least two rows.")
    if validation.place != data.place:
        raise ValueError(f"X_val is in {validation.place}, but X is in {data.place}.")
    if validation.y.shape[1:] != data.y.shape[1:]:
        raise ValueError(f"y_val has shape {validation.y.shape}, but y has shape {data.y.shape}.")
