"""`converged=True` is a proof, and dirty data reaches its optimum all the same."""

import warnings
from math import inf

import dask.array as da
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, random_array
from sklearn.datasets import load_digits

import fastsoftmax as fs
from fastsoftmax._runtime import routes

from ..helpers import peak_bytes
from . import hard_problems
from .witness import Exact

FORMS = {"dense": np.asarray, "float32": np.float32, "csr": csr_array}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def problem(n, d, n_classes):
    """The first feature all but decides the class."""
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(n, d)), 0.03 * rng.normal(size=(d, n_classes))
    coef[0] = np.linspace(-3, 3, n_classes)
    return X, (X @ coef + rng.gumbel(size=(n, n_classes))).argmax(axis=1)


def value(model, X, y, **options):
    exact = Exact(X, y, **options)
    return float(exact.value(exact.theta(model)))


def assert_no_worse(model, witness, X, y, **options):
    assert model.converged
    assert model.gap <= 1e-5
    assert value(model, X, y, **options) <= value(witness, X, y, **options) * (1 + model.gap + 1e-9)


@pytest.fixture(params=["rescued", "alone"])
def lbfgs(request):
    """With and without Newton's method to fall back on."""
    with routes.force(without=("newton",) * (request.param == "alone")):
        yield


@each_form
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_missing_value_code_in_one_cell(lbfgs, form, l1_ratio):
    X, y = problem(2000, 130, 10)
    clean = fs.fit(X, y, l1_ratio=l1_ratio)
    X[np.argmax(y == 9), 0] = 999999
    assert_no_worse(fs.fit(form(X), y, l1_ratio=l1_ratio), clean, X, y, l1_ratio=l1_ratio)


@pytest.mark.parametrize("C", [1, inf])
def test_a_far_out_cell_is_neither_the_optimum_nor_separation(solver, C):
    X, y = problem(500, 3, 3)
    clean = fs.fit(X, y, C=C)
    X[np.argmax(y == 2), 0] = 1e12
    assert_no_worse(fs.fit(X, y, C=C), clean, X, y, C=C)


@each_form
@pytest.mark.parametrize("wild", [-9999, 999999999, 3e38])
def test_a_row_of_zero_weight_has_no_effect(form, wild):
    X, y = problem(1000, 130, 10)
    without = fs.fit(form(X[1:]), y[1:])
    X[0] = wild
    model = fs.fit(form(X), y, sample_weight=np.arange(1000) > 0)
    assert_no_worse(model, without, X[1:], y[1:])
    assert model.n_iter <= without.n_iter + 5


def test_a_row_of_zero_weight_may_be_too_large_to_square_but_not_nan(solver):
    X, y = problem(100, 3, 3)
    X[0], weights = 1e300, np.arange(100) > 0
    assert_no_worse(fs.fit(X, y, sample_weight=weights), fs.fit(X[1:], y[1:]), X[1:], y[1:])
    X[0, 1] = np.nan
    with pytest.raises(ValueError, match=r"X\[0, 1\] is nan"):
        fs.fit(X, y, sample_weight=weights)


def test_a_timestamp_in_sparse_input(lbfgs):
    X, y = problem(2000, 130, 10)
    X[:, 0] = 1.7e9 + 1e3 * X[:, 0]
    assert_no_worse(fs.fit(csr_array(X), y), fs.fit(X, y), X, y)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_an_offset_column_beside_a_column_of_ones(solver, form, fit_intercept):
    X, y = problem(500, 3, 3)
    expected = fs.fit(X, y, C=inf).predict_proba(X)
    X = np.c_[X + np.array([1.7e9, 0, 0]), np.ones(500)]
    model = fs.fit(form(X), y, C=inf, fit_intercept=fit_intercept)
    assert model.converged
    assert fit_intercept or not model.intercept.any()
    assert_allclose(model.predict_proba(X), expected, atol=1e-3)
    assert fs.fit(form(X), y, C=inf, fit_intercept=fit_intercept, start=model).n_iter <= 2


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"C": inf}])
@pytest.mark.parametrize("size", [(500, 3, 3), (1000, 130, 10)])
def test_a_start_and_an_end_whose_difference_decides(form, options, size):
    X, y = problem(*size)
    X[:, 1] *= 1e7
    witness = fs.fit(X, y, **(options | {"C": min(options.get("C", 1), 10)}))
    X[:, 1] += 1.7e9
    X[:, 0] += X[:, 1]
    witness.intercept -= 1.7e9 * witness.coef[:, 1]
    witness.coef[:, 1] -= witness.coef[:, 0]
    if size[1] > 3 and "C" in options:
        options = {"C": 1e4}  # so many parameters would separate the classes
    assert_no_worse(fs.fit(form(X), y, **options), witness, X, y, **options)


