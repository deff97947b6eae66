"""One short row at a time inside `@njit`, beside the loop that a user would write."""

import functools
import math

import numba
import numpy as np

from .contenders import ours
from .timing import largest_error, median_times

FUNCTIONS = "softmax", "logsumexp", "cross_entropy_grad"
N_ROWS = 2000  # few enough to stay in cache, and enough to hide the call from Python
inlined = numba.njit(inline="always")


@inlined
def largest(x):
    top = x[0]
    for j in range(1, len(x)):
        top = x[j] if x[j] > top else top
    return top


@inlined
def plain_softmax(x, out):
    top, total = largest(x), x.dtype.type(0)
    for j in range(len(x)):
        out[j] = math.exp(x[j] - top)
        total += out[j]
    for j in range(len(x)):
        out[j] /= total
    return top, total


@inlined
def plain_logsumexp(x):
    top, total = largest(x), x.dtype.type(0)
    for j in range(len(x)):
        total += math.exp(x[j] - top)
    return top + math.log(total)


@inlined
def plain_cross_entropy_grad(x, label, out):
    top, total = plain_softmax(x, out)
    out[label] -= 1
    return math.log(total) + top - x[label], out


PLAIN = dict(
    zip(FUNCTIONS, [plain_softmax, plain_logsumexp, plain_cross_entropy_grad], strict=True)
)


@functools.cache
def over_rows(name, function):
    def softmax(X, y, out, values):
        for i in range(len(X)):
            function(X[i], out=out[i])

    def logsumexp(X, y, out, values):
        for i in range(len(X)):
            values[i] = function(X[i])

    def cross_entropy_grad(X, y, out, values):
        for i in range(len(X)):
            values[i] = function(X[i], y[i], out=out[i])[0]

    loop = dict(zip(FUNCTIONS, [softmax, logsumexp, cross_entropy_grad], strict=True))[name]
    return numba.njit(loop, error_model="numpy")


def row_seconds(name, dtype, length):
    """For each row: our time, and the plain loop's."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(N_ROWS, length)).astype(dtype), rng.integers(length, size=N_ROWS)
    calls, results = {}, []
    for function in ours(name), PLAIN[name]:
        results.append((np.zeros_like(X), np.zeros(N_ROWS, dtype)))
        calls[function] = functools.partial(over_rows(name, function), X, y, *results[-1])
    times = median_times(calls, rounds=7, turn=0.01, pause=0)
    assert largest_error(*results) < 1e-5
    return [time / N_ROWS for time in times.values()]


class Embedded:
    params = (FUNCTIONS, [2, 5, 16])
    param_names, unit = ("function", "length"), "times a plain loop's speed"

    def setup(self, name, length):
        ours("cabi")  # which came with the support for @njit

    def track_speedup(self, name, length):
        our_time, plain_time = row_seconds(name, np.float64, length)
        return plain_time / our_time
