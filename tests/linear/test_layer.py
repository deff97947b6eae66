"""linear_cross_entropy, and loss_grad's options, in each loop."""

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs
from fastsoftmax._runtime import routes

from ..functions.oracle import by_the_formula
from ..helpers import fenced, make_problem, peak_bytes, run_code


def expected_layer(X, y, coef, intercept, l2=0.0, **options):
    """The loss, and its gradients with respect to coef, intercept and X."""
    X, coef = X.astype(float), coef.astype(float)
    loss, residuals = by_the_formula(X @ coef.T + intercept, y, **options)
    rows = residuals.reshape(-1, len(coef))
    grad_coef = rows.T @ X.reshape(len(rows), -1) + l2 * coef
    return loss + l2 / 2 * (coef**2).sum(), grad_coef, rows.sum(axis=0), residuals @ coef


def assert_close(results, expected, dtype):
    for ours, theirs in zip(results, expected, strict=True):
        assert np.shape(ours) == np.shape(theirs)
        assert_allclose(ours, theirs, 0, 60 * np.finfo(dtype).eps * np.abs(theirs).max(initial=0.1))


def assert_layer_is_right(X, y, coef, intercept, working, l2=0.0, dtype=None, **options):
    expected = expected_layer(X, y, coef, intercept, l2, **options)
    grad_X, grad_coef = (fenced(np.full(a.shape, np.nan, working)) for a in (X, coef))
    arguments, options = (X, y, coef, intercept), options | {"dtype": dtype}
    result = fs.loss_grad(*arguments, l2=l2, grad_X=grad_X, grad_coef=grad_coef, **options)
    assert result.grad_coef is grad_coef
    assert result.grad_intercept.dtype == working
    assert_close([*result, grad_X], expected, working)
    grad_X.fill(np.nan)
    result = fs.loss_grad(*arguments, l2=l2, grad_X=grad_X, **options)
    assert_close([*result, grad_X], expected, working)
    penalty = l2 / 2 * (coef.astype(float) ** 2).sum()
    assert_close([fs.linear_cross_entropy(*arguments, **options) + penalty], expected[:1], working)


def test_every_ragged_size(rng, loop, dtype):
    sizes = [(n, 21, 70) for n in (1, 5, 6, 7, 16, 17, 64, 65, 257, 301)]
    sizes += [(n, d, 37) for n in (3, 25) for d in (0, 1, 16, 63, 64, 65, 192, 257, 530)]
    sizes += [(n, 9, k) for n in (3, 25) for k in (1, 2, 16, 49, 65, 256, 257, 513, 1100)]
    for size in [*sizes, (290, 270, 600)]:
        problem = map(fenced, make_problem(rng, *size, dtype))
        assert_layer_is_right(*problem, dtype, l2=0.01, z_loss=0.01)


@settings(max_examples=60)
@given(
    shape=st.sampled_from([(1, 3, 4), (70, 5, 3), (320, 20, 60), (9, 70, 700)]),
    flags=st.tuples(*[st.booleans()] * 4),
    options=st.fixed_dictionaries(
        {"reduction": st.sampled_from(["mean", "sum", "none"])},
        optional={"label_smoothing": st.just(0.2), "softcap": st.just(2), "z_loss": st.just(0.1)},
    ),
)
def test_every_option(loop, dtype, shape, flags, options):
    rng, (soft, by_row, by_class, ignores) = np.random.default_rng(0), flags
    (n, _, n_classes), options = shape, dict(options)
    X, y, coef, intercept = make_problem(rng, *shape, dtype)
    if soft:
        y = rng.random((n, n_classes)) / n_classes
    elif ignores:
        y[1::3] = options["ignore_index"] = -100
    if by_row:
        options["sample_weight"] = rng.random(n) * (np.arange(n) % 4 < 3)
    if by_class:
        options["class_weight"] = rng.random(n_classes)
    assert_layer_is_right(X, y, coef, intercept, dtype, **options)
    sparse = fs.loss_grad(scipy.sparse.csr_array(X), y, coef, intercept, **options)
    assert_close(sparse, expected_layer(X, y, coef, intercept, **options)[:3], dtype)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_options_on_dask_blocks(rng, loop, reduction):
    da = pytest.importorskip("dask.array")
    X, y, coef, intercept = make_problem(rng, 90, 4, 5)
    y[::4], weights = -1, rng.random(90)
    options = {"ignore_index": -1, "softcap": 3, "class_weight": rng.random(5)}
    options |= {"reduction": reduction, "l2": 0.1 * (reduction == "mean")}
    lazy = da.from_array(X, (25, 4)), da.from_array(y, 40)
    result = fs.loss_grad(*lazy, coef, intercept, sample_weight=weights, **options)
    expected = expected_layer(X, y, coef, intercept, sample_weight=weights, **options)
    assert_close(result, expected[:3], float)


