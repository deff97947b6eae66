"""The scikit-learn estimators, beside the ones that they replace."""

import copy
import functools
import pickle
import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris, load_wine
from sklearn.ensemble import BaggingClassifier, StackingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastsoftmax as fs
from fastsoftmax.sklearn import SoftmaxRegression, SoftmaxRegressionCV

from .helpers import peak_bytes

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:sklearn")

X, Y = load_iris(return_X_y=True)
WINE, GRAPE = scale(load_wine().data), load_wine().target
EXACT = {"solver": "newton-cg", "tol": 1e-10}
EXACT_L1 = {"solver": "saga", "tol": 1e-8, "max_iter": 10_000, "random_state": 0}


@parametrize_with_checks(
    [SoftmaxRegression(), SoftmaxRegression(l1_ratio=1), SoftmaxRegressionCV(Cs=3, cv=3)]
)
@pytest.mark.filterwarnings("ignore:The least populated class")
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


def test_it_works_in_pipelines_and_searches():
    pipeline = make_pipeline(StandardScaler(), SoftmaxRegression())
    search = GridSearchCV(pipeline, {"softmaxregression__C": [1e-4, 10]}).fit(X, Y)
    assert search.best_params_ == {"softmaxregression__C": 10}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(SoftmaxRegression, LogisticRegression), (SoftmaxRegressionCV, LogisticRegressionCV)],
)
def test_it_takes_every_argument(ours, theirs):
    arguments = theirs(max_iter=1000).get_params()
    assert ours(**arguments).fit(WINE, GRAPE).get_params() == arguments


@pytest.mark.parametrize(
    "wrap",
    [
        CalibratedClassifierCV,
        OneVsRestClassifier,
        lambda e: RFE(e, n_features_to_select=4),
        lambda e: BaggingClassifier(e, 4, max_features=0.5, random_state=0),
        lambda e: StackingClassifier([("first", e)], final_estimator=clone(e), cv=3),
    ],
)
def test_it_is_logistic_regression_inside_other_estimators(wrap):
    ours, theirs = (
        wrap(e(**EXACT)).fit(WINE, GRAPE) for e in (SoftmaxRegression, LogisticRegression)
    )
    assert_allclose(ours.predict_proba(WINE), theirs.predict_proba(WINE), atol=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"l1_ratio": 1}, {"penalty": "l1", "l1_ratio": 1}, {"l1_ratio": 0.5}], ids=str
)
def test_select_from_model_keeps_the_same_features(options):
    ours, theirs = (
        SelectFromModel(kind(C=0.3, **EXACT_L1, **options)).fit(WINE, GRAPE)
        for kind in (SoftmaxRegression, LogisticRegression)
    )
    assert_array_equal(ours.get_support(), theirs.get_support())
    assert ours.threshold_ == pytest.approx(theirs.threshold_, 1e-4)


def test_an_l1_ratio_of_1_does_not_stick_as_a_penalty():
    estimator = clone(SoftmaxRegression(C=0.1, l1_ratio=1).fit(X, Y))
    assert pickle.loads(pickle.dumps(estimator)).set_params(l1_ratio=0).fit(X, Y).coef_.all()
    search = SoftmaxRegressionCV(Cs=[0.3], l1_ratios=[1], cv=2)
    selector = SelectFromModel(search).fit(WINE, GRAPE)
    assert_array_equal(selector.get_support(), selector.estimator_.coef_.any(axis=0))


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "l1"},
        {"penalty": "l2", "l1_ratio": 0.5},
        {"penalty": "l2", "l1_ratio": 1},
        {"penalty": "elasticnet", "l1_ratio": 0.3},
        {"penalty": None, "C": 0.1},
        {"l1_ratio": None},
    ],
    ids=str,
)
def test_penalty_means_what_it_means_there_with_the_same_warnings(options):
    coefs, complaints = [], []
    for kind in SoftmaxRegression, LogisticRegression:
        with warnings.catch_warnings(record=True, action="always") as caught:
            coefs.append(kind(**EXACT_L1, **options).fit(WINE[:, 1:4], GRAPE).coef_)
        complaints.append([str(w.message)[:45] for w in caught if w.category is UserWarning])
    assert_allclose(*coefs, atol=1e-4)
    assert complaints[0] == complaints[1]


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SoftmaxRegression("elasticnet", l1_ratio=None), "l1_ratio must be specified"),
        (SoftmaxRegression("l3"), "penalty must be one of"),
        (SoftmaxRegressionCV(penalty="elasticnet"), "l1_ratios must be a list"),
        (SoftmaxRegressionCV(l1_ratios=[0, 2]), r"l1_ratios\[1\] must be between"),
        (SoftmaxRegressionCV(Cs=0), "Cs must be at least 1"),
        (SoftmaxRegressionCV(cv=iter([])), "cv gave no folds"),
        (SoftmaxRegressionCV(scoring="best"), "scoring"),
    ],
)
def test_bad_arguments_are_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, Y)


