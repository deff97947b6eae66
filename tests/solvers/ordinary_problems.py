"""Seeded tables of the kinds that people fit every day, with nothing forced and nothing mended.

`python -m tests.solvers.ordinary_problems 3000` fits that many, and fails unless 99.9% converge.
A second argument is the first seed. Each has a penalty, and so an optimum.
"""

import sys
import warnings

import numpy as np
import scipy.sparse

import fastsoftmax as fs


def measurements(rng, n, d):
    """Correlated, each in its own unit and with its own mean."""
    shared = rng.normal(size=(n, 3)) @ rng.normal(size=(3, d)) * rng.choice([0, 1, 3])
    means = rng.choice([0, 3, 30]) * rng.random(d)
    return (shared + rng.normal(size=(n, d)) + means) * 10 ** rng.uniform(-2, 3, d)


def standardised(rng, n, d):
    X = measurements(rng, n, d)
    return (X - X.mean(axis=0)) / X.std(axis=0)


def money(rng, n, d):
    return np.round(np.exp(rng.normal(8, 1.5, size=(n, d))) * (rng.random((n, d)) < 0.8))


def counts(rng, n, d):
    return rng.poisson(5 / (1 + np.arange(d)), size=(n, d)).astype(float)


def dummies(rng, n, d):
    """Every level of a few categories, of which some levels are rare."""
    levels = max(min(d, 2), d // 3)
    codes = np.minimum(rng.geometric(min(3 / levels, 0.5), size=(n, d // levels)), levels) - 1
    return np.eye(levels)[codes].reshape(n, -1)


def powers(rng, n, d):
    x = rng.random((n, -(-d // 3), 1)) * rng.choice([1, 100, 2000])
    return (x ** [1, 2, 3]).reshape(n, -1)


def mixed(rng, n, d):
    years = rng.integers(1990, 2025, size=(n, 1))
    return np.hstack(
        [years, *(kind(rng, n, -(-d // 3)) for kind in (measurements, money, dummies))]
    )


KINDS = [measurements, standardised, money, counts, dummies, powers, mixed]


def generate(seed):
    rng = np.random.default_rng(seed)
    n, n_classes = rng.choice([50, 300, 2000]), rng.choice([2, 2, 3, 5, 12])
    # The widest are just too large to start with Newton's method.
    d = rng.choice([3, 10, 40, 1300 // n_classes], p=[0.3, 0.3, 0.25, 0.15])
    X = KINDS[rng.integers(len(KINDS))](rng, n, d)
    scores = (X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-9)
    logits = scores @ rng.normal(size=(X.shape[1], n_classes)) * rng.choice([0.3, 1, 4]) / d**0.5
    y = (logits + rng.normal(size=n_classes) + rng.gumbel(size=logits.shape)).argmax(axis=1)
    y[:2] = 0, 1
    store = [np.asarray, np.float32, scipy.sparse.csr_array][rng.integers(3)]
    C, l1_ratio = rng.choice([0.01, 1, 1, 100]), rng.choice([0, 0, 0.5, 1])
    return store(X), y, {"C": float(C), "l1_ratio": float(l1_ratio)}


def main(count, first=0):
    n_short = 0
    for seed in range(first, first + count):
        X, y, options = generate(seed)
        with warnings.catch_warnings(action="ignore", category=fs.ConvergenceWarning):
            model = fs.fit(X, y, **options)
        if not model.converged:
            n_short += 1
            print(f"short {seed}: {X.shape[0]} rows, gap {model.gap:.0e}, {model}", flush=True)
    print(f"{count - n_short} of {count} converged")
    return n_short > count / 1000


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
