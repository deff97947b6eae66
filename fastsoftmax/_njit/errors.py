"""Whether an exception that compiled code raises would reach its caller.

It does from serial code, with or without the GIL. Inside `prange` it would be lost, and the
thread's other rows would be skipped. There a thread is either one of the pool's, which Python does
not know, or the caller's. Numba calls `PyGILState_Ensure` on that one for the length of the loop,
and CPython counts such calls in the thread's state.
"""

import ctypes
import functools
from typing import Any

from numba import types
from numpy import int32

from .._runtime.jit import step
from .._simd.pointer import pointer_at

_holds_gil = types.ExternalFunction("PyGILState_Check", types.intc())
_thread_state = types.ExternalFunction("PyGILState_GetThisThreadState", types.intp())
_STATE_INTEGERS = 56  # every CPython's thread state is at least this long


def _place_of_the_count() -> int:
    """Each version of CPython has it in another place, so watch which integer changes."""
    api = ctypes.pythonapi
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", api))()
    state = (ctypes.c_int32 * _STATE_INTEGERS).from_address(address)
    before = state[:]
    tokens = [api.PyGILState_Ensure() for _ in range(5)]
    after = state[:]
    for token in tokens:
        api.PyGILState_Release(token)
    return [new - old for new, old in zip(after, before, strict=True)].index(len(tokens))


@functools.cache
def error_check() -> Any:
    """A step without arguments that gives the answer."""
    place = _place_of_the_count()

    def may_raise() -> bool:
        state = _thread_state()
        return _holds_gil() != 0 or (state != 0 and pointer_at(int32(0), state)[place] == 1)

    return step(may_raise)
