"""Calling a kernel without Numba's look at the arguments' types: a third of a small call."""

from collections.abc import Callable
from typing import Any

import numba

from .numba_internals import compute_fingerprint

_compiled: dict[tuple[Any, bytes], Callable[..., Any]] = {}


def compiled_for(kernel: Any, *args: Any) -> Callable[..., Any]:
    """The kernel as it is compiled for these arguments. It must be given no others' types."""
    key = kernel, compute_fingerprint(args)
    if key not in _compiled and not numba.config.DISABLE_JIT:
        _compiled[key] = kernel.compile(tuple(map(numba.typeof, args)))
    return _compiled.get(key, kernel)
