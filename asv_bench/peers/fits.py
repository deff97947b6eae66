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
from ..benchmarks.timing import median_times
from .limits import allocated
from .report import duration, judged, table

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


def objective(coef, intercept, X, y, l1=False):
    """At C=1, by naive NumPy in float64."""
    coef = coef.astype(np.float64)
    penalty = np.abs(coef).sum() if l1 else (coef**2).sum() / 2
    return ours("reference.cross_entropy")(X @ coef.T + intercept, y) + penalty / len(y)


def logistic_regression(X, y, **options):
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore"):
        start, model = time.perf_counter(), LogisticRegression(random_state=0, **options).fit(X, y)
    return time.perf_counter() - start, objective(
        model.coef_, model.intercept_, X, y, "l1_ratio" in options
    )


class _Stop(Exception):
    pass


def _batch_solver(solver, X, y, optimum, patience):
    """Its time and gap, stopped at the first evaluation within GAP: the best any `tol` could do."""
    from sklearn.linear_model._linear_loss import LinearModelLoss

    def watched(original):
        def evaluate(self, coef, *args, **options):
            result = original(self, coef, *args, **options)
            seconds = time.perf_counter() - start
            value = result[0] if type(result) is tuple else result
            if value <= optimum * (1 + GAP) or seconds > patience:
                raise _Stop(seconds, objective(*self.weight_intercept(coef), X, y))
            return result

        return evaluate

    hooks = {name: watched(getattr(LinearModelLoss, name)) for name in ("loss", "loss_gradient")}
    with mock.patch.multiple(LinearModelLoss, **hooks):
        start = time.perf_counter()
        try:
            seconds, value = logistic_regression(X, y, solver=solver, tol=1e-14, max_iter=10**6)
        except _Stop as stop:
            seconds, value = stop.args
    return seconds, value / optimum - 1


def _stochastic_solver(solver, X, y, optimum, patience):
    """The same for a solver that cannot be watched: its epochs are extrapolated from its rate."""
    epochs, last = 5, (0, 1.0)
    while True:
        seconds, value = logistic_regression(X, y, solver=solver, tol=0, max_iter=epochs)
        gap = value / optimum - 1
        if gap <= GAP or gap >= last[1]:
            return seconds, gap
        rate = math.log(last[1] / gap) / (epochs - last[0])
        needed = epochs + math.ceil(math.log(gap / GAP) / rate)
        if seconds * needed / epochs > patience:
            return seconds, gap
        epochs, last = needed, (epochs, gap)


def _best_solver(solvers, X, y, optimum):
    """The fastest to reach the gap, or the closest if none does."""
    results, patience = [], LONGEST
    for solver in solvers:
        run = _stochastic_solver if solver.startswith("sag") else _batch_solver
        seconds, gap = run(solver, X, y, optimum, patience)
        print(f"{solver}: {duration(seconds)} for a gap of {gap:.1e}", flush=True)
        if reached := gap <= 1.5 * GAP:  # its own float32 objective may have been a little off
            patience = min(patience, seconds)
        results.append((0 if reached else gap, seconds, gap, solver))
    return min(results)[1:]


def _our_fit(X, y, **options):
    model = ours("fit")(X, y, **options)
    return median_times({0: lambda: ours("fit")(X, y, **options)})[0], model


HEADER = ["Data", "Time", "Gap", "scikit-learn's best", "Its time", "Its gap", "Speed-up", "Target"]


def _race(name, X, y, optimum, target, peer):
    seconds, model = _our_fit(X, y)
    gap = objective(model.coef, model.intercept, X, y) / optimum - 1
    peer_seconds, peer_gap, solver = peer(X, y, optimum)
    speedup = peer_seconds / seconds
    theirs = [f"`{solver}`", duration(peer_seconds), f"{peer_gap:.0e}"]
    verdict = [f"{speedup:.1f}x", judged(f"{target}x", speedup >= target)]
    return [name, duration(seconds), f"{max(gap, 0):.0e}", *theirs, *verdict]


