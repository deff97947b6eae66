"""`summarize`, against Stata, statsmodels and numerical derivatives."""

import dataclasses
import pickle
from math import inf
from xml.etree import ElementTree

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose
from statsmodels.discrete.discrete_model import Logit, MNLogit

import fastsoftmax as fs
from fastsoftmax._inference import covariance
from fastsoftmax._inference.chi_squared import likelihood_ratio_test
from fastsoftmax._input import checks

from ..helpers import DATA, make_problem, numerical_gradient

ANES = pd.read_csv(DATA / "anes96.csv")
X, Y = ANES.drop(columns="PID"), ANES["PID"]
# Stata 11's mlogit, for classes 1 and 6: the coefficients, then their standard errors.
STATA = """
-0.01153598 0.29771435 -0.024945 0.08249144 0.00519655 -0.37340167
0.03428237 0.0936268 0.00652486 0.07358658 0.01763369 0.62983763
-0.14088069 2.0700801 -0.00943265 0.3219257 0.10889408 -12.105751
0.04213805 0.14340891 0.00813386 0.09109799 0.02530089 1.05995482
"""


GROUPS = np.arange(len(Y)) % 41
ERRORS = [{}, {"robust": True}, {"cluster": GROUPS}]


def summary_of(X, y, sample_weight=None, offset=None, **options):
    names = "reference", "robust", "cluster", "level", "weights"
    asked = {name: options.pop(name) for name in names if name in options}
    model = fs.fit(X, y, C=inf, sample_weight=sample_weight, offset=offset, **options)
    return fs.summarize(model, X, y, sample_weight=sample_weight, offset=offset, **asked)


def statistics_of(summary):
    return [summary.n_samples, summary.aic, summary.bic, summary.pseudo_r2, *summary.lr_test]


def assert_same(summary, other, rtol=1e-6):
    assert_allclose(summary.to_frame(), other.to_frame(), rtol, 1e-9)
    assert_allclose(statistics_of(summary), statistics_of(other), rtol)


def test_reproduces_stata_to_the_last_digit():
    summary = summary_of(X, Y)
    estimates = np.c_[summary.coef, summary.intercept]
    errors = np.c_[summary.coef_se, summary.intercept_se]
    ours = np.r_[estimates[0], errors[0], estimates[5], errors[5]]
    for value, printed in zip(ours, STATA.split(), strict=True):
        unit = 10.0 ** -len(printed.partition(".")[2])
        assert abs(round(value / unit) - round(float(printed) / unit)) <= 1
    assert abs(summary.log_likelihood + 1461.922747) < 1e-6
    assert summary.classes.tolist() == [1, 2, 3, 4, 5, 6]
    assert_allclose(np.diag(summary.covariance), errors.ravel() ** 2)


def test_the_table_has_z_p_and_intervals():
    line = next(line for line in str(summary_of(X, Y)).splitlines() if "selfLR" in line)
    assert_allclose(
        np.array(line.split()[1:], float),
        [0.297714, 0.093627, 3.18, 0.001, 0.114209, 0.481220],
        atol=1e-6,
    )


def test_a_two_by_two_table_has_the_textbook_error():
    expected = np.sqrt(1 / 20 + 1 / 10 + 1 / 5 + 1 / 15)
    assert_allclose(
        summary_of([[1e9], [1e9 + 1]], [[20, 10], [5, 15]]).coef_se, expected, rtol=1e-6
    )
    rows, labels = [[0], [0], [1], [1]], ["a", "b", "a", "b"]
    assert_allclose(summary_of(rows, labels, sample_weight=[20, 10, 5, 15]).coef_se, expected)
    weighted = summary_of(
        rows, labels, sample_weight=[4, 10, 1, 15], class_weight={"a": 5}, weights="frequency"
    )
    assert_allclose(weighted.coef_se, expected)
    through_zero = summary_of([[1]], [[5, 15]], fit_intercept=False)
    assert_allclose(through_zero.covariance, [[1 / 5 + 1 / 15]])


