"""Drop-ins for scikit-learn's multi-layer perceptrons. They need `arraynet[sklearn]`."""

from arraynet.sklearn.classifier import MLPClassifier
from arraynet.sklearn.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
