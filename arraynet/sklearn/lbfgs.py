"""Full-batch training by SciPy's L-BFGS-B, on the model's own gradients."""

import math
import warnings
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from arraynet.arrays import Array, Arrays, to_numpy
from arraynet.losses import Loss
from arraynet.objectives import BatchObjective
from arraynet.sklearn.data import Data
from arraynet.sklearn.models import dtype_of
from arraynet.training.fitting import DivergenceError
from arraynet.training.model import Model
from arraynet.training.sparse import block_rows

_MOST_ROWS = 8192


class _Objective:
    """The objective over all rows, in blocks so that its memory is bounded."""

    def __init__(self, model: Model, data: Data, loss: Loss) -> None:
        self._place, self._dtype = data.place, dtype_of(model)
        self._shapes = {name: tuple(param.shape) for name, param in model.params.items()}
        self._x, self._y, self._weights = data.placed(self._dtype)
        count, size = len(data.y), min(_MOST_ROWS, block_rows(data.x.shape[1]))
        weights = np.ones(count) if data.weights is None else data.weights
        blocks = [slice(start, min(start + size, count)) for start in range(0, count, size)]
        total = float(weights.sum())
        shares = [(rows, float(weights[rows].sum()) / total) for rows in blocks]
        self._blocks = [(rows, share) for rows, share in shares if share]
        snapshot = model.snapshot()
        # Every block adds the L2 term.
        recipe = replace(snapshot.recipe, loss=loss, l2=snapshot.recipe.l2 / len(self._blocks))
        self._model = Model.from_snapshot(snapshot._replace(recipe=recipe))

    def pack(self, arrays: Arrays) -> Array:
        return np.concat([to_numpy(arrays[name]).ravel() for name in self._shapes], dtype=float)

    def unpack(self, vector: Array) -> Arrays:
        ends = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
        parts = zip(self._shapes.items(), np.split(vector, ends[:-1]), strict=True)
        return {
            name: self._place.put(part.reshape(shape), self._dtype) for (name, shape), part in parts
        }

    def __call__(self, vector: Array) -> tuple[float, Array]:
        too_far = math.inf, np.full_like(vector, np.nan)
        if not (np.abs(vector) <= np.finfo(self._dtype).max).all():
            return too_far
        self._model.params = self.unpack(vector)
        value, gradient = 0.0, np.zeros_like(vector)
        for rows, share in self._blocks:
            weights = None if self._weights is None else self._weights[rows]
            try:
                loss, grads = self._model.gradients(
                    self._x[rows, ...], self._y[rows, ...], sample_weight=weights
                )
            except DivergenceError:
                return too_far
            value += share * loss
            gradient += share * self.pack(grads)
        return value, gradient


def fit_lbfgs(
    model: Model, data: Data, *, max_iter: int, max_fun: int, tol: float
) -> tuple[int, float]:
    """Train the model, and return the number of iterations and the final loss."""
    assert isinstance(model.loss, BatchObjective)
    # The line search needs the very value that the gradient belongs to.
    objective = _Objective(model, data, replace(model.loss, report_scale=1.0))
    result = minimize(
        objective,
        objective.pack(dict(model.params)),
        method="L-BFGS-B",
        jac=True,
        options={"maxiter": max_iter, "maxfun": max_fun, "gtol": tol},
    )
    loss, _ = _Objective(model, data, model.loss)(result.x)
    if not math.isfinite(loss):
        raise DivergenceError(
            f"The loss is {loss}. The input data may contain large values and need to be scaled."
        )
    model.params = objective.unpack(result.x)
    iterations = min(int(result.nit), max_iter)
    if not result.success:
        warnings.warn(
            f"lbfgs failed to converge after {iterations} iteration(s) (status={result.status}):\n"
            f"{result.message}\n\nRaise max_iter or max_fun, or scale the data.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return iterations, loss