def test_everything_follows_assigned_coefficients():
    estimator = SoftmaxRegression(C=3).fit(X, Y == 1)
    assert estimator.model_ is estimator.model_
    assert estimator.model_.converged
    estimator.coef_, estimator.intercept_ = np.zeros((1, 4)), np.log([3])
    for each in estimator, estimator.model_, estimator.to_sklearn():
        assert_allclose(each.predict_proba(X[:1]), [[0.25, 0.75]])
    assert (estimator.model_.converged, estimator.model_.C) == (False, 3)

    fitted, blank = LogisticRegression(**EXACT).fit(X, Y), SoftmaxRegression(warm_start=True)
    blank.coef_, blank.intercept_, blank.classes_ = fitted.coef_.tolist(), 0.0, [0, 1, 2]
    assert_allclose(blank.decision_function(X), X @ fitted.coef_.T)
    blank.intercept_ = fitted.intercept_
    assert blank.fit(X, Y).n_iter_ <= 2


def test_a_warm_start_needs_no_assigned_classes():
    fitted, blank = SoftmaxRegression().fit(X, Y), SoftmaxRegression(warm_start=True)
    blank.coef_, blank.intercept_ = fitted.coef_, fitted.intercept_
    assert blank.fit(X, Y + 1).n_iter_ <= 2


@pytest.mark.parametrize("y", [Y, Y == 2])
def test_sparsify_keeps_the_answers_in_less_space(y):
    wide = scipy.sparse.hstack([X, scipy.sparse.csr_array((150, 3000))], format="csr")
    estimator = SoftmaxRegression(l1_ratio=1, C=0.1).fit(wide, y)
    p, size = estimator.predict_proba(wide), len(pickle.dumps(estimator))
    assert scipy.sparse.issparse(estimator.sparsify().coef_)
    assert len(pickle.dumps(estimator)) < size / 10
    assert estimator.model_.converged
    for each in estimator, estimator.model_, estimator.densify():
        assert_allclose(each.predict_proba(wide), p)
    assert type(estimator.coef_) is np.ndarray


@pytest.mark.parametrize("y", [Y, np.where(Y == 1, "yes", "no")])
def test_it_runs_in_onnx_runtime(y):
    import onnxruntime
    from skl2onnx import to_onnx

    estimator, rows = SoftmaxRegression().fit(X, y), X.astype(np.float32)
    exported = to_onnx(estimator.to_sklearn(), rows, options={"zipmap": False})
    labels, p = onnxruntime.InferenceSession(exported.SerializeToString()).run(None, {"X": rows})
    assert_array_equal(labels, estimator.predict(X))
    assert_allclose(p, estimator.predict_proba(X), atol=1e-5)


def test_frames_and_labels_that_scikit_learn_would_misread():
    frame = pd.get_dummies(pd.Series(np.arange(4000) % 1000), sparse=True).add_prefix("is ")
    frame, y = frame.assign(dense=np.arange(4000) % 7), np.arange(4000) % 2
    estimator = SoftmaxRegression().fit(frame, y)
    assert estimator.feature_names_in_[-1] == "dense"
    assert peak_bytes(lambda: estimator.predict(frame)) < 4000 * 1000
    with pytest.raises(ValueError, match=r"y\[1\]"):
        estimator.fit(X[:3], pyarrow.array(["a", None, "b"]).dictionary_encode())
    for frame in polars.DataFrame({"embedding": X}), pd.DataFrame({"embedding": list(X)}):
        with pytest.raises(ValueError, match="holds vectors"):
            estimator.fit(frame, Y)


def test_verbose_shows_a_bar(capsys):
    SoftmaxRegression(verbose=1).fit(X, Y)
    assert "Fitting" in capsys.readouterr().err


