"""fit and fit_path. The `solver` fixture runs a test with Newton's method and with L-BFGS."""

from math import inf

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.linear_model import LogisticRegression

import fastsoftmax as fs
from fastsoftmax._runtime import routes

from ..helpers import make_problem, objective, peak_bytes

X_T, Y_T, WEIGHTS_T = np.c_[[0.0, 0, 0, 1, 1, 1]], [0, 1, 2, 0, 1, 2], [2, 1, 1, 1, 1, 2]
P_T = np.repeat([[0.5, 0.25, 0.25], [0.25, 0.25, 0.5]], 3, axis=0)
WITHOUT_NEWTON = {"large": True, "without": ("newton", "dual")}
IRIS, DIGITS = datasets.load_iris(return_X_y=True), datasets.load_digits(return_X_y=True)


def scikit_learn(X, y, sample_weight=None, **options):
    return LogisticRegression(solver="newton-cg", tol=1e-10, max_iter=999, **options).fit(
        X, y, sample_weight
    )


@pytest.mark.parametrize(
    "X",
    [
        X_T,
        X_T + 1e4,
        X_T * 1e-5,
        X_T * 1e8,
        np.c_[X_T, [5] * 6],
        np.c_[X_T, X_T],
        np.c_[0 * X_T, X_T],
    ],
    ids=["plain", "offset", "tiny", "huge", "constant", "duplicate", "zero"],
)
def test_the_features_scale_and_rank_do_not_matter(solver, dtype, X):
    X = X.astype(dtype)
    model = fs.fit(X, Y_T, sample_weight=WEIGHTS_T, C=inf)
    assert model.converged
    exact = solver == "newton" and dtype is np.float64
    assert_allclose(model.predict_proba(X), P_T, atol=1e-6 if exact else 1e-3)
    assert_allclose(model.coef.sum(axis=0), 0, atol=1e-12 * abs(model.coef).max())
    assert abs(model.intercept.sum()) < 1e-9


@pytest.mark.parametrize(("scale", "weight"), [(1e25, 1), (1e-25, 1), (1, 1e-60), (1, 1e60)])
def test_scales_that_float32_cannot_square(solver, scale, weight):
    X = np.float32(X_T * scale)
    model = fs.fit(X, Y_T, sample_weight=np.multiply(WEIGHTS_T, weight), C=inf)
    assert_allclose(model.predict_proba(X), P_T, atol=1e-3)


def test_weights_are_repeats_and_counts():
    expected = fs.fit(X_T, Y_T, sample_weight=WEIGHTS_T, C=inf)
    repeated = fs.fit(np.repeat(X_T, WEIGHTS_T, axis=0), np.repeat(Y_T, WEIGHTS_T), C=inf)
    for model in (
        repeated,
        fs.fit([[0], [1]], [[2, 1, 1], [1, 1, 2]], C=inf),
        fs.fit(X_T, P_T, C=inf),
    ):
        assert_allclose(model.coef, expected.coef, atol=1e-9)
        assert_allclose(model.intercept, expected.intercept, atol=1e-9)
        assert model.classes.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "optimum"), [("iris", 0.19257544402728), ("wine", 0.06223571989679)]
)
def test_known_optima_are_reached_by_default(solver, name, optimum):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    model = fs.fit(X, y)
    assert model.converged
    assert len(model.history) == model.n_iter
    assert_allclose(
        [objective(model, X, y), model.history[-1]],
        optimum,
        rtol=1e-12 if solver == "newton" else 1e-6,
    )


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_matrix])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": 0.01, "fit_intercept": False},
        {"class_weight": "balanced"},
        {"class_weight": {0: 3}},
        {"C": 1e9},
    ],
)
def test_probabilities_are_scikit_learns(rng, solver, n_classes, form, options):
    X, y, _, _ = make_problem(rng, 300, 6, n_classes)
    weights = rng.random(300)
    model = fs.fit(form(X), y, sample_weight=weights, tol=1e-12, **options)
    if options == {"class_weight": "balanced"}:  # older scikit-learns leave the weights out of it
        options = {
            "class_weight": dict(enumerate(weights.sum() / n_classes / np.bincount(y, weights)))
        }
    assert_allclose(
        model.predict_proba(form(X)),
        scikit_learn(X, y, weights, **options).predict_proba(X),
        atol=1e-5,
    )
    assert model.fit_intercept or not model.intercept.any()
    if n_classes == 2:
        assert_array_equal(model.coef[0], -model.coef[1])


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize(("C", "stored"), [(0.01, np.float32), (1, np.uint8), (100, np.float64)])
def test_converged_is_honest_on_raw_pixels(tol, C, stored):
    X, y = DIGITS[0] * 15, DIGITS[1]
    optimum = objective(fs.fit(X, y, C=C), X, y)
    with routes.force(**WITHOUT_NEWTON):
        model = fs.fit(X.astype(stored), y, C=C, tol=tol)
    assert model.converged
    assert -1e-10 < objective(model, X, y) / optimum - 1 <= 10 * tol


