"""Whole fits beside scikit-learn, each time beside the gap to the optimum that it bought."""

import functools
import math
import time
import timeit
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

from ..benchmarks.contenders import ours
from .limits import allocated
from .report import Section, duration, ratio, table

GAP = 1e-6
FASHION_MNIST, WORDNET = Path("/usr/share/datasets/fashion-mnist"), Path("/usr/share/wordnet")
LONGEST = 600  # seconds that any peer is given


def fashion_mnist(dtype, part="train"):
    from examples.fashion_mnist import load

    return load(FASHION_MNIST, part, dtype)


def wordnet():
    from examples.text_classification import load

    X, y, _ = load(WORDNET)
    return X, y.astype(int)


def small(name):
    from sklearn import datasets

    return getattr(datasets, f"load_{name}")(return_X_y=True)


def objective(coef, intercept, X, y, C=1.0, l1=False):
    """By naive NumPy in float64."""
    coef, intercept = np.atleast_2d(coef).astype(np.float64), np.atleast_1d(intercept)
    if len(coef) <= 2:  # the penalty is on the log-odds, which scikit-learn has as its one row
        coef, intercept = (
            np.array([0 * a[0], a[-1] - a[0] * (len(a) - 1)]) for a in (coef, intercept)
        )
    penalty = np.abs(coef).sum() if l1 else (coef**2).sum() / 2
    return ours("reference.cross_entropy")(X @ coef.T + intercept, y) + penalty / (C * len(y))


def logistic_regression(X, y, C=1.0, **options):
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore"):
        start, model = (
            time.perf_counter(),
            LogisticRegression(C=C, random_state=0, **options).fit(X, y),
        )
    seconds, l1 = time.perf_counter() - start, bool(options.get("l1_ratio"))
    return seconds, objective(model.coef_, model.intercept_, X, y, C, l1)


class _Stop(Exception):
    pass


def _batch_solver(solver, X, y, C, optimum, patience):
    """Its time and gap, stopped at the first evaluation within GAP: the best any `tol` could do."""
    from sklearn.linear_model._linear_loss import LinearModelLoss

    def watched(original):
        def evaluate(self, coef, *args, **options):
            result = original(self, coef, *args, **options)
            seconds = time.perf_counter() - start
            value = result[0] if type(result) is tuple else result
            if value <= optimum * (1 + GAP) or seconds > patience:
                raise _Stop(seconds, objective(*self.weight_intercept(coef), X, y, C))
            return result

        return evaluate

    hooks = {name: watched(getattr(LinearModelLoss, name)) for name in ("loss", "loss_gradient")}
    with mock.patch.multiple(LinearModelLoss, **hooks):
        start = time.perf_counter()
        try:
            seconds, value = logistic_regression(X, y, C, solver=solver, tol=1e-14, max_iter=10**6)
        except _Stop as stop:
            seconds, value = stop.args
    return seconds, value / optimum - 1


def _stochastic_solver(solver, X, y, C, optimum, patience, **options):
    """The same for a solver that cannot be watched: its epochs are extrapolated from its rate."""
    epochs, last = 5, (0, 1.0)
    while True:
        seconds, value = logistic_regression(
            X, y, C, solver=solver, tol=0, max_iter=epochs, **options
        )
        gap = value / optimum - 1
        if gap <= GAP or (gap >= last[1] and last[0]):
            return seconds, gap
        rate = math.log(max(last[1], 2 * gap) / gap) / (epochs - last[0])
        needed = epochs + math.ceil(math.log(gap / GAP) / rate)
        if seconds * needed / epochs > patience:
            return seconds, gap
        epochs, last = needed, (epochs, gap)


def _l1_solver(solver, X, y, C, optimum, patience):
    """With L1, `tol` is lowered until the gap is what we promise, since liblinear penalises the
    intercept and gets little closer.
    """
    if solver == "saga":
        return _stochastic_solver(solver, X, y, C, optimum, patience, l1_ratio=1)
    options = {"l1_ratio": 1, "max_iter": 100, "intercept_scaling": 100}
    for tol in 10.0 ** -np.arange(2, 9):
        seconds, value = logistic_regression(X, y, C, solver=solver, tol=tol, **options)
        if (gap := value / optimum - 1) <= 10 * GAP or seconds > min(patience, 2):
            break
    return seconds, gap


