"""Sampling weights, clusters and Wald tests: against R and statsmodels, and by simulation."""

from math import inf

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.special
from numpy.testing import assert_allclose
from statsmodels.discrete.discrete_model import MNLogit

import fastsoftmax as fs

from ..helpers import DATA

ANES = pd.read_csv(DATA / "anes96.csv")
X, Y, ROWS = ANES[["selfLR", "age", "educ"]], ANES["PID"], np.arange(944)
WEIGHTS, GROUPS = 500 + 37.5 * (ROWS % 29), ROWS % 41
# From survey 4.5: the standard errors, and the Wald statistic of age and educ.
R_SURVEY = [
    ({}, [0.086874694489, 0.005476696532, 0.055515149153, 0.584776349857], 24.66245925),
    (
        {"cluster": GROUPS},
        [0.071566120408, 0.005911591183, 0.0460025168, 0.492436578959],
        36.25336093,
    ),
]


def sampled(X, y, weights, **options):
    model = fs.fit(X, y, C=inf, sample_weight=weights)
    return fs.summarize(model, X, y, sample_weight=weights, weights="sampling", **options)


def test_it_agrees_with_the_survey_package_of_r():
    """The numbers are what `tests/files/anes96.R` prints."""
    for options, errors, statistic in R_SURVEY:
        summary = sampled(X, Y > 3, WEIGHTS, **options)
        assert_allclose(summary.to_frame().se, errors, 1e-6)
        assert_allclose(summary.wald_test(["age", "educ"])[:2], [statistic, 2], 1e-6)


@pytest.mark.parametrize("y", [Y, np.eye(7)[Y] + np.eye(7)[ROWS % 7] / 2], ids=["labels", "shares"])
def test_each_row_is_a_cluster_and_the_scale_of_the_weights_is_nothing(y):
    weights = WEIGHTS * (ROWS % 10 > 0)
    summary, clustered = sampled(X, y, weights), sampled(X, y, weights / 1e7, cluster=ROWS)
    assert_allclose(summary.to_frame(), clustered.to_frame(), 1e-6)
    assert summary.n_samples == clustered.n_samples == np.count_nonzero(weights)
    assert np.isnan([summary.aic, summary.bic, summary.lr_test.p]).all()
    assert "Wald chi2(18)" in str(summary)
    assert "AIC" not in str(summary)
    model, blocks = (
        fs.fit(X.to_numpy(), y, C=inf, sample_weight=weights),
        da.from_array(X.to_numpy(), (400, -1)),
    )
    in_parts = fs.summarize(model, blocks, np.asarray(y), sample_weight=weights, weights="sampling")
    assert_allclose(in_parts.to_frame(), summary.to_frame(), 1e-6)


@pytest.mark.parametrize("features", [None, "age", ["educ", "selfLR", "educ"], ["intercept"]])
def test_wald_tests_agree_with_statsmodels(features):
    fitted = MNLogit(Y, X.assign(intercept=1.0)).fit(disp=0, tol=1e-12)
    chosen = np.tile(np.isin([*X, "intercept"], features or list(X)), 6)
    theta, covariance = fitted.params.to_numpy().T.ravel()[chosen], np.asarray(fitted.cov_params())
    statistic = theta @ np.linalg.solve(covariance[chosen][:, chosen], theta)
    expected = statistic, chosen.sum(), scipy.special.chdtrc(chosen.sum(), statistic)
    for reference in 0, 4:
        summary = fs.summarize(fs.fit(X, Y, C=inf), X, Y, reference=reference)
        assert_allclose(summary.wald_test(features), expected, 1e-5)
    with pytest.raises(ValueError, match=r"features has \['sex'\]"):
        summary.wald_test(["age", "sex"])


