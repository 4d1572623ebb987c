"""What the estimators add to scikit-learn's, and the data that they take."""

import numpy as np
import pytest

import arraynet as an
from arraynet.arrays import HOST, Place, to_numpy
from tests.support import assert_close, assert_same, classification, regression

pytest.importorskip("sklearn")

from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning, NotFittedError

from arraynet.sklearn import MLPClassifier, MLPRegressor, lbfgs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = classification(rows=60)
NAMES = np.array(["ant", "bee", "cow"])
SMALL = {"hidden_layer_sizes": 8, "learning_rate_init": 0.03, "max_iter": 5, "random_state": 0}


def classifier(**settings):
    return MLPClassifier(**SMALL | settings)


def regressor(**settings):
    return MLPRegressor(**SMALL | settings)


def assert_same_fit(left, right):
    assert_close(left.model_.params, right.model_.params, 1e-9)


def test_dropout_and_batch_norm_shape_the_model():
    model = classifier(dropout=0.25, batch_norm=True).fit(X, Y).model_
    kinds = [type(layer) for layer in model.net.layers]
    assert kinds == [an.Dense, an.BatchNorm, an.ReLU, an.Dropout, an.Dense]
    assert model.net.layers[3].rate == 0.25


@pytest.mark.parametrize(
    ("solver", "optimizer"),
    [
        ("rmsprop", an.RMSProp(0.03)),
        ("adagrad", an.AdaGrad(0.03, eps=1e-8)),
        (an.Adam(an.CosineDecay(0.03, 30), weight_decay=0.1),) * 2,
    ],
)
def test_other_solvers(solver, optimizer):
    estimator = classifier(solver=solver, max_iter=30).fit(X, Y)
    assert estimator.model_.optimizer == optimizer
    assert estimator.score(X, Y) > 0.8


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_class_weights_multiply_sample_weights(solver):
    weights = np.linspace(1, 2, 60)
    balanced = weights.sum() / (3 * np.bincount(Y, weights))
    for class_weight, table in (({"bee": 9}, np.array([1, 9, 1])), ("balanced", balanced)):
        assert_same_fit(
            classifier(solver=solver, class_weight=class_weight).fit(X, NAMES[Y], weights),
            classifier(solver=solver).fit(X, Y, weights * table[Y]),
        )


def test_class_weights_for_several_labels():
    y = (X[:, :2] > 0).astype(int)
    weighted = classifier(class_weight=[{0: 1, 1: 2}, {0: 3, 1: 1}]).fit(X, y)
    assert_same_fit(weighted, classifier().fit(X, y, (1 + y[:, 0]) * (3 - 2 * y[:, 1])))


def test_early_stopping_restores_the_best_epoch_on_the_given_set():
    x_val, y_val = classification(seed=1)
    weights = np.linspace(0, 1, 40)
    estimator = classifier(early_stopping=True, max_iter=100, n_iter_no_change=3, batch_norm=True)
    estimator.fit(X, NAMES[Y], X_val=x_val, y_val=NAMES[y_val], sample_weight_val=weights)
    scores = estimator.validation_scores_
    assert estimator.n_iter_ == len(scores) == np.argmax(scores) + 5
    assert estimator.t_ == 60 * estimator.n_iter_
    assert estimator.best_loss_ is None
    assert estimator.best_validation_score_ == max(scores)
    assert estimator.score(x_val, NAMES[y_val], weights) == max(scores)
    stopped = classifier(max_iter=int(np.argmax(scores)) + 1, batch_norm=True).fit(X, Y)
    assert_close(estimator.predict_proba(X), stopped.predict_proba(X))


def test_a_validation_set_alone_is_only_scored():
    (x, y), (x_val, y_val) = regression(), regression(seed=1)
    estimator = regressor().fit(x, y, X_val=x_val, y_val=y_val)
    assert estimator.validation_scores_[-1] == estimator.score(x_val, y_val)
    assert_same_fit(estimator, regressor().fit(x, y))


def test_early_stopping_splits_string_labels_like_integers():
    named, numbered = (classifier(early_stopping=True).fit(X, y) for y in (NAMES[Y], Y))
    assert named.t_ == 54 * 5
    assert_same_fit(named, numbered)
    assert list(named.predict(X)) == list(NAMES[numbered.predict(X)])


def test_early_stopping_accepts_a_class_of_one_row():
    assert len(classifier(early_stopping=True).fit(X, [3, *Y[1:]]).classes_) == 4


def test_partial_fit_from_one_row():
    estimator = classifier(class_weight={"ant": 2})
    estimator.partial_fit(X[:1], ["bee"], classes=["cow", "bee", "ant"])
    assert list(estimator.classes_) == list(NAMES)
    assert estimator.predict_proba(X).shape == (60, 3)


