"""Telling someone who is waiting that the time goes on compiling."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

PATIENCE = 2.0  # seconds of one wait
PAUSE = 0.5  # Compiles that follow each other more closely than this are one wait.
NOTICE = "fastsoftmax is compiling kernels for this processor. They are saved for later runs."

_has_bar = ContextVar("has_bar", default=False)


def _is_watched() -> bool:
    try:
        return "ipykernel" in sys.modules or sys.stderr.isatty()
    except (AttributeError, ValueError):  # There is no stream, or a closed one.
        return False


class _Wait:
    """Only the thread that holds Numba's compiler lock changes it."""

    began = ended = -float("inf")
    is_compiling = told = False

    def tell(self) -> None:
        self.told = True
        print(NOTICE, file=sys.stderr, flush=True)


_wait = _Wait()


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Around the compiling of each function, which may compile others."""
    if _wait.is_compiling or _has_bar.get() or not _is_watched():
        yield
        return
    if (now := time.monotonic()) - _wait.ended > PAUSE:
        _wait.began, _wait.told = now, False
    timer = threading.Timer(_wait.began + PATIENCE - now, _wait.tell)
    try:
        _wait.is_compiling = True
        if not _wait.told:
            timer.start()
        yield
    finally:
        timer.cancel()
        _wait.is_compiling, _wait.ended = False, time.monotonic()


@contextlib.contextmanager
def compiling_bar(total: int) -> Iterator[Any]:
    """A progress bar in place of the notice."""
    from tqdm.auto import tqdm

    token = _has_bar.set(True)
    try:
        with tqdm(desc="Compiling", total=total, unit="group", disable=not _is_watched()) as bar:
            yield bar
    finally:
        _has_bar.reset(token)
