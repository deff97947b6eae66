"""Whole fits, beside SciPy's L-BFGS-B on the naive NumPy gradient. The data needs no download."""

import contextlib
import functools

import numpy as np

from .contenders import NAIVE, OURS, ours
from .workloads import labels, normal


def digits():
    from sklearn.datasets import load_digits

    return load_digits(return_X_y=True)


def _dense():
    X = normal((10_000, 200), "f32").cumsum(axis=1) / 10  # neighbours are correlated, as pixels are
    return X, (X[:, ::20] + np.random.default_rng(1).gumbel(size=(len(X), 10))).argmax(axis=1)


def _sparse():
    import scipy.sparse

    n, d, per_row = 30_000, 10_000, 10
    columns = (d ** np.random.default_rng(0).random(n * per_row)).astype(np.int32)  # Zipf's law
    X = scipy.sparse.csr_array(
        (np.full(n * per_row, 0.3), columns, np.arange(n + 1) * per_row), (n, d)
    )
    return X, (X @ normal((d, 20), "f64") * 3 + np.eye(20)[labels(n, 20)]).argmax(axis=1)


CS = np.geomspace(1e-4, 10, 6)
FITS = {
    "digits": (digits, 0),
    "digits, L1": (digits, 1),
    "dense": (_dense, 0),
    "sparse": (_sparse, 0),
    "sparse, L1": (_sparse, 1),
}


def validate(X, y, folds=3):
    """The call that chooses among `CS`."""
    return functools.partial(ours("fit_cv"), X, y, CS, folds=folds)


def _naive_fit(X, y):
    """At most 200 iterations, which on the dense problems ends short of the optimum."""
    from scipy.optimize import minimize

    shape, rows = (X.shape[1] + 1, y.max() + 1), np.arange(len(y))

    def objective(flat):
        theta = flat.reshape(shape)
        log_p = ours("reference.log_softmax")(X @ theta[:-1] + theta[-1], 1)
        residuals = np.exp(log_p)
        residuals[rows, y] -= 1
        gradient = np.vstack([X.T @ residuals + theta[:-1], residuals.sum(0)])
        value = (theta[:-1] ** 2).sum() / 2 - log_p[rows, y].sum()
        return value / len(y), gradient.ravel() / len(y)

    return minimize(
        objective, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", options={"maxiter": 200}
    ).fun


def prepare(problem, contender):
    """A call that fits, and returns the objective that it reached."""
    make, l1_ratio = FITS[problem]
    if contender == OURS:
        fit, data = ours("fit"), make()
        return lambda: fit(*data, l1_ratio=l1_ratio).history[-1]
    if l1_ratio:
        raise NotImplementedError("L-BFGS-B cannot take an L1 penalty")
    return functools.partial(_naive_fit, *make())


@functools.cache
def _warm(problem, contender):
    call = prepare(problem, contender)
    if contender == OURS:
        call()  # loads the kernels
    return call


class Fit:
    params, param_names = (list(FITS), [OURS, NAIVE]), ("problem", "contender")
    rounds, number, repeat, warmup_time = 1, 1, (2, 5, 2), 0

    def setup_cache(self):
        """Compile now, or the compiler's memory would count as the first fit's."""
        for problem in FITS:
            with contextlib.suppress(NotImplementedError):
                prepare(problem, OURS)()

    def time_fit(self, problem, contender):
        _warm(problem, contender)()

    def peakmem_fit(self, problem, contender):
        prepare(problem, contender)()

    time_fit.setup, peakmem_fit.setup = _warm, prepare


class Objective:
    params, param_names, unit = Fit.params, Fit.param_names, "objective"

    def setup(self, problem, contender):
        self.call = prepare(problem, contender)

    def track_objective(self, problem, contender):
        return self.call()


class Validation:
    params, param_names = (["digits"], [OURS]), ("problem", "contender")
    rounds, number, repeat, warmup_time = 1, 1, (2, 5, 2), 0

    def setup(self, problem, contender):
        self.call = validate(*FITS[problem][0]())
        self.call()

    def time_fit_cv(self, problem, contender):
        self.call()