def test_a_weak_penalty_on_more_parameters_than_rows(solver):
    X, y = problem(30, 20, 3)
    X[:, 10:] = X[:, :10] + 1e-4 * X[:, 10:]
    model = fs.fit(X, y, C=1e10)
    assert model.converged
    assert Exact(X, y, C=1e10).gap(model) <= model.gap


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_dask_proves_the_same(solver, l1_ratio):
    X, y = problem(300, 3, 3)
    X[np.argmax(y == 2), 0], X[:, 1] = 999999, X[:, 1] + 1.7e9
    options = {"l1_ratio": l1_ratio, "penalty_factor": np.array([1.0, 2, 3])}
    model = fs.fit(da.from_array(X, chunks=(150, 3)), y, **options)
    assert model.converged
    assert Exact(X, y, **options).gap(model) <= model.gap <= 1e-5


@pytest.mark.parametrize("tol", [1e-1, 1e-2, 1e-4])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"C": inf}])
def test_the_bound_holds_far_from_the_optimum(solver, tol, options):
    X, y = problem(200, 5, 3)
    model = fs.fit(X, y, tol=tol, **options)
    assert model.converged
    assert Exact(X, y, **options).gap(model) <= model.gap <= 10 * tol


def test_an_l1_penalty_that_leaves_no_parameter_free(solver):
    X, y = problem(200, 60, 5)
    model = fs.fit(X, y, C=1e-4, l1_ratio=1, fit_intercept=False)
    assert model.converged
    assert not model.coef.any()


def test_a_fit_that_is_cut_short_has_no_bound(solver):
    X, y = problem(200, 5, 3)
    with pytest.warns(fs.ConvergenceWarning, match="max_iter=1"):
        assert fs.fit(X, y, max_iter=1).gap == inf


def test_the_witness_sees_a_model_that_is_short():
    X, y = problem(200, 3, 3)
    clean = fs.fit(X, y)
    X[np.argmax(y == 2), 0] = 1e9
    clean.coef[:, 0] *= 1e-7
    assert Exact(X, y).gap(clean) > 0.2


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"C": inf}])
def test_the_witness_measures_a_gap_as_small_as_the_one_that_is_promised(options):
    X, y = problem(200, 3, 3)
    model, exact = fs.fit(X, y, tol=1e-12, **options), Exact(X, y, **options)
    optimum, best = value(model, X, y, **options), model.coef.copy()

    def gap(factor):
        model.coef = best * factor
        return value(model, X, y, **options) / optimum - 1

    gap(scipy.optimize.brentq(lambda factor: gap(factor) - 1e-5, 1, 2))
    assert_allclose(exact.gap(model), 1e-5, rtol=0.01)


def test_the_linear_program_tells_separation_from_overlap():
    X, everywhere = np.c_[[0.0, 1, 1, 2], np.ones(4)], np.ones((4, 2), bool)
    for y, expected in ([0, 0, 0, 1], True), ([0, 0, 1, 1], True), ([0, 1, 1, 0], False):
        assert hard_problems.is_separable(X, np.array(y), everywhere) == expected


@pytest.mark.parametrize("seed", [*range(20), 517])
def test_generated_hard_problems(seed):
    hard = hard_problems.generate(seed)
    result = hard_problems.run(hard)
    assert result.is_honest, hard
    assert result.model.converged or not hard_problems.has_optimum(hard), hard


def test_the_bound_holds_where_the_terms_of_a_logit_cancel():
    """Two columns agree to nine digits. Whether the proof succeeds depends on the rounding."""
    result = hard_problems.run(hard_problems.generate(1107))
    assert result.is_honest
    assert result.gap <= 1e-5


def test_separation_names_its_features_and_classes(solver):
    X, y = problem(300, 3, 3)
    X[:, 2] = (y == 1) & (X[:, 1] > 1)
    for options, remedy in [({"C": inf}, "finite C"), ({"penalty_factor": [1, 1, 0]}, "factor")]:
        with pytest.warns(fs.ConvergenceWarning, match=f"feature 'x2', for class.*'b'.*{remedy}"):
            assert not fs.fit(X, np.array(["a", "b", "c"])[y], **options).converged


@pytest.mark.parametrize("C", [0.01, 1, 1e4])
def test_lbfgs_in_the_place_of_newton_goes_as_far_in_as_few_iterations(C):
    X, y = load_digits(return_X_y=True)
    with routes.force() as stages:
        model = fs.fit(X[:600], y[:600], C=C, max_iter=30)
    with routes.force(start_with="newton") as newton_alone:
        expected = fs.fit(X[:600], y[:600], C=C)
    assert (routes.methods(stages)[0], routes.methods(newton_alone)) == ("lbfgs", ["newton"])
    assert model.gap <= 1e-11
    assert not np.array_equal(model.coef, expected.coef)
    assert_allclose(model.coef, expected.coef, atol=1e-4)


