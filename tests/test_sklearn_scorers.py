"""The positive class, and metadata routing, beside `LogisticRegressionCV`."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import accuracy_score, get_scorer, make_scorer, recall_score
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline

from fastsoftmax.sklearn import SoftmaxRegressionCV

from .helpers import make_problem

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
X, CLASSES, *_ = make_problem(np.random.default_rng(0), 200, 4, 3)
Y, WEIGHTS, GROUPS = (CLASSES == 1) * 1, 1.0 + np.arange(200) % 5, np.arange(200) % 9
GRID = {"Cs": [1e-4, 0.03, 10], "use_legacy_attributes": False}


def peer(**options):
    return LogisticRegressionCV(**GRID, **options, solver="newton-cholesky", tol=1e-10)


@pytest.mark.parametrize("names", [[1, 2], ["no", "yes"], [-1, 0]], ids=str)
@pytest.mark.parametrize(
    "scoring",
    ["recall", "f1", "f1_macro", "average_precision", "neg_brier_score", make_scorer(recall_score)],
    ids=str,
)
def test_the_last_of_two_classes_is_the_positive_one(names, scoring):
    y = np.array(names)[Y]
    ours = SoftmaxRegressionCV(**GRID, scoring=scoring).fit(X, y)
    coded = SoftmaxRegressionCV(**GRID, scoring=scoring).fit(X, Y)
    assert_allclose(ours.scores_, coded.scores_)
    assert ours.score(X, y) == pytest.approx(get_scorer(scoring)(coded, X, Y))
    if scoring == "recall":
        assert_allclose(ours.scores_, peer(scoring=scoring).fit(X, y).scores_)


def test_a_scorers_own_positive_class_is_kept():
    named = SoftmaxRegressionCV(**GRID, scoring=make_scorer(recall_score, pos_label=1)).fit(
        X, Y + 1
    )
    assert_allclose(
        named.scores_, SoftmaxRegressionCV(**GRID, scoring="recall").fit(X, 1 - Y).scores_
    )


@pytest.mark.parametrize("request_", [True, False, "importance"])
def test_a_scorer_gets_the_weights_that_it_asks_for(request_):
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(accuracy_score).set_score_request(sample_weight=request_)
        extra = {"importance": WEIGHTS[::-1] ** 3} if request_ == "importance" else {}
        options = {"scoring": scorer, "cv": GroupKFold(3)}
        ours, theirs = (
            make_pipeline(estimator.set_fit_request(sample_weight=True)).fit(
                X, Y, sample_weight=WEIGHTS, groups=GROUPS, **extra
            )[0]
            for estimator in (SoftmaxRegressionCV(**GRID, **options), peer(**options))
        )
        assert_allclose(ours.scores_, theirs.scores_)
        given = {"sample_weight": WEIGHTS} if request_ is True else extra
        assert ours.score(X, Y, **given) == pytest.approx(theirs.score(X, Y, **given))


def test_a_scorer_that_does_not_say_gets_the_fits_weights_with_or_without_routing():
    search = SoftmaxRegressionCV(**GRID, scoring="f1", cv=GroupKFold(3))
    expected = search.fit(X, Y, WEIGHTS, groups=GROUPS).scores_
    with pytest.raises(TypeError, match=r"importance.* only with enable_metadata_routing"):
        search.fit(X, Y, importance=WEIGHTS)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(search.set_fit_request(sample_weight=True, groups=True))
        assert_allclose(
            pipeline.fit(X, Y, sample_weight=WEIGHTS, groups=GROUPS)[0].scores_, expected
        )


@pytest.mark.parametrize(
    "scoring", ["roc_auc_ovo", "f1_macro", "neg_brier_score", get_scorer("neg_log_loss")], ids=str
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_fold_may_lack_a_class(scoring):
    y = np.where(np.arange(200) < 2, 3, CLASSES)
    ours, theirs = SoftmaxRegressionCV(**GRID, scoring=scoring, cv=3), peer(scoring=scoring, cv=3)
    assert_allclose(ours.fit(X, y).scores_, theirs.fit(X, y).scores_, 1e-4)
