"""Seeded problems with the traits of dirty data, each fitted and then judged by `witness`.

`python -m tests.solvers.hard_problems 2000` runs that many, and fails if `converged=True` is
ever false, if `gap` is ever too low, or if fewer than 95% of those with an optimum converge. A
second argument is the first seed. Seeds from 10,000 on reach the ends of the floating-point range,
where a warning is a fair answer, and have loose tolerances and fits that are cut short.
"""

import collections
import sys
import warnings
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse

import fastsoftmax as fs
from fastsoftmax._runtime import routes

from .witness import Exact

# Forcing a route puts small problems, which a witness can afford, on the methods of large ones.
ROUTES = {
    "newton": {},
    "head start": {"start_with": "lbfgs"},
    "rescued": {"large": True},
    "large": {"large": True, "without": ("newton",)},
    "huge": {
        "large": True,
        "without": ("newton", "dual", "class blocks"),
    },
}
SHARES = [0.2, 0.1, 0.4, 0.2, 0.1]


def far_cells(rng, X, y, options):
    for _ in range(rng.integers(1, 4)):
        code = rng.choice([999999, -9999, 1e9, 1e12])
        X[rng.integers(len(X)), rng.integers(min(3, X.shape[1]))] = code


def heavy_tails(rng, X, y, options):
    for j in rng.integers(X.shape[1], size=3):
        X[:, j] *= np.exp(rng.choice([2, 4]) * rng.normal(size=len(X)))


def scales(rng, X, y, options):
    X *= 10 ** rng.uniform(-4, 6, X.shape[1])


def timestamp(rng, X, y, options):
    j = rng.integers(min(3, X.shape[1]))
    X[:, j] = rng.choice([1e4, 1e6, 1.7e9]) + rng.choice([1, 1e3]) * X[:, j]


def start_and_end(rng, X, y, options):
    start = rng.choice([0, 1.7e9]) + rng.choice([1e3, 1e5, 1e7]) * X[:, -1]
    X[:, -1], X[:, 0] = start, start + X[:, 0]


def duplicate(rng, X, y, options):
    X[:, -1] = X[:, :-1][:, :2].sum(axis=1)


def own_constant(rng, X, y, options):
    X[:, -1], options["fit_intercept"] = 1, False


def rare_class(rng, X, y, options):
    y[rng.integers(len(y), size=2)] = y.max() + 1


def extreme_weights(rng, X, y, options):
    options["sample_weight"] = 10 ** rng.uniform(-6, 6, len(y))


def wild_unused_row(rng, X, y, options):
    weights = options.setdefault("sample_weight", np.ones(len(y)))
    X[0], weights[0] = rng.choice([999999999, -9999, 1e30]), 0


def offsets(rng, X, y, options):
    offset = rng.choice([1, 10]) * rng.normal(size=(len(y), y.max() + 1))
    offset[(rng.random(offset.shape) < 0.1) & (y[:, None] != np.arange(y.max() + 1))] = -np.inf
    options["offset"] = offset


def factors(rng, X, y, options):
    options["penalty_factor"] = rng.choice([0, 0.01, 1, 1, 1, 100], X.shape[1])


TRAITS = [
    *(heavy_tails, scales, start_and_end, timestamp, duplicate, far_cells, own_constant),
    *(rare_class, extreme_weights, wild_unused_row, offsets, factors),
]


EXTREME_SEEDS = 10_000


def fill_values(rng, X, y, options, largest):
    """In a few rows or in most, in one column or two, and of any class or of the last."""
    fill = rng.choice([1e15, 1e20, -1e30, 9.97e36, largest])
    rows = rng.random(len(X)) < rng.choice([0.005, 0.02, 0.3, 0.9])
    rows[X[:, 0].argmax()] = True
    rows &= (y == y.max()) | (rng.random() < 0.4)
    X[rows, : rng.integers(1, 3)] = fill


def extreme_scales(rng, X, y, options, largest):
    columns = rng.random(X.shape[1]) < rng.choice([0.3, 1])
    X[:, columns] *= (largest / 100) ** rng.uniform(-1.3, 1)


def extreme_strength(rng, X, y, options, largest):
    options["C"] = float(10 ** rng.uniform(-150, 300))


def weights_of_any_size(rng, X, y, options, largest):
    size = 10 ** rng.uniform(-250, 250)
    options["sample_weight"] = size * 10 ** (rng.choice([1, 20]) * rng.uniform(-1, 1, len(y)))
    options["C"] /= size


EXTREMES = [fill_values, extreme_scales, extreme_strength, weights_of_any_size]


