"""The segment functions, beside a loop over the segments in long double."""

import itertools

import ml_dtypes
import numba
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs

from ..helpers import fenced, peak_bytes

FORWARD = fs.segment_softmax, fs.segment_log_softmax, fs.segment_logsumexp
LENGTHS = {
    "short": lambda rng: rng.poisson(2, 3000),
    "around a block": lambda rng: np.array([0, 1023, 1, 1024, 0, 1025, 15, 16, 17, 3000, 0]),
    "mostly empty": lambda rng: rng.random(5000) < 0.01,
    "heavy tail": lambda rng: np.r_[rng.poisson(30, 1500), 170_000, 0, 160_000, 2, 330_000],
}


def by_a_loop(x, grad, indptr, temperature=1.0):
    """The three forward results, and the backward one for the first of them."""
    x, results = x.astype(np.longdouble) / temperature, []
    for start, stop in itertools.pairwise(indptr):
        part, own = x[start:stop], grad[start:stop]
        top = part.max(axis=0, initial=-np.inf)
        with np.errstate(divide="ignore"):
            log_total = np.log(np.exp(part - top).sum(axis=0))
        p = np.exp(part - top - log_total)
        back = p * (own - (p * own).sum(axis=0)) / temperature
        results.append((p, part - top - log_total, (top + log_total)[None], back))
    return [np.concatenate(each).astype(float) for each in zip(*results, strict=True)]


@numba.njit
def compiled(x, grad, indptr, index, temperature):
    p = fs.segment_softmax(x, indptr, index=index, temperature=temperature)
    return (
        p,
        fs.segment_log_softmax(x, indptr, index=index, temperature=temperature),
        fs.segment_logsumexp(x, indptr, index=index, temperature=temperature),
        fs.segment_softmax_backward(p, grad, indptr, index=index, temperature=temperature),
    )


@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize("columns", [(), (11,)], ids=str)
@pytest.mark.parametrize("by_index", [False, True])
def test_every_function_in_python_and_in_njit(rng, dtype, lengths, columns, by_index):
    indptr = np.r_[0, np.cumsum(LENGTHS[lengths](rng))]
    columns = (2,) if columns and lengths == "heavy tail" else columns
    x, grad = 3 * rng.standard_normal((2, indptr[-1], *columns), dtype)
    expected, index = by_a_loop(x, grad, indptr, 0.7), None
    if by_index:
        order = rng.permutation(len(x))
        index = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))[order]
        x, grad, indptr = x[order], grad[order], None
        expected = [e[: index.max() + 1] if i == 2 else e[order] for i, e in enumerate(expected)]
    arguments = [None if a is None else fenced(a) for a in (x, grad, indptr, index)]
    eps = np.finfo(dtype).eps
    for function in compiled, compiled.py_func:
        p, log_p, totals, back = function(*arguments, 0.7)
        assert {p.dtype, log_p.dtype, totals.dtype, back.dtype} == {np.dtype(dtype)}
        assert (abs(p - expected[0]) <= (8 - 2 * expected[1]) * eps * expected[0]).all()
        assert_allclose(log_p, expected[1], 40 * eps, 1e-18)
        assert_allclose(totals, expected[2], 8 * eps, 40 * eps)
        assert_allclose(back, expected[3], 100 * eps, 100 * eps)


@pytest.mark.parametrize("repeats", [1, 700])
def test_special_values_are_the_array_functions(dtype, repeats):
    inf, nan = np.inf, np.nan
    rows = [[0, -inf, 1], [inf, 0, 1], [inf, inf, 0], [-inf] * 3, [nan, 0, 1], [0, -40, -50]]
    rows += [[nan, -inf, -inf], [3e38, -3e38, 0]]
    x = np.hstack([np.array(rows, dtype), np.full((len(rows), 3 * repeats - 3), -inf, dtype)])
    index = np.repeat(np.arange(len(x)), x.shape[1])
    for function, whole in zip(FORWARD, (fs.softmax, fs.log_softmax, fs.logsumexp), strict=True):
        for segments in {"index": index}, {"indptr": x.shape[1] * np.arange(len(x) + 1)}:
            assert_allclose(function(x.ravel(), **segments), whole(x, axis=1).ravel(), 2e-5)


