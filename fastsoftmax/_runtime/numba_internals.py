"""All that is taken from outside Numba's public interface.

Nothing else imports `numba.core` and its kin. `NEEDED` lists each such name with its reason, and
also those that code elsewhere uses on the contexts that Numba hands it. All are checked at import,
and so is the calling convention.

Numba optimises and assembles each function with a copy of all that it calls, so code that lies five
calls deep is compiled five times. Here it is compiled once. A *step* stays as LLVM's input until
it is merged into a *unit*, and a unit is called through its symbol, by users' functions too.
"""

import contextlib
import copy
import gc
import importlib
import inspect
import pickle
import pkgutil
import traceback
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import numba
from numba import types

from .interrupts import holding_interrupts
from .processor import portable
from .progress import compiling

# For each module or class, the names that are used, overridden or set.
NEEDED = {
    "_dispatcher": "compute_fingerprint",  # a key for arguments' types, in 100 ns
    "core.cgutils": (  # idioms for emitting LLVM
        "alloca_once alloca_once_value create_struct_proxy for_range for_range_slice"
        " get_or_insert_function if_unlikely intp_t pointer_add true_bit unpack_tuple voidptr_t"
    ),
    "core.caching": "NullCache",  # the interface that a dispatcher expects of a cache
    "core.caching:IndexDataCacheFile": "_index_path",  # beside which a gufunc's wrapper is cached
    "core.ccallback:CFunc": "_cache",
    "core.codegen": "get_host_cpu_features ll",  # `ll` is LLVM, as Numba has set it up
    "core.codegen:ll.ffi.lib": "_lock",
    "core.codegen:JITCPUCodegen": (  # to choose the processor that is compiled for
        "_engine _get_host_cpu_features _get_host_cpu_name _library_class _tm set_env"
    ),
    "core.codegen:JITCodeLibrary": (  # to choose what is optimised, assembled and linked
        "_final_module _finalize_final_module _get_module_for_linking"
        " _ensure_finalized _finalized _optimize_final_module _optimize_functions"
        " get_pointer_to_function"
    ),
    "core.compiler:CompileResult": "_rebuild _reduce",  # machine code as bytes, and back
    "core.compiler:Compiler": "compile_extra define_pipelines state",
    "core.compiler_machinery:PassManager": "finalize passes",  # to leave passes out
    "core.compiler_lock": "global_compiler_lock",
    "core.cpu:CPUContext": (  # what lowering a primitive or a call asks of its context
        "_internal_codegen add_linking_libs call_conv call_internal_no_propagate cast create_module"
        " declare_env_global enable_nrt get_abi_sizeof get_constant_generic get_dummy_value"
        " get_value_as_data get_value_type make_array make_tuple nrt populate_array subtarget"
    ),
    "core.callconv:CPUCallConv": (  # to call a unit by its address, and to pass its errors on
        "call_function check_try_status get_arguments get_function_type return_native_none"
        " return_status_propagate"
    ),
    "core.cgutils:_StructProxy": "_getvalue",
    "core.environment:Environment": "_memo consts env_name",  # travels with cached callers
    "core.errors": "TypingError",  # how an overload refuses its arguments
    "core.registry:CPUDispatcher": "_cache add_overload compile get_call_template targetctx",
    "core.registry": "cpu_target",
    "core.runtime.nrt:rtsys": "initialize",
    "core.serialize": "dumps",
    "core.typing.context:Context": "resolve_function_type",  # to remember its answers
    "core.typing.templates": "AbstractTemplate AttributeTemplate infer_global",  # for typing
    "misc.appdirs": "AppDirs",
    "np.numpy_support": "as_dtype",  # the inverse of `numba.from_dtype`
    "np.ufunc.parallel": "_load_threading_functions",  # which defines `_get_num_threads`
}


def require(owner: str, name: str) -> None:
    """Fail clearly if Numba has moved a name. A method that we override would fail silently."""
    module, _, inner = owner.partition(":")
    try:
        found = pkgutil.resolve_name(f"numba.{module}:{inner}")
    except (ImportError, AttributeError):
        found = None
    # An instance's attributes are looked for in the methods that set them.
    setters = (
        inspect.unwrap(getattr(base, method))
        for base in getattr(found, "__mro__", ())
        for method in ("__init__", "_init", "init")
        if inspect.isfunction(getattr(base, method, None))
    )
    if not hasattr(found, name) and not any(name in each.__code__.co_names for each in setters):
        _refuse(f"numba.{owner.replace(':', '.')}.{name}")


def _refuse(what: str) -> NoReturn:
    raise ImportError(
        f"fastsoftmax needs {what}, which Numba {numba.__version__} does not have. "
        "Upgrade fastsoftmax, or install an earlier Numba."
    )


for _owner, _names in NEEDED.items():
    for _name in _names.split():
        require(_owner, _name)