def test_partial_fits_add_up_to_a_fit():
    settings = {"dropout": 0.3, "batch_size": 20}
    estimator = classifier(**settings)
    for _ in range(5):
        estimator.partial_fit(X, Y, classes=[0, 1, 2])
    assert_same_fit(estimator, classifier(**settings).fit(X, Y))


def test_warm_start_keeps_the_weights_when_dropout_is_switched_on():
    estimator = classifier(warm_start=True, batch_norm=True).fit(X, Y)
    before = estimator.coefs_
    estimator.set_params(dropout=0.5, learning_rate_init=1e-15).fit(X, Y)
    assert an.Dropout(0.5) in estimator.model_.net.layers
    assert_close(estimator.coefs_[1], before[1])
    with pytest.raises(ValueError, match=r"Dense\(8\).*call for Dense\(9\)"):
        estimator.set_params(hidden_layer_sizes=9).fit(X, Y)


def test_early_stopping_can_be_switched_on_for_a_warm_start():
    estimator = classifier(warm_start=True).fit(X, Y).set_params(early_stopping=True).fit(X, Y)
    assert (len(estimator.loss_curve_), len(estimator.validation_scores_)) == (10, 5)
    assert estimator.best_loss_ is None


def test_partial_fit_follows_a_new_learning_rate():
    estimator = regressor().partial_fit(X, Y).set_params(learning_rate_init=0.5).partial_fit(X, Y)
    assert estimator.model_.optimizer.lr == 0.5


def test_the_model_loads_from_its_file(tmp_path):
    estimator = regressor(loss="poisson").fit(X, Y)
    estimator.model_.save(tmp_path / "model.safetensors")
    assert_same(an.load(tmp_path / "model.safetensors").predict(X), estimator.predict(X))


def test_coefficients_can_be_edited_in_any_way():
    x, y = regression()
    estimator = regressor().fit(x, y)
    coefs = estimator.coefs_
    estimator.predict(x)
    coefs[0][:2] = 0
    estimator.coefs_[1] = np.ones((8, 1))
    estimator.intercepts_ = [np.zeros(8), [3.0]]
    estimator.intercepts_[0] += 1
    assert estimator.coefs_ is coefs
    assert_close(estimator.predict(x), np.maximum(x @ coefs[0] + 1, 0).sum(axis=1) + 3)


def test_coefficients_follow_the_model():
    estimator = classifier().fit(X, Y)
    before = estimator.coefs_[0]
    estimator.model_.fit(X, Y, epochs=1)
    assert_same(estimator.coefs_[0], estimator.model_.params["0.weight"])
    assert not np.array_equal(estimator.coefs_[0], before)


def test_bad_coefficients_are_refused_and_change_nothing():
    assert not hasattr(classifier(), "coefs_")
    with pytest.raises(NotFittedError):
        classifier().coefs_ = []
    estimator = classifier().fit(X, Y)
    before = estimator.predict_proba(X)
    with pytest.raises(ValueError, match="2 arrays"):
        estimator.coefs_ = estimator.coefs_[:1]
    with pytest.raises(ValueError, match="shape"):
        estimator.coefs_ = [np.zeros((5, 8)), np.zeros((8, 4))]
    assert_same(estimator.predict_proba(X), before)
    assert estimator.coefs_[0].any()


@pytest.mark.parametrize("settings", [{"early_stopping": True}, {"solver": "lbfgs"}], ids=str)
def test_sparse_samples_equal_dense_ones(settings):
    x = np.maximum(X, 0)
    assert_same_fit(*(classifier(**settings).fit(a, Y) for a in (sparse.csc_matrix(x), x)))


def test_lbfgs_in_blocks_equals_one_block(monkeypatch):
    weights = np.maximum(np.arange(60.0) - 20, 0)
    whole = classifier(solver="lbfgs", alpha=5).fit(X, Y, weights)
    monkeypatch.setattr(lbfgs, "_MOST_ROWS", 16)
    assert_same_fit(classifier(solver="lbfgs", alpha=5).fit(X, Y, weights), whole)


def test_sparse_labels_give_sparse_predictions():
    y = (X[:, :3] > 0).astype(int)
    predicted = classifier().fit(X, sparse.csr_matrix(y)).predict(X)
    assert_same(predicted.toarray(), classifier().fit(X, y).predict(X))


def test_a_single_class():
    estimator = classifier(max_iter=1).fit(X, ["only"] * 60)
    assert set(estimator.predict(X)) == {"only"}


def test_feature_names():
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcde")).astype("Float64")
    estimator = classifier().fit(frame, Y, X_val=frame, y_val=Y)
    assert list(estimator.feature_names_in_) == list("abcde")
    with pytest.raises(ValueError, match="feature names"):
        estimator.predict(frame[list("edcba")])