def test_another_reference_mirrors_the_contrast():
    first, last = summary_of(X, Y), summary_of(X, Y, reference=6)
    assert_allclose(last.coef[0], -first.coef[5])
    assert_allclose(last.coef_se[0], first.coef_se[5])


@pytest.mark.parametrize(
    ("extra", "named"),
    [(X.age + 2 * X.educ, "'age', 'educ', 'extra'"), (5, "'extra', 'intercept'"), (0, "'extra'")],
)
def test_a_singular_design_names_the_columns(extra, named):
    with pytest.raises(ValueError, match=rf"singular: the columns \[{named}\]"):
        summary_of(X.assign(extra=extra), Y)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="unpenalised"):
        fs.summarize(fs.fit(X, Y), X, Y)
    with pytest.raises(ValueError, match="reference is 9"):
        summary_of(X, Y, reference=9)
    with pytest.raises(ValueError, match=r"y\[0\] is 7, which is not one of the classes"):
        fs.summarize(fs.fit(X, Y, C=inf), X, Y + 1)
    with pytest.raises(ValueError, match=r"stopped short of its optimum.*start=model"):
        summary_of(X, Y, callback=lambda model: True)
    for level in 0, 1, 95, np.nan:
        with pytest.raises(ValueError, match="level must be between 0 and 1"):
            summary_of(X, Y, level=level)
    with pytest.raises(ValueError, match="cluster has only one group"):
        summary_of(X, Y, cluster=np.arange(len(Y)) == 0, sample_weight=np.arange(len(Y)) > 0)
    with pytest.raises(ValueError, match="944 rows, but cluster has 2"):
        summary_of(X, Y, cluster=["a", "b"])
    with pytest.raises(ValueError, match=r"weights add up to 0\.5"):
        summary_of(X, Y, robust=True, sample_weight=0.5 / len(Y), weights="frequency")
    with pytest.raises(ValueError, match="order differs"):
        summary_of(X, Y).marginal_effects(X.iloc[:, ::-1])


@pytest.mark.parametrize(
    ("ours", "theirs", "factor"),
    [
        ({}, {}, 1),
        ({"robust": True}, {"cov_type": "HC0"}, 944 / 943),
        (
            {"cluster": GROUPS.astype(str)},
            {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS, "use_correction": False}},
            41 / 40,
        ),
    ],
)
def test_it_agrees_with_statsmodels(ours, theirs, factor):
    summary = summary_of(X, Y, level=0.9, **ours)
    fitted = MNLogit(Y, X.assign(const=1.0)).fit(disp=0, tol=1e-12, **theirs)
    assert_allclose(summary.covariance, factor * np.asarray(fitted.cov_params()), 1e-5, 1e-10)
    lr_test = (np.nan, 30, np.nan) if ours else (fitted.llr, 30, fitted.llr_pvalue)
    expected = [944, fitted.aic, fitted.bic, fitted.prsquared, *lr_test]
    assert_allclose(statistics_of(summary), expected, rtol=1e-5)
    effects, expected = summary.marginal_effects(X), fitted.get_margeff()
    assert effects.index.tolist() == [(k, name) for k in range(7) for name in X]
    assert_allclose(effects.coef, expected.margeff.T.ravel(), 1e-5)
    assert_allclose(effects.se, factor**0.5 * expected.margeff_se.T.ravel(), 1e-5)
    if not ours:
        frame = summary.to_frame()
        assert frame.index.names == ["class", "feature"]
        assert list(frame) == list(effects) == ["coef", "se", "z", "p", "lower", "upper"]
        assert_allclose(frame.p, fitted.pvalues.to_numpy().T.ravel(), 1e-5)
        assert_allclose(frame[["lower", "upper"]], np.reshape(fitted.conf_int(0.1), (-1, 2)), 1e-5)


def test_ratios_are_those_of_a_two_by_two_table():
    row = summary_of([[0], [1]], [[20, 10], [5, 15]]).to_frame(ratios=True).loc[1, "x0"]
    error = np.sqrt(1 / 20 + 1 / 10 + 1 / 5 + 1 / 15)
    z, spread = np.log(6) / error, np.exp(1.959963985 * error)
    assert_allclose(row, [6, 6 * error, z, 2 * scipy.stats.norm.sf(z), 6 / spread, 6 * spread])