@pytest.mark.parametrize("name", routes.PRECONDITIONERS)
def test_each_preconditioner_copes_with_unscaled_correlated_columns(rng, dtype, name):
    X, y, _, _ = make_problem(rng, 4000, 50, 5)
    X = ((X + X[:, :1]) * np.geomspace(1e-3, 1e4, 50) + rng.choice([0, 300], 50)).astype(dtype)
    optimum = objective(fs.fit(X, y), X, y)
    with routes.force(preconditioner=name, **WITHOUT_NEWTON):
        model = fs.fit(X, y)
    assert model.converged
    assert model.n_iter < 100
    assert_allclose(objective(model, X, y), optimum, rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_float32_steps_end_once_the_gradient_is_only_rounding(seed):
    rng = np.random.default_rng(seed)
    X, y, _, _ = make_problem(rng, 4000, 50, 5)
    X = ((X + X[:, :1]) * np.geomspace(1e-3, 1e4, 50)).astype(np.float32)
    with routes.force(preconditioner="diagonal", **WITHOUT_NEWTON):
        single, double = fs.fit(X, y), fs.fit(X.astype(np.float64), y)
    assert single.converged
    assert single.n_iter <= double.n_iter + 5


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("offset", [1e3, 1e4])
def test_converged_is_honest_on_offset_columns_without_an_intercept(rng, form, offset):
    X, y, _, _ = make_problem(rng, 300, 12, 4)
    X += offset * rng.uniform(0.5, 2, 12)
    optimum = objective(fs.fit(X, y, fit_intercept=False), X, y)
    with routes.force(**WITHOUT_NEWTON):
        model = fs.fit(form(X), y, fit_intercept=False)
    assert model.converged
    assert_allclose(objective(model, X, y), optimum, rtol=1e-5)


def test_an_outlier_does_not_hide_the_optimum(rng, solver):
    X, y, _, _ = make_problem(rng, 200, 2, 2)
    expected = fs.fit(X, y, C=inf)
    far = 1e6 * expected.coef[1]
    assert_allclose(fs.fit(np.r_[X, [far]], np.r_[y, 1], C=inf).coef, expected.coef, rtol=0.02)


def assert_optimal(model, X, y, tolerance):
    """The subgradient conditions, by the naive gradient."""
    strength = 1 / (model.C * len(y))
    l1 = strength * model.l1_ratio
    l2 = strength * (1 - model.l1_ratio) * (1 + (len(model.coef) == 2))
    _, slope, intercept_slope = fs.reference.loss_grad(X, y, model.coef, model.intercept, l2=l2)
    zero = model.coef == 0
    assert zero.any()
    assert not zero.all()
    assert abs(slope[zero]).max() <= l1 * (1 + tolerance)
    assert_allclose(slope[~zero], -l1 * np.sign(model.coef[~zero]), rtol=tolerance)
    assert_allclose(intercept_slope * model.fit_intercept, 0, atol=l1 * tolerance)


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("n_classes", [2, 3, 4])
@pytest.mark.parametrize(
    "options", [{"l1_ratio": 1}, {"l1_ratio": 0.5}, {"l1_ratio": 1, "fit_intercept": False}]
)
def test_l1_meets_the_optimality_conditions(rng, solver, form, n_classes, options):
    X, y, _, _ = make_problem(rng, 200, 30, n_classes)
    X += X[:, :1] + 1
    model = fs.fit(form(X), y, C=0.2, tol=1e-12, **options)
    assert_optimal(model, X, y, 1e-3)
    assert_allclose(model.history[-1], objective(model, X, y))


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_l1_takes_back_a_sparse_feature_that_looked_useless(rng, l1_ratio, fit_intercept):
    X = scipy.sparse.random_array((600, 700), density=0.01, rng=rng).toarray()
    signal, noise = rng.normal(size=(2, 300))
    # In each pair of rows the second column is the same and the label is not, so its gradient
    # starts at 0. It is needed all the same, to cancel the noise in the first.
    X[:, :2] = np.c_[np.r_[signal + noise, noise - signal], np.r_[noise, noise]]
    y, seen = np.r_[signal > 0, signal <= 0].astype(int), []
    options = {"C": 0.5, "l1_ratio": l1_ratio, "fit_intercept": fit_intercept, "tol": 1e-12}
    model = fs.fit(scipy.sparse.csr_array(X), y, callback=seen.append, **options)
    assert seen[0].coef[1, 1] == 0 > model.coef[1, 1]
    assert_optimal(model, X, y, 1e-3)
    assert_allclose(model.history, [objective(each, X, y) for each in seen])


@pytest.mark.parametrize("seed", range(4))
def test_l1_on_a_sparse_column_that_is_nearly_the_intercept(seed):
    X, y, _, _ = make_problem(np.random.default_rng(seed), 100, 3, 8)
    X = X * [0.002, 0.02, 0.4] + [0, 100, 0]
    model = fs.fit(scipy.sparse.csr_array(X), y, C=100, l1_ratio=0.5)
    assert_allclose(model.history[-1], fs.fit(X, y, C=100, l1_ratio=0.5).history[-1], rtol=1e-9)


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_a_weak_l1_penalty_finds_the_shift_that_the_loss_cannot_see(rng, solver, l1_ratio):
    X, y, _, _ = make_problem(rng, 1000, 40, 3)
    coef = fs.fit(X, y, C=100, l1_ratio=l1_ratio).coef
    penalties = [
        (l1_ratio * abs(c) + (1 - l1_ratio) / 2 * c**2).sum(axis=0)
        for c in (coef, coef + 1e-4, coef - 1e-4)
    ]
    assert not np.argmin(penalties, axis=0).any()


def test_l1_on_unscaled_digits_is_exact():
    assert_optimal(fs.fit(*DIGITS, l1_ratio=1), *DIGITS, 1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_elastic_net_is_scikit_learns(rng, n_classes):
    X, y, _, _ = make_problem(rng, 200, 8, n_classes)
    options = {"C": 0.1, "l1_ratio": 0.7}
    saga = LogisticRegression(solver="saga", tol=1e-10, max_iter=9999, random_state=0, **options)
    if saga.get_params().get("penalty") == "l2":  # before scikit-learn 1.8
        saga.set_params(penalty="elasticnet")
    assert_allclose(
        fs.fit(X, y, **options).predict_proba(X), saga.fit(X, y).predict_proba(X), atol=1e-6
    )


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_path_is_the_cold_fits_in_fewer_iterations(rng, solver, l1_ratio):
    Cs = rng.permutation(np.geomspace(0.001, 10, 12))
    path = fs.fit_path(*IRIS, Cs, l1_ratio=l1_ratio)
    cold = [fs.fit(*IRIS, C=C, l1_ratio=l1_ratio) for C in Cs]
    assert [model.C for model in path] == list(Cs)
    assert_allclose(
        [objective(m, *IRIS) for m in path], [objective(m, *IRIS) for m in cold], rtol=1e-5
    )
    assert sum(model.n_iter for model in path) < sum(model.n_iter for model in cold)
    with pytest.raises(ValueError, match=r"Cs\[1\] must be positive"):
        fs.fit_path(*IRIS, [1, 0])
    with pytest.raises(TypeError, match="argument C"):
        fs.fit_path(*IRIS, [1], C=1)


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"fit_intercept": False}])
@pytest.mark.parametrize("offset", [0, 100])
def test_starting_at_the_optimum_converges_at_once(solver, options, offset):
    X, y = IRIS[0] + offset, IRIS[1]
    optimum = fs.fit(X, y, **options)
    before = optimum.coef.copy()
    model = fs.fit(X, y, start=optimum, **options)
    assert model.converged
    assert model.n_iter <= 2
    assert_array_equal(optimum.coef, before)


