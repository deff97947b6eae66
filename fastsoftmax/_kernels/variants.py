"""Making several compiled functions from one definition."""

from collections.abc import Callable

from .._runtime.jit import Function


def variant(name: str) -> Callable[[Function], Function]:
    """Name a closure that is about to be compiled, since the cache tells functions by their names.

    What it closes over are constants to the compiler: a step is merged in, and the branches that a
    flag rules out are never compiled.
    """

    def rename(function: Function) -> Function:
        function.__name__ = function.__qualname__ = f"{function.__name__}_{name.lower()}"
        return function

    return rename