@pytest.mark.parametrize("errors", ERRORS, ids=lambda errors: "".join(errors))
def test_weights_and_counts_are_repeated_rows(rng, errors):
    counts = rng.poisson(0.4, (len(Y), 3))
    rows, labels = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), 3)

    def summary(rows, y, **options):
        grouped = {"cluster": GROUPS[rows]} if "cluster" in errors else errors
        return summary_of(X.iloc[rows], y, **grouped, **options)

    repeated, each = summary(rows, labels), np.arange(len(Y))
    assert_same(summary(each, counts), repeated)
    assert_same(
        summary(each.repeat(3), np.tile([0, 1, 2], 944), sample_weight=counts.ravel()), repeated
    )
    assert_allclose(
        repeated.marginal_effects(X, sample_weight=counts.sum(axis=1)),
        repeated.marginal_effects(X.iloc[rows]),
    )


def test_an_offset_with_two_classes_is_that_of_a_logit(rng):
    offset, y = 3 * rng.normal(size=len(Y)) + 15, Y > 3
    summary = summary_of(X, y, offset=np.c_[0 * offset, offset], robust=True)
    options = {"method": "newton", "disp": 0, "cov_type": "HC0"}
    full = Logit(y, X.assign(const=1.0), offset=offset - 15).fit(**options)
    null = Logit(y, np.ones(len(y)), offset=offset - 15).fit(**options)
    assert_allclose(summary.to_frame().se, full.bse * (944 / 943) ** 0.5, 1e-6)
    plain = summary_of(X, y, offset=np.c_[0 * offset, offset])
    assert_allclose(plain.lr_test.statistic, 2 * (full.llf - null.llf))
    assert_allclose(summary.pseudo_r2, 1 - full.llf / null.llf)


def test_offsets_that_rule_classes_out_by_numerical_derivatives(rng):
    X, y, *_ = make_problem(rng, 200, 2, 3)
    offset = np.where(rng.random((200, 3)) < 0.3, -inf, rng.normal(size=(200, 3)))
    offset[np.arange(200), y] = 0
    summary = summary_of(X, y, offset=offset, reference=1)
    theta = np.c_[summary.coef, summary.intercept]

    def log_p(theta, X=X):
        logits = np.insert(np.c_[X, np.ones(200)] @ theta.T, 1, 0, axis=1)
        return scipy.special.log_softmax(logits + offset, axis=1)

    def loss(theta):
        return -log_p(theta)[np.arange(200), y].sum()

    def effects(theta):
        ends = [[np.exp(log_p(theta, X + s * e)) for e in np.eye(2)] for s in (1e-4, -1e-4)]
        return np.subtract(*ends).mean(axis=1).T.ravel() / 2e-4

    def jacobian(function):
        moves = 1e-4 * np.eye(6).reshape(6, 2, 3)
        return np.array([(function(theta + m) - function(theta - m)).ravel() for m in moves]) / 2e-4

    expected = np.linalg.inv(jacobian(lambda theta: numerical_gradient(loss, theta, 1e-4)))
    assert_allclose(summary.covariance, expected, atol=1e-6)
    null = scipy.optimize.minimize(lambda b: loss(np.c_[np.zeros((2, 2)), b]), [0, 0]).fun
    assert_allclose(summary.lr_test.statistic, 2 * (null - loss(theta)))
    frame, slopes = summary.marginal_effects(X, offset=offset), jacobian(effects)
    assert_allclose(frame.coef, effects(theta), 1e-6)
    assert_allclose(frame.se, np.sqrt(np.diag(slopes.T @ expected @ slopes)), 1e-4)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("robust", [False, True])
