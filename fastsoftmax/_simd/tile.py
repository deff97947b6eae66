"""Tuples of vectors that stay in registers: what matrix products and transposes are made of."""

import itertools
from typing import Any, TypeAlias

import numpy as np
from llvmlite.ir import Value
from numba.core.cgutils import intp_t
from numba.types import Integer, IntegerLiteral, Type, UniTuple

from .lowering import Emitter, PointerType, first, lane_count, lowers, vector_like
from .pointer import Pointer
from .vector import Vector, load, load_first, splat, store, store_first

Tile: TypeAlias = tuple[Vector, ...]
Pointers: TypeAlias = tuple[Pointer, ...]


def _vector_for_each(pointers: UniTuple, *_: Type) -> UniTuple:
    return UniTuple(vector_like(pointers), pointers.count)


def _offset(code: Emitter, pointers: Value, offset: Value) -> list[Value]:
    return [code.builder.gep(p, [offset]) for p in code.unpack(pointers)]


def spaced(start: Pointer, step: int, size: int, available: int) -> Pointers:
    """A constant `size` of pointers, `step` apart. Those beyond `available` repeat the last."""
    return tuple(start + min(i, available - 1) * step for i in range(size))


@lowers(
    spaced,
    *(PointerType, Integer, IntegerLiteral, Integer),
    returns=lambda start, _, size, __: UniTuple(start, size.literal_value),
)
def _spaced(code: Emitter, start: Value, step: Value, size: Value, available: Value) -> Value:
    build, pointers = code.builder, [start]
    for i in range(1, code.result.count):
        exists = build.icmp_signed("<", intp_t(i), available)
        pointers.append(build.gep(pointers[-1], [build.select(exists, step, intp_t(0))]))
    return code.pack(pointers)


def load_each(pointers: Pointers, offset: int) -> Tile:
    return tuple(load(p + offset) for p in pointers)


@lowers(load_each, UniTuple, Integer, returns=_vector_for_each)
def _load_each(code: Emitter, pointers: Value, offset: Value) -> Value:
    vector = code.llvm(code.result.dtype)
    return code.pack([code.load(p, vector) for p in _offset(code, pointers, offset)])


def load_first_of_each(pointers: Pointers, offset: int, count: int) -> Tile:
    return tuple(load_first(p + offset, count) for p in pointers)


@lowers(load_first_of_each, UniTuple, Integer, Integer, returns=_vector_for_each)
def _load_first_of_each(code: Emitter, pointers: Value, offset: Value, count: Value) -> Value:
    zero = code.llvm(code.result.dtype)(None)
    return code.pack([code.load_first(p, count, zero) for p in _offset(code, pointers, offset)])


def splat_each(pointers: Pointers, offset: int) -> Tile:
    return tuple(splat(p, p[offset]) for p in pointers)


@lowers(splat_each, UniTuple, Integer, returns=_vector_for_each)
def _splat_each(code: Emitter, pointers: Value, offset: Value) -> Value:
    count = lane_count(code.result.dtype.dtype)
    scalars = [code.builder.load(p, align=1) for p in _offset(code, pointers, offset)]
    return code.pack([code.splat(scalar, count) for scalar in scalars])


def _rows(code: Emitter, start: Value, step: Value, n_rows: Value, size: int) -> Any:
    """Yield the number and pointer of each of `size` rows, guarding the code emitted for it."""
    for i in range(size):
        with code.builder.if_then(code.builder.icmp_signed("<", intp_t(i), n_rows), likely=True):
            yield i, code.builder.gep(start, [code.builder.mul(intp_t(i), step)])


def store_rows(start: Pointer, step: int, n_rows: int, count: int, tile: Tile) -> None:
    """Store the first `count` lanes of the first `n_rows` vectors, `step` apart."""
    for i, vector in enumerate(tile[:n_rows]):
        store_first(start + i * step, count, vector)


@lowers(store_rows, PointerType, Integer, Integer, Integer, UniTuple)
def _store_rows(
    code: Emitter, start: Value, step: Value, n_rows: Value, count: Value, tile: Value
) -> None:
    vectors = code.unpack(tile)
    whole = code.builder.icmp_signed(">=", count, intp_t(vectors[0].type.count))
    with code.builder.if_else(whole) as (if_whole, if_partial):
        with if_whole:
            for i, p in _rows(code, start, step, n_rows, len(vectors)):
                code.store(p, vectors[i])
        with if_partial:
            for i, p in _rows(code, start, step, n_rows, len(vectors)):
                code.store_first(p, count, vectors[i])


