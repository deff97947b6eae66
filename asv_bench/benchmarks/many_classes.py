"""An output layer with many classes: time and memory, beside naive NumPy."""

import contextlib
import functools

import numpy as np

from .contenders import NAIVE, OURS, ours
from .workloads import labels, normal

SKIP_BELOW = 2.0**-16
SHAPES = {
    f"{n:,} x {d} x {n_classes:,}": (n, d, n_classes)
    for n, d, n_classes in [
        (2048, 768, 1000),
        (1024, 768, 8000),
        (256, 768, 50_257),
        (8, 896, 151_936),
    ]
}


def trained_layer(n, d, n_classes):
    """`X`, `y` and `coef`, with about as few probable classes as a language model has."""
    coef = normal((n_classes, d), "f32")
    coef *= np.float32(4 / d**0.5)
    return np.random.default_rng(2).standard_normal((n, d), np.float32), labels(n, n_classes), coef


def gradients(X, y, coef, **options):
    """The loss, `grad_coef` and `grad_X`, each freshly allocated as a peer's are."""
    grad_X = np.empty_like(X)
    return *ours("loss_grad")(X, y, coef, grad_X=grad_X, **options)[:2], grad_X


def token_losses(X, y, coef):
    return ours("linear_cross_entropy")(X, y, coef, reduction="none")


def _naive_losses(X, y, coef):
    return -ours("reference.log_softmax")(X @ coef.T, 1)[np.arange(len(y)), y]


def _naive_gradients(X, y, coef):
    log_p, chosen = ours("reference.log_softmax")(X @ coef.T, 1), (np.arange(len(y)), y)
    residuals = np.exp(log_p)
    residuals[chosen] -= 1
    residuals /= len(y)
    return -log_p[chosen].mean(), residuals.T @ X, residuals @ coef


JOBS = {
    "gradients": {OURS: gradients, NAIVE: _naive_gradients},
    "skip_below": {OURS: functools.partial(gradients, skip_below=SKIP_BELOW)},
    "loss": {OURS: token_losses, NAIVE: _naive_losses},
}


def prepare(shape, job, contender):
    if contender not in JOBS[job]:
        raise NotImplementedError
    if contender == OURS and job != "gradients":
        ours("linear_cross_entropy")  # which came with `skip_below`
    return functools.partial(JOBS[job][contender], *trained_layer(*SHAPES[shape]))


class OutputLayer:
    params, param_names = (list(SHAPES), list(JOBS), [OURS, NAIVE]), ("shape", "job", "contender")
    rounds, repeat, number, warmup_time, timeout = 1, 3, 1, 0, 600

    def setup_cache(self):
        """Compile now, or the compiler's memory would count as the first case's."""
        for job in JOBS:
            with contextlib.suppress(NotImplementedError):
                self.setup(next(iter(SHAPES)), job, OURS)

    def setup(self, shape, job, contender):
        self.call = prepare(shape, job, contender)
        self.call()

    def time_call(self, shape, job, contender):
        self.call()

    def peakmem_call(self, shape, job, contender):
        self.call()
