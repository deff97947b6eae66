"""Imports run one way, as docs/architecture.md says."""

import ast
import importlib.util
import re

import pytest

from .helpers import ROOT

PACKAGE = ROOT / "fastsoftmax"
MODULES = sorted(PACKAGE.rglob("*.py"))
# From the top down. A module may import only from its own layer and those after it.
ORDER = """
    __init__ sklearn torch plot _old_paths _precompile cabi _njit _inference _training _solvers
    _linear _functions _input _kernels.segments _kernels.embedded _kernels.linear
    _kernels.reductions _kernels.linalg _kernels.formulas _kernels.memory _kernels.block_sizes
    _kernels _simd _runtime
""".split()  # noqa: SIM905
each_module = pytest.mark.parametrize("path", MODULES, ids=lambda p: str(p.relative_to(PACKAGE)))


def imports(path):
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def layer(parts):
    return next((name for name in (".".join(parts[:2]), parts[0]) if name in ORDER), parts[0])


@each_module
def test_imports_run_downward(path):
    own = layer(path.relative_to(PACKAGE).with_suffix("").parts)
    used = {layer(name.split(".")[1:]) for name in imports(path) if name.startswith("fastsoftmax.")}
    assert used <= (set() if own == "reference" else {"reference", *ORDER[ORDER.index(own) :]})


@each_module
def test_llvmlite_and_numbas_internals_each_have_one_home(path):
    names = list(imports(path))
    assert path.parent.name == "_simd" or not any(name.startswith("llvmlite") for name in names)
    internal = [name for name in names if re.match(r"numba\.(core|np|misc|_[a-z])", name)]
    assert path.name == "numba_internals.py" or not internal
