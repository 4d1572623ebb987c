"""scikit-learn's own estimator checks, and its tools for composing estimators."""

import pickle

import numpy as np
import pytest

from tests.support import assert_same, classification

pytest.importorskip("sklearn")

from scipy.stats import loguniform, uniform
from sklearn.base import clone
from sklearn.model_selection import RandomizedSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import arraynet as an
from arraynet.compiler.cpu.jit import kernel_count
from arraynet.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

QUICK = {"hidden_layer_sizes": (16,), "learning_rate_init": 0.03, "max_iter": 25}


@parametrize_with_checks([MLPClassifier(**QUICK), MLPRegressor(**QUICK)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_cross_validation_of_a_pipeline():
    x, y = classification(rows=150)
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(**QUICK, random_state=0))
    assert cross_val_score(pipeline, 100 * x + 1000, y, cv=3).min() > 0.8


def test_a_parallel_search_equals_a_serial_one():
    x, y = classification(rows=60)
    space = {"alpha": [1e-4, 10.0], "dropout": [0.1, 0.5], "solver": ["adam", an.RMSProp(0.01)]}
    search = RandomizedSearchCV(
        MLPClassifier(**QUICK, random_state=0), space, n_iter=3, cv=2, random_state=0
    )
    serial, parallel = (clone(search).set_params(n_jobs=jobs).fit(x, y) for jobs in (1, 2))
    assert_same(parallel.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"])


def test_a_search_over_numbers_compiles_nothing_after_its_first_candidate():
    x, y = classification(rows=60)
    space = {
        "alpha": loguniform(1e-6, 1),
        "learning_rate_init": loguniform(1e-4, 0.1),
        "dropout": uniform(0.05, 0.5),
    }
    search = RandomizedSearchCV(MLPClassifier(7, max_iter=2), space, n_iter=1, cv=2, random_state=0)
    search.fit(x, y)
    compiled = kernel_count()
    search.set_params(n_iter=8, random_state=1).fit(x, y)
    assert 0 < compiled == kernel_count()


def test_a_pickled_estimator_trains_on_like_the_original():
    x, y = classification()
    original = MLPClassifier(**QUICK, dropout=0.2, batch_norm=True, batch_size=20).fit(x, y)
    original.coefs_[0][0] = 0
    copy = pickle.loads(pickle.dumps(original))
    assert not np.any(copy.coefs_[0][0])
    assert_same(*(estimator.partial_fit(x, y).predict_proba(x) for estimator in (copy, original)))
