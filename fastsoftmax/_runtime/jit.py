"""Compile options: the decorators that every compiled function goes through."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from . import numba_internals
from .cache import KernelCache
from .numba_internals import cgutils, compiled_address, dispatcher, infer_global

Function = TypeVar("Function", bound=Callable[..., Any])

# `fastmath` is spelled out because a caller's would be inherited, and would delete the NaN checks.
OPTIONS = {"fastmath": False, "error_model": "numpy", "boundscheck": False, "forceinline": False}
# Kernels never allocate, so they can do without reference counts, which cost atomic operations.
_SERIAL = {**OPTIONS, "_nrt": False, "no_cfunc_wrapper": True}


_steps: list[Any] = []  # Numba's types refer to them only weakly


def _register(function: Function, forceinline: bool) -> Function:
    """Let compiled code call `function`, and leave it plain Python for everyone else.

    `register_jitable` does the same, but compiles it again for each set of its callers' options.
    """
    options = {**_SERIAL, "no_cpython_wrapper": True, "forceinline": forceinline}
    _steps.append(dispatcher(function, options))
    infer_global(function, types.Dispatcher(_steps[-1]))
    return function


def inline(function: Function) -> Function:
    """A step of a kernel that is merged into its callers, so that vectors stay in registers."""
    return _register(function, forceinline=True)


def routine(function: Function) -> Function:
    """A loop that kernels call, and Python does not."""
    return _register(function, forceinline=False)


def kernel(function: Function) -> Function:
    """A serial entry point: compiled on first use, cached on disk, run without the GIL."""
    return _entry_point(function, _SERIAL)


def allocating_kernel(function: Function) -> Function:
    """A serial entry point that makes its own scratch."""
    return _entry_point(function, {**OPTIONS, "_nrt": True, "no_cfunc_wrapper": True})


def parallel_kernel(function: Function) -> Function:
    """An entry point whose `prange` loop runs on Numba's threads."""
    return _entry_point(function, {**OPTIONS, "parallel": True, "no_cfunc_wrapper": True})


def _entry_point(function: Function, options: dict[str, Any]) -> Function:
    if numba.config.DISABLE_JIT:

        @functools.wraps(function)
        def as_quiet_as_compiled(*args: Any) -> Any:
            with np.errstate(all="ignore"):
                return function(*args)

        return cast(Function, as_quiet_as_compiled)

    return cast(Function, dispatcher(function, {**options, "nogil": True}, KernelCache(function)))


def c_function(function: Callable[..., int], signature: Any) -> Any:
    """Compile `function` with C's calling convention, through the cache."""
    return numba_internals.c_function(function, signature, OPTIONS, KernelCache(function))


def address_of(entry_point: Any, args: tuple) -> int:
    """Where the machine code of a kernel is, compiled for arguments like these."""
    return compiled_address(entry_point, tuple(numba.typeof(arg) for arg in args))


@intrinsic
def call_at(typing: Any, address: Any, args: Any) -> Any:
    """Call a kernel that returns nothing and cannot raise, given its `address_of`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, none = context.call_conv, types.none
        function_type = convention.get_function_type(none, args.types)
        function = builder.inttoptr(values[0], function_type.as_pointer())
        convention.call_function(
            builder, function, none, args.types, cgutils.unpack_tuple(builder, values[1])
        )
        return context.get_dummy_value()

    return types.none(address, args), emit
