"""softmax, log_softmax, logsumexp and their derivatives."""

import math
from math import inf, nan

import mpmath
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs
from fastsoftmax._functions import loops
from fastsoftmax._functions.plan import plan_for
from fastsoftmax._kernels import block_sizes
from fastsoftmax._runtime import threads

from ..helpers import fenced, numerical_gradient, peak_bytes

NAMES = ["softmax", "log_softmax", "logsumexp"]
LN2 = math.log(2)

# Each lays a row out so that a different loop runs, and gives back that row's result.
LOOPS = {
    "one row": lambda f, row: f(row),
    "rows": lambda f, row: f(np.tile(row, (300, 1)), axis=1)[-1],
    "few columns": lambda f, row: f(np.tile(row[:, None], 19), axis=0)[..., -1],
    "across panels": lambda f, row: f(np.tile(row[:, None], 19), axis=(0,))[..., -1],
    "thin columns": lambda f, row: f(np.tile(row[:, None], 3), axis=0, where=True)[..., -1],
    "strided": lambda f, row: f(np.repeat(row, 2)[::2]),
    "masked": lambda f, row: f(row, where=True),
}


@pytest.fixture(params=[*LOOPS, "split"])
def loop(request, monkeypatch):
    if request.param != "split":
        yield LOOPS[request.param]
        return
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 0.5)
    monkeypatch.setattr(loops, "SMALL_WORK", 0)
    monkeypatch.setattr(loops, "pays_to_split", lambda *args: True)
    monkeypatch.setattr(block_sizes, "BLOCK_ELEMENTS", 1)
    monkeypatch.setattr(block_sizes, "PART_ENTRIES", 2)
    plan_for.cache_clear()
    yield LOOPS["masked"]
    plan_for.cache_clear()


def exact(row, temperature=1):
    """The three functions by mpmath, as float64 pairs' worth of accuracy allows."""
    with mpmath.workprec(400):
        top = mpmath.mpf(float(row.max()))
        shifted = [(float(x) - top) / temperature for x in row]
        log_total = mpmath.log(mpmath.fsum(map(mpmath.exp, shifted)))
        log_p = [s - log_total for s in shifted]
        return np.array([mpmath.exp(v) for v in log_p]), np.array(log_p), top + log_total


@pytest.mark.parametrize(("length", "spread"), [(2, 15), (7, 3), (33, 10), (517, 0.01), (517, 9)])
def test_accuracy_bounds(rng, dtype, loop, length, spread):
    row, eps = (rng.normal(size=length) * spread + 3).astype(dtype), float(np.finfo(dtype).eps)
    p, log_p, total = exact(row)
    bound = (8 + abs(row.astype(float) - row.max())) * eps
    assert (abs(loop(fs.softmax, row).astype(float) / p - 1) <= bound).all()
    assert (
        abs(loop(fs.log_softmax, row).astype(float) / log_p - 1) <= 8 * eps + np.sort(bound)[1]
    ).all()
    scale = abs(float(row.max())) + abs(total - float(row.max()))
    assert abs(float(loop(fs.logsumexp, row)) - total) <= 4 * eps * scale


@pytest.mark.parametrize("temperature", [0.3, 7.0])
def test_accuracy_with_a_temperature(rng, dtype, loop, temperature):
    row = (rng.normal(size=70) * 3 + 1000).astype(dtype)
    p = loop(lambda *args, **options: fs.softmax(*args, temperature=temperature, **options), row)
    bound = (8 + 2 * abs(row - row.max()) / temperature) * np.finfo(dtype).eps
    assert (abs(p.astype(float) / exact(row, temperature)[0] - 1) <= bound).all()


@pytest.mark.parametrize("length", [50_000, 900_000, 3_000_000])
def test_accuracy_does_not_depend_on_the_length(dtype, length):
    row = np.full(length, -0.125, dtype)  # equal terms round the same way, the worst case for a sum
    row[1] = 0
    expected = 1 / (1 + (length - 1) * mpmath.exp(mpmath.mpf(-0.125)))
    for p in fs.softmax(row), fs.softmax(np.tile(row, (2, 1)), axis=1)[0]:
        assert abs(float(p[1]) / expected - 1) <= 8 * np.finfo(dtype).eps


