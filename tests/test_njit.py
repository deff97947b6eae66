"""The public names inside @njit, beside SciPy and beside the same calls from Python."""

import functools
from math import inf, nan

import numba
import numpy as np
import pytest
import scipy.special
from numba import njit, prange
from numba.core.errors import TypingError
from numpy.testing import assert_allclose

import fastsoftmax as fs

from .helpers import fenced, make_problem, python, run_code

LENGTHS = [*range(1, 19), 33, 70, 512, 513, 1500]  # each held width, and around a chunk
SPECIAL = [[inf, 0], [nan, 0], [0, nan], [inf, nan], [-inf, -inf], [inf, inf], [-inf, 0], [0, -40]]


def compiled(function):
    """With `fastmath`, which must not reach our code, and one signature for every layout."""
    for_types = functools.cache(lambda *kinds: njit(kinds, fastmath=True)(function))

    def kind(value):
        kind = numba.typeof(value)
        return kind.copy(layout="A") if isinstance(value, np.ndarray) else kind

    return lambda *args: for_types(*map(kind, args))(*args)


def same_as_python(function, *args):
    """`function` is plain Python, and returns several arrays."""
    for result, right in zip(COMPILED[function](*args), function(*args), strict=True):
        assert (np.shape(result), np.asarray(result).dtype.kind) == (np.shape(right), "f")
        assert np.ndim(right) == 0 or result.dtype == right.dtype
        scale = np.abs(right[np.isfinite(right)]).max(initial=0) if np.ndim(right) else 1
        tolerance = 40 * np.finfo(args[0].dtype).eps
        # The docs let a result below the smallest normal number be 0.
        assert_allclose(result, right, tolerance, tolerance * scale + np.finfo(args[0].dtype).tiny)


def plain(x, axis):
    return fs.softmax(x, axis), fs.log_softmax(x, axis=axis), fs.logsumexp(x, axis)


def with_options(x, axis, temperature, where, b):
    return (
        fs.softmax(x, axis, temperature=temperature, where=where),
        fs.log_softmax(x, axis, temperature=temperature, where=where),
        fs.logsumexp(x, axis, keepdims=True, where=where),
        fs.logsumexp(x, axis, b, where=where),
    )


def backward(p, log_p, grad, axis, temperature, where):
    return (
        fs.softmax_backward(p, grad, axis, temperature=temperature, where=where),
        fs.log_softmax_backward(log_p, grad, axis, temperature=temperature, where=where),
    )


def losses(logits, y, weights):
    total, grad = fs.cross_entropy_grad(logits, y, sample_weight=weights, reduction="sum")
    return fs.cross_entropy(logits, y, sample_weight=weights), total, grad


COMPILED = {function: compiled(function) for function in (plain, with_options, backward, losses)}


def views(rng, dtype):
    a = fenced(rng.normal(size=(37, 70)).astype(dtype))
    yield from (a, a[1:, 2:], a[::2, ::-3], a.T[1:], a[-3:, -3:], a[:, -5:], a[:0], a[:, :0])
    yield a.reshape(2, -1)[:, 1:]


def test_rows_of_every_length_keep_the_promised_accuracy(rng, dtype):
    eps = np.finfo(dtype).eps
    for n in LENGTHS:
        memory = fenced((8 * rng.normal(size=2 * n)).astype(dtype))
        for x in memory[n:], memory[::-2]:
            p, log_p, total = COMPILED[plain](x, None)
            gaps = x.astype(np.longdouble) - x.max()
            log_total = np.log1p(np.exp(np.sort(gaps)[:-1]).sum())
            assert (abs(p / np.exp(gaps - log_total) - 1) <= (8 - gaps) * eps).all()
            assert_allclose(log_p, gaps - log_total, (8 + np.ptp(x)) * eps)
            assert_allclose(total, x.max() + log_total, 0, 4 * eps * (abs(x.max()) + log_total))


