"""Holding back Ctrl-C while C code calls Python.

llvmlite and threadpoolctl do that through ctypes, which prints an exception and carries on. The
interrupt would be lost, and LLVM would be left with half a result.
"""

import contextlib
import ctypes
import functools
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

_SIGACTION_BYTES = 512  # more than any system's `struct sigaction` has


class _Holder:
    """The handler of SIGINT meanwhile."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        self.handler = handler
        self.thread = threading.get_ident()
        self.held = list[tuple]()

    def __call__(self, *arguments: Any) -> None:
        self.held[:] = [arguments]

    def release(self) -> None:
        if self.held and threading.get_ident() == self.thread:
            self.handler(*self.held.pop())


def _set_handler(handler: Callable[..., Any]) -> None:
    """Change Python's handler alone. `signal.signal` also drops C's, such as Polars installs."""
    if sys.platform == "win32":
        get = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyOS_getsig", ctypes.pythonapi))
        action = ctypes.c_void_p(get(signal.SIGINT))
        restore = functools.partial(ctypes.pythonapi.PyOS_setsig, signal.SIGINT, action)
    else:
        sigaction, action = ctypes.PyDLL(None).sigaction, (ctypes.c_byte * _SIGACTION_BYTES)()
        sigaction(signal.SIGINT, None, action)
        restore = functools.partial(sigaction, signal.SIGINT, action, None)
    # Only the main thread may, and only it is interrupted. `threading` can be wrong about which.
    with contextlib.suppress(ValueError):
        signal.signal(signal.SIGINT, handler)
        restore()


@contextlib.contextmanager
def holding_interrupts() -> Iterator[None]:
    """An interrupt is raised at the end, or at the start of a nested use."""
    handler = signal.getsignal(signal.SIGINT)
    if isinstance(handler, _Holder):
        handler.release()
        yield
    elif not callable(handler):
        yield
    else:
        holder = _Holder(handler)
        try:
            _set_handler(holder)
            yield
        finally:
            _set_handler(handler)
            holder.release()