@pytest.mark.parametrize("n", [3, 40])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("stored", "requested", "working"),
    [
        (ml_dtypes.bfloat16, None, np.float32),
        (np.float16, np.float32, np.float32),
        (np.float16, None, np.float64),
        (np.float32, np.float64, np.float64),
    ],
)
def test_weights_are_read_as_they_are_stored(rng, loop, n, order, stored, requested, working):
    X, y, coef, intercept = make_problem(rng, n, 300, 70)
    X, coef, intercept = (fenced(np.array(a, stored, order=order)) for a in (X, coef, intercept))
    assert_layer_is_right(X, y, coef, intercept, working, l2=0.1, dtype=requested)


@pytest.mark.parametrize("view", [np.s_[:], np.s_[:, :-1], np.s_[1, 2], np.s_[::-1, None]], ids=str)
@pytest.mark.parametrize("soft", [False, True])
def test_leading_dimensions(rng, loop, view, soft):
    X, y, coef, intercept = make_problem(rng, 120, 6, 5)
    y = rng.random((3, 40, 5)) if soft else y.reshape(3, 40)
    X, y, weights = X.reshape(3, 40, 6)[view], y[view], rng.random((3, 40))[view]
    for reduction in "mean", "none":
        assert_layer_is_right(
            X, y, coef, intercept, float, sample_weight=weights, reduction=reduction
        )
    expected = expected_layer(X, y, coef, intercept)[3]
    fs.loss_grad(X, y, coef, intercept, grad_X=X)
    assert_close([X], [expected], float)


def test_ignored_rows_are_not_read_and_others_are_named(rng, loop):
    X, y, coef, _ = make_problem(rng, 12, 3, 4)
    X, y, grad_X = X.reshape(2, 6, 3), y.reshape(2, 6), np.ones((2, 6, 3))
    y[:, 1] = -100
    clean = fs.loss_grad(X, y, coef, ignore_index=-100)
    X[:, 1] = np.nan
    result = fs.loss_grad(X, y, coef, ignore_index=-100, grad_X=grad_X)
    assert result.loss == clean.loss
    assert_array_equal(result.grad_coef, clean.grad_coef)
    assert not grad_X[:, 1].any()
    X[1, 4, 2] = np.inf
    with pytest.raises(ValueError, match=r"X\[1, 4, 2\] is inf"):
        fs.linear_cross_entropy(X, y, coef, ignore_index=-100, softcap=5)

    nothing = fs.loss_grad(X, 0 * y, coef, ignore_index=0, grad_X=grad_X, grad_coef=coef + 1)
    assert np.isnan(nothing.loss)
    assert not nothing.grad_coef.any()
    assert not grad_X.any()


@pytest.mark.parametrize("stored", [np.float32, np.float64])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"softcap": 3, "z_loss": 0.1}])
def test_a_row_of_zero_weight_has_no_effect(rng, loop, stored, form, options):
    X, y, coef, intercept = make_problem(rng, 40, 9, 4, np.float32)
    expected = expected_layer(X[1:], y[1:], coef, intercept, **options)[:3]
    X = X.astype(stored)
    X[0] = np.finfo(stored).max
    options = options | {"sample_weight": np.arange(40) > 0, "dtype": np.float32}
    assert_close(fs.loss_grad(form(X), y, coef, intercept, **options), expected, np.float32)
    X[0] = np.nan
    assert_close(fs.loss_grad(X, y, coef, intercept, **options), expected, np.float32)


@pytest.mark.parametrize("size", [1e-50, 1e-40, 1e38, 1e50])
@pytest.mark.parametrize("name", ["sample_weight", "class_weight"])
def test_weights_beyond_float32_give_what_float64_does(rng, loop, size, name):
    problem = make_problem(rng, 5, 3, 5, np.float32)
    assert_layer_is_right(*problem, np.float32, **{name: size * rng.random(5)})


def test_grad_coef_may_be_left_out_or_have_any_layout(rng, loop):
    X, y, coef, intercept = problem = make_problem(rng, 30, 7, 9)
    loss, grad_coef, grad_intercept, expected_X = expected_layer(*problem, l2=0.3)
    grad_X = np.empty_like(X)
    result = fs.loss_grad(*problem, l2=0.3, grad_X=grad_X, grad_coef=False)
    assert result.grad_coef is None
    assert_close([result.loss, result[2], grad_X], [loss, grad_intercept, expected_X], float)
    assert_allclose(
        fs.loss_grad(X, y, coef, grad_coef=False).loss, expected_layer(X, y, coef, 0)[0]
    )
    for out in np.empty((7, 9)).T, np.empty((18, 8))[::-2, 1:], np.empty((9, 7), ">f8"):
        assert fs.loss_grad(X, y, coef, intercept, l2=0.3, grad_coef=out).grad_coef is out
        assert_close([out], [grad_coef], float)