def test_matrices_of_any_layout(rng):
    for x in views(rng, np.float64):
        for axis in None, 0, 1, -1, -2:
            same_as_python(plain, x, axis)
            if x.size:
                assert_allclose(COMPILED[plain](x, axis)[0], scipy.special.softmax(x, axis))


@pytest.mark.parametrize("padding", [0, 1, 3, 7, 30, 600])
def test_special_rows(dtype, padding):
    for row in [*SPECIAL, [inf], [-inf], [nan], []]:
        x = np.array(row + [-inf] * padding, dtype)
        for array in x, x[::-1]:
            for result, right in zip(COMPILED[plain](array, None), plain(array, None), strict=True):
                assert_allclose(result, right, 1e-5)


def test_options_on_one_row(rng):
    for n in LENGTHS:
        x, b = fenced(rng.normal(size=n).astype("f4")), fenced(rng.normal(1, 0.4, n).astype("f4"))
        for where in fenced(rng.random(n) < 0.7), np.zeros(n, bool), np.ones(1, bool):
            same_as_python(with_options, x, 0, 0.7, where, b)
    for row in SPECIAL:
        for where in [True, True], [False, True]:
            for b in [1, 2], [0, 1], [1, -1], [-2, 1], [0, 0]:
                arrays = np.array(where), np.float32(b)
                same_as_python(with_options, np.float32(row), 0, 2.0, *arrays)


@pytest.mark.parametrize("scale", [1e38, 1e-40])
def test_temperatures_and_weights_at_the_ends_of_float32(scale):
    x, everywhere = np.float32([0, scale]), np.ones(2, bool)
    p = COMPILED[with_options](x, 0, float(x[1]), everywhere, np.float32([1, 1]))[0]
    assert_allclose(p, scipy.special.softmax([0.0, 1.0]), 1e-6)
    same_as_python(
        with_options, np.float32([0, -100]), 0, 1.0, everywhere, np.float32([1e-30, 1e30])
    )


def test_a_temperature_that_has_no_inverse():
    assert softmax_into(np.array([1.0, 1.0, 0.0]), np.empty(3), 5e-324).tolist() == [0.5, 0.5, 0]


def test_options_broadcast_over_a_matrix(rng):
    for x in views(rng, np.float64):
        (n_rows, n_columns), shapes = x.shape, [x.shape]
        for shape in [*shapes, (1, n_columns), (n_rows, 1)]:
            where, b = rng.random(shape) < 0.7, rng.integers(3, size=shape)
            for axis in None, 0, 1:
                same_as_python(with_options, x, axis, 3, where, b)


def test_numbers_for_arrays_and_weights_that_enlarge_the_input():
    def call(x, b):
        return (
            fs.logsumexp(x, b=1e-50),
            fs.logsumexp(x, 1, b),
            fs.softmax(x, where=False),
            fs.logsumexp(x, None, None, False, False, where=None, out=None),
        )

    x, b = np.float32([0, 0]), np.array([[1.0], [3.0]])
    results = njit(call)(x, b)
    for result, right in zip(results, [-114.43611, np.log([2, 6]), [0, 0], np.log(2)], strict=True):
        assert_allclose(result, right, 1e-6)


def test_the_backward_functions(rng):
    for x in [*views(rng, np.float64), *(rng.normal(size=(2, n)) for n in LENGTHS)]:
        grad = fenced(rng.normal(size=x.shape))
        for where in None, rng.random(x.shape[1]) < 0.7:
            for axis in 0, 1:
                p, log_p = (f(x, axis, where=where) for f in (fs.softmax, fs.log_softmax))
                same_as_python(backward, p, log_p, grad, axis, 0.5, where)


@compiled
def softmax_into(x, out, temperature):
    return fs.softmax(x, axis=-1, temperature=temperature, out=out)


@pytest.mark.parametrize("n", [3, 40])
@pytest.mark.parametrize("shift", [0, 1, 40, 101])
def test_out_may_overlap(rng, n, shift):
    for rows in slice(9), 0:
        memory = rng.normal(size=1200)
        x, out = (memory[start:][:1000].reshape(10, 100)[rows, :n] for start in (0, shift))
        expected = scipy.special.softmax(x, axis=-1)
        assert np.shares_memory(softmax_into(x, out, 1.0), out)
        assert_allclose(out, expected)