from numba._dispatcher import compute_fingerprint
from numba.core import cgutils, codegen, serialize
from numba.core.caching import IndexDataCacheFile, NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import Environment
from numba.core.errors import TypingError
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime.nrt import rtsys
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.misc.appdirs import AppDirs
from numba.np.numpy_support import as_dtype
from numba.np.ufunc import parallel

__all__ = [
    "AbstractTemplate",
    "AttributeTemplate",
    "NullCache",
    "TypingError",
    "as_dtype",
    "cgutils",
    "compute_fingerprint",
    "global_compiler_lock",
    "infer_global",
]


def check_calling_convention(convention: Any) -> None:
    """Units are called by address as `status(result, exception, *arguments)`, with tuples flat."""
    function = convention.get_function_type(
        types.none, (types.UniTuple(types.intp, 2), types.float32)
    )
    places, arguments = function.args[:2], [str(kind) for kind in function.args[2:]]
    is_flat = arguments == [str(cgutils.intp_t)] * 2 + ["float"]
    if not (str(function.return_type) == "i32" and all(p.is_pointer for p in places) and is_flat):
        _refuse("the calling convention status(result, exception, *arguments)")


check_calling_convention(cpu_target.target_context.call_conv)

llvm_lock = codegen.ll.ffi.lib._lock
_chosen = numba.config.CPU_FEATURES
TARGET = portable(
    codegen.ll.get_process_triple(),
    numba.config.CPU_NAME or codegen.ll.get_host_cpu_name(),
    codegen.get_host_cpu_features() if _chosen is None else _chosen,
)


class _Step(codegen.JITCodeLibrary):
    """A function that has no machine code of its own."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _Unit(codegen.JITCodeLibrary):
    """A function that is optimised and assembled once, and whose callers get only `stub`."""

    stub: Any = None

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        options = codegen.ll.create_pipeline_tuning_options(int(numba.config.OPT))
        options.slp_vectorization = False  # as in Numba
        builder = codegen.ll.create_pass_builder(self.codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)

    def _get_module_for_linking(self) -> Any:
        return codegen.ll.parse_assembly("") if self.stub is None else self.stub

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return int(self.codegen._engine.get_function_address(name))


class _Codegen(codegen.JITCPUCodegen):
    _library_class = _Unit

    def _get_host_cpu_name(self) -> str:
        return TARGET.name

    def _get_host_cpu_features(self) -> str:
        return TARGET.features

    def set_env(self, name: str, environment: Environment) -> None:
        if self._engine.get_global_value_address(name):  # a step has nowhere to keep one
            super().set_env(name, environment)


@cache
def _codegen() -> _Codegen:
    return _Codegen("fastsoftmax")


# Passes for what kernels do not contain: array expressions and closures.
_IDLE_PASSES = {"NopythonRewrites", "InlineClosureLikes"}
# These mark where each variable dies, which matters only to reference counts.
_COUNTING_PASSES = {"IRLegalization", "AnnotateTypes"}


def _remembering(context: Any) -> Any:
    """A typing context that works out each call once. Numba's tries every overload of `+` anew.

    It serves one function only: resolving an overload also selects its caller's `fastmath`.
    """
    resolved: dict[tuple, Any] = {}

    def resolve(function: Any, args: Any, kws: Any) -> Any:
        key = function, tuple(args), tuple(dict(kws).items())
        if resolved.get(key) is None:
            resolved[key] = context.resolve_function_type(function, args, kws)
        return resolved[key]

    result = copy.copy(context)
    result.resolve_function_type = resolve
    return result


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba makes millions of objects that live until it is done, and each sweep visits them."""
    with contextlib.ExitStack() as afterwards:
        if gc.isenabled():
            afterwards.callback(gc.enable)
            gc.disable()
        yield