def test_a_dominant_entry_keeps_its_digits_across_threads(dtype):
    x = np.full(400_000, -40, dtype)
    x[300_000] = 0
    log_p = fs.segment_log_softmax(x, index=np.zeros(len(x), np.int8))
    assert_allclose(log_p[300_000], -np.log1p(399_999 * np.exp(-40)), 50 * np.finfo(dtype).eps)


def test_the_error_does_not_grow_with_a_segments_length():
    """Equal terms round the same way every time, so their errors add up."""
    n = 12_000_000
    x = np.full(n, -1.2, np.float32)
    x[0], exact = 0, np.log1p((n - 1) * np.exp(np.float64(x[1])))
    for segments in {"index": np.zeros(n, np.int8)}, {"indptr": [0, n]}:
        assert_allclose(fs.segment_logsumexp(x, **segments), exact, 3e-7)


def test_input_as_people_hold_it(rng):
    x, index = rng.integers(9, size=(50, 3)), rng.integers(7, size=50)
    expected = fs.segment_softmax(x.astype(float), index=index)
    for form in x.tolist(), np.asfortranarray(x, "u1"), x.astype(">f8"), pd.DataFrame(x):
        for segments in index.tolist(), index.astype("u1"), pd.Series(index), index.repeat(2)[::2]:
            assert_array_equal(fs.segment_softmax(form, index=segments), expected)
    for half in np.float16, ml_dtypes.bfloat16:
        result = fs.segment_softmax(x.astype(half), index=index)
        assert result.dtype == half
        assert_allclose(result.astype(float), expected, 0.01, 1e-6)
    with pytest.raises(ValueError, match="index"):
        fs.segment_softmax(pd.Series(x[:, 0]), index=pd.Series(index)[::-1])


def test_extreme_temperatures_and_no_entries():
    x = np.float32([1, 2, 2, 5])
    assert fs.segment_softmax(x, [0, 3, 4], temperature=1e-300).tolist() == [0, 0.5, 0.5, 1]
    assert fs.segment_logsumexp([], [0, 0, 0]).tolist() == [-np.inf] * 2
    assert fs.segment_logsumexp(np.empty((0, 3)), index=[]).shape == (0, 3)
    assert fs.segment_softmax(np.empty((2, 0)), index=[0, 1]).shape == (2, 0)


@numba.njit
def into(x, indptr, index, out):
    return fs.segment_softmax(x, indptr, index=index, out=out)


@pytest.mark.parametrize("call", [into, into.py_func])
def test_out_may_overlap_the_input_in_any_way(rng, call):
    values, index = rng.normal(size=3001), np.arange(3000) // 3
    for segments in (None, index), (3 * np.arange(1001), None):
        for view in np.s_[:-1], np.s_[1:]:
            x = values.copy()
            call(x[:-1], *segments, x[view])
            assert_allclose(x[view], fs.softmax(values[:-1].reshape(-1, 3), axis=1).ravel())


@pytest.mark.parametrize(
    ("indptr", "index", "message"),
    [
        ([1, 3], None, "indptr must rise from 0"),
        ([0, 2], None, "indptr must rise from 0"),
        ([0, 5, 2, 3], None, "indptr"),
        (None, [0, -1, 0], "index"),
        (None, [0, 0], "index"),
    ],
)
@pytest.mark.parametrize("call", [into, into.py_func])
def test_bad_segments_are_refused_before_anything_is_written(call, indptr, index, message):
    out = np.zeros(3)
    with pytest.raises(ValueError, match=message):
        call(np.ones(3), indptr and np.array(indptr), index and np.array(index), out)
    assert not out.any()


def test_other_bad_input_is_named():
    for arguments, message in [
        ({}, "exactly one of indptr and index"),
        ({"indptr": [0, 2], "index": [0, 0]}, "exactly one of indptr and index"),
        ({"index": [0.0, 1.0]}, "index must hold integers"),
        ({"index": [0, 10**15]}, "number them from 0"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            fs.segment_softmax([1, 2], **arguments)
    with pytest.raises(TypeError, match="segment_softmax"):
        fs.softmax(scipy.sparse.eye_array(2), axis=1)


def test_no_temporary_grows_with_the_entries(rng):
    x, index = rng.random((2_000_000, 2), np.float32), np.arange(2_000_000, dtype="i4") // 1000
    indptr = np.arange(0, len(x) + 1, 2, dtype="i4")
    assert peak_bytes(lambda: fs.segment_softmax(x, index=index, out=x)) < 1e6
    assert peak_bytes(lambda: fs.segment_softmax(x, indptr, out=x)) < 1e6