def test_bad_values_are_errors_that_name_the_argument():
    x = np.ones((2, 3))
    with pytest.raises(ValueError, match="out does not"):
        softmax_into(x, x[:, :2], 1.0)
    for temperature in 0.0, -1.0, inf, nan:
        with pytest.raises(ValueError, match="temperature"):
            softmax_into(x, x, temperature)
    with pytest.raises(ValueError, match="axis"):
        COMPILED[plain](x, 2)
    with pytest.raises(ValueError, match="where does not"):
        COMPILED[with_options](x, 0, 3, x.T > 0, x.astype(int))
    with pytest.raises(ValueError, match="b does not"):
        COMPILED[with_options](x, 0, 3, x > 0, x.T.astype(int))
    with pytest.raises(ValueError, match="grad does not"):
        COMPILED[backward](x, x, x.T, 0, 1.0, None)
    with pytest.raises(ValueError, match="one label"):
        COMPILED[losses](x, np.arange(3), np.ones(2))
    with pytest.raises(ValueError, match="sample_weight"):
        COMPILED[losses](x, np.arange(2), np.ones(3))
    assert (x == 1).all()


def test_an_error_can_be_caught():
    @njit
    def attempt(x, axis):
        try:
            fs.softmax(x[0], axis)
        except Exception:
            return False
        return True

    assert [attempt(np.ones((1, 2)), axis) for axis in (0, 1)] == [True, False]


def test_cross_entropy_of_rows(rng):
    for n in LENGTHS:
        logits, weights = fenced(rng.normal(size=(5, 2 * n))), rng.random(5)
        logits[0, -1], logits[1, -1], weights[1] = -inf if n > 1 else 0, nan, 0
        for z in logits[:, n:], logits[:, ::-2]:
            same_as_python(losses, z, rng.integers(n, size=5), weights)
            same_as_python(losses, z, rng.random((5, n)) * np.isfinite(z), weights)


def test_cross_entropy_of_one_row(rng, dtype):
    rows = [*SPECIAL, *(rng.normal(size=n) for n in LENGTHS)]
    for logits in (fenced(np.array(row, dtype)) for row in rows):
        for label in 0, len(logits) - 1:
            for result, right in zip(
                COMPILED[losses](logits, label, None), losses(logits, label, None), strict=True
            ):
                assert_allclose(result, right, 50 * np.finfo(dtype).eps)
        for label in -1, len(logits):
            assert all(np.isnan(part).all() for part in COMPILED[losses](logits, label, None))


def test_a_gradient_may_overlap_and_the_reduction_may_be_a_variable(rng):
    @compiled
    def into(logits, y, out, reduction):
        return fs.cross_entropy_grad(logits, y, out=out, reduction=reduction)[0]

    for shift, reduction in (0, "mean"), (1, "sum"):
        memory, y = rng.normal(size=(4, 3)), np.arange(3)
        loss, grad = fs.cross_entropy_grad(memory[:3], y, reduction=reduction)
        assert_allclose(into(memory[:3], y, memory[shift:][:3], reduction), loss)
        assert_allclose(memory[shift:][:3], grad)
    with pytest.raises(ValueError, match="reduction must be"):
        into(memory[:3], y, memory[:3], "none")


