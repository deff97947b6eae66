"""Fits on real data of many kinds, each beside the best of scikit-learn's solvers for it."""

import functools
import time

import scipy.sparse

from ..benchmarks.contenders import ours
from . import real_data
from .fits import HEADER, WORDNET, best_solver, race
from .report import duration, table

SMOOTH = "newton-cholesky", "newton-cg", "lbfgs"
WIDE = "newton-cg", "lbfgs"
PATIENCE = 40  # seconds, after which a peer is stopped wherever it is
MOST_CELLS = 60_000_000  # that are also tried as a dense array

# The data, what it is, `C`, `l1_ratio`, and the solvers that are worth trying.
PROBLEMS = [
    (real_data.flights, "flights: one-hot CSR", 1, 0, SMOOTH),
    (real_data.flights, "flights, L1", 1, 1, ["liblinear"]),
    (real_data.carriers, "carriers: one-hot CSR", 1, 0, SMOOTH),
    (real_data.fertility, "fertility: dense", 10_000, 0, SMOOTH),
    (real_data.diamonds, "diamonds: dense", 1, 0, SMOOTH),
    (real_data.loans, "loans: dense, mostly dummies", 0.01, 0, SMOOTH),
    (real_data.caravan, "caravan: dense, L1", 0.1, 1, ["liblinear"]),
    (real_data.tissues, "tissues: genes", 100, 0, WIDE),
    (real_data.bigrams, "bigrams: text, L1", 1, 1, ["liblinear"]),
    (real_data.bigrams, "bigrams, L1", 10, 1, ["liblinear"]),
    (real_data.last_words, "last words: text", 1, 0, WIDE),
    (real_data.sentences, "sentences: embeddings", 1, 0, WIDE),
    (real_data.few_shots, "few shots: embeddings", 1, 0, WIDE),
    (real_data.probe, "probe: embeddings", 0.01, 0, ["newton-cg"]),
]


def measure():
    if not WORDNET.exists():
        return "Not measured: it needs Debian's `wordnet-base`."
    rows = []
    for make, name, C, l1_ratio, solvers in PROBLEMS:
        X, y = make()
        peer = functools.partial(best_solver, solvers, l1=bool(l1_ratio), patience=PATIENCE)
        _, *figures = race(name, X, y, peer, C, l1_ratio)
        shape = " x ".join(f"{length:,}" for length in (*X.shape, y.max() + 1))
        rows.append([name, shape, f"{C:g}", *figures])
    return table([HEADER[0], "Shape", "`C`", *HEADER[1:]], rows)


def _time(X, y, C, l1_ratio):
    """The best of up to three fits in two seconds. One that does not converge is marked."""
    times = []
    while len(times) < 3 and sum(times) < 2:
        start, model = time.perf_counter(), ours("fit")(X, y, C=C, l1_ratio=l1_ratio)
        times.append(time.perf_counter() - start)
    return duration(min(times)) + ("" if model.converged else ", unconverged")


def sweep():
    """The same fits with other penalties, and in the other storage."""
    if not WORDNET.exists():
        return "Not measured: it needs Debian's `wordnet-base`."
    rows = []
    for make, name, C, l1_ratio, _ in PROBLEMS:
        X, y = make()
        row = [name, f"{C:g}", *(_time(X, y, C * factor, l1_ratio) for factor in (0.1, 1, 10))]
        if X.shape[0] * X.shape[1] > MOST_CELLS:
            rows.append([*row, ""])
        else:
            other = X.toarray() if scipy.sparse.issparse(X) else scipy.sparse.csr_array(X)
            rows.append([*row, _time(other, y, C, l1_ratio)])
        print(rows[-1], flush=True)
    return table(
        ["Data", "`C`", "At a tenth", "At `C`", "At ten times", "In the other storage"], rows
    )
