"""Explicit SIMD for Numba. These modules are the only importers of llvmlite."""
