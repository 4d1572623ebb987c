"""The constructor parameters that both estimators share, and the net and optimizer they mean."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval, Options, StrOptions

from arraynet.initializers import GlorotUniform
from arraynet.layers import BatchNorm, Dense, Dropout, Layer, ReLU, Sequential, Sigmoid, Tanh
from arraynet.optimizers import SGD, AdaGrad, Adam, Momentum, Optimizer, RMSProp

_ACTIVATIONS: dict[str, list[Layer]] = {
    "identity": [],
    "logistic": [Sigmoid()],
    "tanh": [Tanh()],
    "relu": [ReLU()],
}
_COUNT = Interval(Integral, 1, None, closed="left")
_POSITIVE = Interval(Real, 0, None, closed="neither")
_NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
_FRACTION = Interval(Real, 0, 1, closed="left")


@dataclass(kw_only=True, repr=False, eq=False)
class Parameters(BaseEstimator):  # type: ignore[misc]
    """A dataclass, so that the long constructor that scikit-learn inspects is written once."""

    solver: str | Optimizer = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: int | float = 10
    max_fun: int = 15000
    dropout: float = 0.0
    batch_norm: bool = False

    if TYPE_CHECKING:
        # Each estimator declares these itself, at their place among its positional parameters.
        hidden_layer_sizes: Any = (100,)
        activation: str = "relu"

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "hidden_layer_sizes": ["array-like", _COUNT],
        "activation": [StrOptions(set(_ACTIVATIONS))],
        "solver": [StrOptions({"lbfgs", "sgd", "adam", "rmsprop", "adagrad"}), Optimizer],
        "alpha": [_NOT_NEGATIVE],
        "batch_size": [StrOptions({"auto"}), _COUNT],
        "learning_rate": [StrOptions({"constant", "invscaling", "adaptive"})],
        "learning_rate_init": [_POSITIVE],
        "power_t": [_NOT_NEGATIVE],
        "max_iter": [_COUNT],
        "shuffle": ["boolean"],
        "random_state": ["random_state"],
        "tol": [_NOT_NEGATIVE],
        "verbose": ["verbose"],
        "warm_start": ["boolean"],
        "momentum": [Interval(Real, 0, 1, closed="both")],
        "nesterovs_momentum": ["boolean"],
        "early_stopping": ["boolean"],
        "validation_fraction": [_FRACTION],
        "beta_1": [_FRACTION],
        "beta_2": [_FRACTION],
        "epsilon": [_POSITIVE],
        "n_iter_no_change": [_COUNT, Options(Real, {np.inf})],
        "max_fun": [_COUNT],
        "dropout": [_FRACTION],
        "batch_norm": ["boolean"],
    }

    def _initializer(self) -> GlorotUniform:
        return GlorotUniform(2 if self.activation == "logistic" else 6)

    def _net(self, outputs: int) -> Sequential:
        sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        if not all(isinstance(size, int) and size > 0 for size in sizes):
            raise ValueError(f"hidden_layer_sizes must be > 0 and whole numbers, got {sizes}.")
        if self.solver == "lbfgs" and (self.dropout or self.batch_norm):
            raise ValueError(
                "dropout and batch_norm need a solver that works in batches, such as 'adam', "
                "not 'lbfgs'."
            )
        after: list[Layer] = [BatchNorm()] if self.batch_norm else []
        after += _ACTIVATIONS[self.activation]
        after += [Dropout(self.dropout)] if self.dropout else []
        init = self._initializer()
        hidden = [layer for size in sizes for layer in (Dense(size, init=init), *after)]
        return Sequential(*hidden, Dense(outputs, init=init))

    def _optimizer(self) -> Optimizer:
        lr = self.learning_rate_init
        match self.solver:
            case Optimizer():
                return self.solver
            case "adam":
                return Adam(lr, self.beta_1, self.beta_2, self.epsilon)
            case "rmsprop":
                return RMSProp(lr, eps=self.epsilon)
            case "adagrad":
                return AdaGrad(lr, eps=self.epsilon)
            case "sgd":
                beta = min(self.momentum, math.nextafter(1, 0))  # Momentum refuses 1 itself
                return Momentum(lr, beta, nesterov=bool(self.nesterovs_momentum))
        return SGD(lr)  # L-BFGS never uses it, but a model must have one

    @property
    def _schedule(self) -> str:
        return self.learning_rate if self.solver == "sgd" else "constant"