@pytest.mark.parametrize("settings", [{"early_stopping": True}, {"solver": "lbfgs"}], ids=str)
@pytest.mark.parametrize("y", [Y, Y % 2, np.eye(3, dtype=int)[Y]], ids=["three", "two", "multi"])
def test_samples_on_a_device_train_there(place, settings, y):
    home = HOST if "cpu" in str(place.device).lower() else place
    x, weights = place.put(X), np.linspace(1, 2, 60)
    expected = classifier(**settings).fit(X, y, weights)
    estimator = classifier(**settings).fit(x, place.put(y), place.put(weights))
    assert Place.of(estimator.model_.params["0.weight"]) == home
    for method in ("predict", "predict_proba", "predict_log_proba"):
        result = getattr(estimator, method)(x)
        assert Place.of(result) == home
        assert_close(result, getattr(expected, method)(X), 1e-8)
    assert estimator.score(x, place.put(y)) == expected.score(X, y)
    assert_close(estimator.coefs_[0], expected.coefs_[0], 1e-8)


def test_strings_and_float32_on_a_device(place):
    x = place.put(X, "float32")
    estimator = classifier(max_iter=30).fit(x, list(NAMES[Y]))
    assert np.mean(estimator.predict(x) == NAMES[Y]) > 0.8
    assert to_numpy(regressor().fit(x, X[:, 0]).predict(x)).dtype == np.float32


def test_warnings():
    with pytest.warns(UserWarning, match="clipped"):
        classifier(batch_size=61).partial_fit(X, Y, classes=[0, 1, 2])
    with pytest.warns(DataConversionWarning, match="column-vector"):
        assert regressor().partial_fit(X, X[:, :1]).predict(X).shape == (60,)
    with pytest.warns(ConvergenceWarning, match="lbfgs failed to converge"):
        classifier(solver="lbfgs", max_fun=2).fit(X, Y)


def test_ctrl_c_leaves_a_fitted_estimator():
    class Interrupting(an.Constant):
        def factor(self, t):
            if t == 2:
                raise KeyboardInterrupt
            return 1.0

    with pytest.warns(UserWarning, match="interrupted"):
        estimator = classifier(solver=an.Adam(Interrupting(0.03))).fit(X, Y)
    assert estimator.n_iter_ == 2
    assert_same_fit(estimator, classifier(max_iter=2).fit(X, Y))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: classifier(hidden_layer_sizes=(4, 0)).fit(X, Y), "must be > 0"),
        (lambda: classifier(dropout=1).fit(X, Y), "'dropout' parameter"),
        (lambda: classifier(dropout=0.1, solver="lbfgs").fit(X, Y), "works in batches"),
        (lambda: classifier().fit(X, Y, X_val=X), "both X_val and y_val"),
        (lambda: classifier().fit(X, Y, X_val=X, y_val=Y + 1), "classes not in"),
        (lambda: classifier().fit(X, Y, X_val=X[:, :2], y_val=Y), "expecting 5 features"),
        (lambda: regressor().fit(X, Y, X_val=X, y_val=X), "y_val has shape"),
        (lambda: regressor().fit(X, Y, X_val=X[:1], y_val=Y[:1]), "too small"),
        (lambda: classifier().fit(X, np.c_[Y, Y]), "Multioutput"),
        (lambda: classifier().fit(X, Y, Y - 1), "Negative"),
        (lambda: classifier(early_stopping=True).fit(X[:9], Y[:9]), "too small"),
        (lambda: classifier().partial_fit(X, Y), "classes must be passed"),
        (lambda: classifier().partial_fit(X, Y, classes=[0, 1]), "classes not in"),
        (lambda: classifier().fit(X, Y).partial_fit(X, Y, classes=[0, 1]), "not the same"),
        (lambda: classifier().fit(X, Y).partial_fit(X, np.eye(3)[Y]), "one label for each row"),
        (lambda: classifier(class_weight="balanced").fit(X, Y).partial_fit(X, Y), "balance each"),
        (lambda: regressor(early_stopping=True).partial_fit(X, Y), "does not support"),
        (lambda: classifier(warm_start=True).fit(X, Y).fit(X, Y % 2), "same classes"),
        (lambda: regressor(loss="poisson").fit(X, Y - 1), "at least 0"),
        (lambda: regressor(loss="poisson", solver="lbfgs").fit(1e5 * X, Y), "scaled"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_failed_fit_leaves_the_earlier_one():
    x, y = regression()
    estimator = regressor().fit(x, y)
    before, curve = estimator.predict(x), list(estimator.loss_curve_)
    with pytest.raises(an.DivergenceError, match="diverged in iteration 2"):
        estimator.set_params(solver="sgd", learning_rate_init=1e6).fit(x[:, :2], y)
    assert_same(estimator.predict(x), before)
    assert estimator.loss_curve_ == curve
