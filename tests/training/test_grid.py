"""The automatic grid of `C`, one validation split, the one-standard-error rule, and the edges."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_wine

import fastsoftmax as fs

from ..helpers import floored_log_loss, make_problem

X, Y, *_ = make_problem(np.random.default_rng(0), 150, 30, 3)
OFFSET = np.random.default_rng(1).normal(size=(150, 3))


@pytest.mark.parametrize("y", [Y, Y > 0], ids=["three", "two"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0.3, "class_weight": "balanced"},
        {"fit_intercept": False, "sample_weight": np.arange(150) % 4},
        {"penalty_factor": np.arange(30) % 3},
    ],
    ids=lambda options: " ".join(options),
)
def test_an_l1_grid_starts_at_the_last_model_that_is_zero(y, options):
    options = {"l1_ratio": 1, "offset": OFFSET[:, : y.max() + 1] * bool(options)} | options
    path, held = fs.fit_path(X + 2, y, 5, **options), options.get("penalty_factor", np.ones(30)) > 0
    assert not path[0].coef[:, held].any()
    assert fs.fit(X + 2, y, C=1.001 * path[0].C, **options).coef[:, held].any()
    steps = np.diff(np.log([model.C for model in path]))
    assert_allclose(steps, abs(steps[0]))


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_grid_spans_from_nothing_to_no_penalty_at_any_scale(l1_ratio):
    rows = X[:, :4] * [1, 100, 0.01, 1] + [0, 1e6, 0, 0]
    p = [model.predict_proba(rows) for model in fs.fit_path(rows, Y, l1_ratio=l1_ratio)]
    assert len(p) == 20
    assert_allclose(p[0] - np.bincount(Y) / 150, 0, atol=0.03)
    assert_allclose(p[-1], fs.fit(rows, Y, C=np.inf).predict_proba(rows), atol=0.01)
    for scale in 1e-6, 1e5:
        path = fs.fit_path(scale * rows, Y, l1_ratio=l1_ratio)
        assert_allclose([model.predict_proba(scale * rows) for model in path], p, atol=1e-5)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_every_storage_has_the_same_grid_and_choice(l1_ratio):
    rows = np.c_[np.maximum(X[:, :8], 0), np.ones(150), np.zeros(150)]
    expected = fs.fit_cv(rows, Y, 6, folds=2, l1_ratio=l1_ratio)
    for form in scipy.sparse.csr_array(rows), da.from_array(rows, (100, -1)):
        result = fs.fit_cv(form, Y, 6, folds=2, l1_ratio=l1_ratio)
        assert_allclose([*result.Cs, result.model.C], [*expected.Cs, expected.model.C])


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer, lambda **_: (X, Y)])
def test_the_search_stops_early_and_is_as_good_as_a_fine_grid(load):
    X, y = load(return_X_y=True)
    result, fine = fs.fit_cv(X, y), fs.fit_cv(X, y, np.geomspace(1e-4, 1e5, 46))
    assert result.scores.shape == (5, len(result.Cs))
    assert result.Cs[-1] < 1e5
    assert result.scores.mean(axis=0).min() < 1.03 * fine.scores.mean(axis=0).min()
    assert_allclose(result.scores, fs.fit_cv(X, y, result.Cs).scores, 1e-3)
    assert_allclose(
        result.model.predict_proba(X), fs.fit(X, y, C=result.model.C).predict_proba(X), atol=1e-5
    )


def test_loud_noise_does_not_stop_the_search_before_a_quiet_signal(rng):
    y = np.arange(200) % 2
    rows = np.c_[1e4 * rng.normal(size=(200, 20)), y + rng.normal(size=200) / 2]
    assert fs.fit_cv(rows, y).model.score(rows, y) > 0.8


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_path_goes_on_to_a_signal_that_is_far_quieter_than_the_noise(rng, l1_ratio):
    y = np.arange(200) % 2
    rows = np.c_[1e17 * rng.random(200), y + rng.normal(size=200) / 2]
    assert fs.fit_path(rows, y, 3, l1_ratio=l1_ratio)[-1].score(rows, y) > 0.8


def test_a_count_sets_the_fineness():
    for count in 10, 20, 50:
        steps = np.sort(np.diff(np.log10(fs.fit_cv(X, Y, count).Cs)))
        assert_allclose(steps[:3], np.array([5, 5, 10]) / count)  # One step has been halved.


def test_level_decades_are_skipped_when_one_fit_proves_that_they_hold_nothing(rng):
    rows, tried = rng.normal(size=(3000, 3)), set()
    y = rows[:, 0] + rng.logistic(size=3000) > 0
    fs.fit_cv(rows, y, callback=lambda model: tried.add(model.C))
    assert 0.1 < max(tried) < 1e4


def test_features_that_say_nothing(rng):
    for rows in np.ones((40, 2)), np.tile([[0.0], [0], [1], [1]], (10, 1)):
        for l1_ratio in 0, 1:
            model = fs.fit_cv(rows, np.arange(40) % 2, l1_ratio=l1_ratio).model
            assert_allclose(model.predict_proba(rows), 0.5)


def test_one_validation_split():
    held_out, Cs = np.arange(150) % 3 == 0, [1e-3, 0.05, 3]
    result = fs.fit_cv(X, Y, Cs, validation=held_out)
    models = [fs.fit(X[~held_out], Y[~held_out], C=C) for C in Cs]
    expected = [floored_log_loss(Y[held_out], m.predict_proba(X[held_out])) for m in models]
    assert_allclose(result.scores, [expected], 1e-5)
    assert_allclose(result.model.coef, fs.fit(X, Y, C=0.05).coef, atol=1e-6)
    lazy = fs.fit_cv(
        da.from_array(X, (100, -1)), Y, Cs[1:2], validation=da.from_array(held_out, 60)
    )
    assert_allclose(lazy.scores, result.scores[:, 1:2], 1e-5)
    assert 0.01 < fs.fit_cv(X, Y, validation=held_out).model.C < 1


@pytest.mark.parametrize("scoring", ["log_loss", "accuracy"])
def test_the_one_standard_error_rule(scoring):
    Cs = np.geomspace(10, 1e-3, 17)
    model, tried, scores = fs.fit_cv(X, Y, Cs, rule="1se", scoring=scoring)
    assert_array_equal(tried, Cs)
    losses = scores if scoring == "log_loss" else 1 - scores
    best = losses.mean(axis=0).argmin()
    within = losses.mean(axis=0) <= losses[:, best].mean() + scipy.stats.sem(losses[:, best])
    assert Cs[within].min() == model.C < Cs[best]
    assert_allclose(model.coef, fs.fit(X, Y, C=model.C).coef, atol=1e-6)


def test_an_edge_warns_only_while_the_scores_improve():
    for Cs, which in ([1e-3, 1e-4, 1e-2], "largest"), ([1, 10, 100], "smallest"):
        with pytest.warns(fs.DataWarning, match=f"is the {which} of the grid"):
            fs.fit_cv(X, Y, Cs)
        fs.fit_cv(X, Y, Cs[:2])
    assert fs.fit_cv(X, Y[::-1], [1e-9, 1e-8, 1]).model.C < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": 0}, "Cs must be at least 1"),
        ({"rule": "min"}, "rule must be one of"),
        ({"validation": Y > 1, "rule": "1se"}, "needs two folds or more"),
        ({"validation": Y > 1, "folds": 3}, "pass only one of them"),
        ({"validation": Y > 5}, "validation must be True for the rows to score"),
        ({"validation": Y}, "validation must be True"),
        ({"validation": [True, False]}, "150 rows, but validation has 2"),
        ({"validation": Y > 1}, "holds every row of the class 2"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fs.fit_cv(X, Y, **options)
