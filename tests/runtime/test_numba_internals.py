"""When a new Numba moves something that the package leans on, the failing test has its name."""

import pkgutil

import pytest

from fastsoftmax._runtime import numba_internals
from fastsoftmax._runtime.processor import portable

NEEDED = [
    (owner, name) for owner, names in numba_internals.NEEDED.items() for name in names.split()
]


@pytest.mark.parametrize(("owner", "name"), NEEDED)
def test_a_missing_name_is_reported(owner, name):
    """That each is present was checked by the import, which fails with this same message."""
    with pytest.raises(ImportError, match=f"{name}_moved, which Numba .* does not have"):
        numba_internals.require(owner, f"{name}_moved")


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
def test_the_register_count_follows_the_architecture(triple, features, registers):
    assert portable(triple, "any", features).registers == registers