def images():
    if not FASHION_MNIST.exists():
        return "Not measured: it needs Debian's `dataset-fashion-mnist`."
    rows, notes = [], []
    peer = functools.partial(_best_solver, ["newton-cg", "newton-cholesky", "sag"])
    for dtype in np.float32, np.float64:
        (X, y), name = fashion_mnist(dtype), f"Fashion-MNIST, {dtype.__name__}"
        rows.append(_race(name, X, y, 0.349892807, 25, peer))
        model, memory = ours("fit")(X, y), allocated(functools.partial(ours("fit"), X, y))
        accuracy = model.score(*fashion_mnist(dtype, "t10k"))
        notes.append(
            f"{name}: {model.n_iter} iterations, test accuracy {accuracy:.4f}, "
            f"and {memory / 1e6:.0f} MB beyond `X` (target: 256)."
        )
    return "\n\n".join([table(HEADER, rows), *notes])


def text():
    if not WORDNET.exists():
        return "Not measured: it needs Debian's `wordnet-base`."
    data, peers = wordnet(), {"WordNet": ["sag", "saga"], "WordNet, batch solver": ["newton-cg"]}
    rows = [
        _race(name, *data, 1.3219265017, 20, functools.partial(_best_solver, solvers))
        for name, solvers in peers.items()
    ]
    return table(HEADER, rows)


def small_sets():
    def newton_cholesky(X, y, optimum):
        runs = [logistic_regression(X, y, solver="newton-cholesky") for _ in range(15)]
        seconds, values = zip(*runs, strict=True)
        return np.median(seconds), values[0] / optimum - 1, "newton-cholesky"

    digits = logistic_regression(*small("digits"), solver="newton-cholesky", tol=1e-12)[1]
    optima = {"iris": 0.19257544402728, "wine": 0.06223571989679, "digits": digits}
    rows = [_race(name, *small(name), best, 1, newton_cholesky) for name, best in optima.items()]
    return table(HEADER, rows)


def _beside_saga(name, X, y, epochs):
    seconds, model = _our_fit(X, y, l1_ratio=1)
    saga_seconds, saga_value = logistic_regression(X, y, solver="saga", l1_ratio=1, max_iter=epochs)
    as_low, _ = _our_fit(X, y, l1_ratio=1, callback=lambda m: m.history[-1] <= saga_value)
    speedup = saga_seconds / as_low
    saga = [f"{name}, `max_iter={epochs}`", duration(saga_seconds), f"{saga_value:.7f}"]
    race = [duration(as_low), f"{speedup:.1f}x", judged("10x", speedup >= 10)]
    return [*saga, *race, duration(seconds), f"{model.history[-1]:.7f}"]


def _path(name, X, y):
    """Cold fits are timed on each side of the path, so that a drift in speed cancels."""

    def seconds(fit):
        return timeit.timeit(fit, number=1)

    def cold(Cs):
        return sum(seconds(functools.partial(ours("fit"), X, y, C=C, l1_ratio=1)) for C in Cs)

    Cs = np.geomspace(0.01, 1, 20)
    before, path = cold(Cs[::2]), seconds(lambda: ours("fit_path")(X, y, Cs, l1_ratio=1))
    share = path / (before + cold(Cs[1::2]))
    return [name, duration(path), f"{share:.0%}", judged("well under 50%", share <= 0.45)]


def with_l1():
    data = {"digits": small("digits")} | ({"WordNet": wordnet()} if WORDNET.exists() else {})
    runs = [("digits", 100), ("digits", 10_000), ("WordNet", 3)]
    rows = [_beside_saga(name, *data[name], epochs) for name, epochs in runs if name in data]
    header = ["L1, C=1", "`saga`'s time", "Its objective", "Our time to that", "Speed-up", "Target"]
    paths = [_path(name, *arrays) for name, arrays in data.items()]
    path_header = [
        "L1 path, 20 values of C from 0.01 to 1",
        "Time",
        "Share of 20 cold fits",
        "Target",
    ]
    return (
        table([*header, "Our whole fit", "Our objective"], rows)
        + "\n\n"
        + table(path_header, paths)
    )
