"""cross_entropy and cross_entropy_grad."""

import math
from math import inf, nan

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs

from ..helpers import fenced, numerical_gradient, peak_bytes
from .oracle import by_the_formula

SHAPES = [(5,), (1, 1), (3, 2), (37, 5), (300, 17), (4, 70), (2, 3, 4), (3, 20, 50), (2, 9000)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_labels_without_options(rng, dtype, shape, reduction):
    logits, y = rng.normal(size=shape).astype(dtype), rng.integers(shape[-1], size=shape[:-1])
    log_p = scipy.special.log_softmax(logits.astype(float), axis=-1)
    t = np.equal.outer(y, range(shape[-1]))
    total, tolerance = np.size(y) if reduction == "mean" else 1, 20 * np.finfo(dtype).eps
    logits, y = fenced(logits), fenced(np.asarray(y, np.uint16))
    alone = fs.cross_entropy(logits, y, reduction=reduction)
    loss, grad = fs.cross_entropy_grad(logits, y, reduction=reduction, out=logits)
    assert type(alone) is type(loss) is dtype
    assert_allclose([alone, loss], -log_p[t].sum() / total, tolerance)
    assert_allclose(grad, (np.exp(log_p) - t) / total, tolerance)


@settings(max_examples=300)
@given(
    shape=st.sampled_from(SHAPES),
    stored=st.sampled_from(["f2", "f4", "f8", ">f8", "i2"]),
    order=st.sampled_from("CF"),
    flags=st.tuples(*[st.booleans()] * 3),
    smoothing=st.sampled_from([0, 0.2, 1]),
    softcap=st.sampled_from([None, 2.0, 30.0]),
    z_loss=st.sampled_from([0, 0.05]),
    reduction=st.sampled_from(["mean", "sum", "none"]),
    axis=st.sampled_from([-1, 0, 1]),
)
def test_agrees_with_the_formula(
    shape, stored, order, flags, smoothing, softcap, z_loss, reduction, axis
):
    rng, (soft, by_row, by_class) = np.random.default_rng(0), flags
    logits = fenced(np.array(rng.normal(size=shape) * 3, stored, order=order))
    y = fenced(rng.random(shape) / shape[-1] if soft else rng.integers(shape[-1], size=shape[:-1]))
    sample_weight = rng.random(shape[:-1]) ** by_row
    class_weight = rng.random(shape[-1]) ** by_class
    options = {
        "sample_weight": sample_weight if by_row else None,
        "class_weight": class_weight if by_class else None,
        "label_smoothing": smoothing,
        "softcap": softcap,
        "z_loss": z_loss,
        "reduction": reduction,
    }
    expected = by_the_formula(logits, y, **options)
    options["axis"] = axis = min(axis, len(shape) - 1)
    logits, y = np.moveaxis(logits, -1, axis), np.moveaxis(y, -1, axis) if soft else y
    loss, grad = fs.cross_entropy_grad(logits, y, **options)
    grad = np.moveaxis(grad, axis, -1)
    dtype = logits.dtype.type if logits.dtype.kind == "f" else np.float64
    assert grad.dtype == dtype
    assert loss.dtype == (np.promote_types(dtype, np.float32) if reduction == "sum" else dtype)
    assert_array_equal(fs.cross_entropy(logits, y, **options), loss)
    tolerance = 30 * np.finfo(dtype).eps
    assert_allclose(loss, expected[0], tolerance, tolerance)
    assert_allclose(grad, expected[1], 0, tolerance * max(abs(expected[1]).max(), 0.01))


def test_the_gradient_agrees_with_finite_differences(rng):
    logits, counts = rng.normal(size=(4, 3)), rng.integers(4, size=(4, 3))
    options = {"class_weight": [1, 2, 3], "sample_weight": [1, 0, 2, 3], "label_smoothing": 0.1}
    options |= {"softcap": 1.5, "z_loss": 0.2}
    expected = numerical_gradient(lambda z: fs.cross_entropy(z, counts, **options), logits)
    assert_allclose(fs.cross_entropy_grad(logits, counts, **options)[1], expected, atol=1e-9)


def test_agrees_with_pytorch(rng):
    torch = pytest.importorskip("torch")
    logits, y, weights = rng.normal(size=(50, 6)), rng.integers(-1, 6, 50), rng.random(6)
    z = torch.tensor(logits, requires_grad=True)
    options = {"ignore_index": -1, "label_smoothing": 0.1}
    expected = torch.nn.functional.cross_entropy(
        z, torch.tensor(y), torch.tensor(weights), **options
    )
    expected.backward()
    loss, grad = fs.cross_entropy_grad(logits, y, class_weight=weights, **options)
    assert_allclose(loss, expected.item())
    assert_allclose(grad, z.grad)


@pytest.mark.parametrize("n_rows", [1, 40])
@pytest.mark.parametrize("y", [0, [1.0, 0.0]])
def test_one_dominant_logit_keeps_relative_accuracy(n_rows, y):
    loss, grad = fs.cross_entropy_grad([[0.0, -40.0]] * n_rows, [y] * n_rows, reduction="none")
    tiny = 4.248354255291589e-18
    assert_allclose([loss[-1], *grad[-1]], [tiny, -tiny, tiny], rtol=1e-14)


@pytest.mark.parametrize("n_rows", [1, 40])
@pytest.mark.parametrize(
    ("logits", "y", "loss", "grad"),
    [
        ([-inf, 0], [0.0, 1.0], 0, [0, 0]),
        ([-inf, 0], [0.5, 0.5], inf, [-0.5, 0.5]),
        ([-inf, 0], 0, inf, [-1, 1]),
        ([inf, 0], 0, 0, [0, 0]),
        ([nan, 0], 1, nan, [nan, nan]),
        ([nan, 0], [0.0, 0.0], 0, [0, 0]),
        ([1e8, 1e8], 1, math.log(2), [0.5, -0.5]),
    ],
)
def test_special_logits(dtype, n_rows, logits, y, loss, grad):
    result = fs.cross_entropy_grad(
        np.array([logits] * n_rows, dtype), [y] * n_rows, reduction="none"
    )
    assert_allclose(result[0], [loss] * n_rows, rtol=1e-6)
    assert_allclose(result[1], [grad] * n_rows, rtol=1e-6)


def test_one_hot_targets_and_labels_have_the_same_mean(rng):
    logits = rng.normal(size=(9, 3))
    y = rng.integers(3, size=9)
    options = {"class_weight": [1, 5, 2]}
    assert_allclose(
        fs.cross_entropy(logits, np.eye(3)[y], **options), fs.cross_entropy(logits, y, **options)
    )


@pytest.mark.parametrize("shape", [(3, 4), (40, 4), (3, 80)])
@pytest.mark.parametrize("ignored", [-100, 0])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_an_ignored_row_has_no_effect(rng, shape, ignored, reduction):
    logits, y = rng.normal(size=shape), rng.integers(1, shape[1], shape[0])
    logits[0], y[0] = nan, ignored
    options = {"label_smoothing": 0.1, "reduction": reduction, "class_weight": rng.random(shape[1])}
    loss, grad = fs.cross_entropy_grad(logits, y, ignore_index=ignored, **options)
    others = fs.cross_entropy_grad(logits[1:], y[1:], **options)
    assert_allclose(loss, np.r_[0, others[0]] if reduction == "none" else others[0])
    assert_allclose(grad, np.r_[[np.zeros(shape[1])], others[1]])


def test_a_mean_of_nothing_is_nan_with_no_gradient():
    for options in (
        {"ignore_index": 1},
        {"sample_weight": [0]},
        {"class_weight": [1, 0], "label_smoothing": 0.5},
    ):
        loss, grad = fs.cross_entropy_grad([[1.0, 2.0]], [1], **options)
        assert np.isnan(loss)
        assert not grad.any()
    assert np.isnan(fs.cross_entropy(np.zeros((0, 3)), []))
    assert fs.cross_entropy(np.zeros((0, 3)), [], reduction="sum") == 0


@pytest.mark.parametrize("shape", [(64, 32_000), (500_000, 4)])
def test_in_place_needs_no_second_buffer(rng, shape):
    logits, y = rng.random(shape, np.float32), rng.integers(shape[1], size=shape[0])
    expected = fs.cross_entropy_grad(logits, y)
    loss, grad = fs.cross_entropy_grad(logits, y, out=logits)
    assert grad is logits
    assert loss == expected[0]
    assert_array_equal(grad, expected[1])
    assert_allclose(loss, math.log(shape[1]), rtol=0.05)
    assert peak_bytes(lambda: fs.cross_entropy_grad(logits, y, out=logits)) < logits.nbytes / 10


def test_a_loss_does_not_overflow_the_dtype_of_the_logits():
    logits, y = np.zeros((20_000, 50), np.float16), np.zeros(20_000, int)
    assert_allclose(fs.cross_entropy(logits, y, reduction="sum"), 78240.46, 2e-7)
    assert_allclose(fs.cross_entropy_grad(logits, y, reduction="sum")[0], 78240.46, 2e-7)
    for reduction in "mean", "none":
        assert fs.cross_entropy(np.float16([[6e4, -6e4]]), [1], reduction=reduction) == 12e4
    huge = np.float32([[3e38, 0]] * 2)
    assert_allclose(fs.cross_entropy(huge, [1, 1], reduction="sum"), 6e38, 1e-7)


def test_half_precision_logits_may_have_a_float32_gradient(rng):
    logits, out = rng.normal(size=(3, 70)).astype(np.float16), np.empty((3, 70), np.float32)
    loss, grad = fs.cross_entropy_grad(logits, [0, 1, 2], out=out)
    expected = by_the_formula(logits, np.arange(3))
    assert grad is out
    assert_allclose(loss, expected[0], 1e-6)
    assert_allclose(grad, expected[1], 1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_labels_may_keep_the_class_axis(rng, axis):
    logits, y = rng.normal(size=(4, 4)), rng.integers(4, size=4)
    kept = fs.cross_entropy(logits, np.expand_dims(y, axis), axis=axis, reduction="none")
    assert_array_equal(kept, fs.cross_entropy(logits, y, axis=axis, reduction="none"))


@pytest.mark.parametrize("size", [1e-50, 1e-40, 1e38, 1e50])
@pytest.mark.parametrize("name", ["sample_weight", "class_weight", "y", "softcap"])
def test_numbers_beyond_float32_give_what_float64_does(rng, size, name):
    logits = rng.normal(size=(3, 3)).astype(np.float32)
    value = size if name == "softcap" else size * rng.random((3, 3) if name == "y" else 3)
    arguments = {"y": np.arange(3), "label_smoothing": 0.1} | {name: value}
    result = fs.cross_entropy_grad(logits, **arguments)
    for ours, theirs in zip(result, by_the_formula(logits, **arguments), strict=True):
        assert ours.dtype == np.float32
        assert_allclose(ours, theirs, 1e-6, 1e-12)


def test_softcap_is_accurate_and_leaves_infinities(dtype):
    z = np.geomspace(1e-3, 300, 999).astype(dtype)
    logits, cap = np.stack([z, -z, np.full_like(z, -inf)], axis=1), 7.0
    loss, grad = fs.cross_entropy_grad(logits, [1] * 999, softcap=cap, reduction="none")
    expected = np.logaddexp(0, 2 * cap * np.tanh(z.astype(float) / cap))
    assert_allclose(loss, expected, 5 * np.finfo(dtype).eps)
    assert not grad[:, 2].any()


def test_out_may_be_the_targets(rng):
    logits, targets = rng.random((2, 5, 60))
    expected = fs.cross_entropy_grad(logits, targets)[1]
    assert_array_equal(fs.cross_entropy_grad(logits, targets, out=targets)[1], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [0, 3]}, r"y\[1\] is 3.*out of range"),
        ({"y": [-1, 0], "ignore_index": -100}, r"y\[0\] is -1"),
        ({"y": [0, 0.5]}, r"y\[1\] is 0.5"),
        ({"y": [0, 1, 2]}, r"y has shape \(3,\)"),
        ({"y": [[1, 0, 0], [0, -1, 2]]}, r"y\[1, 1\] is -1"),
        ({"y": np.eye(3)[:2], "ignore_index": 0}, "ignore_index needs integer labels"),
        ({"sample_weight": [1, -2]}, r"sample_weight\[1\] is -2"),
        ({"class_weight": [1, 1]}, r"class_weight has shape \(2,\)"),
        ({"class_weight": [1, 1, nan]}, r"class_weight\[2\] is nan"),
        ({"label_smoothing": 1.5}, "label_smoothing must be between 0 and 1"),
        ({"softcap": 0}, "softcap must be positive"),
        ({"z_loss": -1}, "z_loss must be finite and non-negative"),
        ({"axis": 2}, "axis 2 is out of bounds"),
        ({"axis": 0}, r"y has shape \(2,\), but must have shape \(3,\)"),
        ({"y": [0, nan]}, r"y\[1\] is nan"),
        ({"y": [0, -0.5]}, r"y\[1\] is -0.5"),
        ({"y": [0, 7], "sample_weight": [1, 0]}, r"y\[1\] is 7"),
        ({"y": [[1, 0, 0], [0, inf, 2]], "sample_weight": [1, 0]}, r"y\[1, 1\] is inf"),
        ({"sample_weight": [1e308, 1e308]}, "the weights add up to inf"),
        ({"reduction": "average"}, "reduction must be one of"),
        ({"logits": np.ones((2, 0))}, "at least one class"),
    ],
)
def test_bad_input_is_named_and_out_is_untouched(options, message):
    out = np.zeros((2, 3))
    with pytest.raises(ValueError, match=message):
        fs.cross_entropy_grad(**{"logits": np.ones((2, 3)), "y": [0, 1]} | options, out=out)
    assert not out.any()
