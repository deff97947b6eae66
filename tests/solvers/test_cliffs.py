"""Shapes and scales at which a fit has stalled, crashed, or claimed more than it returned."""

from dataclasses import replace
from fractions import Fraction
from math import inf

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.sparse import csr_array, hstack, random_array
from sklearn.linear_model import LogisticRegression

import fastsoftmax as fs
from fastsoftmax._runtime import routes

from . import ordinary_problems
from .test_proof import fit_and_complaint
from .witness import Exact


@pytest.mark.parametrize("options", [{"C": inf}, {"l1_ratio": 1}])
@pytest.mark.parametrize("largest", [2000, 1e5])
def test_a_cubic_converges(options, largest):
    rng = np.random.default_rng(0)
    x = rng.random((3000, 1))
    y = rng.random(3000) < 0.5 + 0.4 * np.sin(6 * x[:, 0])
    X = (largest * x) ** [1, 2, 3]
    model = fs.fit(X, y, **options)
    peer = sm.Logit(y, x ** [0, 1, 2, 3]).fit(disp=0)
    assert model.converged
    assert_allclose(model.predict_proba(X)[:, 1], peer.predict(), atol=1e-3)


def test_a_lasso_takes_long_steps_along_nearly_equal_columns(rng):
    X = rng.normal(size=(1000, 130))
    y = (X[:, :1] * np.linspace(-3, 3, 10) + rng.gumbel(size=(1000, 10))).argmax(axis=1)
    X[:, 1] *= 1e7
    X[:, 0] += X[:, 1]
    with routes.force(start_with="newton"):
        assert fs.fit(X, y, l1_ratio=1, max_iter=45).converged


def test_the_gap_is_that_of_the_rounded_intercepts(solver, rng):
    steps = rng.integers(-2, 3, size=(500, 1))
    y = (steps[:, 0] + rng.logistic(size=500) > 0).astype(int)
    model, complaint = fit_and_complaint(steps + 1.7e15, y)
    pairs = zip(model.coef[:, 0].tolist(), model.intercept.tolist(), strict=True)
    exact_intercept = [float(Fraction(w) * Fraction(1.7e15) + Fraction(b)) for w, b in pairs]
    assert (
        1e-5 < Exact(steps, y).gap(replace(model, intercept=np.array(exact_intercept))) <= model.gap
    )
    assert not model.converged
    assert "x0" in complaint


def test_a_column_that_varies_only_by_rounding_forges_no_proof(solver, rng):
    shares = rng.dirichlet(np.ones(7), size=500)
    X, y = np.c_[shares[:, 0], shares.sum(axis=1)], rng.integers(2, size=500)
    model, complaint = fit_and_complaint(X, y, C=inf)
    value = fs.cross_entropy(model.predict_log_proba(X), y)
    assert np.ptp(X[:, 1]) > 0
    assert model.converged or complaint
    assert value <= model.history[-1] * (1 + model.gap)


def test_a_failed_exact_step_does_not_end_a_fit_that_is_still_descending():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 100)) * 10 ** rng.uniform(-1, 3, 100)
    model, complaint = fit_and_complaint(X, np.arange(1000) % 128, C=100, l1_ratio=1, max_iter=300)
    assert model.converged or "max_iter=300" in complaint


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"C": inf}])
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_no_features_give_the_frequencies_of_the_classes(form, options):
    y = np.minimum(np.arange(6000) % 40, 29)
    model = fs.fit(form(np.empty((6000, 0))), y, **options)
    assert_allclose(fs.softmax(model.intercept), np.bincount(y) / 6000)


def genes(rng, n_features):
    y = np.arange(40) % 5
    return rng.normal(size=(40, n_features)) + 0.3 * rng.normal(size=(5, n_features))[y] + 8, y


class TestWideRows:
    @pytest.mark.parametrize("n_features", [300, 1000, 3000, 4000])
    @pytest.mark.parametrize("C", [0.01, 100])
    def test_every_width_takes_few_steps_to_scikit_learns_model(self, rng, n_features, C):
        X, y = genes(rng, n_features)
        with routes.force() as taken:
            model = fs.fit(X, y, C=C, max_iter=60)
        peer = LogisticRegression(C=C, solver="newton-cg", tol=1e-9).fit(X - 8, y)
        assert "span" in taken
        assert_allclose(model.coef, peer.coef_, atol=3e-3 * abs(peer.coef_).max())

    @pytest.mark.parametrize("form", [np.asarray, np.float32, csr_array])
    @pytest.mark.parametrize("extra", ["sample_weight", "offset", "fit_intercept", "scales"])
    def test_the_proof_covers_every_feature(self, rng, form, extra):
        X, y = genes(rng, 60)
        options = {
            "sample_weight": {"sample_weight": rng.integers(3, size=40)},
            "offset": {"offset": rng.normal(size=(40, 5))},
            "fit_intercept": {"fit_intercept": False},
            "scales": {},
        }[extra]
        X[:, 0] *= 1e8 if extra == "scales" else 1  # so that the components lose the other columns
        X = np.float32(X).astype(float)
        with routes.force(large=True) as taken:
            model = fs.fit(form(X), y, **options)
        assert "span" in taken
        assert Exact(X, y, **options).gap(model) <= model.gap <= 1e-5

    def test_a_warm_start_is_kept(self, rng):
        X, y = genes(rng, 1000)
        assert fs.fit(X, y, start=fs.fit(X, y)).n_iter <= 2

    def test_equal_rows_have_no_components(self):
        model = fs.fit(np.ones((6, 2000)), [0, 0, 0, 0, 1, 1])
        assert_allclose(model.predict_proba(np.ones((1, 2000))), [[2 / 3, 1 / 3]], atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_lasso_on_collinear_columns_is_proved_by_projection(rng, n_classes):
    letters = (random_array((150, 40), density=0.15, rng=rng) > 0).tocsr()
    X = hstack([letters, letters[:, 1:] * letters[:, :-1], letters[:, 1:] > letters[:, :-1]])
    X, y = X.astype(float), rng.integers(n_classes, size=150)
    with routes.force(large=True, without=("cheap newton", "newton")) as taken:
        model = fs.fit(X, y, C=10, l1_ratio=1)
    assert "projection" in taken
    assert Exact(X.toarray(), y, C=10, l1_ratio=1).gap(model) <= model.gap <= 1e-5


@pytest.mark.parametrize("seed", range(30))
def test_ordinary_problems_converge(seed):
    X, y, options = ordinary_problems.generate(seed)
    assert fs.fit(X, y, **options).converged


def test_columns_that_nearly_join_a_lasso_cannot_crowd_out_one_that_must(rng):
    """Small entries make their pull look hard, though the penalty holds them at zero."""
    y, noise = np.arange(1000) % 2, rng.normal(size=(1000, 1))
    noise -= np.array([noise[::2].mean(), noise[1::2].mean()])[y, None]
    sign = 2.0 * y[:, None] - 1
    X = np.hstack([np.tile(0.9 * sign, 300), 1.1 * sign + 30 * noise])
    with routes.force(start_with="newton"):
        model = fs.fit(X, y, C=1 / 500, l1_ratio=1)
    assert np.flatnonzero(model.coef[1]).tolist() == [300]