@pytest.mark.parametrize("y", [GRAPE, np.where(GRAPE == 1, "yes", "no")], ids=["three", "two"])
@pytest.mark.parametrize(
    "options",
    [
        EXACT,
        EXACT | {"scoring": "neg_log_loss", "class_weight": "balanced", "refit": False},
        EXACT
        | {"scoring": "balanced_accuracy", "cv": ShuffleSplit(2, train_size=0.4, random_state=0)},
        EXACT | {"use_legacy_attributes": False, "fit_intercept": False},
        EXACT_L1 | {"l1_ratios": [0.2, 0.8], "scoring": "neg_log_loss"},
        EXACT_L1 | {"l1_ratios": [0.2, 0.8], "use_legacy_attributes": False},
    ],
)
def test_the_search_is_logistic_regression_cv(y, options):
    weights = 1 + np.arange(len(y)) % 2 if options["solver"] != "saga" else None
    ours, theirs = (
        kind(**{"Cs": [0.03, 0.1, 1], "cv": 4} | options).fit(WINE, y, weights)
        for kind in (SoftmaxRegressionCV, LogisticRegressionCV)
    )
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert ours.score(WINE, y) == pytest.approx(theirs.score(WINE, y), 1e-3)
    names = ["C_", "Cs_", "coef_", "intercept_", "scores_", "coefs_paths_"]
    for name in names + ["l1_ratio_", "l1_ratios_"] * ("l1_ratios" in options):
        a, b = getattr(ours, name), getattr(theirs, name)
        if isinstance(b, dict):
            assert list(a) == list(b)
            a, b = list(a.values()), list(b.values())
        assert np.shape(a) == np.shape(b)
        assert_allclose(a, b, atol=2e-3, err_msg=name)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "neg_brier_score"])
def test_held_out_rows_may_lack_a_class(scoring):
    ours, theirs = (
        kind(Cs=[1], cv=KFold(5), scoring=scoring, **EXACT).fit(X, Y).scores_[0]
        for kind in (SoftmaxRegressionCV, LogisticRegressionCV)
    )
    assert_allclose(ours, theirs, 1e-4)


def test_groups_reach_the_splitter():
    groups = np.arange(150) % 3
    search = SoftmaxRegressionCV(Cs=[1], cv=GroupKFold(3), scoring="neg_log_loss")
    scores = search.fit(X, Y, groups=groups).scores_[0]
    assert_allclose(np.sort(-scores, axis=0), np.sort(fs.fit_cv(X, Y, [1], folds=groups).scores, 0))


def test_dask_input_stays_paired_with_its_labels():
    table = load_iris(as_frame=True).frame
    frame = dd.from_pandas(table, 2).shuffle("petal width (cm)")
    rows, y = frame.drop(columns="target"), frame.target
    ours, expected = SoftmaxRegression().fit(rows, y), SoftmaxRegression().fit(X, Y)
    assert_allclose(ours.predict_proba(table.iloc[:, :4]), expected.predict_proba(X), atol=1e-6)
    assert ours.score(rows, y, y + 1) == pytest.approx(expected.score(X, Y, Y + 1))

    search, blocks = (
        SoftmaxRegressionCV(Cs=2, cv=2, scoring="neg_log_loss"),
        da.from_array(X, (80, 4)),
    )
    ours, expected = clone(search).fit(blocks, Y), search.fit(X, Y)
    assert_allclose(ours.scores_[0], expected.scores_[0], 1e-4)
    assert ours.score(blocks, Y) == pytest.approx(expected.score(X, Y), 1e-4)
    assert_array_equal(ours.predict(blocks), expected.predict(X))


@pytest.mark.parametrize("category", [ConvergenceWarning, fs.ConvergenceWarning])
def test_either_filter_catches_its_warning(category):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", category)
        with pytest.raises(category):
            SoftmaxRegression(max_iter=1).fit(X, Y)


@pytest.mark.parametrize("n_classes", [2, 20])
def test_one_sparse_row_makes_no_copy_of_the_coefficients(rng, n_classes):
    X = scipy.sparse.random_array((200, 100_000), density=1e-4, rng=rng, format="csr")
    estimator, row = SoftmaxRegression().fit(X, np.arange(200) % n_classes), X[[7]]
    size, expected = estimator.coef_.nbytes, estimator.predict_proba(X.toarray()[7:8])
    for each in estimator, estimator.to_sklearn(), copy.deepcopy(estimator).sparsify():
        assert_allclose(each.predict_proba(row), expected)
        # Picking columns of a sparsified `coef_` takes SciPy an index for each feature.
        assert peak_bytes(functools.partial(each.predict_proba, row)) < 0.6 * size


@pytest.mark.parametrize(
    ("Cs", "error", "message"), [(10.0, TypeError, "Cs must be a list"), ([], ValueError, "empty")]
)
def test_a_bad_grid_is_refused_as_in_fit_cv(Cs, error, message):
    with pytest.raises(error, match=message):
        SoftmaxRegressionCV(Cs=Cs).fit(WINE, np.arange(len(WINE)) % 3)
