"""All that is taken from outside Numba's public interface, each with its reason.

Nothing else imports `numba.core` and its kin, or touches a private attribute of Numba's objects.
Each name has a test of its own, so that a Numba which moves one shows which.
"""

import pickle
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba._dispatcher import compute_fingerprint  # a key for arguments' types, in 100 ns
from numba.core import cgutils, codegen, serialize  # cgutils: idioms for emitting LLVM
from numba.core.caching import NullCache  # the interface that a dispatcher expects of a cache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.errors import TypingError  # how an overload refuses its arguments
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import AbstractTemplate, infer_global  # to type plain functions
from numba.misc.appdirs import AppDirs
from numba.np.numpy_support import as_dtype  # the inverse of `numba.from_dtype`

__all__ = [
    "AbstractTemplate",
    "NullCache",
    "TypingError",
    "as_dtype",
    "c_function",
    "cgutils",
    "compiled_address",
    "compute_fingerprint",
    "cpu_features",
    "dispatcher",
    "dump_compiled",
    "infer_global",
    "llvm_value",
    "load_compiled",
    "user_cache_folder",
]


def _widened(kind: Any) -> Any:
    if type(kind) in (types.Tuple, types.UniTuple):
        return types.Tuple([_widened(member) for member in kind])
    return types.unliteral(kind)


class _Dispatcher(CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(tuple(map(_widened, args)), kws)


def dispatcher(function: Callable, options: dict[str, Any], cache: NullCache | None = None) -> Any:
    """What `@njit` makes, but with our cache, and not compiled again for each constant argument."""
    result = _Dispatcher(function, targetoptions={**options, "nopython": True})
    if cache is not None:
        result._cache = cache
    return result


def c_function(
    function: Callable, signature: Any, options: dict[str, Any], cache: NullCache
) -> Any:
    """What `@cfunc` makes, but with our cache."""
    result = CFunc(function, (signature.args, signature.return_type), {}, dict(options))
    result._cache = cache
    result.compile()
    return result


def compiled_address(entry_point: Any, signature: tuple) -> int:
    """Where a dispatcher's machine code is, so that other code can call it without linking it."""
    entry_point.compile(signature)
    compiled = entry_point.overloads[signature]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def dump_compiled(compiled: CompileResult) -> bytes:
    """Machine code and its metadata, as Numba's own cache stores them."""
    return bytes(serialize.dumps(compiled._reduce()))


def load_compiled(context: Any, content: bytes) -> CompileResult:
    return CompileResult._rebuild(context, *pickle.loads(content))


def llvm_value(structure: Any) -> Any:
    """The LLVM value of a structure whose fields were set one by one."""
    return structure._getvalue()


def cpu_features() -> str:
    """The choice that Numba's code generator makes, without the cost of creating one."""
    chosen = numba.config.CPU_FEATURES
    return str(codegen.get_host_cpu_features() if chosen is None else chosen)


def user_cache_folder() -> str:
    """Where Numba itself caches for a read-only install."""
    return str(AppDirs(appname="numba", appauthor=False).user_cache_dir)
