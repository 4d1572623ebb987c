"""Data through scikit-learn's checks, except that samples on a device stay there."""

from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np
from scipy.sparse import issparse
from sklearn.model_selection import train_test_split
from sklearn.utils.validation import check_consistent_length, column_or_1d, validate_data

from arraynet.arrays import HOST, Array, Place, take_rows, to_numpy
from arraynet.training.schema import as_samples

_SAMPLES = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}


class Data(NamedTuple):
    """Checked samples wherever they live, with encoded targets and weights in NumPy."""

    x: Array
    y: Array
    weights: Array | None

    @property
    def place(self) -> Place:
        return HOST if issparse(self.x) else Place.of(self.x)

    def placed(self, dtype: str) -> tuple[Array, Array, Array | None]:
        """All three beside the samples, for a model of this dtype."""
        place = self.place
        if place == HOST:
            return self
        y = place.put(self.y, dtype if self.y.dtype.kind == "f" else None)
        return self.x, y, None if self.weights is None else place.put(self.weights, dtype)

    def take(self, rows: Array) -> "Data":
        place = self.place
        with place.active():
            x = take_rows(self.x, place.put(rows), place.xp)
        return Data(x, self.y[rows], None if self.weights is None else self.weights[rows])

    def split(self, fraction: float, seed: int, *, stratify: bool) -> tuple["Data", "Data"]:
        """The rows to train on, and the rows to validate on."""
        count = len(self.y)
        held = int(np.ceil(fraction * count))
        if held < 2:
            raise ValueError(
                "The validation set is too small. Increase 'validation_fraction' or the size of "
                f"your dataset, which has {count} samples."
            )
        if stratify:
            sizes = np.unique_counts(self.y).counts
            stratify = sizes.min() >= 2 and len(sizes) <= min(held, count - held)
        train, dev = train_test_split(
            np.arange(count),
            test_size=held,
            random_state=seed,
            stratify=self.y if stratify else None,
        )
        return self.take(train), self.take(dev)


def on_device(data: Any) -> bool:
    """Whether this is an array outside main memory. The rest become NumPy's, as in scikit-learn."""
    return compat.is_array_api_obj(data) and "cpu" not in str(compat.device(data)).lower()


def on_host(data: Any) -> Any:
    foreign = compat.is_array_api_obj(data) and not isinstance(data, np.ndarray)
    return to_numpy(data) if foreign else data


def checked_samples(estimator: Any, X: Any, *, reset: bool = False) -> Array:
    if on_device(X):
        # The model checks the values, where they are.
        return validate_data(estimator, as_samples(X, "X"), reset=reset, skip_check_array=True)
    return validate_data(estimator, on_host(X), reset=reset, **_SAMPLES)


def checked_pair(estimator: Any, X: Any, y: Any, *, reset: bool, numeric: bool) -> tuple[Any, Any]:
    y, targets = on_host(y), {"multi_output": True, "y_numeric": numeric}
    if on_device(X):
        y = validate_data(estimator, y=y, reset=reset, **targets)
        X = checked_samples(estimator, X, reset=reset)
        check_consistent_length(np.empty(X.shape[0]), y)
    else:
        X, y = validate_data(estimator, on_host(X), y, reset=reset, **_SAMPLES, **targets)
    return X, column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