def test_a_bad_start_does_no_harm(solver):
    start = fs.fit(*IRIS)
    start.coef *= -1e6
    assert_allclose(fs.fit(*IRIS, start=start).history[-1], 0.19257544402728, rtol=1e-6)


@pytest.mark.parametrize(
    ("X", "y"),
    [([[0], [1]], [0, 1]), ([[0], [1], [1], [2]], [0, 0, 1, 1]), IRIS, (X_T, [0, 1, 2, 0, 1, 1])],
    ids=["complete", "quasi-complete", "one class apart", "an empty cell"],
)
def test_separable_data_warns_and_gives_a_finite_model(solver, X, y):
    with pytest.warns(fs.ConvergenceWarning, match="is separable.*finite C"):
        model = fs.fit(X, y, C=inf)
    assert not model.converged
    assert np.isfinite(model.coef).all()
    assert model.score(X, y) >= 0.5


def test_running_out_of_iterations_warns_at_the_caller(solver):
    with pytest.warns(fs.ConvergenceWarning, match="max_iter=2.*Raise max_iter") as caught:
        model = fs.fit(*IRIS, max_iter=2)
    assert (model.converged, model.n_iter, caught[0].filename) == (False, 2, __file__)
    assert fs.fit(*IRIS, max_iter=fs.fit(*IRIS).n_iter).converged