@pytest.mark.parametrize("width", [2, 20])
def test_long_columns_do_not_drift(rng, width):
    p = fs.softmax(rng.random((200_000, width), np.float32), axis=0)
    assert_allclose(p.sum(axis=0, dtype=float), 1, rtol=1e-6)


def test_float16_sums_do_not_saturate():
    assert fs.logsumexp(np.zeros(70_000, np.float16)) == np.float16(11.15625)


@pytest.mark.parametrize("padding", [0, 70])
@pytest.mark.parametrize(
    ("row", "p", "log_p", "total"),
    [
        ([0, -inf, 0], [0.5, 0, 0.5], [-LN2, -inf, -LN2], LN2),
        ([0, nan, 1], [nan] * 3, [nan] * 3, nan),
        ([inf, nan], [nan] * 2, [nan] * 2, nan),
        ([nan, nan], [nan] * 2, [nan] * 2, nan),
        ([inf, 0], [1, 0], [0, -inf], inf),
        ([inf, 0, inf], [nan] * 3, [nan] * 3, inf),
        ([-inf, -inf], [nan] * 2, [nan] * 2, -inf),
        ([3e38, -3e38, 3e38], [0.5, 0, 0.5], None, 3e38),
    ],
)
def test_special_rows(dtype, loop, padding, row, p, log_p, total):
    padded = np.array(row + [-inf] * padding, dtype)
    assert_allclose(loop(fs.softmax, padded)[: len(row)], p, rtol=1e-6)
    assert_allclose(loop(fs.logsumexp, padded), total, rtol=1e-6)
    if log_p is not None:
        assert_allclose(loop(fs.log_softmax, padded)[: len(row)], log_p, rtol=1e-6)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("shape", "axis"), [((400, 5), 1), ((9, 90), 1), ((9, 90), 0)])
def test_special_values_stay_in_their_rows(rng, name, shape, axis):
    x = rng.normal(size=shape)
    rows = np.moveaxis(x, axis, 1)
    expected = getattr(scipy.special, name)(rows[3:], axis=1)
    rows[0, 0], rows[1, :2], rows[2] = nan, inf, -inf
    result = getattr(fs, name)(x, axis)
    assert_allclose((result if axis else result.T)[3:], expected, rtol=1e-13)


def test_one_dominant_logit_keeps_relative_accuracy(loop):
    assert_allclose(loop(fs.logsumexp, np.array([0.0, -40.0])), 4.248354255291589e-18, rtol=1e-15)
    assert_allclose(loop(fs.log_softmax, np.float32([0, -20]))[0], -2.0611536e-9, rtol=1e-6)
    assert_allclose(fs.logsumexp([0.0, -40.0], b=[1, 2]), 2 * 4.248354255291589e-18, rtol=1e-15)


def test_masks():
    keep = [True, True, False]
    assert_allclose(fs.log_softmax([1.0, 1.0, 1000.0], where=keep), [-LN2, -LN2, -inf])
    assert_array_equal(fs.softmax([1.0, 1.0, nan], where=keep), [0.5, 0.5, 0])
    assert_allclose(fs.logsumexp([0.0, 0.0, inf], b=[1, 1, nan], where=keep), LN2)
    assert_array_equal(fs.softmax([1.0, 2.0], where=False), [0, 0])
    assert_array_equal(fs.log_softmax([1.0, 2.0], where=False), [-inf, -inf])
    assert fs.logsumexp([1.0, 2.0], where=False) == -inf


@pytest.mark.parametrize(
    ("a", "b", "expected", "sign"),
    [
        ([0, 1], [3, -1], -1.2668480994676242, 1),
        ([0, 1], [-3, 1], -1.2668480994676242, -1),
        ([-1000, 0], [1, 0], -1000, 1),
        ([inf, nan, 1], [0, 0, 1], 1, 1),
        ([1, 1], [1, -1], -inf, 0),
        ([1, 1, 0], [1, -1, 1], 0, 1),
        ([0], [1e-310], math.log(1e-310), 1),
        ([inf], None, inf, 1),
        ([inf, 0], [-1, 1], inf, -1),
        ([-inf], None, -inf, 0),
        ([nan], None, nan, nan),
    ],
)
def test_signed_and_zero_weights(a, b, expected, sign):
    assert_allclose(fs.logsumexp(a, b=b, return_sign=True), (expected, sign), 1e-14, 1e-15)
    assert_allclose(fs.logsumexp(a, b=b), nan if sign < 0 else expected, 1e-14, 1e-15)


