"""Input at the limits, in memory and on Dask. Extreme numbers give what float64 gives, rounded."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.special
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose

import fastsoftmax as fs

PLACES = {
    "memory": lambda f, x, **options: f(x, **options),
    "one block": lambda f, x, **options: f(da.from_array(x), **options).compute(),
    "many blocks": lambda f, x, **options: f(da.from_array(x, 1), **options).compute(),
}
each_place = pytest.mark.parametrize("call", PLACES.values(), ids=PLACES)


@each_place
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(
    ("row", "temperature"),
    [
        ([0, 1e38], 1e38),
        ([0, 1e-40], 1e-40),
        ([-3e38, 3e38], 1e39),
        ([-3e38, 3e38], 4.0),
        ([0, 1e-45], 1e-46),
        ([0, 1], 1e300),
    ],
)
def test_temperatures(call, name, row, temperature):
    x = np.float32(row)
    result = call(getattr(fs, name), x, temperature=temperature)
    assert result.dtype == np.float32
    assert_allclose(result, getattr(scipy.special, name)(x.astype(float) / temperature), 1e-6)


@each_place
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([0, 0], 1e-50),
        ([0, 0], 1e50),
        ([0, 0], 3e38),
        ([0, 0], np.float32([3e38, 3e38])),
        ([0, -100], np.float32([1e-40, 1e30])),
    ],
)
def test_weights(call, a, b):
    result = call(fs.logsumexp, np.float32(a), b=b)
    assert result.dtype == np.float32
    assert_allclose(result, np.log(np.sum(np.exp(a) * np.float64(b))), 1e-6)


@pytest.mark.parametrize(("size", "temperature"), [(1e-30, 1e-50), (1e30, 1e50), (1, 3e38)])
def test_derivatives(size, temperature):
    p, grad = np.float32([0.25, 0.75]), np.float32([size, 0])
    expected = np.array([1, -1]) * size / temperature
    options = {"axis": 0, "temperature": temperature}
    assert_allclose(fs.softmax_backward(p, grad, **options), expected * 0.1875, 1e-5)
    assert_allclose(fs.log_softmax_backward(np.log(p), grad, **options), expected * 0.75, 1e-5)


@pytest.mark.parametrize("temperature", [1e-60, 1e-11])
def test_the_jacobian_of_small_probabilities(temperature):
    jacobian = fs.softmax_jacobian(np.float32([1e-24, 1e-24]), temperature=temperature)
    assert_allclose(jacobian[0], np.array([1e-24, -1e-48]) / temperature, 1e-6)


@each_place
def test_float16_overflows_only_if_the_result_does(call):
    x = np.float16([-60_000, 60_000])
    assert call(fs.log_softmax, x, temperature=4).tolist() == [-30_000, 0]
    assert call(fs.logsumexp, np.float16([0, 0]), b=np.float16([6e4, 6e4])) == np.float16(11.695)
    assert call(fs.logsumexp, np.float16([0, 0]), b=1e6) == np.float16(14.509)


def test_float16_derivatives_have_wide_sums():
    log_p, grad = np.log(np.float16([0.5, 0.5])), np.float16([60_000, 48_000])
    expected = grad - np.exp(log_p.astype(float)) * 108_000
    assert_allclose(fs.log_softmax_backward(log_p, grad, 0), expected, 1e-3)


@each_place
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_bfloat16(rng, call, name):
    x = rng.normal(size=(2, 3)).astype(bfloat16)
    result = call(getattr(fs, name), x, axis=1, where=[True, True, True])
    assert result.dtype == bfloat16
    assert_allclose(result.astype(float), getattr(scipy.special, name)(x.astype(float), 1), 2**-8)


def test_bfloat16_derivatives_and_weights():
    p, grad = np.array([[0.5, 0.5], [1, 0]], bfloat16)
    for result, expected in [
        (fs.softmax_backward(p, grad, 0), [0.25, -0.25]),
        (fs.log_softmax_backward(grad - grad, grad, 0), [0, -1]),
        (fs.softmax_jacobian(p)[0], [0.25, -0.25]),
        (fs.logsumexp(p, b=grad, keepdims=True), [0.5]),
    ]:
        assert (result.dtype, result.tolist()) == (bfloat16, expected)


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("shape", [(), (4,), (1, 4), (7, 1), (7, 4)])
def test_dask_chunks_of_unknown_size_take_lists(rng, axis, shape):
    x, b, keep = rng.normal(size=(9, 4)), rng.random(shape), rng.random(shape) < 0.8
    chosen = np.arange(9) > 1  # which empties the first block
    unknown, x = da.from_array(x, (2, 3))[da.from_array(chosen, 2)], x[chosen]
    eager = "sync" if 7 in shape else lambda *args, **kwargs: pytest.fail("it was computed")
    with dask.config.set(scheduler=eager):
        p = fs.softmax(unknown, axis, where=keep.tolist())
        total = fs.logsumexp(unknown, axis, b=b.tolist())
    assert np.isnan(unknown.shape[0])
    assert_allclose(p.compute(), fs.softmax(x, axis, where=keep))
    assert_allclose(total.compute(), scipy.special.logsumexp(x, axis, b))
    assert_allclose(
        fs.softmax(unknown, axis, where=unknown > 0).compute(), fs.softmax(x, axis, where=x > 0)
    )
