"""The public names inside @njit."""

from math import inf, nan

import numpy as np
import pytest
import scipy.special
from numba import njit, prange
from numba.core.errors import TypingError
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs

from .helpers import fenced, make_problem, python, run_code


@njit(fastmath=True)
def all_three(x, axis):
    return fs.softmax(x, axis), fs.log_softmax(x, axis=axis), fs.logsumexp(x, axis)


@njit
def softmax_into(x, out):
    return fs.softmax(x, axis=-1, out=out)


@njit
def losses(logits, y, out):
    return fs.cross_entropy(logits, y), fs.cross_entropy_grad(logits, y, out=out)


@njit
def loss_grad(X, y, coef, intercept):
    return fs.loss_grad(X, y, coef, intercept)


@pytest.mark.parametrize(
    ("view", "axes", "stored"),
    [
        (lambda a: a[0], [None], np.float32),
        (lambda a: a[::-1, 3], [0, -1], np.float64),
        (lambda a: a, [None, 0, 1, -1, -2], np.float32),
        (lambda a: a[1:, 2:], [0, 1], np.float64),
        (lambda a: a[::2, ::-3], [None, 0, 1], np.float64),
        (lambda a: a.T[1:], [0, 1], np.float64),
    ],
)
def test_array_functions_on_slices_and_columns(rng, view, axes, stored):
    x = view(fenced(rng.normal(size=(37, 70)).astype(stored)))
    for axis in axes:
        for result, name in zip(
            all_three(x, axis), ["softmax", "log_softmax", "logsumexp"], strict=True
        ):
            assert_allclose(
                result,
                getattr(scipy.special, name)(x.astype(float), axis),
                50 * np.finfo(stored).eps,
            )


@pytest.mark.parametrize("row", [[inf, 0], [nan, 0], [-inf, -inf], [inf, inf], [-inf, 0], []])
def test_special_rows_survive_a_fastmath_caller(row):
    x = np.float32(row)
    for array in x, x[None]:
        expected = fs.softmax(array), fs.log_softmax(array), fs.logsumexp(array)
        for result, right in zip(all_three(array, None), expected, strict=True):
            assert_array_equal(result, right)


def test_out_may_overlap_and_must_fit(rng):
    for shift in 0, 1, 40:
        memory = rng.normal(size=(6, 100))
        expected = scipy.special.softmax(memory[:5, :40], axis=1)
        assert_allclose(
            softmax_into(memory[:5, :40], memory[shift % 2 :, shift:][:5, :40]), expected
        )
    with pytest.raises(ValueError, match="shape"):
        softmax_into(memory[:5, :40], memory[:5, :39])
    with pytest.raises(ValueError, match="axis"):
        all_three(memory[:5, :40], 2)


def test_cross_entropy(rng):
    logits, y = rng.normal(size=(9, 40)), rng.integers(20, size=9)
    for z, targets in (
        (logits, y),
        (logits[:, ::2], y),
        (logits, rng.random((9, 40))),
        (logits[:, 0], 3),
    ):
        expected = fs.cross_entropy_grad(z, targets)
        alone, (loss, grad) = losses(z, targets, np.empty(z.shape))
        assert_allclose([alone, loss], expected[0])
        assert_allclose(grad, expected[1])
    with pytest.raises(ValueError, match="one label"):
        losses(logits, y[1:], logits)


def test_loss_grad(rng):
    X, y, coef, intercept = make_problem(rng, 3000, 21, 4, np.float32)
    for arguments in (
        (X, y, coef, intercept),
        (abs(X).astype(np.uint8).T.copy().T, np.eye(4)[y], coef.astype(float), None),
    ):
        result, expected = loss_grad(*arguments), fs.loss_grad(*arguments)
        assert result.grad_coef.dtype == expected.grad_coef.dtype
        assert_allclose(result.loss, expected.loss, rtol=1e-6)
        assert_allclose(result.grad_coef, expected.grad_coef, atol=1e-6)
    assert result.grad_intercept is None
    assert all(np.isnan(part).all() for part in loss_grad(X, y + 1, coef, intercept))
    with pytest.raises(ValueError, match="coef must have"):
        loss_grad(X, y, coef[:, 1:].copy(), intercept)


def test_in_prange_a_bad_label_gives_nan(rng):
    @njit(parallel=True)
    def batches(logits, y, grads):
        values = np.empty(len(logits))
        for i in prange(len(logits)):
            values[i] = fs.cross_entropy_grad(logits[i], y[i], out=grads[i])[0] + 0 * fs.logsumexp(
                logits[i, 0]
            )
        return values

    logits, y, grads = rng.normal(size=(4, 5, 3)), rng.integers(3, size=(4, 5)), np.empty((4, 5, 3))
    y[0, 1], y[1, 4] = 3, -(2**40)
    values = batches(logits, y, grads)
    assert np.isnan(values[:2]).all()
    assert np.isnan(grads[:2]).all()
    assert_allclose(values[2:], [fs.reference.cross_entropy(logits[i], y[i]) for i in (2, 3)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: fs.softmax(x, temperature=2.0),
        lambda x: fs.softmax(x.reshape(1, 2, 2)),
        lambda x: fs.softmax(x, (0, 1)),
        lambda x: fs.log_softmax(x > 0),
        lambda x: fs.softmax(x, out=x.astype(np.float32)),
        lambda x: fs.logsumexp(x, 0, x),
        lambda x: fs.cross_entropy(x, x, reduction="sum"),
        lambda x: fs.cross_entropy_grad(x, x[0]),
        lambda x: fs.loss_grad(x, x, x, l2=1.0),
    ],
)
def test_an_unsupported_argument_says_what_is_supported(function):
    with pytest.raises(TypingError, match="the supported form is fastsoftmax"):
        njit(function)(np.ones((2, 2)))


def test_nothing_is_allocated_when_out_is_given():
    run_code(
        """
        import numpy as np, fastsoftmax as fs
        from numba import njit
        from numba.core.runtime import rtsys

        @njit
        def repeat(a, y, n):
            for _ in range(n):
                fs.softmax(a[:, 0], out=a[:, 1])
                fs.log_softmax(a[:, :4], axis=1, out=a[:, 4:])
                fs.logsumexp(a[:, :4], axis=1, out=a[:, 5])
                a[0, 0] = fs.logsumexp(a[0])
                fs.cross_entropy_grad(a, y, out=a)

        def allocations(n):
            before = rtsys.get_allocation_stats().alloc
            repeat(np.ones((3, 8)), np.arange(3), n)
            return rtsys.get_allocation_stats().alloc - before

        repeat(np.ones((3, 8)), np.arange(3), 0)
        assert 0 < allocations(0) == allocations(9)
        """,
        NUMBA_NRT_STATS="1",
    )


def test_a_cached_parallel_caller_works_in_a_second_process(tmp_path):
    script = tmp_path / "caller.py"
    script.write_text(
        "import numba, numpy as np, fastsoftmax as fs\n"
        "@numba.njit(cache=True, parallel=True)\n"
        "def total(x):\n"
        "    result = 0.0\n"
        "    for i in numba.prange(len(x)):\n"
        "        result += fs.softmax(x[i])[0]\n"
        "    return result\n"
        "print(total(np.ones((8, 4))), len(total.stats.cache_hits))\n"
    )
    assert [python(script).split() for _ in range(2)] == [["2.0", "0"], ["2.0", "1"]]