def test_empty_arrays():
    assert fs.logsumexp([], b=[], where=[], return_sign=True) == (-inf, 0)
    assert_array_equal(fs.logsumexp(np.zeros((2, 0)), axis=-1), [-inf, -inf])
    assert fs.logsumexp([]) == -inf
    assert fs.logsumexp(np.zeros((0, 3)), axis=1).shape == (0,)
    assert fs.softmax(np.zeros((2, 0)), axis=1).shape == fs.log_softmax([[], []]).shape == (2, 0)


def test_small_integers_do_not_wrap():
    assert_allclose(fs.softmax(np.uint8([1, 2])), [0.268941421, 0.731058579])
    assert_allclose(fs.softmax(np.int8([-128, 127])), [math.exp(-255), 1])


@pytest.mark.parametrize("name", NAMES)
def test_every_tail_stays_in_bounds(rng, dtype, name):
    for length in [*range(1, 71), 517]:
        for shape, axis in ((length,), 0), ((259, length), 1), ((5, length), 0):
            for stored in dtype, np.float16:
                x = fenced(rng.normal(size=shape).astype(stored))
                expected = getattr(scipy.special, name)(x.astype(float), axis)
                out, tolerance = fenced(np.zeros_like(expected, stored)), 20 * np.finfo(stored).eps
                assert getattr(fs, name)(x, axis, out=out) is out
                assert_allclose(out, expected, tolerance, tolerance)
                assert_allclose(getattr(fs, name)(x, axis), expected, tolerance, tolerance)


DTYPES = [
    "f2",
    "f4",
    "f8",
    ">f2",
    ">f4",
    ">f8",
    "?",
    "u1",
    "i1",
    "i2",
    ">u2",
    "u4",
    "i4",
    ">i8",
    "u8",
]


