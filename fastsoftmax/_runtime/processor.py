"""Which processor to compile for: an instruction set, so that a cache serves every model of it."""

import os
from typing import NamedTuple

# The extensions that kernels gain from. Those that they imply need no mention.
X86_FEATURES = "+sse4.1 +avx +avx2 +fma +f16c +bmi2 +avx512f +avx512bw +avx512dq +avx512vl"


class Target(NamedTuple):
    """All that machine code depends on. The first three are in LLVM's terms."""

    triple: str
    name: str
    features: str
    register_bytes: int
    registers: int


def portable(triple: str, name: str, features: str) -> Target:
    """The family of the processor that has this name and these features."""
    present, registers = features.split(","), (16, 16)
    if triple.startswith(("aarch64", "arm64")):  # macOS reports no features there
        name, features, registers = "generic", "+neon", (16, 32)
    elif triple.startswith("x86_64"):
        name, features = "x86-64", ",".join(f for f in X86_FEATURES.split() if f in present)
        registers = (64, 32) if "+avx512f" in present else (32 if "+avx" in present else 16, 16)
    # Tests give kernels the shapes of another processor, which LLVM lowers to this one's code.
    feigned = os.environ.get("FASTSOFTMAX_TEST_REGISTERS", "").split()
    return Target(triple, name, features, *map(int, feigned or registers))
