"""loss_grad and Objective, dense and sparse."""

import pickle

import numba
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs

from ..helpers import fenced, make_problem, numerical_gradient, peak_bytes

# 1, 2, and each side of every tile, vector and block size at any width.
ROWS = [
    1,
    2,
    3,
    4,
    5,
    7,
    8,
    9,
    15,
    16,
    17,
    31,
    32,
    33,
    127,
    128,
    129,
    255,
    256,
    2047,
    2048,
    2049,
    4200,
]
COLUMNS = [0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 81, 129, 700]
CLASSES = [1, 2, 3, 4, 5, 6, 9, 10, 11, 16, 17, 21, 300]


def assert_matches_reference(X, y, coef, intercept, dtype, tolerance=30, **options):
    result = fs.loss_grad(X, y, coef, intercept, **options)
    dense = np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, float)
    expected = fs.reference.loss_grad(dense, y, np.asarray(coef, float), intercept, **options)
    assert type(result.loss) is float
    assert result.grad_coef.dtype == result.grad_intercept.dtype == dtype
    for ours, theirs in zip(result, expected, strict=True):
        assert_allclose(
            ours, theirs, 0, tolerance * np.finfo(dtype).eps * np.abs(theirs).max(initial=1)
        )


@pytest.mark.parametrize("form", ["C", "F", "csr"])
def test_every_ragged_size(rng, dtype, form):
    sizes = (
        [(n, 67, 7) for n in ROWS] + [(35, d, 7) for d in COLUMNS] + [(35, 19, k) for k in CLASSES]
    )
    sizes += [(n, d, k) for n in (1, 6, 32) for d in (0, 2, 19) for k in (33, 70)]
    sizes += [(n, d, 11) for n in (63, 64, 65, 200) for d in (1, 16, 17, 33)]  # transposed
    sizes += [(3, 100, k) for k in (95, 96, 97, 300)]
    sizes += [tuple(map(rng.choice, (ROWS, COLUMNS, CLASSES))) for _ in range(40)]
    for size in sizes:
        X, *others = make_problem(rng, *size, dtype)
        if form == "csr":
            X = scipy.sparse.csr_array(X * (X > 1))
            X.data, X.indices, X.indptr = map(fenced, (X.data, X.indices, X.indptr))
        else:
            X = fenced(np.array(X, order=form))
        weights = fenced(np.ones(size[0])) if size[0] % 2 else None
        assert_matches_reference(X, *map(fenced, others), dtype, l2=0.1, sample_weight=weights)


@pytest.mark.parametrize(
    "stored", ["?", "u1", "i1", "f2", "f4", ">f4", "i2", "u4", "i8", ">i4", "f8"]
)
@pytest.mark.parametrize(
    "layout", [np.array, np.asfortranarray, lambda X: np.repeat(X, 2, axis=1)[::-1, ::2]]
)
def test_every_dtype_and_layout(rng, loop, dtype, stored, layout):
    X, y, coef, intercept = make_problem(rng, 70, 37, 3, dtype)
    X = layout(np.abs(X * 2).astype(stored))
    X.flags.writeable = False
    single = dtype is np.float32 and stored in ("?", "u1", "i1", "f2", "f4", ">f4")
    labels = np.repeat(y.astype(np.uint8), 2)[::2]
    assert_matches_reference(
        X, labels, np.asfortranarray(coef), intercept, np.float32 if single else np.float64
    )


def test_lists_frames_and_memory_maps(rng, tmp_path):
    X, y, coef, intercept = make_problem(rng, 50, 4, 3)
    np.save(tmp_path / "X.npy", X)
    for form in X.tolist(), pd.DataFrame(X), np.load(tmp_path / "X.npy", mmap_mode="r"):
        assert_matches_reference(form, y.tolist(), coef.tolist(), intercept.tolist(), np.float64)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_weights_and_soft_targets(rng, loop, dtype, reduction, form):
    X, y, coef, intercept = make_problem(rng, 3000, 40, 6, dtype)
    options = {"sample_weight": rng.integers(3, size=3000), "reduction": reduction}
    for targets in y, rng.random((3000, 6)), np.asfortranarray(rng.integers(3, size=(3000, 6))):
        assert_matches_reference(form(X), targets, coef, intercept, dtype, **options)