def test_a_frame_of_sparse_columns_has_a_gradient(rng):
    X, y, coef, _ = make_problem(rng, 9, 3, 4)
    frame, grad_X = pd.DataFrame(X).astype(pd.SparseDtype(float, 0)), np.empty_like(X)
    fs.loss_grad(frame, y, coef, grad_X=grad_X)
    assert_close([grad_X], expected_layer(X, y, coef, 0)[3:], float)


def trained_layer(rng, n, d, n_classes):
    """Like a language model's: a few classes take nearly all of each row's probability."""
    X, coef = rng.normal(size=(n, d)) + 1, rng.normal(size=(n_classes, d)) * 4 / d**0.5
    intercept = -2 * np.log1p(np.arange(n_classes))
    y = (X @ coef.T + intercept + rng.gumbel(size=(n, n_classes))).argmax(axis=1)
    return X.astype(np.float32), y, (coef + 0.1).astype(np.float32), intercept


@pytest.mark.parametrize(
    "options", [{}, {"label_smoothing": 0.1}, {"sample_weight": np.geomspace(1e-4, 1, 600)}]
)
def test_skip_below_keeps_the_loss_and_nearly_the_gradients(rng, options):
    problem = trained_layer(rng, 600, 300, 3000)
    exact_X, grad_X = np.empty((2, 600, 300), np.float32)
    with routes.force(loop="pieces"):  # the one that can skip, so that the sums' order is the same
        exact = fs.loss_grad(*problem, grad_X=exact_X, **options)
    errors = []
    for skip_below in 2**-10, 2**-14, 2**-100:
        result = fs.loss_grad(*problem, grad_X=grad_X, skip_below=skip_below, **options)
        assert result.loss == exact.loss
        assert_array_equal(result.grad_intercept, exact.grad_intercept)
        pairs = (grad_X, exact_X), (result.grad_coef, exact.grad_coef)
        errors.append([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])
        # What is left out goes back with the right sums, so the classes' gradients still cancel.
        assert np.abs(result.grad_coef.sum(axis=0)).max() < 1e-4
    assert (np.array(errors) < [[1e-2], [1e-3], [1e-6]]).all()
    assert min(errors[0]) > 1e-5


def test_float32_sums_do_not_drift(rng, loop):
    X, y, coef, intercept = make_problem(rng, 20, 3, 3, np.float32)
    with routes.force(piece_rows=20):
        result = fs.loss_grad(np.tile(X, (1000, 1)), np.tile(y, 1000), coef, intercept, softcap=9)
    expected = expected_layer(X, y, coef, intercept, softcap=9)
    assert_allclose(result.grad_coef, expected[1], atol=1e-6 * np.abs(expected[1]).max())


