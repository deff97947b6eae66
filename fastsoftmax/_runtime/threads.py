"""The one place that decides how many threads a call uses, and whether it is safe to use them."""

import contextlib
import functools
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numba
from numba import prange

from .jit import address_of, as_task, inline, kernel, parallel_kernel, run_task
from .numba_internals import compute_fingerprint, global_compiler_lock, llvm_lock, thread_count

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
        self.pool_lock = threading.Lock()
        self.forked = forked
        self.inherited_pool = forked and _pool_started()
        self._may_use_threads: bool | None = None

    @property
    def may_use_threads(self) -> bool:
        if self._may_use_threads is None:
            with global_compiler_lock:  # so that no fork comes in the middle
                self._may_use_threads = self._start_pool()
        return self._may_use_threads

    def _start_pool(self) -> bool:
        """Start the pool, unless this is a forked child, where GNU OpenMP would die or hang."""
        from threadpoolctl import ThreadpoolController

        if numba.config.DISABLE_JIT:
            return False
        libraries = ThreadpoolController()
        if self.inherited_pool or (self.forked and len(libraries.select(prefix="libgomp"))):
            return False
        # Starting the OpenMP layer overwrites the thread count that PyTorch and others share.
        with libraries.select(user_api="openmp").limit(limits=None):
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


def count_shares(work: float, parts: int) -> int:
    """How many shares to cut a job into, given its `work` and how many `parts` it has at most.

    The answer never depends on whether the pool is free, so neither do the bits of a result.
    """
    most = min(parts, int(work / WORK_PER_THREAD))
    if most <= 1 or _serial_only.get():
        return 1
    if _process.may_use_threads or _pool_started():
        return min(most, thread_count())
    return min(most, numba.config.NUMBA_NUM_THREADS)


@inline
def share_of(count: int, share: int, n_shares: int) -> tuple[int, int]:
    """The start and stop of one of `n_shares` even, contiguous shares of `count` things."""
    return count * share // n_shares, count * (share + 1) // n_shares


@parallel_kernel
def _run_shares(function: int, closure: int, n_shares: int) -> None:
    for share in prange(n_shares):
        run_task(function, share, n_shares, closure)


@kernel
def _launch(address: int, n_shares: int, args: tuple) -> None:
    function, closure = as_task(address, args)
    _run_shares(function, closure, n_shares)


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
        if wanted and process.may_use_threads and process.pool_lock.acquire(blocking=False):
            try:
                _launch(self._address(args), n_shares, args)
            finally:
                process.pool_lock.release()
        else:
            for share in range(n_shares):
                self.serial(share, n_shares, *args)