def test_timestamps_and_nearly_equal_columns_lose_no_accuracy(rng, store, fit_intercept, robust):
    plain, y, *_ = make_problem(rng, 500, 3, 3)
    plain = np.c_[(1024 * plain).round() / 1024, np.ones(500)]  # so that the sums below are exact
    # An offset, a start time, and an end time that differs from it by little.
    mixing = np.array([[1, 0, 0, 0], [0, 1e6, 1e6, 0], [0, 0, 1, 0], [1e6, 1.7e9, 1.7e9, 1]])
    clean = fs.fit(plain[:, :3], y, C=inf)
    expected = fs.summarize(clean, plain[:, :3], y, robust=robust)
    unmix = np.linalg.inv(mixing)
    theta, width = np.c_[clean.coef, clean.intercept] @ unmix.T, 4 - fit_intercept
    model = fs.Model(theta[:, :width], theta[:, 3] * fit_intercept, clean.classes, C=inf)
    model.converged, model.fit_intercept = True, fit_intercept

    hard = store((plain @ mixing)[:, :width])
    summary, back = fs.summarize(model, hard, y, robust=robust), np.kron(np.eye(2), unmix)
    errors = np.sqrt(np.diag(back @ expected.covariance @ back.T))
    assert_allclose(summary.to_frame().se, errors, 1e-5)
    assert_allclose(statistics_of(summary), statistics_of(expected), 1e-4)
    ours, theirs = summary.marginal_effects(hard), expected.marginal_effects(plain[:, :3])
    for feature in "x0", "x2":
        assert_allclose(ours.xs(feature, level=1).se, theirs.xs(feature, level=1).se, 1e-4)


def test_a_far_out_cell_or_a_row_without_weight_changes_nothing(rng):
    X, y, *_ = make_problem(rng, 300, 3, 3)
    model = fs.fit(X, y, C=inf)
    wild, labels = np.r_[X, [[1e12, 0, 0], [1e200] * 3]], np.r_[y, model.coef[:, 0].argmax(), 0]
    model.history = np.empty(0)  # the mean loss of 300 rows, where there are now 301
    summary = fs.summarize(model, wild, labels, sample_weight=np.arange(302) < 301)
    assert_allclose(summary.covariance, fs.summarize(model, X, y).covariance, atol=1e-12)


def test_without_any_constant_the_null_model_is_equal_chances():
    summary = summary_of([[1], [2]], [[5, 15], [3, 27]], fit_intercept=False)
    assert summary.lr_test[:2] == pytest.approx((2 * (summary.log_likelihood + 50 * np.log(2)), 1))


@pytest.mark.parametrize("errors", ERRORS, ids=lambda errors: "".join(errors))
def test_blocks_and_chunks_of_any_size_give_the_same(errors, monkeypatch):
    model = fs.fit(X.to_numpy(), Y, C=inf)
    whole, blocks = fs.summarize(model, X, Y, **errors), da.from_array(X.to_numpy(), (400, -1))
    effects = whole.marginal_effects(X)
    monkeypatch.setattr(checks, "CHUNK_ELEMENTS", 4000)
    monkeypatch.setattr(covariance, "_CLUSTER_SCORES", 36 * 15)
    in_parts = fs.summarize(model, blocks, Y.to_numpy(), **errors)
    assert_same(in_parts, whole, 1e-9)
    assert_allclose(in_parts.marginal_effects(blocks), effects, 1e-8)


@pytest.mark.parametrize("tol", [1e-6, 1e-2])
def test_other_data_than_the_fits_is_refused(tol, solver):
    weights, offset = 1 + np.arange(944) % 5, np.outer(X.age > 40, np.arange(7) / 7)
    model = fs.fit(X, Y, C=inf, sample_weight=weights, offset=offset, tol=tol)
    given = {"X": X, "y": Y, "sample_weight": weights, "offset": offset}
    exact = summary_of(**given)
    assert_allclose(fs.summarize(model, **given).coef_se, exact.coef_se, 0.05)
    fewer = {name: value[20:] for name, value in given.items()}
    for changes in {"sample_weight": None}, {"offset": 0}, {"X": X + 0.3 * (X > 3)}, fewer:
        with pytest.raises(ValueError, match="not at the optimum of this data"):
            fs.summarize(model, **given | changes)
    forgetful = dataclasses.replace(model, history=np.empty(0), gap=0.0)
    with pytest.raises(ValueError, match="not at the optimum of this data"):
        fs.summarize(forgetful, **fewer)