class Hard(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    options: dict
    storage: str
    route: str
    traits: list

    def __str__(self):
        shown = {name: value for name, value in self.options.items() if np.ndim(value) == 0}
        size = (*self.X.shape, int(self.y.max()) + 1)
        return f"{size} {self.storage} {self.route} {self.traits} {shown}"


def generate(seed):
    rng = np.random.default_rng(seed)
    n, d, n_classes = rng.choice([30, 150, 400]), rng.choice([3, 8, 20, 40]), rng.integers(2, 6)
    is_extreme = seed >= EXTREME_SEEDS
    n_classes = 2 if is_extreme and rng.random() < 0.4 else n_classes
    storage = rng.choice(["dense", "float32", "csr"])
    X = rng.normal(size=(n, d))
    if storage == "csr":
        X[:, 2:] *= rng.random((n, d - 2)) < rng.choice([0.05, 0.3, 1])
    coef = rng.choice([0.03, 0.5]) * rng.normal(size=(d, n_classes))
    coef[0] = np.linspace(-3, 3, n_classes)
    y = np.unique((X @ coef + rng.gumbel(size=(n, n_classes))).argmax(axis=1), return_inverse=True)[
        1
    ]
    y[1:3] = 0, 1
    options = {
        "C": float(rng.choice([1e-4, 0.01, 1, 1, 1, 100, 1e6, 1e10, np.inf])),
        "l1_ratio": float(rng.choice([0, 0, 0, 0.5, 1, 1])),
        "fit_intercept": bool(rng.random() < 0.85),
    }
    traits = [TRAITS[i] for i in sorted(rng.choice(len(TRAITS), rng.integers(1, 4), replace=False))]
    if is_extreme:
        traits = [EXTREMES[rng.choice(len(EXTREMES), p=[0.5, 0.3, 0.1, 0.1])]]
        traits[0](rng, X, y, options, 3e38 if storage == "float32" else 1e149)
        options |= {"tol": float(rng.choice([1e-6, 1e-6, 1e-4, 1e-2]))}
        options |= {"max_iter": int(rng.choice([5, 20, 1000, 1000]))}
    else:
        for trait in traits:
            trait(rng, X, y, options)
    X = X.astype(np.float32) if storage == "float32" else X
    route = str(rng.choice(list(ROUTES), p=SHARES))
    return Hard(X, y, options, str(storage), route, [trait.__name__ for trait in traits])


class Result(NamedTuple):
    model: fs.Model
    gap: float  # to the best that the witness found, less what rounding the model could cost
    complaint: str
    tol: float

    @property
    def is_honest(self):
        promise = self.model.gap <= 10 * self.tol if self.model.converged else self.complaint
        return bool(promise) and self.gap <= self.model.gap

    @property
    def claims_separation(self):
        return "The data is separable" in self.complaint


def run(hard):
    X = scipy.sparse.csr_array(hard.X) if hard.storage == "csr" else hard.X
    with (
        routes.force(**ROUTES[hard.route]),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", fs.ConvergenceWarning)
        warnings.simplefilter("ignore", fs.DataWarning)
        model = fs.fit(X, hard.y, **hard.options)
    options = {k: value for k, value in hard.options.items() if k not in ("tol", "max_iter")}
    exact, rivals = Exact(hard.X, hard.y, **options), []
    if "fill_values" in hard.traits:  # the way from one to the other is too long for the witness
        with warnings.catch_warnings(action="ignore"):
            rivals.append(fs.fit(np.where(abs(hard.X) < 1e9, hard.X, 0), hard.y, **options))
    gap = exact.gap(model, rivals) if model.gap < np.inf else 0.0
    complaint = "".join(str(warning.message) for warning in caught)
    return Result(model, gap, complaint, hard.options.get("tol", 1e-6))


def is_separable(X, y, available):
    """Whether some direction lowers no sample's margin and raises one, by a linear program."""
    n_classes = available.shape[1]
    i, k = np.nonzero(available & (y[:, None] != np.arange(n_classes)))
    X = X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-300)
    signs = np.eye(n_classes)[y[i]] - np.eye(n_classes)[k]
    margins = (X[i, :, None] * signs[:, None]).reshape(len(i), -1)
    if not margins.size:
        return False
    between_0_and_1 = scipy.optimize.LinearConstraint(margins, 0, 1)
    result = scipy.optimize.milp(
        -margins.sum(axis=0), constraints=between_0_and_1, bounds=(-1e6, 1e6)
    )
    return result.success and result.fun < -0.5


def has_optimum(hard):
    """Whether a penalty holds every feature that could separate the classes."""
    options, (n, d) = hard.options, hard.X.shape
    is_free = options.get("penalty_factor", np.ones(d)) == 0
    if options["C"] == np.inf or not is_free.any():
        return options["C"] < np.inf
    used = options.get("sample_weight", np.ones(n)) > 0
    X, has_intercept = hard.X[used][:, is_free].astype(float), options["fit_intercept"]
    X -= np.median(X, axis=0) * has_intercept
    X /= [np.median(abs(column[column != 0])) if column.any() else 1 for column in X.T]
    available = np.isfinite(options.get("offset", np.zeros((n, hard.y.max() + 1))))[used]
    if has_intercept:  # a class that has no weight is then set aside
        X, available = (
            np.c_[X, np.ones(len(X))],
            available & np.isin(range(hard.y.max() + 1), hard.y[used]),
        )
    return not is_separable(X, hard.y[used], available)


def main(count, first=0):
    tally = collections.Counter()
    for seed in range(first, first + count):
        hard = generate(seed)
        try:
            result = run(hard)
        except ValueError as error:
            if "too small to square" not in str(error):
                raise
            continue
        is_due = has_optimum(hard)
        is_false = not result.is_honest or (is_due and result.claims_separation)
        tally.update(false=is_false, due=is_due, converged=is_due and result.model.converged)
        if is_false or (is_due and not result.model.converged):
            found = (
                f"bound {result.model.gap:.0e}, gap {result.gap:.0e}, {result.model.n_iter} steps"
            )
            print(f"{'FALSE' if is_false else 'short'} {seed}: {found}: {hard}", flush=True)
    print(f"{tally['false']} false of {count}; {tally['converged']} of {tally['due']} converged")
    return tally["false"] > 0 or tally["converged"] < 0.95 * tally["due"] * (first < EXTREME_SEEDS)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
