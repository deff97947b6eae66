"""Products of bfloat16 pairs: each float32 lane holds two numbers, and multiplies both at once.

AVX512-BF16 does that in one instruction, `vdpbf16ps`. Other processors take the pairs apart again,
which gives the same products more slowly.
"""

from collections.abc import Iterator

import numpy as np
from llvmlite import ir
from llvmlite.ir import Value
from numba.types import BaseTuple, Boolean, Integer
from numpy.typing import NDArray

from .convert import round_to_bfloat
from .lowering import INT32, Emitter, VectorType, first, lowers
from .product import Rows, Tile, emit_broadcast_tile, window
from .target import HAS_BFLOAT16
from .vector import Vector

UPPER_HALF = 0xFFFF0000


def paired(low: Vector, high: Vector) -> Vector:
    """Both rounded to bfloat16, in the two halves of each lane."""

    def rounded(x: Vector) -> NDArray:
        bits = x.view(np.uint32)
        return np.where(np.isnan(x), np.uint32(0x7FC0), (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)

    return (rounded(low) | rounded(high) << 16).astype(np.uint32).view(np.float32)


@lowers(paired, VectorType, VectorType, returns=first)
def _paired(code: Emitter, low: Value, high: Value) -> Value:
    build, words = code.builder, ir.VectorType(INT32, low.type.count)
    halves = [build.zext(round_to_bfloat(code, x), words) for x in (low, high)]
    return build.bitcast(build.or_(halves[0], build.shl(halves[1], words(16))), low.type)


def paired_neighbours(a: Vector, b: Vector) -> Vector:
    """`paired`, for each two neighbouring entries of `a` and then of `b`."""
    both = np.concatenate([a, b])
    return paired(both[::2].copy(), both[1::2].copy())


@lowers(paired_neighbours, VectorType, VectorType, returns=first)
def _paired_neighbours(code: Emitter, a: Value, b: Value) -> Value:
    return _paired(code, *(code.shuffle(a, b, range(i, 2 * a.type.count, 2)) for i in (0, 1)))


def pair_tile(
    out: Rows, adds: bool, a: Rows, a_step: int, b: Rows, shape: tuple, ahead: tuple
) -> None:
    """`broadcast_tile`, where each entry of `a` and `b` is a pair along the length."""
    n_rows, n_columns, length = shape
    operands = window(a, n_rows, length, a_step), window(b, length, n_columns)
    left, right = (np.ascontiguousarray(operand).view(np.uint32) for operand in operands)
    product = (left << 16).view(np.float32) @ (right << 16).view(np.float32)
    product += (left & UPPER_HALF).view(np.float32) @ (right & UPPER_HALF).view(np.float32)
    result = window(out, n_rows, n_columns)
    result[:] = result + product if adds else product


class _PairTile(Tile):
    def add_products(self, sums: list[Value], left: Iterator[Value], right: list[Value]) -> list:
        totals = iter(sums)
        return [self._add_pairs(next(totals), a, b) for a in left for b in right]

    def _add_pairs(self, total: Value, *operands: Value) -> Value:
        build, words = self.build, ir.VectorType(INT32, self.lanes)
        a, b = (build.bitcast(operand, words) for operand in operands)
        if HAS_BFLOAT16:
            return self.code.call("llvm.x86.avx512bf16.dpbf16ps.512", total.type, total, a, b)
        highs = [build.and_(x, words(UPPER_HALF)) for x in (a, b)]
        for halves in highs, [build.shl(x, words(16)) for x in (a, b)]:
            total = self.code.math(
                "fmuladd", *(build.bitcast(x, total.type) for x in halves), total
            )
        return total


@lowers(pair_tile, BaseTuple, Boolean, BaseTuple, Integer, BaseTuple, BaseTuple, BaseTuple)
def _pair_tile(code: Emitter, *args: Value) -> None:
    emit_broadcast_tile(_PairTile(code), args)