def test_a_tolerance_beyond_float32_is_reached_in_float64():
    X, y = DIGITS[0].astype(np.float32), DIGITS[1]
    optimum = objective(fs.fit(X, y, C=0.01), X, y)
    with routes.force(**WITHOUT_NEWTON):
        assert_allclose(objective(fs.fit(X, y, C=0.01, tol=1e-17), X, y), optimum, rtol=1e-14)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_class_without_weight_is_kept_with_negligible_probability(rng, solver, l1_ratio):
    X, y, _, _ = make_problem(rng, 300, 3, 4)
    X += 20
    expected = fs.fit(X[y != 1], y[y != 1], l1_ratio=l1_ratio).predict_proba(X)
    for targets, options in [
        (y, {"sample_weight": y != 1}),
        (y, {"class_weight": {1: 0}}),
        (np.eye(4)[y] * [1, 0, 1, 1], {}),
    ]:
        model = fs.fit(X, targets, l1_ratio=l1_ratio, **options)
        assert model.converged
        assert abs(model.intercept.sum()) < 1e-9
        assert model.predict_proba(X)[:, 1].max() < 1e-15
        assert_allclose(model.predict_proba(X)[:, [0, 2, 3]], expected, atol=3e-3)


def test_no_features_gives_the_class_shares():
    assert_allclose(
        fs.fit(np.zeros((4, 0)), [0, 1, 1, 1]).predict_proba(np.zeros((1, 0))), [[0.25, 0.75]]
    )


def test_the_callback_sees_each_iteration_and_can_stop(solver, capsys):
    seen = []
    model = fs.fit(*IRIS, callback=lambda m: seen.append(objective(m, *IRIS)), progress=True)
    assert_allclose(seen, model.history)
    assert "objective 0.19257" in capsys.readouterr().err
    stopped = fs.fit(*IRIS, callback=lambda m: m.n_iter == 2)
    assert (stopped.n_iter, stopped.converged) == (2, False)


