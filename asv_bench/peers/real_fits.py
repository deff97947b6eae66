"""Fits on real data of many kinds, each beside the best of scikit-learn's solvers for it."""

import functools

from . import real_data
from .fits import HEADER, WORDNET, best_solver, race
from .report import table

SMOOTH = "newton-cholesky", "newton-cg", "lbfgs"
WIDE = "newton-cg", "lbfgs"
PATIENCE = 40  # seconds, after which a peer is stopped wherever it is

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