def test_huge_logits(rng, dtype):
    X, y = rng.choice([-1, 0, 1], (50, 1)).astype(dtype), rng.integers(3, size=50)
    assert_matches_reference(X, y, np.array([[1e4], [-1e4], [0]], dtype), np.zeros(3), dtype)


def test_gradients_agree_with_finite_differences(rng):
    X, y, coef, intercept = make_problem(rng, 37, 5, 3)
    options, grad_X = {"sample_weight": rng.random(37), "l2": 0.3}, np.empty((5, 37)).T
    result = fs.loss_grad(X, y, coef, intercept, grad_X=grad_X, **options)
    for gradient, x, loss in [
        (result.grad_coef, coef, lambda v: fs.loss_grad(X, y, v, intercept, **options).loss),
        (result.grad_intercept, intercept, lambda v: fs.loss_grad(X, y, coef, v, **options).loss),
        (grad_X, X, lambda v: fs.loss_grad(v, y, coef, intercept, **options).loss),
    ]:
        assert_allclose(gradient, numerical_gradient(loss, x), atol=1e-8)
    assert fs.loss_grad(X, y, coef).grad_intercept is None


def test_grad_X_may_be_X(rng, dtype):
    X, y, coef, _ = make_problem(rng, 3000, 70, 7, dtype)
    expected = fs.cross_entropy_grad(X @ coef.T, y)[1] @ coef
    fs.loss_grad(X, y, coef, grad_X=X)
    assert_allclose(X, expected, atol=1e-9)


def test_float32_is_accurate_at_ten_million_rows(rng):
    X, y, coef, intercept = make_problem(rng, 1000, 3, 3, np.float32)
    X, y = np.abs(X), np.zeros_like(y)  # so that the terms share a sign, and errors add up
    expected = fs.reference.loss_grad(X.astype(float), y, coef, intercept)
    result = fs.loss_grad(np.tile(X, (10_000, 1)), np.tile(y, 10_000), coef, intercept)
    for ours, theirs in zip(result, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, scipy.sparse.csr_array])
def test_nothing_the_size_of_the_data_is_allocated(rng, form):
    X = form(rng.integers(3, size=(200_000, 32), dtype=np.uint8))
    y, coef = rng.integers(100, size=200_000), rng.random((100, 32), np.float32)
    per_thread = 300_000 * numba.get_num_threads()
    assert peak_bytes(lambda: fs.loss_grad(X, y, coef)) < 700_000 + per_thread


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("stored", [np.float32, np.int64, bool])
def test_csr_with_unsorted_repeated_and_no_entries(rng, index, stored):
    X = scipy.sparse.csr_matrix((4, 3))
    X.data, X.indices = np.array([1, 2, 3, 4, 0], stored), np.array([2, 0, 2, 1, 1], index)
    X.indptr = np.array([0, 0, 3, 5, 5], index)
    coef, y = rng.normal(size=(2, 3)), [0, 1, 1, 0]
    dense = np.zeros((4, 3))
    np.add.at(dense, ([1, 1, 1, 2, 2], X.indices), X.data)
    assert_allclose(fs.loss_grad(X, y, coef).grad_coef, fs.reference.loss_grad(dense, y, coef)[1])
    assert X.indices.tolist() == [2, 0, 2, 1, 1]


@pytest.mark.parametrize("form", ["coo", "csc", "lil", "dok"])
def test_other_sparse_formats(rng, form):
    X, *others = make_problem(rng, 20, 4, 3)
    assert_matches_reference(scipy.sparse.csr_array(X).asformat(form), *others, np.float64)


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("indices", [0, 2]),
        ("indices", [-1, 1]),
        ("indptr", [0, 2, 1]),
        ("indptr", [0, 1, 3]),
        ("indptr", [-1, 1, 2]),
        ("indptr", [0, 1]),
        ("data", [1.0]),
    ],
)
def test_a_malformed_csr_matrix_is_refused(field, values):
    X = scipy.sparse.csr_matrix(np.eye(2))
    setattr(X, field, np.array(values))
    with pytest.raises(ValueError, match="malformed CSR"):
        fs.loss_grad(X, [0, 1], np.ones((2, 2)))


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("soft", [True, False])
def test_objective_derivatives_agree(rng, loop, form, fit_intercept, soft):
    X, y, _, _ = make_problem(rng, 130, 5, 4)
    y, options = rng.random((130, 4)) if soft else y, {"sample_weight": rng.random(130), "l2": 0.2}
    objective = fs.Objective(form(X), y, fit_intercept=fit_intercept, **options)
    assert objective.n_params == 4 * (5 + fit_intercept)
    theta, v = rng.normal(size=(2, objective.n_params))
    loss, gradient = objective.loss_grad(theta)
    assert_allclose(loss, fs.reference.loss_grad(X, y, *objective.unpack(theta), **options).loss)
    assert_allclose(
        gradient, numerical_gradient(lambda t: objective.loss_grad(t)[0], theta), atol=1e-8
    )
    product = numerical_gradient(lambda t: objective.loss_grad(t)[1] @ v, theta)
    assert_allclose(objective.hessp(theta, v), product, atol=1e-8)
    assert_allclose(objective.hessian(theta) @ v, product, atol=1e-8)