def test_the_printed_test_leaves_out_a_constant_among_the_columns():
    dummies = pd.get_dummies(ANES.educ > 4, dtype=float).add_prefix("college ")
    notes = []
    for rows, fit_intercept in (X.join(dummies), False), (X.join(dummies.iloc[:, 1]), True):
        model = fs.fit(rows, Y, C=inf, fit_intercept=fit_intercept)
        summary = fs.summarize(model, rows, Y, robust=True)
        notes.append(str(summary).splitlines()[-2])
        assert notes[-1].endswith("({1}) {0:.2f}, p {2:.3g}".format(*summary.wald_test()))
    assert notes[0] == notes[1]


@pytest.mark.parametrize("is_clustered", [False, True])
def test_intervals_cover_and_tests_keep_their_level(rng, is_clustered):
    """People are drawn with chances that depend on their class. The second feature is noise."""
    truth, n_runs, covered, rejected, naive = (
        np.array([[0.8, 0, -0.3], [-0.5, 0, 0.2]]),
        400,
        [],
        [],
        [],
    )
    for _ in range(n_runs):
        groups = np.arange(2400) // (12 if is_clustered else 1)
        rows, luck = rng.normal(size=(2400, 2))[groups], rng.gumbel(size=(2400, 3))
        luck = np.where(rng.random((2400, 1)) < 0.7, luck[groups], rng.gumbel(size=(2400, 3)))
        y = (np.c_[np.zeros(2400), rows @ truth[:, :2].T + truth[:, 2]] + luck).argmax(axis=1)
        chances = np.where(y == 1, 0.15, 0.5) * np.where(rows[:, 0] > 0, 1, 0.5)
        kept = rng.random(2400) < chances
        arguments = rows[kept], y[kept], 1000 / chances[kept]
        summary = sampled(*arguments, cluster=groups[kept] if is_clustered else None)
        table = summary.to_frame()
        covered.append((table.lower < truth.ravel()) & (truth.ravel() < table.upper))
        rejected.append(summary.wald_test("x1").p < 0.05)
        naive.append(sampled(*arguments).wald_test("x1").p < 0.05 if is_clustered else 1)
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.035)
    assert_allclose(np.mean(rejected), 0.05, atol=0.035)
    assert np.mean(naive) > 0.12


def test_clustered_noise_with_large_weights_is_not_significant(rng):
    noise = rng.normal(size=(944, 2))
    model = fs.fit(noise, Y % 4, C=inf, sample_weight=WEIGHTS)
    options = {"sample_weight": WEIGHTS, "cluster": ROWS, "weights": "frequency"}
    summary = fs.summarize(model, noise, Y % 4, **options)
    assert summary.wald_test().p > 0.05
    assert np.isnan(summary.lr_test.p)
    assert (
        str(summary)
        .splitlines()[-2]
        .endswith(f"Wald chi2(6) {summary.wald_test()[0]:.2f}, p {summary.wald_test().p:.3g}")
    )


@pytest.mark.parametrize("tol", [1e-6, 1e-3])
def test_dummies_that_each_lie_in_one_cluster_have_no_errors(rng, tol, solver):
    rows, y = np.c_[rng.normal(size=944), GROUPS == 0, GROUPS == 1], rng.integers(2, size=944)
    summary = fs.summarize(fs.fit(rows, y, C=inf, tol=tol), rows, y, cluster=GROUPS)
    assert np.isnan([summary.wald_test().p, summary.wald_test(["x1", "x2"]).p]).all()
    assert np.isnan(summary.to_frame().se).tolist() == [False, True, True, False]
    options = {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS, "use_correction": False}}
    theirs = MNLogit(y, np.c_[rows, np.ones(944)]).fit(disp=0, **options)
    assert_allclose(summary.coef_se[0, 0], theirs.bse[0, 0] * (41 / 40) ** 0.5, 10 * tol)