def words(rng, n_classes, n=400, d=30):
    X = random_array((n, d), density=4 / d, rng=rng, format="csr")
    logits = X @ rng.normal(size=(d, n_classes)) * 3
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def with_extra(rng, extra, X, y):
    offset = rng.normal(size=(len(y), y.max() + 1))
    offset[np.arange(50), (y[:50] + 1) % offset.shape[1]] = -inf
    return {
        None: {},
        "sample_weight": {"sample_weight": rng.integers(4, size=len(y))},
        "offset": {"offset": offset},
        "penalty_factor": {"penalty_factor": rng.uniform(0.2, 5, X.shape[1])},
        "origin": {"fit_intercept": False},
    }[extra]


each_extra = pytest.mark.parametrize(
    "extra", [None, "sample_weight", "offset", "penalty_factor", "origin"]
)


@pytest.mark.parametrize("options", [{}, {"C": 1e3}, {"l1_ratio": 1}])
def test_repeated_entries_give_the_fit_of_their_sums(rng, options):
    X, y = words(rng, 37, n=2000, d=40)
    halves = csr_array((np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr), X.shape)
    assert_array_equal(fs.fit(halves, y, **options).coef, fs.fit(X, y, **options).coef)
    assert halves.nnz == 2 * X.nnz


class TestSparseLasso:
    @pytest.fixture(autouse=True)
    def stages(self):
        with routes.force(large=True, without=("newton",)) as stages:
            yield stages

    @each_extra
    @pytest.mark.parametrize(
        ("n_classes", "d", "method"),
        [(2, 30, "newton-cd"), (5, 30, "cached newton"), (2, 70, "newton-cd")],
    )
    def test_a_few_proximal_steps_prove_the_bound(self, rng, stages, n_classes, d, method, extra):
        X, y = words(rng, n_classes, 150 if d > 30 else 400, d)
        options = with_extra(rng, extra, X, y) | {"l1_ratio": 1}
        model = fs.fit(X, y, **options)
        assert routes.methods(stages)[-1] == method
        assert model.n_iter < 30
        assert Exact(X.toarray(), y, **options).gap(model) <= model.gap <= 1e-5

    @pytest.mark.parametrize("l1_ratio", [0.5, 1])
    @pytest.mark.parametrize("n_classes", [2, 3])
    def test_a_weak_penalty_on_rare_and_identical_columns(self, rng, stages, n_classes, l1_ratio):
        X, y = words(rng, n_classes, n=150, d=40)
        singles = scipy.sparse.eye_array(150, 30) / 2
        X, options = scipy.sparse.hstack([X, singles, singles]), {"C": 30, "l1_ratio": l1_ratio}
        model = fs.fit(X, y, **options)
        assert "newton-cg" not in stages
        assert Exact(X.toarray(), y, **options).gap(model) <= model.gap <= 1e-5

    def test_coordinates_take_a_warm_start_and_an_offset_column(self, rng, stages):
        X, y = words(rng, 2, n=150, d=80)
        X = scipy.sparse.hstack([X, 1e6 + rng.normal(size=(len(y), 1))])
        for model in fs.fit_path(X, y, [0.3, 3], l1_ratio=1):
            assert Exact(X.toarray(), y, C=model.C, l1_ratio=1).gap(model) <= model.gap <= 1e-5
        assert routes.methods(stages)[-1] == "newton-cd"

    def test_a_path_takes_back_the_features_that_it_screened_out(self, rng):
        X, y = words(rng, 3, n=600, d=150)
        path = fs.fit_path(X, y, [0.1, 0.25, 0.5], l1_ratio=1)
        assert 0 < 2 * path[1].coef.any(axis=0).sum() < 150
        for model in path:
            exact = Exact(X.toarray(), y, C=model.C, l1_ratio=1)
            assert exact.gap(model) <= model.gap <= 1e-5

    @pytest.mark.parametrize("max_iter", range(1, 25, 2))
    def test_a_fit_that_is_cut_short_among_some_features_claims_nothing_of_all(self, rng, max_iter):
        X, y = words(rng, 3, n=600, d=150)
        options = {"C": 0.3, "l1_ratio": 0.9}
        with warnings.catch_warnings(action="ignore", category=fs.ConvergenceWarning):
            model = fs.fit(X, y, max_iter=max_iter, tol=1e-3, **options)
        assert Exact(X.toarray(), y, **options).gap(model) <= model.gap