def test_objective_layout_precision_and_pickling(rng):
    X, y, coef, intercept = make_problem(rng, 60, 5, 3, np.float32)
    theta = np.c_[coef, intercept].ravel()
    single, double = fs.Objective(X, y), fs.Objective(X, y, dtype=np.float64)
    assert_array_equal(single.unpack(theta)[0], coef)
    assert_array_equal(single.unpack(theta)[1], intercept)
    expected = fs.reference.loss_grad(X.astype(float), y, coef, intercept).loss
    assert (
        abs(double.loss_grad(theta)[0] - expected)
        < 1e-14
        < abs(single.loss_grad(theta)[0] - expected)
        < 1e-6
    )
    assert single.loss_grad(theta)[1].dtype == np.float64
    assert_allclose(single.hessp(theta, theta), double.hessp(theta, theta), atol=1e-6)
    assert pickle.loads(pickle.dumps(single)).loss_grad(theta)[0] == single.loss_grad(theta)[0]
    assert fs.Objective(X, y, n_classes=5).n_params == 30
    with pytest.raises(ValueError, match=r"theta has shape \(3,\)"):
        single.loss_grad(np.zeros(3))
    with pytest.raises(ValueError, match="one class"):
        fs.Objective(X, 0 * y)


def test_hessp_is_accurate_when_one_class_dominates():
    objective = fs.Objective(np.float32([[1]]), [0], n_classes=2, fit_intercept=False)
    assert_allclose(objective.hessp([20, 0], [1, 0]), np.exp(-20) * np.array([1, -1]), rtol=1e-5)


def test_no_weight_gives_a_nan_loss_and_no_gradient():
    result = fs.loss_grad([[1.0]], [0], [[1.0], [2.0]], sample_weight=[0])
    assert np.isnan(result.loss)
    assert not result.grad_coef.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [0, 3]}, r"y\[1\] is 3"),
        ({"y": [-1, 0]}, r"y\[0\] is -1"),
        ({"y": [0]}, "X has 2 rows, but y has 1"),
        ({"y": np.ones((2, 4))}, r"y has shape \(2, 4\)"),
        ({"X": [[1, 2], [3, np.nan]]}, r"X\[1, 1\] is nan"),
        ({"X": [[1, 2], [np.inf, 4]], "sample_weight": [0, 1]}, r"X\[1, 0\] is inf"),
        ({"X": scipy.sparse.csr_array([[0, 0], [0, np.nan]])}, r"X\[1, 1\] is nan"),
        ({"X": [1, 2]}, "X must be 2-D"),
        ({"X": np.ones((0, 2)), "y": []}, "no rows"),
        ({"coef": np.ones((3, 5))}, r"coef has shape \(3, 5\)"),
        ({"coef": np.ones(2)}, "coef must have shape"),
        ({"intercept": np.ones(2)}, r"intercept has shape \(2,\)"),
        ({"sample_weight": [1, -1]}, r"sample_weight\[1\] is -1"),
        ({"sample_weight": [1]}, r"sample_weight has shape \(1,\)"),
        ({"l2": -1}, "l2 must be"),
        ({"reduction": "all"}, "reduction must be"),
        ({"grad_X": np.ones((2, 3))}, r"grad_X has shape \(2, 3\)"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fs.loss_grad(**{"X": np.ones((2, 2)), "y": [0, 1], "coef": np.ones((3, 2))} | options)
