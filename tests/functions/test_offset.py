"""`offset` and `logsumexp_out`, against SciPy on the sum, from Python and inside @njit."""

import itertools
from math import inf, nan

import dask.array as da
import numpy as np
import pytest
import scipy.special
from numba import njit
from numba.core.errors import TypingError
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs

from ..helpers import fenced, peak_bytes


def everything(x, axis, offset, where, first, second):
    p = fs.softmax(x, axis, temperature=0.5, where=where, offset=offset, logsumexp_out=first)
    log_p = fs.log_softmax(x, axis, where=where, offset=offset, logsumexp_out=second)
    return p, log_p, fs.logsumexp(x, axis, where=where, offset=offset), first, second


COMPILED = njit(everything)


def assert_right(function, x, axis, offset, where=None):
    z = np.where(True if where is None else where, x.astype(float) + offset, -inf)
    total, heated = scipy.special.logsumexp(z, axis), scipy.special.logsumexp(2 * z, axis)
    outs = (fenced(np.full(np.shape(total), nan, x.dtype)) for _ in range(2))
    exact = scipy.special.softmax(2 * z, axis), scipy.special.log_softmax(z, axis)
    results = function(x, axis, offset, where, *outs)
    for ours, theirs in zip(results, (*exact, total, heated, total), strict=True):
        assert np.shape(ours) == np.shape(theirs)
        assert_allclose(ours, theirs, 100 * np.finfo(x.dtype).eps, 100 * np.finfo(x.dtype).eps)


@pytest.mark.parametrize("shape", [(5,), (3, 70), (301, 3), (40, 300), (3, 4, 50), (2, 90_000)])
def test_any_axis_layout_and_broadcast(rng, dtype, shape):
    x = fenced(rng.normal(size=shape).astype(dtype))
    axes = [None, *range(len(shape))] + [(0, 2)] * (len(shape) == 3)
    for array, axis, kept in itertools.product(
        (x, np.asfortranarray(x), x[..., ::-1]), axes, itertools.product((0, 1), repeat=len(shape))
    ):
        own = [n if keep else 1 for n, keep in zip(shape, kept, strict=True)]
        assert_right(everything, array, axis, fenced(rng.normal(size=own).astype(dtype)))


def test_inside_njit(rng):
    """The views have one type, so that there is one function to compile."""
    for shape in (2, 2), (20, 20), (3, 70), (301, 3), (40, 1300):
        x = rng.normal(size=(2 * shape[0], 2 * shape[1]))
        views = x[: shape[0], : shape[1]], x[::2, ::-2], x.reshape(2 * shape[1], -1).T[::2, ::2]
        for view, own in itertools.product(views, [shape, (1, shape[1]), (shape[0], 1)]):
            offset, where = fenced(rng.normal(size=own)), np.ones(shape, bool)
            where[1:, 1:] = rng.random((shape[0] - 1, shape[1] - 1)) < 0.8
            for axis in None, 0, 1:
                assert_right(COMPILED, view, axis, offset, where)
    for n in 1, 3, 17, 3000:
        assert_right(COMPILED, *rng.normal(size=(1, n)).astype("f4"), None, np.float32(0.25))


def test_weights_and_dtypes(rng):
    x, offset, b = rng.normal(size=(3, 4, 9))
    assert_allclose(
        fs.logsumexp(x, 1, b, return_sign=True, offset=offset),
        scipy.special.logsumexp(x + offset, 1, b, return_sign=True),
    )
    narrow = x.astype("f4")
    for other in 3, 0.5, np.int8([2]), offset, offset.astype("f2"):
        result, expected = fs.softmax(narrow, 1, offset=other), narrow + other
        assert result.dtype == expected.dtype
        assert_allclose(result, scipy.special.softmax(expected, 1), 1e-5)
    assert_allclose(fs.logsumexp(np.uint8([200]), offset=np.uint8([200])), 400)


@pytest.mark.parametrize(
    "softmax",
    [
        fs.softmax,
        njit(lambda x, axis, logsumexp_out: fs.softmax(x, axis, logsumexp_out=logsumexp_out)),
    ],
)
def test_the_normaliser_of_special_rows_is_logsumexps(softmax):
    rows = np.array([[inf, 0], [nan, 0], [-inf, -inf], [inf, inf], [-inf, 3], [0, -40]])
    for x in rows, rows[:, :0].copy():
        softmax(x, 1, logsumexp_out=(totals := np.ones(6)))
        assert_allclose(totals, [inf, nan, -inf, inf, 3, np.exp(-40)] if x.size else -inf, 1e-14)


def overlapping(x, offset):
    fs.logsumexp(x, 0, offset=offset.reshape(-1, 1), out=offset)
    fs.softmax(x, 1, offset=offset, out=x, logsumexp_out=offset)


@pytest.mark.parametrize("function", [overlapping, njit(overlapping)], ids=["python", "njit"])
def test_results_may_overwrite_the_offset(rng, function):
    x, offset = rng.normal(size=(300, 300)), rng.normal(size=300)
    z = x + scipy.special.logsumexp(x + offset[:, None], 0)
    function(x, offset)
    assert_allclose(x, scipy.special.softmax(z, 1))
    assert_allclose(offset, scipy.special.logsumexp(z, 1))


def test_the_sum_is_not_formed(rng):
    x, totals = rng.normal(size=(1000, 1000)), np.empty(1000)
    assert peak_bytes(lambda: fs.logsumexp(x, 0, offset=x[:, :1])) < x.nbytes / 5
    assert (
        peak_bytes(lambda: fs.softmax(x, 1, offset=1.0, out=x, logsumexp_out=totals)) < x.nbytes / 5
    )