def test_separation_gives_a_warning_and_spoils_no_other_error():
    separating = X.assign(rare=(Y == 6) & (X.age > 75))
    with pytest.warns(fs.ConvergenceWarning):
        summary = summary_of(separating, Y)
    assert summary.coef_se[5, 5] > 100
    rest = ~separating.rare
    assert_allclose(summary.coef_se[:, :5], summary_of(X[rest], Y[rest]).coef_se, 1e-3)


@pytest.mark.parametrize("rows", [200, 400])
def test_a_wide_or_very_singular_design_is_refused_in_a_few_lines(rng, rows):
    wide = np.tile(rng.normal(size=(rows, 100)), 20 if rows == 200 else 3)
    model = fs.Model(np.zeros((2, wide.shape[1])), np.zeros(2), np.arange(2), C=inf)
    with pytest.raises(ValueError, match="singular") as caught:
        fs.summarize(model, wide, np.arange(rows) % 2)
    assert len(str(caught.value)) < 300


def test_labels_of_any_kind_keep_their_order_in_the_marginal_effects():
    labels = np.array(["b", "a long one", "c"])[Y % 3]
    effects = [summary_of(X, labels, reference=r).marginal_effects(X) for r in (None, "b", "c")]
    assert effects[0].index.unique("class").tolist() == ["a long one", "b", "c"]
    for other in effects[1:]:
        pd.testing.assert_frame_equal(other, effects[0])


def test_a_frame_of_counts_is_matched_and_referred_to_by_name():
    counts = pd.get_dummies(Y).add_prefix("party ")
    model = fs.fit(X, counts, C=inf)
    summary = fs.summarize(model, X, counts.iloc[:, ::-1], reference="party 2")
    assert_same(summary, summary_of(X, Y, reference=2))


def test_a_fit_on_timestamps_is_at_its_optimum(rng):
    plain, y, *_ = make_problem(rng, 500, 3, 3)
    expected, stamped = summary_of(plain, y).coef_se, plain + np.array([1.7e9, 1e6, 0])
    for rows in stamped, scipy.sparse.csr_array(stamped):
        assert_allclose(summary_of(rows, y).coef_se, expected, 1e-4)
    with_ones = summary_of(np.c_[stamped, np.ones(500)], y, fit_intercept=False)
    assert_allclose(with_ones.coef_se[:, :3], expected, 1e-4)


def test_both_tables_show_the_fit_statistics():
    summary = summary_of(X.rename(columns={"age": "age<30"}), Y, cluster=GROUPS, level=0.9)
    table = ElementTree.fromstring(summary._repr_html_())
    assert len(table.find("tbody")) == 36
    for text in str(summary), " ".join(table.itertext()):
        for part in "944 samples", "AIC 2995.845", "chi2(30)", "41 clusters", "90%", "age<30":
            assert part in text


@pytest.mark.parametrize("df", [1, 2, 3, 30, 31, 7001])
def test_the_chi_squared_tail(df):
    for x in 0, 1e-9, df / 2, df, 2 * df, df + 1000:
        assert likelihood_ratio_test(x / 2, 0, df).p == pytest.approx(scipy.stats.chi2.sf(x, df))


def test_an_old_pickle_has_what_can_be_worked_out_from_it():
    old = pickle.loads((DATA / "pickles-0.1.0" / "summary.pickle").read_bytes())
    assert old.aic == 2 * old.coef.size + 2 * len(old.classes) - 2 * old.log_likelihood
    assert np.isnan([old.n_samples, old.bic, old.pseudo_r2, old.lr_test.p]).all()
    assert_allclose(old.to_frame().se, np.sqrt(np.diag(old.covariance)))
    new, stripped = summary_of(X, Y), summary_of(X, Y)
    for name in vars(new).keys() - vars(old).keys():
        del vars(stripped)[name]
    assert_allclose(stripped.marginal_effects(X), new.marginal_effects(X))
