"""The on-disk cache of compiled kernels.

Numba's own cache goes stale when a callee in another file changes, and keeps one index per
function that racing processes can corrupt. This one names each file after everything that its
machine code depends on, so an entry is either right or absent.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import AppDirs

from ._files import replacing

PACKAGE = Path(__file__).parent


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


@functools.cache
def _source_digest() -> str:
    return _digest(b"".join(path.read_bytes() for path in sorted(PACKAGE.rglob("*.py"))))


def _folders() -> Iterator[Path]:
    """Where entries are looked for, in order. They are written to the first that allows it."""
    this_install = f"fastsoftmax-{_digest(bytes(PACKAGE))}"
    if config.CACHE_DIR:
        yield Path(config.CACHE_DIR, this_install)
    yield PACKAGE / "__pycache__"
    yield Path(AppDirs(appname="numba", appauthor=False).user_cache_dir, this_install)


class KernelCache(NullCache):
    """The cache of one kernel, in the form that Numba's dispatchers expect."""

    def __init__(self, function: Any) -> None:
        self.name = f"{function.__module__}.{function.__qualname__}"

    def _file_name(self, signature: Any, codegen: Any) -> str:
        versions = sys.implementation.cache_tag, numba.__version__
        options = config.OPT, config.BOUNDSCHECK, config.DEBUGINFO_DEFAULT
        build = repr((str(signature), codegen.magic_tuple(), versions, options))
        return f"{self.name}-{_digest(build.encode())}-{_source_digest()}.kernel"

    def load_overload(self, sig: Any, target_context: Any) -> CompileResult | None:
        target_context.refresh()
        for folder in _folders():
            with contextlib.suppress(OSError):
                content = (folder / self._file_name(sig, target_context.codegen())).read_bytes()
                checksum, _, payload = content.partition(b"\n")
                if checksum == _digest(payload).encode():
                    return CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, sig: Any, cres: CompileResult) -> None:
        payload = serialize.dumps(cres._reduce())
        for folder in _folders():
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                with replacing(folder / self._file_name(sig, cres.codegen)) as file:
                    file.write(_digest(payload).encode() + b"\n" + payload)
                for entry in folder.glob("*.kernel"):
                    if not entry.stem.endswith(_source_digest()):
                        entry.unlink(missing_ok=True)
                return
