"""Filling the compile cache ahead of time."""

import numpy as np

from ._data.storage import read_labelled
from ._functions.cross_entropy import cross_entropy_grad
from ._functions.loops import SMALL_WORK
from ._functions.softmax import (
    log_softmax,
    log_softmax_backward,
    logsumexp,
    softmax,
    softmax_backward,
    softmax_jacobian,
)
from ._kernels import block_sizes
from ._kernels.reductions.merging import merge_parts
from ._regression.fit import Settings, Trainer
from ._regression.loss_grad import loss_grad
from ._regression.solvers import limits
from ._runtime.threads import compiling_for_threads


def precompile() -> None:
    """Compile every kernel that Python calls can reach, and save them in the cache.

    It takes a minute or two. Run it when building an image or before a server takes requests, on
    the kind of CPU that will run the code. Later processes then load the kernels instead.
    """
    random = np.random.default_rng(0)
    # Few samples and many features, so that the fits are quick but too large for Newton's method.
    wide, y = random.normal(size=(12, limits.NEWTON_PARAMETERS // 3)), np.arange(12) % 3
    with compiling_for_threads():
        for dtype in (np.float32, np.float64):
            X = wide.astype(dtype)
            _array_functions(dtype)
            for smoothing in 0.0, 0.1:
                cross_entropy_grad(X, y, label_smoothing=smoothing)
            for n_classes in 3, 4 * len(X):
                loss_grad(X[:, :2], y, np.ones((n_classes, 2), dtype))
            _fit(X, y, l1_ratio=0)
        _fit(wide[:, :2], y, l1_ratio=0.5)
        size = limits.NEWTON_PARAMETERS
        _fit(_Identity(size), np.arange(size) % 3, l1_ratio=0)


def _array_functions(dtype: type) -> None:
    """On arrays too large for the way in that skips the threads."""
    x: np.ndarray = np.ones((block_sizes.SHORT_ROW + 1, SMALL_WORK // block_sizes.SHORT_ROW), dtype)
    for function in softmax, log_softmax, logsumexp:
        for rows in x, x.T, x.reshape(-1, 1), x[:, ::-1]:
            function(rows, axis=1)
    softmax(x, out=np.empty_like(x)[:, ::-1])
    logsumexp(x, b=2.0)
    for axis in 0, 1:
        softmax_backward(x, x, axis)
        log_softmax_backward(x, x, axis)
    softmax_jacobian(x[0, :2])
    merge_parts(np.ones((2, 3, 1), dtype), 1.0)


def _fit(X: object, y: np.ndarray, l1_ratio: float) -> None:
    trainer = Trainer(read_labelled(X, y, None), Settings(l1_ratio, tol=1e-3, max_iter=20))
    trainer.fit(1.0, None)[0].predict(X)


class _Identity:
    """A CSR matrix that needs no SciPy."""

    def __init__(self, size: int) -> None:
        self.shape, self.data = (size, size), np.ones(size)
        self.indices, self.indptr = np.arange(size), np.arange(size + 1)

    def tocsr(self) -> "_Identity":
        return self
