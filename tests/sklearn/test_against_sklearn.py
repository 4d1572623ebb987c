"""From equal weights, the estimators must take the very steps that scikit-learn's take."""

import inspect
import warnings

import numpy as np
import pytest

from tests.support import assert_close

theirs = pytest.importorskip("sklearn.neural_network")
ours = pytest.importorskip("arraynet.sklearn")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 4))
WEIGHTS = RANDOM.uniform(0.1, 3, size=40)
TASKS = {
    "binary": ("MLPClassifier", {}, np.where(X[:, 0] > 0, "yes", "no")),
    "multiclass": ("MLPClassifier", {}, 10 * X[:, :3].argmax(axis=1)),
    "multilabel": ("MLPClassifier", {}, (X[:, :3] > 0).astype(int)),
    "regression": ("MLPRegressor", {}, X[:, 0] * X[:, 1]),
    "multioutput": ("MLPRegressor", {}, X[:, :3] ** 2),
    "poisson": ("MLPRegressor", {"loss": "poisson"}, RANDOM.poisson(1.5, size=(40, 2))),
}
SGD = {"solver": "sgd", "learning_rate_init": 0.05, "max_iter": 5, "shuffle": False}


def twins(task, **settings):
    """Our estimator and theirs after one epoch, with the same weights and ready to go on."""
    name, extra, y = TASKS[task]
    settings = {"hidden_layer_sizes": (6, 5), "alpha": 0.3, "random_state": 0} | extra | settings
    pair = [getattr(module, name)(**settings, warm_start=True) for module in (ours, theirs)]
    for estimator in pair:
        epochs = estimator.max_iter
        estimator.set_params(max_iter=1).fit(X, y).set_params(max_iter=epochs)
    for name in ("coefs_", "intercepts_"):
        setattr(pair[0], name, [array.copy() for array in getattr(pair[1], name)])
    if hasattr(pair[1], "loss_curve_"):
        pair[0].best_loss_, pair[0].loss_curve_ = pair[1].best_loss_, list(pair[1].loss_curve_)
    return *pair, y


def assert_twins(actual, expected, tolerance=1e-10):
    for name in ("coefs_", "intercepts_"):
        for left, right in zip(getattr(actual, name), getattr(expected, name), strict=True):
            assert_close(left, right, tolerance)
    for name in ("loss_", "best_loss_", "loss_curve_"):
        assert hasattr(actual, name) == hasattr(expected, name)
        assert_close(getattr(actual, name, 0), getattr(expected, name, 0), tolerance)
    for name in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_", "n_features_in_"):
        assert getattr(actual, name) == getattr(expected, name), name
    for method in ("predict", "predict_proba", "predict_log_proba"):
        if hasattr(expected, method):
            left, right = getattr(actual, method)(X), getattr(expected, method)(X)
            assert left.dtype == right.dtype
            if right.dtype.kind == "f":
                assert_close(left, right, tolerance)
            else:
                np.testing.assert_array_equal(left, right, strict=True)


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_parameters_have_the_same_order_kind_and_default(name):
    actual, expected = (inspect.signature(getattr(m, name)).parameters for m in (ours, theirs))
    shared = [(p.name, p.kind, p.default) for p in actual.values() if p.name in expected]
    assert shared == [(p.name, p.kind, p.default) for p in expected.values()]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("batch_size", "weights"), [("auto", None), (16, None), (16, WEIGHTS)])
def test_sgd(task, batch_size, weights):
    *pair, y = twins(task, **SGD, batch_size=batch_size)
    assert_twins(*(estimator.fit(X, y, weights) for estimator in pair))


@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "tanh", "nesterovs_momentum": False},
        {"activation": "logistic", "momentum": 1},
        {"activation": "identity", "momentum": 0},
        {"hidden_layer_sizes": ()},
        {"learning_rate": "invscaling", "power_t": 0.3},
        {"learning_rate": "adaptive", "tol": 0.02, "n_iter_no_change": 1, "max_iter": 100},
        {"tol": 0.01, "n_iter_no_change": 3, "max_iter": 100},
        # The two add epsilon at different points, which a tiny one hides.
        {"solver": "adam", "epsilon": 1e-20, "beta_1": 0.8, "beta_2": 0.9},
    ],
    ids=str,
)
def test_settings_with_their_messages_and_warnings(settings, capsys):
    *pair, y = twins("multiclass", **SGD | settings)
    reports = []
    for estimator in pair:
        with warnings.catch_warnings(record=True, action="always") as caught:
            estimator.set_params(verbose=True).fit(X, y)
        reports.append((capsys.readouterr().out, [(w.category, str(w.message)) for w in caught]))
    assert reports[0] == reports[1]
    assert_twins(*pair)


@pytest.mark.parametrize("learning_rate", ["constant", "invscaling"])
@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_partial_fit_keeps_the_optimizer_and_follows_alpha(task, learning_rate):
    *pair, y = twins(task, **SGD, learning_rate=learning_rate)
    for estimator in pair:
        estimator.fit(X, y).set_params(warm_start=False).partial_fit(X[:1], y[:1])
        estimator.set_params(alpha=2.0).partial_fit(X, y, WEIGHTS).partial_fit(X, y)
    assert_twins(*pair)


@pytest.mark.parametrize("task", [task for task in TASKS if task != "multioutput"])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_lbfgs(task, weights):
    # With tanh, no trial step reaches the probabilities that scikit-learn clips.
    *pair, y = twins(task, solver="lbfgs", max_iter=8, activation="tanh")
    assert_twins(*(estimator.fit(X, y, weights) for estimator in pair), tolerance=1e-8)


def test_lbfgs_finds_the_ridge_solution_for_several_outputs():
    ridge = pytest.importorskip("sklearn.linear_model").Ridge(alpha=0.3)
    estimator, _, y = twins("multioutput", solver="lbfgs", hidden_layer_sizes=(), tol=1e-8)
    estimator.fit(X, y)
    assert_close(estimator.coefs_[0], ridge.fit(X, y).coef_.T, 1e-4)
    half_mean = np.mean((estimator.predict(X) - y) ** 2) / 2
    assert_close(estimator.loss_, half_mean + 0.3 / 2 * np.sum(estimator.coefs_[0] ** 2) / 40)


@pytest.mark.parametrize("activation", ["relu", "logistic"])
def test_initial_weights_and_biases_have_the_same_range(activation):
    settings = {"activation": activation, "learning_rate_init": 1e-12, "random_state": 0}
    actual, expected = (
        module.MLPRegressor(hidden_layer_sizes=2000, **settings).partial_fit(X, X[:, 0])
        for module in (ours, theirs)
    )
    for name, layer in (("coefs_", 0), ("coefs_", 1), ("intercepts_", 0)):
        left, right = (np.sort(getattr(e, name)[layer], axis=None) for e in (actual, expected))
        assert np.abs(left - right).max() < 0.12 * right[-1]
        np.testing.assert_allclose(left[[0, -1]], right[[0, -1]], rtol=0.01)
