"""Imports run one way, as docs/architecture.md says."""

import ast
import importlib.util

import pytest

from .helpers import ROOT

PACKAGE = ROOT / "fastsoftmax"
MODULES = sorted(PACKAGE.rglob("*.py"))
# From the top down. A module may import only from those after it.
ORDER = """
    __init__ sklearn plot cabi _overloads _precompile _summary _trainer _training_set _model
    _model_file _solvers _objective _losses _special _dask _samples _design _labels _frames
    _reduction _layout _output _validation _kernels _threads _tuning _simd _jit _cache _files
"""


def imports(path):
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_imports_run_downward(path):
    own, order = path.relative_to(PACKAGE).parts[0].removesuffix(".py"), ORDER.split()
    used = {name.split(".")[1] for name in imports(path) if name.startswith("fastsoftmax.")}
    allowed = set() if own == "reference" else {"reference", *order[order.index(own) :]}
    assert used <= allowed
    assert own == "_simd" or not any(name.startswith("llvmlite") for name in imports(path))
