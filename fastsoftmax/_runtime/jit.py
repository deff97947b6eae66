"""Compile options: the decorators that every compiled function goes through."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from . import numba_internals
from .cache import UNITS, KernelCache
from .numba_internals import cgutils, compiled_address, infer_global

Function = TypeVar("Function", bound=Callable[..., Any])

# `fastmath` is spelled out because a caller's would be inherited, and would delete the NaN checks.
OPTIONS = {"fastmath": False, "error_model": "numpy", "boundscheck": False, "forceinline": False}
# Kernels never allocate, so they can do without reference counts, which cost atomic operations.
_SERIAL = {**OPTIONS, "_nrt": False, "no_cfunc_wrapper": True}
_ALLOCATING = {**OPTIONS, "_nrt": True, "no_cfunc_wrapper": True}

_steps: list[Any] = []  # Numba's types refer to them only weakly


def _unit(function: Function, options: dict[str, Any]) -> Any:
    cache = KernelCache(function)
    UNITS[cache.name] = numba_internals.unit(function, options, cache)
    return UNITS[cache.name]


def step(function: Callable[..., Any], allocates: bool = False) -> Any:
    """What `inline` registers, for a function that is made while its caller is being compiled."""
    options = {**(_ALLOCATING if allocates else _SERIAL), "no_cpython_wrapper": True}
    return numba_internals.step(function, {**options, "forceinline": True})


def inline(function: Function) -> Function:
    """A step of a kernel that is merged into its callers, so that vectors stay in registers.

    It stays plain Python for everyone else. `register_jitable` does the same, but compiles it
    again for each set of its callers' options.
    """
    _steps.append(step(function))
    infer_global(function, types.Dispatcher(_steps[-1]))
    return function


def routine(function: Function, allocates: bool = False) -> Function:
    """A loop that kernels call, and Python does not: compiled and cached once for them all."""
    options = {**(_ALLOCATING if allocates else _SERIAL), "no_cpython_wrapper": True}
    infer_global(function, types.Dispatcher(_unit(function, options)))
    return function


def kernel(function: Function) -> Function:
    """A serial entry point: compiled on first use, cached on disk, run without the GIL."""
    return _entry_point(function, _SERIAL)


def allocating_kernel(function: Function) -> Function:
    """A serial entry point that makes its own scratch."""
    return _entry_point(function, _ALLOCATING)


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

    return cast(Function, _unit(function, {**options, "nogil": True}))


def c_function(function: Callable[..., int], signature: Any) -> Any:
    """Compile `function` with C's calling convention, through the cache."""
    return numba_internals.c_function(function, signature, OPTIONS, KernelCache(function))


def address_of(entry_point: Any, args: tuple) -> int:
    """Where the machine code of a kernel is, compiled for arguments like these."""
    return compiled_address(entry_point, tuple(numba.typeof(arg) for arg in args))


def _call_at(context: Any, builder: Any, address: Any, kinds: tuple, values: list) -> None:
    convention = context.call_conv
    function_type = convention.get_function_type(types.none, kinds)
    function = builder.inttoptr(address, function_type.as_pointer())
    convention.call_function(builder, function, types.none, kinds, values)


@intrinsic
def exchange(typing: Any, flag: Any, value: Any) -> Any:
    """Atomically set the first element of an array of `intp`, and return what it was."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(flag)(context, builder, values[0]).data
        return builder.atomic_rmw("xchg", data, values[1], "acq_rel")

    return types.intp(flag, types.intp), emit


_TASK_ARGUMENTS = (types.intp,) * 3  # the share, the number of shares, and the closure


@intrinsic
def as_task(typing: Any, address: Any, args: Any) -> Any:
    """Bind all but the first two arguments of the kernel at `address`, which returns nothing.

    The result is two addresses whatever the arguments are: of a function, and of a closure that
    lives as long as the caller does.
    """
    closure_type = types.Tuple([types.intp, args])

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention = context.call_conv
        closure = cgutils.alloca_once_value(
            builder, context.make_tuple(builder, closure_type, values)
        )
        function_type = convention.get_function_type(types.none, _TASK_ARGUMENTS)
        name = builder.module.get_unique_name("task")
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        function.linkage = "internal"

        inner = type(builder)(function.append_basic_block())
        *share, bound = convention.get_arguments(function)
        target, rest = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(bound, closure.type)))
        kinds = (types.intp, types.intp, *args.types)
        _call_at(context, inner, target, kinds, share + cgutils.unpack_tuple(inner, rest))
        convention.return_native_none(inner)

        addresses = [builder.ptrtoint(each, cgutils.intp_t) for each in (function, closure)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.intp, 2)(types.intp, args), emit


@intrinsic
def run_task(typing: Any, function: Any, share: Any, n_shares: Any, closure: Any) -> Any:
    """Run one share of what `as_task` made."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _call_at(context, builder, values[0], _TASK_ARGUMENTS, values[1:])
        return context.get_dummy_value()

    return types.none(types.intp, *_TASK_ARGUMENTS), emit
