"""The sweep for cliffs: real tables, cut to many sizes, beside scikit-learn's best solver."""

import itertools
import time
from typing import NamedTuple

import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_limits

from ..benchmarks.contenders import ours
from . import real_data
from .fits import GAP, WORDNET, best_solver, objective
from .report import duration, ratio, table

SHORTEST = 0.02  # seconds: a quicker fit is mostly Python, and does not count
LEAD = 2  # a peer is stopped once it has taken this many times our time
MOST_CELLS = 5_000_000  # that are also tried as a dense array
MOST_FOR_A_HESSIAN = 1500  # parameters, beyond which `newton-cholesky` is never the best
# Each table, the heights and widths that it is cut to, and its values of `C`. None is all of it.
TABLES = {
    "NCI60": (real_data.nci60, [None], [100, 300, 1000, 2000, 3000, 4000, None], [0.1, 1, 100]),
    "tissues": (real_data.tissues, [60, None], [30, 150, 200, None], [0.1, 1, 100]),
    "digits": (real_data.digits, [100, 400, None], [24, None], [0.01, 1, 100]),
    "caravan": (real_data.caravan, [500, None], [20, None], [0.01, 1, 100]),
    "voices": (real_data.voices, [None], [100, 500, 650, None], [0.01, 1, 100]),
    "letters": (real_data.letters, [2000, 20_000], [300, 1000, 3000, None], [0.1, 1, 10]),
    "sentences": (real_data.sentences, [300, 2000], [24, 96, None], [1, 30]),
    "lecturers": (real_data.lecturers, [3000, 30_000], [200, 1100, None], [0.1, 10]),
    "grants": (real_data.grants, [500, None], [300, 700, None], [0.01, 1]),
    "compounds": (real_data.compounds, [100, None], [50, 300, None], [0.01, 1]),
    "leaves": (real_data.leaves, [300, None], [36, None], [0.1, 1, 100]),
    "vocabulary": (real_data.vocabulary, [1000, None], [40, 100, None], [0.1, 10]),
}


class Cut(NamedTuple):
    table: str
    shape: tuple[int, int]
    C: float
    l1_ratio: int
    seconds: float
    converged: bool
    speedup: float  # at least, if the peer was stopped
    peer: str

    def __str__(self):
        size = "{:,} x {:,}".format(*self.shape)
        return f"{self.table} {size}, {'L1' if self.l1_ratio else 'L2'}, `C={self.C:g}`"


def problems(name):
    """The storages take turns, since a fit chooses its own."""
    make, heights, widths, Cs = TABLES[name]
    whole, labels = make()
    order = np.random.default_rng(0).permutation(len(labels))
    for turn, (height, width) in enumerate(itertools.product(heights, widths)):
        X, y = whole[order[:height]][:, :width], real_data.codes(labels[order[:height]])
        if turn % 2 and X.shape[0] * X.shape[1] <= MOST_CELLS:
            X = X.toarray() if scipy.sparse.issparse(X) else scipy.sparse.csr_array(X)
        for l1_ratio, C in itertools.product([0, 1], Cs):
            yield X, y, C, l1_ratio


def time_fit(X, y, **options):
    """The best of three, or of as many as take a second."""
    times = []
    while len(times) < 3 and sum(times) < 1:
        start, model = time.perf_counter(), ours("fit")(X, y, **options)
        times.append(time.perf_counter() - start)
    return min(times), model


def time_peer(X, y, model, patience):
    """With one BLAS thread or with all, whichever is quicker. A miss counts as all the time."""
    n_params = model.coef.size // (2 if len(model.coef) == 2 else 1)
    solvers = ["newton-cg", "lbfgs", *["newton-cholesky"] * (n_params <= MOST_FOR_A_HESSIAN)]
    if model.l1_ratio:
        solvers = ["liblinear" if len(model.coef) == 2 else "saga"]
    optimum = objective(model.coef, model.intercept, X, y, model.C, bool(model.l1_ratio))
    best = patience, "none"
    for threads in [1] if model.l1_ratio else [1, None]:
        with threadpool_limits(threads, "blas"):
            arguments = solvers, X, y, model.C, optimum, bool(model.l1_ratio), best[0]
            seconds, gap, solver = best_solver(*arguments, quiet=True)
        if gap <= (10 if model.l1_ratio else 1.5) * GAP:
            best = min(best, (seconds, solver))
    time.sleep(0.15)  # until BLAS's threads have stopped spinning
    return best


def sweep(names):
    for name in names:
        for X, y, C, l1_ratio in problems(name):
            seconds, model = time_fit(X, y, C=C, l1_ratio=l1_ratio)
            if seconds < SHORTEST:
                its_seconds, solver = np.inf, "not run"
            else:
                its_seconds, solver = time_peer(X, y, model, LEAD * seconds)
            result = seconds, model.converged, its_seconds / seconds, solver
            cut = Cut(name, X.shape, C, l1_ratio, *result)
            print(f"{cut}: {duration(seconds)}, {cut.speedup:.2f}x {solver}", flush=True)
            yield cut


def inversions(cuts):
    """Each cut's time over that of a larger cut of the same problem, the worst first."""
    found = [
        (small.seconds / max(large.seconds, SHORTEST), small, large)
        for small, large in itertools.permutations(cuts, 2)
        if (small.table, small.C, small.l1_ratio) == (large.table, large.C, large.l1_ratio)
        and all(np.less_equal(small.shape, large.shape))
    ]
    return sorted(found, reverse=True)


def report(cuts):
    timed = sorted((cut for cut in cuts if cut.seconds >= SHORTEST), key=lambda cut: cut.speedup)
    rows = [[str(c), duration(c.seconds), f"`{c.peer}`", ratio(c.speedup)] for c in timed[:5]]
    factor, small, large = inversions(cuts)[0]
    return (
        f"Of {len(cuts)} fits, {sum(cut.converged for cut in cuts)} converge, and {len(timed)} "
        f"take over {duration(SHORTEST)}. scikit-learn is quicker on "
        f"{sum(cut.speedup < 1 for cut in timed)} of those. These are the five worst:\n\n"
        + table(["Problem", "Time", "scikit-learn's best", "Speed-up"], rows)
        + f"\n\nA smaller cut takes at most {factor:.1f} times as long as a larger one: "
        + "{}, beside {:,} x {:,}.".format(small, *large.shape)
    )


def measure():
    if not WORDNET.exists():
        return "Not measured: it needs Debian's `wordnet-base`."
    return report(list(sweep(TABLES)))