def test_a_memory_map_is_not_copied(rng, tmp_path):
    X, y, _, _ = make_problem(rng, 100_000, 400, 3, np.float32)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert peak_bytes(lambda: fs.fit(mapped, y)) < X.nbytes / 4
    assert_array_equal(fs.fit(mapped, y).coef, fs.fit(X, y).coef)


def test_sparse_input_is_never_made_dense(rng):
    X = scipy.sparse.csr_array(
        (np.ones(30_000), rng.integers(20_000, size=30_000), np.arange(0, 30_001, 3)),
        (10_000, 20_000),
    )
    y = rng.integers(3, size=10_000)
    assert peak_bytes(lambda: fs.fit(X, y).predict(X)) < 40e6
    assert_allclose(fs.fit(X, y, tol=1e-12).coef, scikit_learn(X, y).coef_, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"X": [[0], [np.nan], [1]]}, ValueError, r"X\[1, 0\] is nan"),
        ({"X": scipy.sparse.csr_array([[0], [1], [-inf]])}, ValueError, r"X\[2, 0\] is -inf"),
        ({"X": np.ones((0, 1)), "y": []}, ValueError, "no rows"),
        ({"X": [[0], [1], [1e200]]}, ValueError, "column 0 of X is too large"),
        ({"X": [0, 1, 2]}, ValueError, "X must be 2-D"),
        ({"y": [0, 1]}, ValueError, "X has 3 rows, but y has 2"),
        ({"y": ["a"] * 3}, ValueError, "only one class, 'a'"),
        ({"y": [0, np.nan, 1]}, ValueError, r"y\[1\] is nan"),
        ({"y": ["a", np.nan, "b"]}, ValueError, r"y\[1\] is nan"),
        ({"y": ["a", "b", None]}, ValueError, r"y\[2\] is None"),
        ({"y": ["a", 1, 1]}, TypeError, "mixes labels"),
        ({"y": [[1, 0], [0, 1], [2, -1]]}, ValueError, r"y\[2, 1\] is -1"),
        ({"sample_weight": [1, 1, -1]}, ValueError, r"sample_weight\[2\] is -1"),
        ({"sample_weight": [0, 1, 1]}, ValueError, "only one class"),
        ({"sample_weight": [0, 0, 0]}, ValueError, "zero weight"),
        ({"class_weight": {0: -1}}, ValueError, r"class_weight\[0\] must be"),
        ({"class_weight": {"0": 2}}, ValueError, "not among the classes"),
        ({"class_weight": "even"}, ValueError, "class_weight must be"),
        ({"C": 0}, ValueError, "C must be positive"),
        ({"l1_ratio": 2}, ValueError, "l1_ratio must be"),
        ({"tol": -1}, ValueError, "tol must be"),
        ({"max_iter": 1.5}, TypeError, "max_iter must be an integer"),
        ({"dtype": int}, ValueError, "dtype must be"),
        ({"callback": 3}, TypeError, "callable"),
        ({"start": np.ones(3)}, TypeError, "start must be a Model"),
        ({"start": fs.Model(np.ones((2, 1)), np.ones(2), np.array([0, 2]))}, ValueError, "classes"),
        (
            {"start": fs.Model(np.ones((2, 5)), np.ones(2), np.array([0, 1]))},
            ValueError,
            "features",
        ),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        fs.fit(**{"X": [[0], [1], [2]], "y": [0, 1, 1]} | options)


def test_only_a_boolean_from_the_callback_stops_the_fit(rng):
    X, y, *_ = make_problem(rng, 50, 2, 3)
    for answer in 17, 1, "text", [0], np.ones(2), None, False:
        assert fs.fit(X, y, callback=lambda model, answer=answer: answer).converged
    for answer in True, np.True_, np.array(True):
        assert fs.fit(X, y, callback=lambda model, answer=answer: answer).n_iter == 1
