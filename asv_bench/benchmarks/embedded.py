"""One short row at a time inside `@njit`, beside the loop that a user would write."""

import functools
import inspect
import math

import numba
import numpy as np

from .contenders import ours
from .timing import largest_error, median_times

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


@inlined
def plain_with_options(x, offset, where, temperature):
    top, total = x.dtype.type(-np.inf), x.dtype.type(0)
    for j in range(len(x)):
        if where[j]:
            top = max(top, x[j] + offset[j])
    for j in range(len(x)):
        if where[j]:
            total += math.exp((x[j] + offset[j] - top) / temperature)
    return top / temperature + math.log(total)


@inlined
def plain_step(log_transition, axis, offset, out):
    for j in range(len(out)):
        top, total = log_transition[0, j] + offset[0, 0], out.dtype.type(0)
        for i in range(1, len(out)):
            top = max(top, log_transition[i, j] + offset[i, 0])
        for i in range(len(out)):
            total += math.exp(log_transition[i, j] + offset[i, 0] - top)
        out[j] = top + math.log(total)


@inlined
def plain_sample(x, rng, weights):
    top, total = largest(x), x.dtype.type(0)
    for j in range(len(x)):
        total += math.exp(x[j] - top)
        weights[j] = total
    mark, j = rng.random() * total, 0
    while j < len(x) - 1 and weights[j] <= mark:
        j += 1
    return j


def softmaxes(function):
    def loop(X, y, rng, out, values):
        for i in range(len(X)):
            function(X[i], out=out[i])

    return loop


def logsumexps(function):
    def loop(X, y, rng, out, values):
        for i in range(len(X)):
            values[i] = function(X[i])

    return loop


def logsumexps_with_options(function):
    def loop(X, y, rng, out, values):
        offset, where, temperature = X[0], np.arange(X.shape[1]) != 2, X.dtype.type(0.7)
        for i in range(len(X)):
            values[i] = function(X[i], offset=offset, where=where, temperature=temperature)

    return loop


def losses(function):
    def loop(X, y, rng, out, values):
        for i in range(len(X)):
            values[i] = function(X[i], y[i], out=out[i])[0]

    return loop


def draws(function):
    takes_scratch = function is plain_sample

    def loop(X, y, rng, out, values):
        weights = np.empty_like(X[0])
        for i in range(len(X)):
            drawn = function(X[i], rng, weights) if takes_scratch else function(X[i], rng=rng)
            values[0] += X[i, drawn] / len(X)

    return loop


def markov_steps(function):
    """As in `examples/hmm_forward.py`."""

    def loop(X, y, rng, out, values):
        log_transition, alpha, reached = X[: X.shape[1]], X[0].copy(), X[0].copy()
        for i in range(len(X)):
            function(log_transition, axis=0, offset=alpha[:, None], out=reached)
            for j in range(len(alpha)):
                alpha[j] = reached[j] + X[i, j]
        out[0] = alpha

    return loop


# Each job's loop, the package's function, and the plain one.
JOBS = {
    "softmax": (softmaxes, "softmax", plain_softmax),
    "logsumexp": (logsumexps, "logsumexp", plain_logsumexp),
    "logsumexp with offset, where and temperature": (
        logsumexps_with_options,
        "logsumexp",
        plain_with_options,
    ),
    "cross_entropy_grad": (losses, "cross_entropy_grad", plain_cross_entropy_grad),
    "sample": (draws, "sample", plain_sample),
    "a step of an HMM": (markov_steps, "logsumexp", plain_step),
}


@functools.cache
def compiled(make_loop, function):
    return numba.njit(make_loop(function), error_model="numpy")


def row_calls(job, dtype, length):
    """Ours and the plain loop, each over `N_ROWS` rows, once they have been seen to agree."""
    (make_loop, name, plain), rng = JOBS[job], np.random.default_rng(0)
    X, y = rng.normal(size=(N_ROWS, length)).astype(dtype), rng.integers(length, size=N_ROWS)
    calls, results = [], []
    if "temperature" in job and "temperature" not in inspect.signature(ours(name)).parameters:
        raise NotImplementedError(f"this commit's {name} has no temperature")
    for function in ours(name), plain:
        results.append((np.zeros_like(X), np.zeros(N_ROWS, dtype)))
        calls.append(functools.partial(compiled(make_loop, function), X, y, rng, *results[-1]))
        calls[-1]()
    assert largest_error(*results) < (0.2 if job == "sample" else 1e-4)
    return calls


def row_seconds(job, dtype, length):
    """For each row: our time, and the plain loop's."""
    calls = dict(enumerate(row_calls(job, dtype, length)))
    return [time / N_ROWS for time in median_times(calls, rounds=7, turn=0.01, pause=0).values()]


class Embedded:
    params = (list(JOBS), [2, 5, 16])
    param_names, unit = ("function", "length"), "times a plain loop's speed"

    def setup(self, name, length):
        ours("cabi")  # which came with the support for @njit
        self.seconds = row_seconds(name, np.float64, length)

    def track_speedup(self, name, length):
        our_time, plain_time = self.seconds
        return plain_time / our_time
