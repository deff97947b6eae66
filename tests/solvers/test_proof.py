"""Rounding cannot forge a proof, and a finite optimum is not taken for separation."""

import warnings
from math import inf

import dask.array as da
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import fastsoftmax as fs

from . import hard_problems
from .witness import Exact


def one_feature():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 1))
    return X, (2 * X[:, 0] + rng.logistic(size=300) > 0).astype(int)


def fit_and_complaint(X, y, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = fs.fit(X, y, **options)
    return model, "".join(str(w.message) for w in caught if w.category is fs.ConvergenceWarning)


@pytest.mark.parametrize("form", [np.asarray, np.float32, csr_array, da.from_array])
@pytest.mark.parametrize(("fill", "tol"), [(9.97e36, 1e-6), (1e20, 1e-4), (3e38, 1e-2), (1e12, 1)])
def test_a_fill_value_gives_the_optimum_or_a_warning(solver, form, fill, tol):
    X, y = one_feature()
    clean = fs.fit(X, y)
    X[X.argmax()] = fill
    model, complaint = fit_and_complaint(form(X), y, tol=tol, max_iter=100)
    exact = Exact(X, y)
    assert model.converged or complaint
    assert exact.value(exact.theta(model)) <= exact.value(exact.theta(clean)) * (1 + model.gap)


@pytest.mark.parametrize("form", [np.asarray, np.float32, csr_array, da.from_array])
@pytest.mark.parametrize("fill", [999999, 1e9, 1e12])
def test_a_fill_value_whose_rounding_errors_are_small_gives_the_optimum(solver, form, fill):
    X, y = one_feature()
    X[X.argmax()] = fill
    model = fs.fit(form(X), y)
    assert model.converged
    assert Exact(np.asarray(np.float32(X) if form is np.float32 else X), y).gap(model) <= model.gap


@pytest.mark.parametrize("scale", [1e-140, 1e140])
def test_an_unpenalised_feature_may_have_any_scale_that_can_be_squared(solver, scale):
    X, y = one_feature()
    model = fs.fit(X * scale, y, C=inf)
    assert model.converged
    assert_allclose(model.history[-1], fs.fit(X, y, C=inf).history[-1], rtol=1e-5)


def test_a_smaller_one_is_refused_unless_a_penalty_holds_it():
    X, y = one_feature()
    with pytest.raises(ValueError, match="column 0 of X is too small to square"):
        fs.fit(X * 1e-170, y, C=inf)
    assert_allclose(fs.fit(X * 1e-170, y).predict_proba([[0]])[0, 1], y.mean())


# These are given too few iterations, or have fill values whose rounding hides every other row.
BEYOND_PROOF = {10_003, 10_004, 10_006, 10_007, 10_156, 10_437}


@pytest.mark.parametrize("seed", [*range(10_000, 10_012), 10_156, 10_437, 10_485])
def test_the_bound_holds_at_the_ends_of_the_range(seed):
    hard = hard_problems.generate(seed)
    result = hard_problems.run(hard)
    assert result.is_honest, hard
    assert result.model.converged or seed in BEYOND_PROOF, hard


def trend(seed):
    """Counts of four classes, each of which takes over steeply from the last."""
    t = np.linspace(-1, 1, 60)
    p = scipy.special.softmax(np.cumsum(30 * (t[:, None] - [-1, -0.5, 0, 0.5]), 1), 1)
    return t[:, None] ** [1, 2, 3, 4], np.random.default_rng(seed).multinomial(500, p)


def test_a_steep_trend_reaches_its_known_optimum():
    X, counts = trend(14)
    model = fs.fit(X, counts, C=inf)
    assert model.converged
    assert_allclose((counts * model.predict_log_proba(X)).sum(), -4666.964562, atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_steep_trends_are_separable_only_if_a_linear_program_says_so(seed):
    X, counts = trend(seed)
    rows, y = np.nonzero(counts)
    everywhere = np.ones((len(y), 4), bool)
    is_separable = hard_problems.is_separable(np.c_[X, np.ones(60)][rows], y, everywhere)
    model, complaint = fit_and_complaint(X, counts, C=inf)
    assert (model.converged, "is separable" in complaint) == (not is_separable, is_separable)


@pytest.mark.parametrize("seed", [328, 467, 522, 970, 1212, 1643])
def test_far_cells_are_not_taken_for_separation(seed):
    hard = hard_problems.generate(seed)
    assert hard_problems.has_optimum(hard)
    result = hard_problems.run(hard)
    assert not result.claims_separation
    assert result.is_honest
    assert result.model.converged
