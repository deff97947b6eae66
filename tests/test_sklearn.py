"""The scikit-learn estimator."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastsoftmax as fs
from fastsoftmax.sklearn import SoftmaxRegression

X, Y = load_iris(return_X_y=True)


@parametrize_with_checks([SoftmaxRegression(), SoftmaxRegression(l1_ratio=0.5)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("y", [Y, Y == 1])
def test_it_is_logistic_regression(y):
    options = {"C": 0.5, "class_weight": "balanced"}
    ours = SoftmaxRegression(**options).fit(X, y)
    theirs = LogisticRegression(solver="newton-cg", tol=1e-12, **options).fit(X, y)
    for read in (
        lambda e: e.coef_,
        lambda e: e.intercept_,
        lambda e: e.decision_function(X),
        lambda e: e.predict_log_proba(X),
    ):
        assert read(ours).shape == read(theirs).shape
        assert_allclose(read(ours), read(theirs), atol=1e-5)
    assert SoftmaxRegression(warm_start=True).fit(X, y).fit(X, y).n_iter_ <= 2


def test_it_works_in_pipelines_searches_and_calibration():
    pipeline = make_pipeline(StandardScaler(), SoftmaxRegression())
    search = GridSearchCV(pipeline, {"softmaxregression__C": [1e-4, 10]}, n_jobs=2).fit(X, Y)
    assert search.best_params_ == {"softmaxregression__C": 10}
    assert CalibratedClassifierCV(SoftmaxRegression()).fit(X, Y).score(X, Y) > 0.85


def test_predictions_follow_assigned_coefficients():
    estimator = SoftmaxRegression().fit(X, Y == 1)
    estimator.coef_, estimator.intercept_ = np.zeros((1, 4)), np.log([3])
    assert_allclose(estimator.predict_proba(X[:1]), [[0.25, 0.75]])


@pytest.mark.parametrize("category", [ConvergenceWarning, fs.ConvergenceWarning])
def test_either_filter_catches_its_warning(category):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", category)
        with pytest.raises(category):
            SoftmaxRegression(max_iter=1).fit(X, Y)