def test_loss_grad(rng):
    def by_default(X, y, coef, intercept):
        return fs.loss_grad(X, y, coef, intercept)

    def summed(X, y, coef, weights):
        return fs.loss_grad(X, y, coef, sample_weight=weights, l2=0.5, reduction="sum")

    X, y, coef, intercept = make_problem(rng, 3000, 21, 4, np.float32)
    pixels, inside = np.asfortranarray(abs(X), np.uint8), compiled(by_default)
    for result, expected in (
        (inside(X, y, coef, intercept), fs.reference.loss_grad(X, y, coef, intercept)),
        (njit(summed)(pixels, np.eye(4)[y], coef, y + 1), summed(pixels, y, coef, y + 1)),
    ):
        assert result.grad_coef.dtype == np.float32
        assert (result.grad_intercept is None) == (expected[2] is None)
        for part, right in zip(result, expected, strict=True):
            assert right is None or np.abs(part - right).max() < 1e-5 * np.abs(right).max()
    assert all(np.isnan(part).all() for part in inside(X, y + 1, coef, intercept))
    with pytest.raises(ValueError, match="coef must have"):
        inside(X, y, coef[:, 1:], intercept)


def test_in_prange_a_bad_label_gives_nan(rng):
    @njit(parallel=True)
    def batches(logits, y, grads):
        values = np.empty(len(logits))
        for i in prange(len(logits)):
            values[i] = fs.cross_entropy_grad(logits[i], y[i], out=grads[i])[0]
        return values

    logits, y, grads = rng.normal(size=(4, 5, 3)), rng.integers(3, size=(4, 5)), np.empty((4, 5, 3))
    y[0, 1], y[1, 4] = 3, -(2**40)
    values = batches(logits, y, grads)
    assert np.isnan(values[:2]).all()
    assert np.isnan(grads[:2]).all()
    assert_allclose(values[2:], [fs.reference.cross_entropy(logits[i], y[i]) for i in (2, 3)])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: fs.softmax(x.reshape(1, 2, 2)), "x must be a 1-D or 2-D array"),
        (lambda x: fs.softmax(x, (0, 1)), "axis must be"),
        (lambda x: fs.softmax(x, temperature=x), "temperature must be a number"),
        (lambda x: fs.softmax(x, where=x), "where must be"),
        (lambda x: fs.softmax(x, out=x[0]), "out must be a writable 2-D array of float64"),
        (lambda x: fs.softmax(x, dim=0), "got an unexpected keyword argument 'dim'"),
        (lambda x: fs.logsumexp(x, return_sign=True), "return_sign is not supported"),
        (lambda x: fs.logsumexp(x, keepdims=x[0, 0] > 0), "keepdims must be"),
        (lambda x: fs.log_softmax_backward(x[0], x, 0), "grad must be"),
        (lambda x: fs.cross_entropy(x, x, class_weight=x[0]), "class_weight is not supported"),
        (lambda x: fs.cross_entropy(x, x, label_smoothing=0.1), "label_smoothing is not supported"),
        (lambda x: fs.cross_entropy(x, x, reduction="none"), "reduction must be"),
        (lambda x: fs.cross_entropy_grad(x, x[0]), "y must be"),
        (lambda x: fs.loss_grad(x, x, x, grad_X=x), "grad_X is not supported"),
    ],
)
def test_what_is_unsupported_is_a_typing_error_that_names_it(function, message):
    with pytest.raises(TypingError, match=f"inside @njit: {message}"):
        njit(function)(np.ones((2, 2)))


def test_a_loop_over_rows_counts_no_references():
    """Each count is an atomic operation, and a pair of them takes as long as a short row."""

    @njit
    def loop(x, out):
        for i in range(len(x)):
            fs.softmax(x[i], out=out[i])

    loop(np.ones((2, 2)), np.ones((2, 2)))
    body = loop.inspect_llvm(loop.signatures[0]).partition("\n}\n")[0]
    assert "one_row_softmax" in body
    assert "NRT_incref" not in body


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
            before = rtsys.get_allocation_stats()
            repeat(np.ones((30, 8)), np.arange(30) % 8, n)
            after = rtsys.get_allocation_stats()
            assert after.alloc - after.free == before.alloc - before.free
            return after.alloc - before.alloc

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
        "        result += fs.softmax(x[i])[0] + fs.softmax(x[i, ::2])[0]\n"
        "    return result\n"
        "print(total(np.ones((8, 64))), len(total.stats.cache_hits))\n"
    )
    assert [python(script).split() for _ in range(2)] == [["0.375", "0"], ["0.375", "1"]]
