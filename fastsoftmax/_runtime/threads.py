"""The one place that decides how many threads a call uses, and whether it is safe to use them."""

import contextlib
import functools
import multiprocessing
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numba
import numpy as np
from numba import prange
from numpy.typing import NDArray

from .interrupts import holding_interrupts
from .jit import address_of, as_task, exchange, inline, kernel, parallel_kernel, run_task
from .numba_internals import (
    compute_fingerprint,
    global_compiler_lock,
    llvm_lock,
    load_openmp,
    thread_count,
)

# Work is counted in exponentials. A launch costs microseconds when the pool is awake and hundreds
# after it has slept, so a thread is worth having for about this many.
WORK_PER_THREAD = 40_000


def _pool_started() -> bool:
    try:
        numba.threading_layer()
    except ValueError:
        return False
    return True


class _Process:
    """What is true of this process, and must be reset when it forks."""

    def __init__(self, forked: bool) -> None:
        # The workqueue layer aborts on concurrent launches, so one caller at a time has the pool.
        self.pool_is_taken = np.zeros(1, np.intp)
        self.forked = forked
        self.inherited_pool = forked and _pool_started()
        self._may_use_threads: bool | None = None

    @property
    def may_use_threads(self) -> bool:
        if self._may_use_threads is None:
            with holding_interrupts(), global_compiler_lock:  # no fork comes in the middle
                self._may_use_threads = self._start_pool()
        return self._may_use_threads

    def _start_pool(self) -> bool:
        """Start the pool, unless this is a forked child, where GNU OpenMP would die or hang."""
        from threadpoolctl import ThreadpoolController

        if numba.config.DISABLE_JIT:
            return False
        if self.inherited_pool or (
            self.forked and len(ThreadpoolController().select(prefix="libgomp"))
        ):
            return False
        if not _pool_started():
            load_openmp()
        # Starting the OpenMP layer overwrites the thread count that PyTorch and others share.
        with ThreadpoolController().select(user_api="openmp").limit(limits=None):
            numba.get_num_threads()
        return True


def _after_fork() -> None:
    global _process
    _process = _Process(forked=True)


# A worker may import this package only after it was forked, too late for the hook.
_process = _Process(
    forked=multiprocessing.parent_process() is not None
    and multiprocessing.get_start_method(allow_none=True) == "fork"
)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
    # A fork waits for another thread's compile, or the child would wait for it for ever.
    for _lock in llvm_lock, global_compiler_lock:  # they are taken in the reverse order
        _release = functools.partial(_lock.__exit__, None, None, None)
        os.register_at_fork(
            before=_lock.__enter__, after_in_parent=_release, after_in_child=_release
        )

_serial_only = ContextVar("serial_only", default=False)
_always_launch = ContextVar("always_launch", default=False)


@contextlib.contextmanager
def _setting(flag: ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)


def single_threaded() -> contextlib.AbstractContextManager[None]:
    """Keep this thread's calls on this thread: for tasks that a scheduler runs side by side."""
    return _setting(_serial_only)


def compiling_for_threads() -> contextlib.AbstractContextManager[None]:
    """Send even a single share through the parallel loop, so that small calls compile it too."""
    return _setting(_always_launch)


@functools.cache
def _default_count() -> int:
    """Numba's own default is a thread for each core, whatever this process is allowed."""
    count = int(numba.config.NUMBA_NUM_THREADS)
    if "NUMBA_NUM_THREADS" in os.environ or count != numba.config.NUMBA_DEFAULT_NUM_THREADS:
        return count
    import joblib

    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(count, joblib.cpu_count(), (outermost.isdecimal() and int(outermost)) or count)


def count_shares(work: float, parts: int) -> int:
    """How many shares to cut a job into, given its `work` and how many `parts` it has at most.

    The answer never depends on whether the pool is free, so neither do the bits of a result.
    """
    most = min(parts, int(work / WORK_PER_THREAD))
    if most <= 1 or _serial_only.get():
        return 1
    if (_default_count() > 1 and _process.may_use_threads) or _pool_started():
        count = thread_count()
        if count != numba.config.NUMBA_NUM_THREADS:  # so `set_num_threads` was called
            return min(most, count)
    return min(most, _default_count())


@inline
def share_of(count: int, share: int, n_shares: int) -> tuple[int, int]:
    """The start and stop of one of `n_shares` even, contiguous shares of `count` things."""
    return count * share // n_shares, count * (share + 1) // n_shares


@parallel_kernel
def _run_shares(function: int, closure: int, n_shares: int) -> None:
    for share in prange(n_shares):
        run_task(function, share, n_shares, closure)


@kernel
def _launch(pool_is_taken: NDArray, address: int, n_shares: int, args: tuple) -> bool:
    """False if the pool is busy. It is taken and given back here, where Ctrl-C cannot land."""
    if exchange(pool_is_taken, 1):
        return False
    function, closure = as_task(address, args)
    _run_shares(function, closure, n_shares)
    exchange(pool_is_taken, 0)
    return True


class Threaded:
    """Decorates a kernel `function(share, n_shares, *args)`, and is called as `(n_shares, *args)`.

    The shares run under `@njit(parallel=True)` when the pool is free, else one after another.
    Both run the same machine code: the parallel loop calls it by address, so one compiled loop
    serves every kernel.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.serial = kernel(function)
        self._addresses: dict[bytes, int] = {}

    def _address(self, args: tuple) -> int:
        types = compute_fingerprint(args)
        if types not in self._addresses:
            self._addresses[types] = address_of(self.serial, (0, 1, *args))
        return self._addresses[types]

    def __call__(self, n_shares: int, *args: Any) -> None:
        process, wanted = _process, n_shares > 1 or _always_launch.get()
        is_threaded = wanted and process.may_use_threads
        if not (
            is_threaded and _launch(process.pool_is_taken, self._address(args), n_shares, args)
        ):
            for share in range(n_shares):
                self.serial(share, n_shares, *args)