def test_scratch_is_bounded_and_nothing_is_converted_whole(rng):
    X = rng.random((3, 400, 16)).astype(ml_dtypes.bfloat16)[:, 1:]
    y, coef = rng.integers(60_000, size=(3, 399)), rng.random((60_000, 16)).astype(X.dtype)
    outputs = {"grad_X": np.empty(X.shape, np.float32), "grad_coef": np.empty(coef.shape, "f4")}
    assert peak_bytes(lambda: fs.linear_cross_entropy(X, y, coef, z_loss=0.1)) < 32e6
    assert peak_bytes(lambda: fs.loss_grad(X, y, coef, skip_below=1e-4, **outputs)) < 128e6
    wide = np.zeros((20_000, 500), X.dtype)
    assert peak_bytes(lambda: fs.linear_cross_entropy(wide[:30], y[0, :30] % 9, wide)) < 5e6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [[0, 1], [2, 9]]}, r"y\[1, 1\] is 9"),
        ({"y": [0, 1, 2, 0]}, r"y has shape \(4,\), but must have shape \(2, 2\)"),
        ({"y": np.ones((2, 2, 3)), "ignore_index": 0}, "ignore_index needs integer labels"),
        ({"sample_weight": [[1, 1], [-1, 1]]}, r"sample_weight\[1, 0\] is -1"),
        ({"class_weight": [1, 1]}, r"class_weight has shape \(2,\)"),
        ({"coef": np.ones((3, 5))}, r"coef has shape \(3, 5\)"),
        ({"skip_below": -1}, "skip_below must be between 0 and 1"),
        ({"dtype": np.float16}, "dtype must be"),
        ({"l2": 1, "reduction": "none"}, "the penalty belongs to no row"),
        ({"grad_coef": np.ones((4, 3))}, r"grad_coef has shape \(4, 3\)"),
        ({"grad_X": np.ones((4, 4))}, r"grad_X has shape \(4, 4\)"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(options, message):
    outputs = {"grad_X": np.zeros((2, 2, 4)), "grad_coef": np.zeros((3, 4))}
    inputs = {"X": np.ones((2, 2, 4)), "y": [[0, 1], [2, 0]], "coef": np.eye(3, 4)}
    with pytest.raises(ValueError, match=message):
        fs.loss_grad(**inputs | outputs | options)
    assert not any(map(np.any, outputs.values()))


@pytest.mark.parametrize("name", ["X", "y", "coef", "grad_X"])
def test_grad_coef_must_not_overlap(name):
    arrays = {key: np.eye(3) for key in ("X", "y", "coef", "grad_X")}
    with pytest.raises(ValueError, match="grad_coef overlaps"):
        fs.loss_grad(**arrays, grad_coef=arrays[name][::-1])
    assert_array_equal(arrays[name], np.eye(3))


def test_skip_below_with_an_ignored_label_and_class_weights(loop):
    options = {"ignore_index": -100, "class_weight": np.array([1, 2])}
    X, y, coef = np.eye(3), np.array([0, 1, -100]), np.zeros((2, 3))
    expected = expected_layer(X, y, coef, 0, **options)[:2]
    for form in np.asarray, scipy.sparse.csr_array:
        assert_close(
            fs.loss_grad(form(X), y, coef, skip_below=1e-6, **options)[:2], expected, float
        )


def test_a_call_of_familiar_forms_still_checks_its_values(rng, loop):
    X, y, coef, intercept = make_problem(rng, 9, 4, 3, np.float32)
    arrays = {"X": X, "y": y, "coef": coef, "intercept": intercept, "grad_X": np.empty_like(X)}
    arrays |= {"sample_weight": np.ones(9), "class_weight": np.ones(3)}
    for _ in range(2):
        result = fs.loss_grad(**arrays)
        assert_close([*result, arrays["grad_X"]], expected_layer(X, y, coef, intercept), np.float32)
    for name, value in ("X", np.nan), ("y", 3), ("sample_weight", -1), ("class_weight", np.inf):
        bad = arrays[name].copy()
        bad[2] = value
        with pytest.raises(ValueError, match=rf"{name}\[2.*\] is {value}"):
            fs.loss_grad(**arrays | {name: bad})
    assert_close(fs.loss_grad(**arrays | {"sample_weight": np.full(9, 1e-50)}), result, np.float32)
    arrays["grad_X"].flags.writeable = False
    with pytest.raises(ValueError, match="grad_X is read-only"):
        fs.loss_grad(**arrays)


def test_a_bad_row_is_named_and_kept_when_grad_X_is_X(rng, loop):
    X, y, coef, _ = make_problem(rng, 3000, 50, 20)
    X[[700, 2900], 3] = np.inf
    with pytest.raises(ValueError, match=r"X\[700, 3\] is inf"):
        fs.loss_grad(X, y, coef, grad_X=X)
    assert X[700, 3] == np.inf


@pytest.mark.parametrize("n_threads", [2, 128])
def test_scratch_keeps_to_its_caps_at_any_number_of_threads(n_threads):
    run_code(
        """
        import numpy as np, scipy.sparse, fastsoftmax as fs
        from tests.helpers import peak_bytes

        rng = np.random.default_rng(0)
        for dtype in np.float32, np.float64:
            X, coef = rng.random((40, 4), dtype), rng.random((1_000_000, 4), dtype)
            y = np.arange(40)
            outputs = {"grad_X": np.empty_like(X), "grad_coef": np.empty_like(coef)}
            weighted = {"label_smoothing": 0.1, "class_weight": np.ones(len(coef), np.float16)}
            for options in {"softcap": 5}, {"softcap": 5} | weighted:
                assert peak_bytes(lambda: fs.linear_cross_entropy(X, y, coef, **options)) < 32e6
                assert peak_bytes(lambda: fs.loss_grad(X, y, coef, **options, **outputs)) < 128e6

        n, d = 400_000, 20_000
        entries = rng.random(8 * n), rng.integers(d, size=8 * n), 8 * np.arange(n + 1)
        X, y = scipy.sparse.csr_array(entries, (n, d)), rng.integers(20, size=n)
        coef = rng.random((20, d))
        assert peak_bytes(lambda: fs.loss_grad(X, y, coef)) < 128e6
        exact = X.T @ fs.cross_entropy_grad(X @ coef.T, y)[1]
        np.testing.assert_allclose(fs.loss_grad(X, y, coef).grad_coef, exact.T, atol=1e-15)
        """,
        NUMBA_NUM_THREADS=str(n_threads),
        OMP_WAIT_POLICY="passive",
    )
