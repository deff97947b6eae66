"""The on-disk cache of compiled kernels.

Numba's own cache goes stale when a callee in another file changes, and keeps one index per
function that racing processes can corrupt. This one names each file after everything that its
machine code depends on, so an entry is either right or absent.
"""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba

from .files import replacing
from .numba_internals import NullCache, dump_compiled, load_compiled, user_cache_folder
from .sources import digest, source_digest

PACKAGE = Path(__file__).parents[1]


def _folders() -> Iterator[Path]:
    """Where entries are looked for, in order. They are written to the first that allows it."""
    this_install = f"fastsoftmax-{digest(bytes(PACKAGE))}"
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, this_install)
    yield PACKAGE / "__pycache__"
    yield Path(user_cache_folder(), this_install)


class KernelCache(NullCache):
    """The cache of one kernel, in the form that Numba's dispatchers expect."""

    def __init__(self, function: Any) -> None:
        self.module = function.__module__
        self.name = f"{self.module}.{function.__qualname__}"

    def _file_name(self, signature: Any, codegen: Any) -> str:
        versions = sys.implementation.cache_tag, getattr(sys, "abiflags", ""), numba.__version__
        options = numba.config.OPT, numba.config.BOUNDSCHECK, numba.config.DEBUGINFO_DEFAULT
        build = repr((str(signature), codegen.magic_tuple(), versions, options))
        return f"{self.name}-{digest(build.encode())}-{source_digest(self.module)}.kernel"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        for folder in _folders():
            with contextlib.suppress(OSError):
                content = (folder / self._file_name(sig, target_context.codegen())).read_bytes()
                checksum, _, payload = content.partition(b"\n")
                if checksum == digest(payload).encode():
                    return load_compiled(target_context, payload)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        payload = dump_compiled(cres)
        for folder in _folders():
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                with replacing(folder / self._file_name(sig, cres.codegen)) as file:
                    file.write(digest(payload).encode() + b"\n" + payload)
                for entry in folder.glob(f"{self.name}-*.kernel"):
                    if not entry.stem.endswith(source_digest(self.module)):
                        entry.unlink(missing_ok=True)
                return