def best_solver(solvers, X, y, C, optimum, l1=False, patience=LONGEST, quiet=False):
    """The fastest to reach the gap, or the closest if none does."""
    results = []
    for solver in solvers:
        run = _stochastic_solver if solver.startswith("sag") else _batch_solver
        seconds, gap = (_l1_solver if l1 else run)(solver, X, y, C, optimum, patience)
        if not quiet:
            print(f"{solver}: {duration(seconds)} for a gap of {gap:.1e}", flush=True)
        if reached := gap <= 1.5 * GAP:  # its own float32 objective may have been a little off
            patience = min(patience, seconds)
        results.append((0 if reached else gap, seconds, gap, solver))
    return min(results)[1:]


def _our_fit(X, y, **options):
    call = functools.partial(ours("fit"), X, y, **options)
    call()
    start, model = time.perf_counter(), call()
    times = [time.perf_counter() - start]
    times += timeit.repeat(
        call, number=1, repeat=0 if times[0] > 5 else 2 if times[0] > 0.1 else 24
    )
    return float(np.median(times)), model


HEADER = ["Data", "Time", "Proved gap", "scikit-learn's best", "Its time", "Its gap", "Speed-up"]


def race(name, X, y, peer, C=1.0, l1_ratio=0):
    """The peer's gap is from our own fit, which can only flatter it."""
    seconds, model = _our_fit(X, y, C=C, l1_ratio=l1_ratio)
    optimum = objective(model.coef, model.intercept, X, y, C, bool(l1_ratio))
    peer_seconds, peer_gap, solver = peer(X, y, C, optimum)
    theirs = [f"`{solver}`", duration(peer_seconds), f"{max(peer_gap, 0):.0e}"]
    return [name, duration(seconds), f"{model.gap:.0e}", *theirs, ratio(peer_seconds / seconds)]


def _megabytes(call):
    return f"{allocated(call) / 1e6:.0f} MB"


def images():
    if not FASHION_MNIST.exists():
        return "Not measured: it needs Debian's `dataset-fashion-mnist`."
    X, y = fashion_mnist(np.float32)
    row = race("Fashion-MNIST, float32", X, y, functools.partial(best_solver, ["newton-cg"]))
    call = functools.partial(ours("fit"), X, y)
    model = call()
    note = (
        f"It takes {model.n_iter} iterations and {_megabytes(call)} beyond `X`, for a test "
        f"accuracy of {model.score(*fashion_mnist(np.float32, 't10k')):.4f}."
    )
    headline = ("Fitting Fashion-MNIST to its optimum", f"scikit-learn's {row[3]}", row[6])
    return Section(f"{table(HEADER, [row])}\n\n{note}", [headline])


def text():
    if not WORDNET.exists():
        return "Not measured: it needs Debian's `wordnet-base`."
    (X, y), peer = wordnet(), functools.partial(best_solver, ["sag"])
    rows = [race(f"WordNet, `C={C}`", X, y, peer, C) for C in (1, 10)]
    call = functools.partial(ours("fit"), X, y)
    its_call = functools.partial(logistic_regression, X, y, solver="sag", max_iter=1)
    note = f"At `C=1` it takes {_megabytes(call)} beyond `X`, and `sag` {_megabytes(its_call)}."
    headline = ("Fitting WordNet's sparse text", f"scikit-learn's {rows[0][3]}", rows[0][6])
    return Section(f"{table(HEADER, rows)}\n\n{note}", [headline])


def small_sets():
    def newton_cholesky(X, y, C, optimum):
        runs = [logistic_regression(X, y, C, solver="newton-cholesky") for _ in range(7)]
        seconds, values = zip(*runs, strict=True)
        return np.median(seconds), values[0] / optimum - 1, "newton-cholesky"

    return table(
        HEADER, [race(name, *small(name), newton_cholesky) for name in ("iris", "wine", "digits")]
    )