def test_class_weights_get_the_sandwich_and_keep_the_tests_level(rng):
    rejected = []
    for _ in range(400):
        rows, y = rng.normal(size=(600, 1)), rng.random(600) < 0.1
        model = fs.fit(rows, y, C=inf, class_weight="balanced")
        rejected.append(fs.summarize(model, rows, y).wald_test().p < 0.05)
    assert_allclose(np.mean(rejected), 0.05, atol=0.03)
    assert_allclose(
        fs.summarize(model, rows, y).to_frame(),
        sampled(rows, y, 1 / np.bincount(y)[y * 1]).to_frame(),
        1e-6,
    )


def test_frequencies_beside_class_weights_are_repeated_rows():
    counts = 1 + ROWS % 3
    model = fs.fit(X, Y, C=inf, sample_weight=counts, class_weight="balanced")
    summary = fs.summarize(model, X, Y, sample_weight=counts)
    repeated = fs.summarize(model, X.loc[ROWS.repeat(counts)], Y.repeat(counts))
    assert_allclose(summary.covariance, repeated.covariance, 1e-8)
    assert summary.n_samples == pytest.approx(counts.sum())
    assert np.isnan([summary.aic, summary.lr_test.p]).all()


def test_weights_that_are_not_whole_need_their_kind_named():
    shares = 0.93 * np.eye(7)[Y] + 0.01
    for y, weights in (Y, WEIGHTS), (Y, WEIGHTS + 1e7), (Y, WEIGHTS * 1e-12), (shares, None):
        model = fs.fit(X, y, C=inf, sample_weight=weights)
        for options in {}, {"robust": True}, {"cluster": GROUPS}:
            with pytest.raises(ValueError, match=r'weights="sampling".*weights="frequency"'):
                fs.summarize(model, X, y, sample_weight=weights, **options)
    with pytest.raises(ValueError, match="weights must be one of"):
        fs.summarize(fs.fit(X, Y, C=inf), X, Y, weights="pweight")


def test_too_few_clusters_warn_and_have_no_joint_test():
    with pytest.warns(fs.DataWarning, match="only 8 clusters for 24 parameters"):
        summary = sampled(X, Y, WEIGHTS, cluster=ROWS % 8)
    assert np.isnan(summary.wald_test().p)
    assert 0 < summary.wald_test("age").p < 1


@pytest.mark.parametrize(
    "options",
    [{"robust": True}, {"cluster": GROUPS}, {"weights": "sampling"}],
    ids=lambda o: "".join(o),
)
def test_a_separating_feature_has_no_robust_error(options):
    rows, y = X.assign(rare=(Y == 6) & (X.age > 75)), Y // 3
    weights = WEIGHTS if "weights" in options else None
    with pytest.warns(fs.ConvergenceWarning, match="For standard errors.* drop those features"):
        model = fs.fit(rows, y, C=inf, sample_weight=weights)
    with pytest.warns(fs.ConvergenceWarning):
        summary = fs.summarize(model, rows, y, sample_weight=weights, **options)
    for table in summary.to_frame(), summary.marginal_effects(rows, sample_weight=1):
        assert (table.z.isna() == (table.index.get_level_values("feature") == "rare")).all()
    assert np.isnan(summary.wald_test("rare").p)
    assert summary.wald_test("selfLR").p < 1e-9


def test_the_effects_of_a_weighted_summary_need_weights():
    summary = sampled(X, Y, WEIGHTS)
    with pytest.raises(ValueError, match="sample_weight=1 for a plain mean"):
        summary.marginal_effects(X)
    summary.marginal_effects(X.mean().to_frame().T)


def test_a_frame_of_counts_is_printed_by_name():
    counts = pd.get_dummies(Y // 3).set_axis(["left", "middle", "right"], axis=1)
    summary = fs.summarize(fs.fit(X, counts, C=inf), X, counts, reference="middle")
    assert all(f"class {name}" in str(summary) and name in summary._repr_html_() for name in counts)
    assert summary.to_frame().index.unique("class").tolist() == [0, 2]