def transposed(tile: Tile) -> Tile:
    """Exchange vectors and lanes in a square tile."""
    return tuple(np.array(tile).T)


def _interleavings(count: int, distance: int) -> tuple[list[int], list[int]]:
    """Shuffles of two vectors that swap the off-diagonal blocks of `distance` lanes."""
    low = [lane + count - distance if lane & distance else lane for lane in range(count)]
    return low, [pick + distance for pick in low]


@lowers(transposed, UniTuple, returns=first)
def _transposed(code: Emitter, tile: Value) -> Value:
    vectors = code.unpack(tile)
    count = len(vectors)
    for distance in (1 << level for level in range(count.bit_length() - 1)):
        for i in (i for i in range(count) if not i & distance):
            pair = vectors[i], vectors[i + distance]
            vectors[i], vectors[i + distance] = (
                code.shuffle(*pair, picks) for picks in _interleavings(count, distance)
            )
    return code.pack(vectors)


def zero_tile(left: Pointers, right: Pointers) -> Tile:
    """An accumulator for each pair of pointers, with `right` running fastest."""
    return (splat(left[0], 0),) * (len(left) * len(right))


@lowers(
    zero_tile,
    *(UniTuple, UniTuple),
    returns=lambda left, right: UniTuple(vector_like(left), left.count * right.count),
)
def _zero_tile(code: Emitter, left: Value, right: Value) -> Value:
    return code.llvm(code.result)(None)


def add_products(tile: Tile, left: Tile, right: Tile) -> Tile:
    """Add the product of each pair of vectors to its accumulator."""
    pairs = itertools.product(left, right)
    return tuple(total + a * b for total, (a, b) in zip(tile, pairs, strict=True))


@lowers(add_products, UniTuple, UniTuple, UniTuple, returns=first)
def _add_products(code: Emitter, tile: Value, left: Value, right: Value) -> Value:
    pairs = zip(
        itertools.product(code.unpack(left), code.unpack(right)), code.unpack(tile), strict=True
    )
    return code.pack([code.math("fmuladd", a, b, total) for (a, b), total in pairs])


def add_rows(start: Pointer, step: int, n_rows: int, width: int, tile: Tile) -> None:
    """Add a tile of `width` vectors per row, a constant, to the first `n_rows` rows in memory."""
    for cell, vector in enumerate(tile[: n_rows * width]):
        p = start + (cell // width * step + cell % width * len(vector))
        store(p, load(p) + vector)


@lowers(add_rows, PointerType, Integer, Integer, IntegerLiteral, UniTuple)
def _add_rows(
    code: Emitter, start: Value, step: Value, n_rows: Value, _: Value, tile: Value
) -> None:
    vectors, width = code.unpack(tile), code.types[3].literal_value
    for i, row in _rows(code, start, step, n_rows, len(vectors) // width):
        for j, vector in enumerate(vectors[i * width : (i + 1) * width]):
            p = code.builder.gep(row, [intp_t(j * vector.type.count)])
            code.store(p, code.builder.fadd(code.load(p, vector.type), vector))


def store_lane_sums(start: Pointer, step: int, n_rows: int, width: int, tile: Tile) -> None:
    """Store the sum of each vector's lanes, in `n_rows` rows of `width`: a constant, 2 or 4."""
    for cell, vector in enumerate(tile[: n_rows * width]):
        start[cell // width * step + cell % width] = vector.sum()


@lowers(store_lane_sums, PointerType, Integer, Integer, IntegerLiteral, UniTuple)
def _store_lane_sums(
    code: Emitter, start: Value, step: Value, n_rows: Value, _: Value, tile: Value
) -> None:
    vectors, width = code.unpack(tile), code.types[3].literal_value

    def add_shuffles(a: Value, b: Value, picks: tuple[Any, Any]) -> Value:
        return code.builder.fadd(code.shuffle(a, b, picks[0]), code.shuffle(a, b, picks[1]))

    for i, row in _rows(code, start, step, n_rows, len(vectors) // width):
        # Merge pairs until one vector holds partial sum `lane % width` in each lane, then fold it.
        sums, distance = vectors[i * width : (i + 1) * width], 1
        while len(sums) > 1:
            picks = _interleavings(sums[0].type.count, distance)
            sums = [add_shuffles(a, b, picks) for a, b in zip(sums[::2], sums[1::2], strict=True)]
            distance *= 2
        total = sums[0]
        while (count := total.type.count) > width:
            total = add_shuffles(total, total, (range(count // 2), range(count // 2, count)))
        code.store(row, total)