@st.composite
def calls(draw):
    """An array of any layout, an axis argument, and a mask that broadcasts to it."""
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 17, 66]), max_size=3))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    steps = [draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    base = rng.uniform(0, 9, [n * abs(step) for n, step in zip(shape, steps, strict=True)])
    x = np.array(base, draw(st.sampled_from(DTYPES)))[(*(slice(None, None, s) for s in steps), ...)]
    x = x.transpose(draw(st.permutations(range(x.ndim))))
    x.flags.writeable = draw(st.booleans())
    choices = [st.integers(-x.ndim, x.ndim - 1), arrays.valid_tuple_axes(x.ndim)] if x.ndim else []
    mask_shape = [draw(st.sampled_from([1, n])) for n in x.shape]
    return x, draw(st.one_of(st.none(), *choices)), rng.random(mask_shape) < 0.8


def assert_matches(result, expected, x):
    """SciPy's logarithms have an absolute error near 0, so the tolerance has to allow one."""
    dtype = x.dtype.type if x.dtype.kind == "f" else np.float64
    assert (result.dtype, result.shape) == (dtype, expected.shape)
    assert isinstance(result, np.ndarray) == isinstance(expected, np.ndarray)
    assert_allclose(result, expected, 40 * np.finfo(dtype).eps, 4 * np.finfo(dtype).eps)


@settings(max_examples=400)
@given(calls(), st.sampled_from(NAMES))
def test_agrees_with_scipy(call, name):
    x, axis, _ = call
    function, expected = getattr(fs, name), getattr(scipy.special, name)(x.astype(float), axis)
    assert_matches(function(x, axis), expected[()], x)
    assert_allclose(function(x.tolist(), axis), expected, 1e-12, 1e-15)


@settings(max_examples=200)
@given(calls(), st.sampled_from(NAMES))
def test_a_mask_is_minus_infinity(call, name):
    x, axis, keep = call
    with np.errstate(all="ignore"):
        expected = getattr(scipy.special, name)(np.where(keep, x.astype(float), -inf), axis)
    if name != "logsumexp":
        expected = np.where(keep, expected, 0 if name == "softmax" else -inf)
    assert_matches(getattr(fs, name)(x, axis, where=keep), expected[()], x)


@settings(max_examples=200)
@given(calls(), st.booleans(), st.sampled_from([-2.5, 0.5]))
def test_weights_agree_with_scipy(call, keepdims, weight):
    x, axis, keep = call
    expected = scipy.special.logsumexp(x.astype(float), axis, keep * weight, keepdims, True)
    result = fs.logsumexp(x, axis, keep * weight, keepdims, True)
    assert np.shape(result) == np.shape(expected)
    assert_allclose(result, expected, 1e-5 if x.ndim == 0 else 1e-12, 1e-12)


def test_a_broadcasts_against_b_and_a_number_keeps_the_dtype():
    a, b = np.float32([1, 2]), np.float32([[1], [2], [3]])
    assert_allclose(fs.logsumexp(a, 1, b), scipy.special.logsumexp(a, 1, b), rtol=1e-6)
    assert fs.logsumexp(a, b=0.5).dtype == np.float32


def test_extreme_temperatures():
    assert_array_equal(fs.softmax(np.float32([1, 2, -inf]), temperature=1e-60), [0, 1, 0])
    assert_array_equal(fs.softmax(np.float32([1, 2, -inf]), temperature=1e60), [0.5, 0.5, 0])


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("width", [5, 70])
def test_out_may_be_any_view_or_overlap_the_input(rng, axis, width):
    x = rng.normal(size=(40, width))
    expected = scipy.special.softmax(x, axis)
    for view in lambda a: a[1:81:2, 1 : width + 1], lambda a: a.T[40:0:-1, : 2 * width : 2]:
        frame = np.full((150, 150), 7.0)
        fs.softmax(x, axis, out=view(frame))
        assert_allclose(view(frame), expected)
        assert (frame == 7).sum() == frame.size - x.size
    for shift in 0, 1, width:
        memory = np.r_[x.ravel(), np.zeros(shift)]
        source, out = memory[: x.size].reshape(x.shape), memory[shift:].reshape(x.shape)
        assert fs.softmax(source, axis, out=out) is out
        assert_allclose(out, expected)
    expected = scipy.special.logsumexp(x, axis=0)
    assert_allclose(fs.logsumexp(x, axis=0, out=x[0]), expected)


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("stored", ["f2", "f4", "i2"])
def test_no_temporary_is_the_size_of_the_input(axis, stored):
    x, keep = np.ones((2000, 4000), stored)[:, ::2], np.arange(2000) > 3
    out = fs.softmax(x)
    assert peak_bytes(lambda: fs.softmax(x, axis, where=keep, out=out)) < x.size
    assert peak_bytes(lambda: fs.log_softmax(out, axis, out=out)) < x.size
    assert peak_bytes(lambda: fs.logsumexp(x, axis, b=keep * 2.0)) < x.size


@pytest.mark.parametrize(
    ("shape", "axis"), [((6,), 0), ((3, 4), 0), ((2, 3, 2), (0, 2)), ((2, 70), -1)]
)
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_backward_agrees_with_finite_differences(rng, name, shape, axis, masked):
    x, grad = rng.normal(size=(2, *shape))
    keep = rng.random(shape) < 0.7 if masked else np.ones(shape, bool)
    options = {"temperature": 1.7, "where": keep if masked else None}
    forward, backward = getattr(fs, name), getattr(fs, f"{name}_backward")
    expected = numerical_gradient(lambda x: forward(x, axis, **options)[keep] @ grad[keep], x)
    grad[~keep] = nan
    assert backward(forward(x, axis, **options), grad, axis, out=grad, **options) is grad
    assert_allclose(grad, expected, atol=1e-7)


def test_derivatives_of_every_tail_stay_in_bounds(rng, dtype):
    for length in range(1, 70):
        p, grad = rng.dirichlet(np.ones(length), 3), rng.normal(size=(3, length))
        p_in, log_p_in, grad_in = (fenced(a.astype(dtype)) for a in (p, np.log(p), grad))
        jacobian = p[..., None] * (np.eye(length) - p[:, None]) / 0.5
        for result, expected in (
            (fs.softmax_jacobian(p_in, temperature=0.5), jacobian),
            (fs.softmax_backward(p_in, grad_in, 1), np.einsum("ijk,ik->ij", jacobian, grad) / 2),
            (fs.log_softmax_backward(log_p_in, grad_in, 1), grad - p * grad.sum(1, keepdims=True)),
        ):
            assert result.dtype == dtype
            assert_allclose(result, expected, 0, 50 * np.finfo(dtype).eps)


def test_backward_on_one_very_long_row(rng):
    p, grad = fs.softmax(rng.normal(size=300_000)), rng.normal(size=300_000)
    assert_allclose(fs.softmax_backward(p, grad, 0), p * (grad - p @ grad), atol=1e-17)


@pytest.mark.parametrize("shape", [(1,), (4,), (3, 2, 5), (31, 60), (0, 3), (3, 0)])
def test_the_jacobian_agrees_with_the_formula_and_the_backward_functions(rng, shape):
    x, grad = rng.normal(size=(2, *shape))
    p = fs.softmax(x, -1, temperature=2)
    jacobian = fs.softmax_jacobian(p, temperature=2)
    assert_allclose(jacobian, p[..., None] * (np.eye(shape[-1]) - p[..., None, :]) / 2, atol=1e-16)
    product = (jacobian @ grad[..., None])[..., 0]
    assert_allclose(fs.softmax_backward(p, grad, -1, temperature=2), product, atol=1e-15)
    assert_allclose(
        fs.log_softmax_backward(np.log(p), grad * p, -1, temperature=2), product, atol=1e-15
    )
    assert fs.softmax_jacobian(p.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"axis": 2}, ValueError, "axis 2 is out of bounds"),
        ({"axis": (0, -2)}, ValueError, "twice"),
        ({"axis": 1.0}, TypeError, "axis must be an integer"),
        ({"temperature": 0}, ValueError, "temperature must be positive"),
        ({"temperature": nan}, ValueError, "temperature must be positive"),
        ({"temperature": "hot"}, TypeError, "temperature must be a number"),
        ({"where": [True, False]}, ValueError, r"where has shape \(2,\)"),
        ({"where": [0.5, 1, 1]}, TypeError, "where must be boolean"),
        ({"out": np.zeros((3, 2))}, ValueError, r"out has shape \(3, 2\)"),
        ({"out": np.zeros((2, 3), "f4")}, TypeError, "out has dtype float32"),
        ({"out": np.broadcast_to(0.0, (2, 3))}, ValueError, "read-only"),
        ({"out": [[0] * 3] * 2}, TypeError, "NumPy array"),
        ({"x": np.ones((2, 3), complex)}, TypeError, "complex.*x.real"),
        ({"x": np.ma.ones((2, 3))}, TypeError, "where="),
        ({"x": [["a"] * 3] * 2}, TypeError, "real numbers"),
        ({"x": [[1, None]]}, TypeError, r"x\[0, 1\] is None"),
        ({"x": [[1], [1, 2]]}, ValueError, "not a regular array"),
        ({"x": scipy.sparse.eye(2)}, TypeError, "sparse"),
    ],
)
def test_bad_input_is_named_and_out_is_untouched(options, error, message):
    arguments = {"x": np.ones((2, 3)), "out": np.zeros((2, 3))} | options
    with pytest.raises(error, match=message):
        fs.softmax(**arguments)
    assert not np.any(arguments["out"])


@pytest.mark.skipif(np.finfo(np.longdouble).bits == 64, reason="long double is double here")
def test_long_double_is_refused():
    with pytest.raises(TypeError, match="astype"):
        fs.logsumexp(np.ones(2, np.longdouble))


@pytest.mark.parametrize("name", NAMES)
def test_the_reference_agrees_with_scipy(rng, name):
    x = rng.integers(-900, 900, (4, 5))
    for axis in None, 0, (0, 1):
        assert_allclose(getattr(fs.reference, name)(x, axis), getattr(scipy.special, name)(x, axis))