class _UnitCompiler(Compiler):
    library_class: type = _Unit

    def define_pipelines(self) -> list:
        (pipeline,) = super().define_pipelines()
        if not self.state.flags.nrt:
            unwanted = _IDLE_PASSES | _COUNTING_PASSES
            pipeline.passes = [each for each in pipeline.passes if each[0].__name__ not in unwanted]
            pipeline.finalize()
            self.state.typingctx = _remembering(self.state.typingctx)
        return [pipeline]

    def compile_extra(self, function: Callable) -> CompileResult:
        self.state.library = self.library_class(_codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with holding_interrupts(), compiling(), _collector_paused():
            return super().compile_extra(function)


class _StepCompiler(_UnitCompiler):
    library_class = _Step


def _widened(kind: Any) -> Any:
    if type(kind) in (types.Tuple, types.UniTuple):
        return types.Tuple([_widened(member) for member in kind])
    return types.unliteral(kind)


class _Dispatcher(CPUDispatcher):
    """Is not compiled again for each constant argument."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(tuple(map(_widened, args)), kws)


class _UnitDispatcher(_Dispatcher):
    def compile(self, sig: Any) -> Any:
        with holding_interrupts():
            return super().compile(sig)

    def add_overload(self, compiled: CompileResult) -> None:
        """Write the stub. All that it holds is a link, in the form of an environment.

        When Numba caches a function, it pickles the environments of all that was linked into it,
        however indirectly. So the link is followed before any cached caller is loaded.
        """
        super().add_overload(compiled)
        symbol = compiled.fndesc.llvm_func_name
        link = self._cache.link(tuple(compiled.signature.args), symbol)
        define_symbol(symbol, compiled.library.get_pointer_to_function(symbol))
        environment = Environment(vars(importlib.import_module(__name__)))
        environment.env_name = f"_ZN08NumbaEnv{symbol}{link.source}"
        environment.consts.append(link)
        environment = Environment._memo.setdefault(environment.env_name, environment)
        stub = self.targetctx.create_module(symbol)
        self.targetctx.declare_env_global(stub, environment.env_name)
        compiled.library.stub = codegen.ll.parse_assembly(str(stub))
        compiled.library.environment = environment  # `_memo` holds it only weakly


def step(function: Callable, options: dict[str, Any]) -> Any:
    """A dispatcher whose code is copied into its callers."""
    return _Dispatcher(function, {}, {**options, "nopython": True}, _StepCompiler)


def unit(function: Callable, options: dict[str, Any], cache: NullCache) -> Any:
    """What `@njit` makes, but with our cache, and called through its symbol."""
    result = _UnitDispatcher(function, {}, {**options, "nopython": True}, _UnitCompiler)
    result._cache = cache
    return result


def c_function(
    function: Callable, signature: Any, options: dict[str, Any], cache: NullCache
) -> Any:
    """What `@cfunc` makes, but with our cache."""
    call = signature.args, signature.return_type
    result = CFunc(function, call, {}, dict(options), _UnitCompiler)
    result._cache = cache
    with holding_interrupts():
        result.compile()
    return result


def compiled_address(dispatcher: Any, signature: tuple) -> int:
    """Where a unit's machine code is."""
    with global_compiler_lock:
        dispatcher.compile(signature)
        compiled = dispatcher.overloads[signature]
        return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def call_step(context: Any, builder: Any, compiled: CompileResult, args: list) -> Any:
    """Emit a call whose errors look like the caller's own `raise`.

    Numba cancels a pair of reference counts across a `raise`, but not across an error passed on.
    """
    convention, signature = context.call_conv, compiled.signature
    context.add_linking_libs([compiled.library])
    status, result = context.call_internal_no_propagate(builder, compiled.fndesc, signature, args)
    with (
        cgutils.if_unlikely(builder, status.is_error),
        builder.if_else(convention.check_try_status(builder).in_try) as (caught, uncaught),
    ):
        with caught:
            convention.return_status_propagate(builder, status)
        with uncaught:
            block, mark = builder.block, builder.module.add_metadata([cgutils.true_bit])
            convention.return_status_propagate(builder, status)
            for store in (each for each in block.instructions if each.opname == "store"):
                store.set_metadata("numba_exception_output", mark)
    if context.enable_nrt and not compiled.target_context.enable_nrt:  # it returns what it borrowed
        context.nrt.incref(builder, signature.return_type, result)
    return result


def thread_count() -> int:
    """`numba.get_num_threads()` once the pool has started, without the 5 µs of its locks."""
    return int(parallel._get_num_threads())


def define_symbol(name: str, address: int) -> None:
    """For all code that this process compiles or loads from now on."""
    codegen.ll.add_symbol(name, address)


def forget_callers_wrapper() -> None:
    """While Numba is loading a function that turns out to be stale, drop its gufunc wrapper too.

    The wrapper has a copy of the function's code, but is cached apart, without its links.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code is IndexDataCacheFile.load.__code__:
            index = Path(frame.f_locals["self"]._index_path)
            index.with_name(f"guf-{index.name}").unlink(missing_ok=True)


def load_openmp() -> None:
    """Load the library that Numba's pool may be about to use, without starting that pool."""
    if numba.config.THREADING_LAYER not in ("tbb", "workqueue"):
        with contextlib.suppress(ImportError):
            importlib.import_module("numba.np.ufunc.omppool")


def dump_compiled(compiled: CompileResult) -> bytes:
    """Machine code and its metadata, as Numba's own cache stores them."""
    return bytes(serialize.dumps(compiled._replace(type_annotation="")._reduce()))


def load_compiled(context: Any, content: bytes) -> CompileResult:
    rtsys.initialize(context)  # all that loading needs of `context.refresh()`, which takes 0.3 s
    ours = context.subtarget(_internal_codegen=_codegen())
    return CompileResult._rebuild(ours, *pickle.loads(content))


def llvm_value(structure: Any) -> Any:
    """The LLVM value of a structure whose fields were set one by one."""
    return structure._getvalue()


def user_cache_folder() -> str:
    """Where Numba itself caches for a read-only install."""
    return str(AppDirs(appname="numba", appauthor=False).user_cache_dir)
