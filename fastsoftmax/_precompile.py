"""Filling the compile cache ahead of time."""

import contextlib
import itertools
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numba
import numpy as np

from ._functions.cross_entropy import cross_entropy_grad
from ._functions.loops import SMALL_WORK
from ._functions.sampling import sample, top_k
from ._functions.segments import (
    segment_log_softmax,
    segment_logsumexp,
    segment_softmax,
    segment_softmax_backward,
)
from ._functions.softmax import (
    log_softmax,
    log_softmax_backward,
    logsumexp,
    softmax,
    softmax_backward,
    softmax_jacobian,
)
from ._input.dense import Dense
from ._input.read_samples import read_labelled
from ._kernels import block_sizes
from ._kernels.linear.call import Operands, Request, Task
from ._kernels.linear.token_formulas import N_TERMS
from ._kernels.reductions.merging import merge_parts
from ._linear.engine import Linear, run
from ._linear.loss_grad import loss_grad
from ._linear.scores import linear_scores
from ._runtime import routes
from ._runtime.progress import compiling_bar
from ._runtime.threads import WORK_PER_THREAD, compiling_for_threads
from ._solvers.costs import SMALL_PARAMETERS
from ._training.model import Model
from ._training.trainer import Settings, Trainer


def precompile() -> None:
    """Compile every kernel, for calls from Python, `@njit` and C, and save them in the cache.

    It takes a minute or two. Run it when building an image or before a server takes requests. Later
    processes load the kernels instead, on any processor with the same instruction set.
    """
    if numba.config.DISABLE_JIT:
        return
    # The compiler uses one core, so a second process takes one precision. Whatever that one has
    # not saved by the end is compiled here. A frozen or embedding program is no interpreter.
    code = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as m; m.compile_for('f64')"
    with compiling_bar(2 * len(GROUPS)) as bar:
        with contextlib.ExitStack() as stack:
            if Path(sys.executable or "").name.startswith("python"):
                command = [sys.executable, "-c", code]
                stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            compile_for("f32", bar.update)
        compile_for("f64", bar.update)


def compile_for(suffix: str, after_each: Callable[[], object] = lambda: None) -> None:
    """What the C functions of that suffix compute in."""
    for calls in GROUPS:
        with compiling_for_threads():
            calls({"f32": np.float32, "f64": np.float64}[suffix])
        after_each()


def _c_functions(dtype: type) -> None:
    from . import cabi

    for name in cabi.NAMES:
        if name.endswith(f"f{8 * np.dtype(dtype).itemsize}"):
            cabi.function(name)


def _array_functions(dtype: type) -> None:
    """On arrays too large for the way in that skips the threads."""
    x: np.ndarray = np.ones((block_sizes.SHORT_ROW + 1, SMALL_WORK // block_sizes.SHORT_ROW), dtype)
    for function in softmax, log_softmax, logsumexp:
        for rows in x, x.T, x[:, :2], x[:, ::-1]:
            function(rows, axis=1)
    softmax(x, out=np.empty_like(x)[:, ::-1])
    logsumexp(x, b=2.0)
    for axis in 0, 1:
        softmax_backward(x, x, axis)
        log_softmax_backward(x, x, axis)
    softmax_jacobian(x[:, : block_sizes.SHORT_ROW])
    merge_parts(np.ones((2, 3, 1), dtype), 1.0)
    top_k(x, 2)
    sample(x, rng=0)


def _segments(dtype: type) -> None:
    x: np.ndarray = np.ones(2, dtype)
    for indptr, index in ([0, 2], None), (None, [0, 0]):
        for function in segment_softmax, segment_log_softmax, segment_logsumexp:
            function(x, indptr, index=index)
        segment_softmax_backward(x, x, indptr, index=index)


def _losses(dtype: type) -> None:
    X: np.ndarray = np.ones((12, 2), dtype)
    y = np.arange(len(X)) % 2
    cross_entropy_grad(X, y)
    model = Model(X[:3], X[:3, 0], np.arange(3))
    for _ in range(2):  # The second time finds the plan by its alias.
        loss_grad(X, y, X[:3], X[:3, 0], class_weight=np.ones(3), l2=1.0)
        model.predict(X)


def _linear_layer(dtype: type) -> None:
    """Each formula in each loop, and the steps for several threads."""
    from scipy.sparse import csr_array

    X: np.ndarray = np.ones((12, 2), dtype)
    y = np.arange(len(X)) % 2
    many, coef = np.ones((WORK_PER_THREAD, 2), X.dtype), X[:3]
    weights, terms = np.ones(len(X)), np.ones((len(X), N_TERMS))
    given = Operands(weights=weights, targets=X[:, [0, 0, 0]], terms=terms, results=terms.copy())
    for loop, task in itertools.product(routes.LOOPS, Task):
        request = Request(task, squares=task == Task.CURVATURE)
        with routes.force(loop=loop):
            run(
                Dense(X),
                Linear(coef, None, X.dtype),
                given._replace(grad_coef=coef.copy()),
                request,
            )
    linear_scores(csr_array(X), y, coef)
    with routes.force(loop="pieces"):
        loss_grad(X[:, ::-1], y, coef, l2=1.0, grad_X=X.copy(), skip_below=0.5)
    loss_grad(many, many[:, 0], coef)


def _fits(dtype: type) -> None:
    from scipy.sparse import eye_array

    # Few samples and many features, so that the fit is quick but too large for Newton's method.
    wide: np.ndarray = np.random.default_rng(0).normal(size=(12, SMALL_PARAMETERS // 3))
    wide = wide.astype(dtype)
    for X in wide, wide[:, :2], eye_array(wide.shape[1], dtype=dtype):
        for C, l1_ratio in (1.0, 0.0), (1000.0, 0.0), (10.0, 1.0):
            _fit(X, np.arange(X.shape[0]) % 3, C, l1_ratio)
    for preconditioner in routes.PRECONDITIONERS:
        with routes.force(large=True, preconditioner=preconditioner):
            _fit(wide[:, :9], np.arange(len(wide)) % 2, 1.0, 0.0)
    _fit(wide[:, :40], np.arange(len(wide)), 0.01, 1.0)  # a working set of few parameters
    with routes.force(start_with="cached newton"):
        _fit(eye_array(9, dtype=dtype), np.arange(9) % 3, 10.0, 1.0)
    for size in 100, SMALL_PARAMETERS:  # a Hessian of CSR rows, and coordinate descent
        _fit(eye_array(size, dtype=dtype), np.arange(size) % 2, 10.0, 1.0)


def _compiled_callers(dtype: type) -> None:
    @numba.njit
    def call_everything(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> None:
        softmax_backward(softmax(x), x, 0)
        log_softmax_backward(log_softmax(x), x, 0)
        logsumexp(x), logsumexp(x, b=x), sample(x, rng=rng)
        cross_entropy_grad(x, y), cross_entropy_grad(x, x), cross_entropy_grad(x[0], 0)
        loss_grad(x, y, x)

    call_everything(np.ones((2, 2), dtype), np.arange(2), np.random.default_rng(0))


def _fit(X: object, y: np.ndarray, C: float, l1_ratio: float) -> None:
    trainer = Trainer(read_labelled(X, y, None), Settings(l1_ratio, max_iter=20))
    trainer.fit(C, None).model.predict(X)


GROUPS = _array_functions, _segments, _losses, _linear_layer, _fits, _compiled_callers, _c_functions
