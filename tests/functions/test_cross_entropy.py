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

pytestmark = pytest.mark.usefixtures("route")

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


def by_the_formula(logits, t, sample_weight, class_weight, smoothing, reduction):
    log_p = scipy.special.log_softmax(logits.astype(float), axis=-1)
    factors = sample_weight[..., None] * class_weight
    smoothed = factors * ((1 - smoothing) * t + smoothing * t.mean(axis=-1, keepdims=True))
    smoothed /= (factors * t).sum() if reduction == "mean" else 1
    losses = -(smoothed * log_p).sum(axis=-1)
    grad = np.exp(log_p) * smoothed.sum(axis=-1, keepdims=True) - smoothed
    return losses if reduction == "none" else losses.sum(), grad


@settings(max_examples=300)
@given(
    shape=st.sampled_from(SHAPES),
    stored=st.sampled_from(["f2", "f4", "f8", ">f8", "i2"]),
    order=st.sampled_from("CF"),
    flags=st.tuples(*[st.booleans()] * 3),
    smoothing=st.sampled_from([0, 0.2, 1]),
    reduction=st.sampled_from(["mean", "sum", "none"]),
)
def test_agrees_with_the_formula(shape, stored, order, flags, smoothing, reduction):
    rng, (soft, by_row, by_class) = np.random.default_rng(0), flags
    logits = fenced(np.array(rng.normal(size=shape) * 3, stored, order=order))
    y = fenced(rng.random(shape) / shape[-1] if soft else rng.integers(shape[-1], size=shape[:-1]))
    sample_weight = rng.random(shape[:-1]) ** by_row
    class_weight = rng.random(shape[-1]) ** by_class
    t = y if soft else y[..., None] == np.arange(shape[-1])
    expected = by_the_formula(logits, t, sample_weight, class_weight, smoothing, reduction)
    options = {
        "sample_weight": sample_weight if by_row else None,
        "class_weight": class_weight if by_class else None,
        "label_smoothing": smoothing,
        "reduction": reduction,
    }
    loss, grad = fs.cross_entropy_grad(logits, y, **options)
    dtype = logits.dtype.type if logits.dtype.kind == "f" else np.float64
    assert loss.dtype == grad.dtype == dtype
    assert_array_equal(fs.cross_entropy(logits, y, **options), loss)
    tolerance = 30 * np.finfo(dtype).eps
    assert_allclose(loss, expected[0], tolerance, tolerance)
    assert_allclose(grad, expected[1], 0, tolerance * max(abs(expected[1]).max(), 0.01))


def test_the_gradient_agrees_with_finite_differences(rng):
    logits, counts = rng.normal(size=(4, 3)), rng.integers(4, size=(4, 3))
    options = {"class_weight": [1, 2, 3], "sample_weight": [1, 0, 2, 3], "label_smoothing": 0.1}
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
        ({"reduction": "average"}, "reduction must be one of"),
        ({"logits": np.ones((2, 0))}, "at least one class"),
    ],
)
def test_bad_input_is_named_and_out_is_untouched(options, message):
    out = np.zeros((2, 3))
    with pytest.raises(ValueError, match=message):
        fs.cross_entropy_grad(**{"logits": np.ones((2, 3)), "y": [0, 1]} | options, out=out)
    assert not out.any()
