"""Telling someone who is waiting that the time goes on compiling."""

import contextlib
import sys
import time
from collections.abc import Iterator

PATIENCE = 2.0  # seconds of one wait
PAUSE = 0.5  # compiles that follow each other more closely than this are one wait
NOTICE = "fastsoftmax is compiling kernels for this processor. They are saved for later runs."


def _is_watched() -> bool:
    try:
        return "ipykernel" in sys.modules or sys.stderr.isatty()
    except (AttributeError, ValueError):  # no stream, or a closed one
        return False


class _Wait:
    """Only the thread that holds Numba's compiler lock comes here."""

    began = last_seen = -float("inf")
    depth = 0
    told = False

    def note(self, change: int) -> None:
        now = time.monotonic()
        if self.depth == 0 and now - self.last_seen > PAUSE:
            self.began = now
        self.depth, self.last_seen = self.depth + change, now
        if now - self.began >= PATIENCE and self.depth and not self.told and _is_watched():
            self.told = True
            print(NOTICE, file=sys.stderr, flush=True)


_wait = _Wait()


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Around the compiling of each function. There are many, so no timer thread is needed."""
    _wait.note(+1)
    try:
        yield
    finally:
        _wait.note(-1)
