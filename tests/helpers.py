import ctypes
import mmap
import os
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path

import numpy as np
import scipy.special

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "files"


def python(*args, cwd=ROOT, timeout=900, **environment):
    """Run Python in a new process, which must succeed, and return what it printed."""
    result = subprocess.run(
        [sys.executable, *map(str, args)],
        env=os.environ | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


def run_code(code, **options):
    return python("-c", textwrap.dedent(code), **options)


def assembly(function):
    """Of a kernel or routine that has been called. It is compiled again, as the cache has none."""
    from fastsoftmax._runtime.cache import UNITS

    unit = UNITS[f"{function.__module__}.{function.__qualname__}"]
    return unit._compiler.compile(unit.signatures[-1], None).library.get_asm_str()


def peak_bytes(function):
    """The most memory that a warm call allocates."""
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def fenced(array):
    """A copy that ends where an inaccessible page begins, so that an overrun crashes."""
    array = np.asarray(array)
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    order = "F" if np.isfortran(array) else "C"
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape, order=order)
    copy[...] = array
    return copy


def numerical_gradient(function, x, step=1e-6):
    gradient = np.empty(x.shape)
    for index in np.ndindex(x.shape):
        move = np.zeros(x.shape)
        move[index] = step
        gradient[index] = (function(x + move) - function(x - move)) / (2 * step)
    return gradient


def make_problem(rng, n, d, n_classes, dtype=np.float64):
    """X, y, coef and intercept, with the labels drawn from that model."""
    X = rng.normal(size=(n, d)).astype(dtype)
    coef = (rng.normal(size=(n_classes, d)) * 1.5 / np.sqrt(max(d, 1))).astype(dtype)
    intercept = (rng.normal(size=n_classes) / 2).astype(dtype)
    y = (X @ coef.T + intercept + rng.gumbel(size=(n, n_classes))).argmax(axis=1)
    return X, y, coef, intercept


def objective(model, X, y):
    """What `fit` minimises, worked out with SciPy alone."""
    log_p = scipy.special.log_softmax(X @ model.coef.T + model.intercept, axis=1)
    coef = np.diff(model.coef, axis=0) if len(model.coef) == 2 else model.coef
    penalty = model.l1_ratio * np.abs(coef).sum() + (1 - model.l1_ratio) / 2 * (coef**2).sum()
    chosen = log_p[np.arange(len(y)), np.searchsorted(model.classes, y)]
    return -chosen.mean() + penalty / (model.C * len(y))


def floored_log_loss(y, p, sample_weight=None):
    """As `fit_cv` scores it."""
    return np.average(-np.log(np.maximum(p[np.arange(len(y)), y], 1e-5)), weights=sample_weight)
