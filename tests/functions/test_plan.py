"""The cache of plans: what a repeated call shares with the first, and what it must not."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs
from fastsoftmax._functions.in_memory import apply
from fastsoftmax._functions.plan import MOST_PLANS, plan_for


def test_new_values_reuse_the_plan(rng):
    plan_for.cache_clear()
    for temperature in 1, 2.0, np.float32(0.5):
        x, keep = rng.normal(size=(4, 10))[:, ::2], np.r_[True, rng.random(4) < 0.5]
        expected = scipy.special.softmax(np.where(keep, x / float(temperature), -np.inf), axis=1)
        assert_allclose(fs.softmax(x, 1, temperature=temperature, where=keep), expected)
    assert plan_for.cache_info().misses == 1


def test_a_repeated_call_is_still_checked(rng):
    memory = rng.normal(size=200)
    x, out, expected = memory[:99], np.empty(99), scipy.special.softmax(memory[:99])
    fs.softmax(x, 0, out=out)
    for options, error in [
        ({"axis": 0.0}, TypeError),
        ({"axis": (0.0,)}, TypeError),
        ({"temperature": -1.0}, ValueError),
        ({"out": np.ma.array(out)}, TypeError),
        ({"out": np.frombuffer(bytes(out.nbytes))}, ValueError),
    ]:
        with pytest.raises(error):
            fs.softmax(x, **{"axis": 0, "out": out} | options)
    assert_allclose(fs.softmax(x, 0, out=memory[1:100]), expected)


def test_a_number_and_an_array_of_one_have_their_own_plans():
    a = np.float32([0, 0])
    dtypes = [fs.logsumexp(a, b=b).dtype for b in (0.5, np.array(0.5), 0.5)]
    assert dtypes == [np.float32, np.float64, np.float32]
    out = a[:1].reshape(())
    assert fs.logsumexp(a, b=-0.5, return_sign=True, out=out) == (0, -1)


def test_results_are_new_and_laid_out_like_the_input(rng):
    x = rng.normal(size=(3, 4, 5)).transpose(1, 2, 0)
    first, second = fs.softmax(x, 1), fs.softmax(x, 1)
    assert first.strides == x.strides
    assert first.flags.owndata
    assert not np.shares_memory(first, second)


def test_the_cache_is_bounded_and_keeps_no_array():
    for length in range(MOST_PLANS + 10):
        fs.softmax(np.empty((0, length)))
    assert plan_for.cache_info().currsize == MOST_PLANS
    arrays = np.ones(3), np.ones(3, bool), np.empty(3)
    fs.softmax(arrays[0], where=arrays[1], out=arrays[2])
    references = list(map(weakref.ref, arrays))
    del arrays
    assert all(reference() is None for reference in references)


def test_threads_share_a_plan(rng):
    xs, keep = rng.normal(size=(200, 30, 100)), np.arange(100) > 3
    plan_for.cache_clear()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: fs.softmax(x, 1, where=keep), xs))
    assert_array_equal(results, [fs.softmax(x, 1, where=keep) for x in xs])


def test_an_unknown_operation_fails():
    with pytest.raises(ValueError, match="not a valid Operation"):
        apply(0, np.ones(3), None, 1.0)


def test_frames_keep_their_dtype():
    a = pd.DataFrame(np.float32([[0, 1], [2, 3]]), columns=["u", "v"])
    assert_array_equal(fs.softmax(a, 1), fs.softmax(a.to_numpy(), 1), strict=True)


@pytest.mark.parametrize(
    ("grad", "message"), [(None, "grad .* None"), (np.ones(2, complex), "grad.real"), ("a", "grad")]
)
def test_a_bad_gradient_is_named(grad, message):
    with pytest.raises(TypeError, match=message):
        fs.softmax_backward(np.ones(2), grad, 0)


def test_a_small_array_of_a_new_shape_needs_no_layout(rng, monkeypatch):
    monkeypatch.setattr("fastsoftmax._functions.plan.Layout", None)
    plan_for.cache_clear()
    for n in 1, 2, 7, 60:
        x = 5 * rng.normal(size=(n, 12))
        arrays = x, x.T, x[::-1, ::2], x.T[::3], x[:, 0], x.astype(int), x.T.astype("f4")
        for array in *arrays, x.reshape(n, 3, 4), np.broadcast_to(x[0], x.shape):
            for name in "softmax", "log_softmax", "logsumexp":
                for axis in None, 0, -1:
                    expected = getattr(scipy.special, name)(array, axis)
                    assert_allclose(getattr(fs, name)(array, axis), expected, 1e-5, 1e-5)
