"""Run by test_threads.py as `python -m tests.runtime.scenarios NAME`. A failure may be a hang."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numba
import numpy as np
import pytest
import scipy.special
import threadpoolctl

from ..helpers import make_problem

X, Y, COEF, INTERCEPT = make_problem(np.random.default_rng(0), 4000, 400, 4)


def answer(_=None):
    """The bits of several calls that are large enough to be shared among threads."""
    import fastsoftmax as fs

    grad, total = fs.loss_grad(X, Y, COEF, INTERCEPT).grad_coef, fs.logsumexp(X)
    np.testing.assert_allclose(grad, fs.reference.loss_grad(X, Y, COEF, INTERCEPT)[1], atol=1e-14)
    np.testing.assert_allclose(total, scipy.special.logsumexp(X))
    return (
        grad.tobytes(),
        total,
        fs.softmax(X, 1)[-1].tobytes(),
        fs.fit(X, Y, C=1e-3).coef.tobytes(),
    )


def in_processes(method):
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        return set(pool.map(answer, range(2)))


def python_threads():
    import fastsoftmax as fs

    objective, thetas = fs.Objective(X, Y), np.random.default_rng(1).normal(size=(32, 4 * 401))
    with ThreadPoolExecutor(8) as pool:  # the first calls race to load the kernels
        assert set(pool.map(answer, range(24))) == {answer()}
        shared = [loss for loss, _ in pool.map(objective.loss_grad, thetas)]
    assert shared == [objective.loss_grad(theta)[0] for theta in thetas]
    assert numba.threading_layer() == os.environ["NUMBA_THREADING_LAYER"]


def fork():
    expected = answer()
    assert in_processes("fork") == {expected}
    assert answer() == expected


def fork_during_a_fit():
    """The other thread is held inside each of the solver's lazy attributes in turn."""
    from fastsoftmax._solvers import problem

    expected, inside, forked = answer(), threading.Semaphore(0), threading.Semaphore(0)
    lazy = {name for name, member in vars(problem.Problem).items() if hasattr(member, "compute")}
    statuses = []

    def pause(frame, event, _):
        if event == "call" and frame.f_code.co_name in lazy:
            lazy.remove(frame.f_code.co_name)
            inside.release()
            forked.acquire()

    with ThreadPoolExecutor(1, initializer=sys.setprofile, initargs=[pause]) as pool:
        fitting = pool.submit(answer)
        while not fitting.done():
            if inside.acquire(timeout=0.01):
                if not (child := os.fork()):
                    signal.alarm(60)
                    os._exit(answer() != expected)
                statuses.append(os.waitpid(child, 0)[1])
                forked.release()
    assert set(statuses) == {0}


def import_after_fork():
    numba.njit(parallel=True)(lambda x: x.sum())(X)
    assert "fastsoftmax" not in sys.modules
    assert in_processes("fork") == {answer()}


def beside_pytorch():
    import torch

    torch.set_num_threads(3)
    torch.from_numpy(X).exp()
    assert in_processes("fork") == {answer()}
    assert torch.get_num_threads() == 3


def spawn_and_joblib():
    import joblib

    assert in_processes("spawn") == {answer()}
    assert len(set(joblib.Parallel(2)(joblib.delayed(answer)() for _ in range(2)))) == 1


def inside_prange():
    import fastsoftmax as fs

    @numba.njit(parallel=True)
    def nested(rows):
        out = np.empty(len(rows))
        for i in numba.prange(len(rows)):
            out[i] = fs.logsumexp(rows[i])
        return out

    rows = X.reshape(4, -1)
    np.testing.assert_allclose(nested(rows), scipy.special.logsumexp(rows, axis=1))


def interrupt():
    import fastsoftmax as fs

    expected, seen = answer(), []

    def press_ctrl_c():
        seen.append("interrupt")
        os.kill(os.getpid(), signal.SIGINT)

    def callback(model):
        seen.append(model.n_iter)
        if model.n_iter == 1:
            threading.Timer(delay, press_ctrl_c).start()
        elif model.n_iter == 12:
            time.sleep(60)  # so that the fit cannot end first, however late the timer is

    signal.signal(signal.SIGINT, signal.default_int_handler)
    for delay in (0.0003, 0.001, 0.002, 0.005):  # noqa: B007
        seen.clear()
        with pytest.raises(KeyboardInterrupt):
            fs.fit(X, Y, C=100, tol=1e-15, callback=callback)
        assert len(seen) - seen.index("interrupt") <= 2
    assert answer() == expected


def no_side_effects():
    import scipy.linalg  # noqa: F401  Numba would load its BLAS later, and lengthen the list

    def state():
        limits = {i["filepath"]: i["num_threads"] for i in threadpoolctl.threadpool_info()}
        rounding = np.float64(1) + 2**-53, np.float64(1) - 2**-55, np.float64(5e-324) * 2
        return limits, dict(os.environ), np.geterr(), rounding, numba.get_num_threads()

    for threads in (2, 1):
        numba.set_num_threads(threads)
        with threadpoolctl.threadpool_limits(threads, "blas"):
            before = state()
            assert answer() == answer()
            assert state() == before


def gil_is_released():
    import fastsoftmax as fs

    # Python now switches threads only when one lets go, which this call does in its kernel.
    sys.setswitchinterval(1000)
    go, ran = threading.Event(), []
    threading.Thread(target=lambda: (go.wait(), ran.append(True))).start()
    small = X[:100]
    fs.softmax(small, 1)
    go.set()
    for _ in range(20_000):
        fs.softmax(small, 1)
        if ran:
            break
    assert ran


if __name__ == "__main__":
    from . import scenarios  # so that workers can find the functions by their module's name

    getattr(scenarios, sys.argv[1])()