def test_dask_arrays(rng):
    x, offset = rng.normal(size=(2, 30, 20)).astype("f2")
    for chunks, name, axis in itertools.product(
        [(7, 9), (7, 20)], ["softmax", "logsumexp"], [0, 1]
    ):
        for other in offset[0], da.from_array(offset, 11), 0.5:
            lazy = getattr(fs, name)(da.from_array(x, chunks), axis, offset=other)
            exact = getattr(scipy.special, name)(x.astype(float) + np.asarray(other), axis)
            assert lazy.dtype == lazy.compute().dtype == np.float16
            assert_allclose(lazy.compute(), exact, 1e-3, 1e-7)
    with pytest.raises(TypeError, match="logsumexp_out cannot be used with a Dask"):
        fs.softmax(da.from_array(x), 1, logsumexp_out=np.empty(30))


def test_bad_input_is_named_and_nothing_is_written():
    x, out = np.ones((2, 3)), np.zeros((2, 3))
    for options, message in [
        ({"offset": np.ones(2)}, "offset has shape"),
        ({"offset": np.ones((4, 2, 3))}, "offset has shape"),
        ({"offset": x > 0}, "offset is boolean"),
        ({"offset": x + 1j}, "offset must hold real numbers"),
        ({"logsumexp_out": np.empty(3)}, "logsumexp_out has shape"),
        ({"logsumexp_out": np.empty(2, int)}, "logsumexp_out has dtype"),
        ({"logsumexp_out": [0.0, 0.0]}, "logsumexp_out must be a NumPy array"),
        ({"logsumexp_out": out[:, 0]}, "logsumexp_out overlaps out"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            fs.softmax(x, 1, out=out, **options)
    assert_array_equal(out, 0)
    for offset, totals, message in (
        (x.T.copy(), x[0], "offset does not"),
        (x, x[0], "logsumexp_out does not"),
    ):
        with pytest.raises(ValueError, match=message):
            COMPILED(x, 1, offset, None, totals, totals)
    with pytest.raises(TypingError, match="offset must be"):
        COMPILED(x, 1, x > 0, None, None, None)


def log_product(a, b, temperature):
    return fs.logsumexp(a, 1, offset=b, temperature=temperature)


@pytest.mark.parametrize("temperature", [1.0, 0.03, 7])
def test_an_offset_may_enlarge_logsumexps_input(rng, dtype, temperature):
    for m, k, n in (1, 1, 1), (2, 3, 2), (5, 70, 3), (40, 30, 50):
        a, b = (fenced(rng.normal(size=s).astype(dtype)) for s in [(m, k, 1), (k, n)])
        exact = scipy.special.logsumexp((a.astype(float) + b) / temperature, 1)
        tolerance = 30 * np.finfo(dtype).eps
        for left in a, da.from_array(a, 4):
            found = np.asarray(log_product(left, b, temperature))
            assert (found.shape, found.dtype) == ((m, n), dtype)
            assert_allclose(found, exact, tolerance, tolerance / temperature)


def test_an_offset_may_enlarge_logsumexps_input_inside_njit(rng):
    compiled = njit(log_product)
    for rows, n in (1, 1), (2, 2), (3, 17), (40, 300):
        for shapes in [(1, n), (rows, n)], [(rows, 1), (1, n)], [(1, n), (rows, 1)]:
            a, b = (fenced(rng.normal(size=shape)) for shape in shapes)
            assert_allclose(compiled(a, b, 0.4), scipy.special.logsumexp((a + b) / 0.4, 1))


def test_a_product_in_log_space_has_no_temporary(rng):
    a, b = rng.normal(size=(100, 100, 1)), rng.normal(size=(100, 100))
    assert_allclose(np.exp(log_product(a, b, 1.0)), np.exp(a[..., 0]) @ np.exp(b))
    assert peak_bytes(lambda: log_product(a, b, 1.0)) < 100 * a.nbytes / 5


def test_logsumexps_temperature_is_softmaxs(rng):
    x, totals = rng.normal(size=(6, 40)), np.empty(6)
    fs.softmax(x, 1, temperature=0.3, logsumexp_out=totals)
    for array in x, np.asfortranarray(x), x.tolist():
        assert_allclose(fs.logsumexp(array, 1, temperature=0.3), totals)
    assert_allclose(totals, scipy.special.logsumexp(x / 0.3, 1))
    with pytest.raises(ValueError, match="temperature"):
        fs.logsumexp(x, temperature=0)


def one_row(x, offset, where):
    return (
        fs.softmax(x, offset=offset),
        fs.log_softmax(x, where=where, temperature=0.5),
        fs.logsumexp(x, offset=offset, where=where, temperature=0.5),
    )


def test_options_on_short_rows_inside_njit(rng, dtype):
    compiled, tolerance = njit(one_row), 30 * np.finfo(dtype).eps
    for n in *range(1, 36), 64, 65, 129:
        x, offset = (fenced(rng.normal(size=n).astype(dtype)) for _ in range(2))
        where = fenced((rng.random(n) < 0.7) | (np.arange(n) == n // 2))
        x[~where & (np.arange(n) % 2 == 0)] = -inf
        z = x.astype(float) + offset
        exact = (
            scipy.special.softmax(z),
            scipy.special.log_softmax(np.where(where, 2.0 * x, -inf)),
            scipy.special.logsumexp(2 * z[where]),
        )
        for ours, theirs in zip(compiled(x, offset, where), exact, strict=True):
            assert_allclose(ours, theirs, tolerance, tolerance)
