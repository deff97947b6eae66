"""Digests of the source that this process imported, for naming what it compiles.

The source is read at import. Read later, it might be that of an upgrade, and old machine code would
be saved under the new code's name.
"""

import functools
import hashlib
import importlib.resources
import importlib.util
import re
from collections.abc import Iterator
from importlib.resources.abc import Traversable

PACKAGE = __name__.partition(".")[0]
_RELATIVE_IMPORT = re.compile(r"^ *from (\.[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def _read(folder: Traversable, package: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        # An install may have been stripped down to its bytecode.
        if entry.name.endswith((".py", ".pyc")):
            yield f"{package}.{entry.name.partition('.')[0]}", entry.read_bytes()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _read(entry, f"{package}.{entry.name}")


SOURCES = dict(sorted(_read(importlib.resources.files(PACKAGE), PACKAGE)))


@functools.cache
def _imported_by(module: str) -> set[str]:
    try:
        statements = _RELATIVE_IMPORT.findall(SOURCES[module].decode())
    except UnicodeDecodeError:  # bytecode
        return set(SOURCES)
    found = set()
    for source, members in statements:
        source = importlib.util.resolve_name(source, module.rpartition(".")[0])
        found |= {source, *(f"{source}.{member}" for member in re.findall(r"\w+", members))}
    return found & SOURCES.keys()


@functools.cache
def source_digest(module: str) -> str:
    """Of a module and all that it imports from the package, however indirectly."""
    needed, new = set[str](), {module}
    while new:
        needed |= new
        new = {name for importer in new for name in _imported_by(importer)} - needed
    return digest(b"".join(SOURCES[name] for name in sorted(needed)))
