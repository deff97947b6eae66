"""Holding back Ctrl-C while C code calls Python.

llvmlite and threadpoolctl do that through ctypes, which prints an exception and carries on. The
interrupt would be lost, and LLVM would be left with half a result.
"""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


class _Holder:
    """The handler of SIGINT meanwhile."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        self.handler, self.held = handler, list[tuple]()

    def __call__(self, *arguments: Any) -> None:
        self.held[:] = [arguments]

    def release(self) -> None:
        if self.held:
            self.handler(*self.held.pop())


@contextlib.contextmanager
def holding_interrupts() -> Iterator[None]:
    """An interrupt is raised at the end, or at the start of a nested use."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
    elif isinstance(handler, _Holder):
        handler.release()
        yield
    else:
        holder = _Holder(handler)
        try:
            signal.signal(signal.SIGINT, holder)
            yield
        finally:
            signal.signal(signal.SIGINT, handler)
            holder.release()
