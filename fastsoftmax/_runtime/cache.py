"""The on-disk cache of compiled kernels.

Numba's own cache goes stale when a callee in another file changes, and keeps one index per
function that racing processes can corrupt. This one names each file after everything that its
machine code depends on, so an entry is either right or absent.
"""

import contextlib
import errno
import importlib
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numba

from . import numba_internals
from .files import replacing
from .numba_internals import NullCache, dump_compiled, load_compiled, user_cache_folder
from .sources import SOURCES, digest, source_digest

PACKAGE = Path(__file__).parents[1]
UNITS: dict[str, Any] = {}  # the dispatcher of each kernel and routine, by its cache's name


def _folders() -> Iterator[Path]:
    """Where entries are looked for, in order. They are written to the first that allows it."""
    this_install = f"fastsoftmax-{digest(bytes(PACKAGE))}"
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, this_install)
    yield PACKAGE / "__pycache__"
    yield Path(user_cache_folder(), this_install)


def _described(kind: Any) -> Any:
    """Numba's name for a named tuple leaves out its module and its fields."""
    if not isinstance(kind, tuple | numba.types.BaseTuple):
        return str(kind)
    named = getattr(kind, "instance_class", None)
    return named, getattr(named, "_fields", ()), [_described(member) for member in kind]


class Link(NamedTuple):
    """What a cached caller keeps of a kernel that it calls. Unpickling it loads that kernel."""

    module: str
    name: str
    source: str
    signature: bytes  # pickled, since the types in an outdated link may be gone
    symbol: str

    def __reduce__(self) -> tuple:
        return follow, tuple(self)


def follow(*fields: Any) -> Link:
    """Users' caches name this function, so it must not move."""
    link = Link(*fields)
    if link.module in SOURCES and source_digest(link.module) == link.source:
        importlib.import_module(link.module)
        if link.name in UNITS:
            signature = pickle.loads(link.signature)
            address = numba_internals.compiled_address(UNITS[link.name], signature)
            numba_internals.define_symbol(link.symbol, address)
            return link
    numba_internals.forget_callers_wrapper()
    # Numba's cache takes this for a missing file, as ours does, and compiles the caller again.
    raise OSError(errno.ENOENT, f"{link.name} has changed since its caller was cached")


class KernelCache(NullCache):
    """The cache of one kernel, in the form that Numba's dispatchers expect."""

    def __init__(self, function: Any) -> None:
        self.module = function.__module__
        self.name = f"{self.module}.{function.__qualname__}"

    def link(self, signature: tuple, symbol: str) -> Link:
        source = source_digest(self.module)
        return Link(self.module, self.name, source, pickle.dumps(signature), symbol)

    def _file_name(self, signature: Any) -> str:
        versions = sys.implementation.cache_tag, getattr(sys, "abiflags", ""), numba.__version__
        options = numba.config.OPT, numba.config.BOUNDSCHECK, numba.config.DEBUGINFO_DEFAULT
        build = repr((_described(signature), numba_internals.TARGET, versions, options))
        return f"{self.name}-{digest(build.encode())}-{source_digest(self.module)}.kernel"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        for folder in _folders():
            with contextlib.suppress(OSError):
                checksum, _, payload = (folder / self._file_name(sig)).read_bytes().partition(b"\n")
                if checksum == digest(payload).encode():
                    return load_compiled(target_context, payload)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        payload = dump_compiled(cres)
        for folder in _folders():
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                with replacing(folder / self._file_name(sig)) as file:
                    file.write(digest(payload).encode() + b"\n" + payload)
                for entry in folder.glob(f"{self.name}-*.kernel"):
                    if not entry.stem.endswith(source_digest(self.module)):
                        entry.unlink(missing_ok=True)
                return
