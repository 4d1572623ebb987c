"""What an estimator does between epochs: keep its records, lower its learning rate, and stop."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from arraynet.arrays import to_numpy
from arraynet.sklearn.data import Data
from arraynet.training.callbacks import Callback
from arraynet.training.history import History
from arraynet.training.model import Model

if TYPE_CHECKING:
    from arraynet.sklearn.base import BaseMLP

_ADAPTIVE_DIVISOR = 5
_SMALLEST_RATE = 1e-6


class Monitor(Callback):
    """The records live on the estimator, so that they carry on from one call to the next."""

    def __init__(self, estimator: "BaseMLP", rows: int, validation: Data | None) -> None:
        self._estimator, self._rows, self._validation = estimator, rows, validation
        self.converged = False

    def on_start(self, model: Model, history: History) -> None:
        owner = self._estimator
        if not hasattr(owner, "loss_curve_"):
            owner.loss_curve_, owner._stalled_epochs = [], 0
            owner.best_loss_ = owner.validation_scores_ = owner.best_validation_score_ = None
        if self._validation and owner.validation_scores_ is None:
            owner.validation_scores_ = []
        owner.n_iter_ = 0
        if owner.early_stopping:
            owner.best_loss_ = None
            self._best = model.params, model.state

    def on_epoch(self, model: Model, history: History) -> bool:
        owner = self._estimator
        owner.n_iter_ += 1
        owner.t_ += self._rows
        owner.loss_ = history["loss"][-1]
        owner.loss_curve_.append(owner.loss_)
        self._say(f"Iteration {owner.n_iter_}, loss = {owner.loss_:.8f}")
        gain = self._validate(model, self._validation) if self._validation else -math.inf
        if not owner.early_stopping:
            best = math.inf if owner.best_loss_ is None else owner.best_loss_
            gain, owner.best_loss_ = best - owner.loss_, min(best, owner.loss_)
        owner._stalled_epochs = owner._stalled_epochs + 1 if gain < owner.tol else 0
        if owner._schedule == "invscaling":
            rate = owner.learning_rate_init / (owner.t_ + 1) ** owner.power_t
            model.optimizer = replace(model.optimizer, lr=rate)
        if owner._stalled_epochs > owner.n_iter_no_change:
            self.converged = self._gives_up(model)
        return self.converged

    def on_end(self, model: Model, history: History) -> None:
        if self._estimator.early_stopping:
            model.params, model.state = self._best

    def _validate(self, model: Model, data: Data) -> float:
        """Record the validation score, and return its gain over the best one before it."""
        owner = self._estimator
        score = owner._metric(data.y, to_numpy(model.predict(data.x)), sample_weight=data.weights)
        self._say(f"Validation score: {score:f}")
        assert owner.validation_scores_ is not None
        owner.validation_scores_.append(score)
        best = -math.inf if owner.best_validation_score_ is None else owner.best_validation_score_
        if score > best:
            owner.best_validation_score_ = score
            if owner.early_stopping:
                self._best = model.params, model.state
        return float(score - best)

    def _gives_up(self, model: Model) -> bool:
        owner, rate = self._estimator, model.optimizer.lr
        stall = (
            f"{'Validation score' if owner.early_stopping else 'Training loss'} did not improve "
            f"more than tol={owner.tol:f} for {owner.n_iter_no_change} consecutive epochs."
        )
        if owner._schedule != "adaptive":
            self._say(f"{stall} Stopping.")
            return True
        assert isinstance(rate, float)
        if rate <= _SMALLEST_RATE:
            self._say(f"{stall} Learning rate too small. Stopping.")
            return True
        model.optimizer = replace(model.optimizer, lr=rate / _ADAPTIVE_DIVISOR)
        owner._stalled_epochs = 0
        self._say(f"{stall} Setting learning rate to {model.optimizer.lr:f}")
        return False

    def _say(self, message: str) -> None:
        if self._estimator.verbose:
            print(message)