class TestHandOver:
    def test_a_small_problem_takes_only_newton_steps(self):
        with routes.force() as stages:
            fs.fit(*problem(200, 3, 3))
        assert routes.methods(stages) == ["newton"]

    def test_lbfgs_is_kept_while_it_does_well(self):
        with routes.force() as stages:
            assert fs.fit(*problem(2000, 130, 10)).converged
        assert routes.methods(stages) == ["lbfgs"]

    def test_slow_lbfgs_gives_way_to_newton(self, rng):
        X, y = problem(300, 20, 3)
        X = X @ (np.geomspace(1e-3, 1e3, 20)[:, None] * rng.normal(size=(20, 20)))
        with routes.force(large=True, preconditioner="diagonal") as stages:
            model = fs.fit(X, y, C=1e6)
        assert (routes.methods(stages)[0], routes.methods(stages)[-1]) == ("lbfgs", "newton")
        assert model.n_iter < 60

    def test_dual_ascent_gives_way_where_it_has_no_more_digits(self, rng):
        with routes.force(large=True) as stages:
            assert fs.fit(*words(rng, 3), tol=1e-15).converged
        assert routes.methods(stages)[:2] == ["dual", "lbfgs"]

    def test_slow_dual_ascent_gives_way_too(self, rng):
        with routes.force(large=True, start_with="dual") as stages:
            assert fs.fit(*words(rng, 3), C=1e4).converged
        assert routes.methods(stages)[:2] == ["dual", "lbfgs"]

    def test_an_unknown_route_is_refused(self):
        with pytest.raises(ValueError, match="'sgd' is not one of"), routes.force(without=["sgd"]):
            pass


def embeddings(rng, n, d, n_classes):
    """Correlated features, and classes of very different sizes."""
    X = rng.normal(size=(n, d)) @ (np.geomspace(0.01, 1, d)[:, None] * rng.normal(size=(d, d)))
    logits = X @ rng.normal(size=(d, n_classes)) / 4 - 1.5 * np.log(np.arange(n_classes) + 1)
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return X + 3, np.unique(y, return_inverse=True)[1]


class TestEmbeddings:
    @each_extra
    @pytest.mark.parametrize("form", [np.asarray, np.float32, da.from_array])
    def test_its_fits_are_proved(self, rng, extra, form):
        X, y = embeddings(rng, 200, 12, 5)
        X, options = np.float32(X).astype(float), with_extra(rng, extra, X, y)
        with routes.force(large=True, without=("newton",), preconditioner="diagonal") as stages:
            model = fs.fit(form(X), y, **options)
        assert routes.methods(stages)[0] == "lbfgs"
        assert Exact(X, y, **options).gap(model) <= model.gap <= 1e-5

    def test_a_vanishing_feature_leaves_the_fit_in_float32(self, rng):
        X, y = embeddings(rng, 2000, 100, 30)
        X[:, 7] *= 1e-33
        model, exact = fs.fit(np.float32(X), y), fs.fit(np.float32(X), y, dtype=np.float64)
        assert_no_worse(model, exact, np.float32(X), y)
        assert not np.array_equal(model.coef, exact.coef)


class TestDualAscent:
    @pytest.fixture(autouse=True)
    def stages(self):
        with routes.force(large=True) as stages:
            yield stages

    @pytest.mark.parametrize("n_classes", [2, 5])
    @pytest.mark.parametrize("tol", [1e-3, 1e-6, 1e-14])
    @each_extra
    def test_its_bound_holds(self, rng, stages, n_classes, tol, extra):
        X, y = words(rng, n_classes)
        options = with_extra(rng, extra, X, y)
        model = fs.fit(X, y, tol=tol, **options)
        assert routes.methods(stages)[0] == "dual"
        assert model.converged
        assert Exact(X.toarray(), y, **options).gap(model) <= model.gap <= 10 * tol
        assert_allclose(model.history[-1], value(model, X.toarray(), y, **options))

    def test_many_classes(self, rng, stages):
        X, y = words(rng, 37, n=2000)
        assert_no_worse(fs.fit(X, y), fs.fit(X.toarray(), y, tol=1e-10), X.toarray(), y)
        assert routes.methods(stages)[0] == "dual"

    def test_the_same_call_gives_the_same_bits(self, rng):
        X, y = words(rng, 5)
        assert_array_equal(fs.fit(X, y).coef, fs.fit(X, y).coef)

    def test_it_keeps_no_history(self, rng):
        X, y = words(rng, 40, n=5000, d=10_000)
        assert peak_bytes(lambda: fs.fit(X, y)) < 4 * 8 * 40 * 10_000
