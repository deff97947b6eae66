"""When a new Numba moves something that the package leans on, the failing test has its name."""

import inspect
import pkgutil
import re

import pytest
from numba.core.callconv import MinimalCallConv

from fastsoftmax._runtime import numba_internals
from fastsoftmax._runtime.processor import portable
from fastsoftmax._simd import pointer

from ..helpers import ROOT

NEEDED = [
    (owner, name) for owner, names in numba_internals.NEEDED.items() for name in names.split()
]


def holders(owner, name):
    found = pkgutil.resolve_name("numba.{}:{}".format(*owner.partition(":")[::2]))
    if isinstance(found, type):
        return [base for base in found.__mro__ if name in vars(base)]
    return [found] if inspect.ismodule(found) else []


# A constructor mentions the first three, which the next test covers. The last is in a C type.
KEPT = "_finalized", "_library_class", "enable_nrt", "consts"


@pytest.mark.parametrize(
    ("owner", "name"), [pair for pair in NEEDED if holders(*pair) and pair[1] not in KEPT]
)
def test_a_name_that_numba_has_dropped_is_reported(owner, name, monkeypatch):
    numba_internals.require(owner, name)
    for holder in holders(owner, name):
        monkeypatch.delattr(holder, name)
    with pytest.raises(ImportError, match=rf"\.{name}, which Numba .* does not have"):
        numba_internals.require(owner, name)


def test_an_attribute_that_numba_no_longer_sets_is_reported(monkeypatch):
    monkeypatch.setattr("numba.core.ccallback.CFunc.__init__", lambda self: None)
    with pytest.raises(ImportError, match=r"CFunc\._cache, which Numba .* does not have"):
        numba_internals.require("core.ccallback:CFunc", "_cache")


def test_all_that_is_asked_of_numbas_contexts_is_listed():
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "fastsoftmax").rglob("*.py"))
    used = set(
        re.findall(r"\b(?:cgutils|context|convention|targetctx)\.(\w+)(?!\w*\(\)`)", sources)
    )
    assert len(used) > 30
    assert used <= {name for _, name in NEEDED}


def test_another_calling_convention_is_refused():
    context = numba_internals.cpu_target.target_context
    numba_internals.check_calling_convention(context.call_conv)
    with pytest.raises(ImportError, match="calling convention"):
        numba_internals.check_calling_convention(MinimalCallConv(context))


def test_another_layout_of_arrays_is_refused(monkeypatch):
    monkeypatch.setattr(pointer, "HEADER_BYTES", pointer.HEADER_BYTES + 8)
    with pytest.raises(ImportError, match="data pointer"):
        pointer.check_array_layout()


@pytest.mark.parametrize(
    "name", sorted(numba_internals._IDLE_PASSES | numba_internals._COUNTING_PASSES)
)
def test_each_pass_that_is_left_out_exists(name):
    assert pkgutil.resolve_name(f"numba.core.compiler:{name}").__name__ == name


def test_every_override_is_listed():
    listed = {name for _, name in NEEDED}
    for ours in vars(numba_internals).values():
        if isinstance(ours, type) and ours.__module__ == numba_internals.__name__:
            theirs = next(base for base in ours.__mro__ if base.__module__.startswith("numba."))
            methods = {name for name, member in vars(ours).items() if callable(member)}
            assert {name for name in methods if hasattr(theirs, name)} <= listed


@pytest.mark.parametrize(
    ("triple", "features", "registers"),
    [
        ("aarch64-unknown-linux-gnu", "+neon,+sve", 32),
        ("arm64-apple-darwin", "", 32),
        ("x86_64-unknown-linux-gnu", "+avx,+avx2,-avx512f", 16),
        ("x86_64-pc-windows-msvc", "+avx,+avx2,+avx512f", 32),
    ],
)
def test_the_register_count_follows_the_architecture(triple, features, registers, monkeypatch):
    monkeypatch.delenv("FASTSOFTMAX_TEST_REGISTERS", raising=False)
    assert portable(triple, "any", features).registers == registers
