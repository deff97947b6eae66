"""An allocator for NumPy that puts every array beside a page that cannot be touched.

The kernels' scratch and results are NumPy arrays, so an overrun of any of them then crashes.
"""

import contextlib
import ctypes
import mmap

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

PAGE, READ_WRITE = mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE
PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
ALIGNMENT = 16  # as malloc has it
word = types.intp
_mmap = types.ExternalFunction("mmap", word(word, word, types.intc, types.intc, types.intc, word))
_mprotect = types.ExternalFunction("mprotect", types.intc(word, word, types.intc))
_munmap = types.ExternalFunction("munmap", types.intc(word, word))
_memcpy = types.ExternalFunction("memcpy", word(word, word, word))


@intrinsic
def _record(typing, address):
    pointer = types.CPointer(word)

    def emit(context, builder, signature, values):
        return builder.inttoptr(values[0], context.get_value_type(pointer))

    return pointer(word), emit


@numba.njit
def _new(at_end, size):
    """The pages are: one that records the size, a guard, the array's own, and a guard."""
    length = -(-max(size, 1) // PAGE) * PAGE
    start = _mmap(0, length + 3 * PAGE, READ_WRITE, PRIVATE, -1, 0)
    _record(start)[0], _record(start)[1] = length, size
    _mprotect(start + PAGE, PAGE, 0)
    _mprotect(start + 2 * PAGE + length, PAGE, 0)
    spare = (length - max(size, 1)) // ALIGNMENT * ALIGNMENT
    return start + 2 * PAGE + (spare if at_end else 0)


@numba.njit
def _pages_of(address):
    start = address // PAGE * PAGE - 2 * PAGE
    return start, _record(start)[0], _record(start)[1]


@numba.cfunc(word(word, word))
def _malloc(at_end, size):
    return _new(at_end, size)


@numba.cfunc(word(word, word, word))
def _calloc(at_end, count, size):
    return _new(at_end, count * size)


@numba.cfunc(types.void(word, word, word))
def _free(_, address, size):
    if address:
        start, length, _ = _pages_of(address)
        _munmap(start, length + 3 * PAGE)


@numba.cfunc(word(word, word, word))
def _realloc(at_end, address, size):
    moved = _new(at_end, size)
    if address:
        start, length, old_size = _pages_of(address)
        _memcpy(moved, address, min(size, old_size))
        _munmap(start, length + 3 * PAGE)
    return moved


class _Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free")),
    )


def _c_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_new_capsule = _c_function("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
_open_capsule = _c_function(
    "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
)
_SET_HANDLER = 304  # the place of `PyDataMem_SetHandler` in NumPy's C API
_set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(
    _open_capsule(np._core._multiarray_umath._ARRAY_API, None)[_SET_HANDLER]
)
_NAME = ctypes.create_string_buffer(b"mem_handler")
_FUNCTIONS = [function.address for function in (_malloc, _calloc, _realloc, _free)]
_HANDLERS = [_Handler(b"guard_pages", 1, at_end, *_FUNCTIONS) for at_end in (False, True)]
for _kept in _NAME, _HANDLERS, _malloc, _calloc, _realloc, _free:  # arrays may outlive this module
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_kept))


@contextlib.contextmanager
def guard_pages(at_end):
    """New arrays end within 16 bytes of a guard, or else start right after one."""
    before = _set_handler(_new_capsule(ctypes.addressof(_HANDLERS[at_end]), _NAME, None))
    try:
        yield
    finally:
        _set_handler(before)
