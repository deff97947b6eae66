"""Tuples of single registers: what matrix products and transposes are made of."""

import itertools
from typing import Any, TypeAlias

import numpy as np
from llvmlite.ir import Value
from numba.types import Integer, IntegerLiteral, Type, UniTuple
from numpy.typing import NDArray

from .._runtime.numba_internals import cgutils
from .lowering import Emitter, PointerType, RegisterType, dtype_of, first, lane_count, lowers
from .pointer import Pointer, register_lanes
from .target import REGISTER_BYTES

Tile: TypeAlias = tuple[NDArray, ...]
Pointers: TypeAlias = tuple[Pointer, ...]


def _vector_for_each(pointers: UniTuple, *_: Type) -> UniTuple:
    return UniTuple(RegisterType(dtype_of(pointers)), pointers.count)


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
        exists = build.icmp_signed("<", cgutils.intp_t(i), available)
        pointers.append(build.gep(pointers[-1], [build.select(exists, step, cgutils.intp_t(0))]))
    return code.pack(pointers)


def load_each(pointers: Pointers, offset: int) -> Tile:
    return load_first_of_each(pointers, offset, register_lanes(pointers[0]))


@lowers(load_each, UniTuple, Integer, returns=_vector_for_each)
def _load_each(code: Emitter, pointers: Value, offset: Value) -> Value:
    vector = code.llvm(code.result.dtype)
    return code.pack([code.load(p, vector) for p in _offset(code, pointers, offset)])


def load_first_of_each(pointers: Pointers, offset: int, count: int) -> Tile:
    """Registers of up to `count` elements, then zeros. Memory beyond them is not touched."""
    width = register_lanes(pointers[0])
    count = min(max(count, 0), width)
    padding = (0, width - count)
    return tuple(np.pad((p + offset).window(count), padding) for p in pointers)


@lowers(load_first_of_each, UniTuple, Integer, Integer, returns=_vector_for_each)
def _load_first_of_each(code: Emitter, pointers: Value, offset: Value, count: Value) -> Value:
    zero = code.llvm(code.result.dtype)(None)
    return code.pack([code.load_first(p, count, zero) for p in _offset(code, pointers, offset)])


def splat_each(pointers: Pointers, offset: int) -> Tile:
    return tuple(np.full(register_lanes(p), p[offset]) for p in pointers)


@lowers(splat_each, UniTuple, Integer, returns=_vector_for_each)
def _splat_each(code: Emitter, pointers: Value, offset: Value) -> Value:
    count = code.llvm(code.result.dtype).count
    scalars = [code.builder.load(p, align=1) for p in _offset(code, pointers, offset)]
    return code.pack([code.splat(scalar, count) for scalar in scalars])


def _rows(code: Emitter, start: Value, step: Value, n_rows: Value, size: int) -> Any:
    """Yield the number and pointer of each of `size` rows, guarding the code emitted for it."""
    build = code.builder
    end = build.append_basic_block()
    for i in range(size):
        row = build.append_basic_block()
        build.cbranch(build.icmp_signed("<", cgutils.intp_t(i), n_rows), row, end).set_weights(
            [99, 1]
        )
        build.position_at_end(row)
        yield i, start
        start = build.gep(start, [step])
    build.branch(end)
    build.position_at_end(end)


def load_square(start: Pointer, step: int, n_rows: int, count: int) -> Tile:
    """The first `count` elements of up to `n_rows` rows, `step` apart, in a square of zeros."""
    rows = range(register_lanes(start))
    return tuple(load_first_of_each((start,), i * step, count * (i < n_rows))[0] for i in rows)


@lowers(
    load_square,
    *(PointerType, Integer, Integer, Integer),
    returns=lambda p, *_: UniTuple(RegisterType(p.dtype), lane_count(p.dtype, REGISTER_BYTES)),
)
def _load_square(code: Emitter, start: Value, step: Value, n_rows: Value, count: Value) -> Value:
    zero = code.llvm(code.result.dtype)(None)
    slots = [cgutils.alloca_once_value(code.builder, zero) for _ in range(code.result.count)]
    for i, p in _rows(code, start, step, n_rows, len(slots)):
        code.builder.store(code.load_first(p, count, zero), slots[i])
    return code.pack([code.builder.load(slot) for slot in slots])


def store_rows(start: Pointer, step: int, n_rows: int, count: int, tile: Tile) -> None:
    """Store the first `count` lanes of the first `n_rows` vectors, `step` apart."""
    for i, vector in enumerate(tile[:n_rows]):
        (start + i * step).window(count)[:] = vector[:count]


@lowers(store_rows, PointerType, Integer, Integer, Integer, UniTuple)
def _store_rows(
    code: Emitter, start: Value, step: Value, n_rows: Value, count: Value, tile: Value
) -> None:
    vectors = code.unpack(tile)
    whole = code.builder.icmp_signed(">=", count, cgutils.intp_t(vectors[0].type.count))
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
    return (np.zeros(register_lanes(left[0]), left[0].dtype),) * (len(left) * len(right))


@lowers(
    zero_tile,
    *(UniTuple, UniTuple),
    returns=lambda left, right: UniTuple(RegisterType(dtype_of(left)), left.count * right.count),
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


def add_multiples(tile: Tile, factors: Pointers, offset: int, right: Tile) -> Tile:
    """`add_products` with `splat_each(factors, offset)` on the left.

    Each factor is loaded just before it is used. Loaded together, they would spill the tile.
    """
    return add_products(tile, splat_each(factors, offset), right)


@lowers(add_multiples, UniTuple, UniTuple, Integer, UniTuple, returns=first)
def _add_multiples(
    code: Emitter, tile: Value, factors: Value, offset: Value, right: Value
) -> Value:
    totals, vectors, results = iter(code.unpack(tile)), code.unpack(right), []
    for p in _offset(code, factors, offset):
        factor = code.splat(code.builder.load(p, align=1), vectors[0].type.count)
        results += [code.math("fmuladd", factor, vector, next(totals)) for vector in vectors]
    return code.pack(results)


def add_rows(start: Pointer, step: int, n_rows: int, width: int, tile: Tile) -> None:
    """Add a tile of `width` vectors per row, a constant, to the first `n_rows` rows in memory."""
    for cell, vector in enumerate(tile[: n_rows * width]):
        p = start + (cell // width * step + cell % width * len(vector))
        p.window(len(vector))[:] += vector


def put_rows(start: Pointer, step: int, n_rows: int, width: int, tile: Tile) -> None:
    """The same, in place of what they held."""
    for row in range(min(n_rows, len(tile) // width)):
        (start + row * step).window(width * len(tile[0]))[:] = 0
    add_rows(start, step, n_rows, width, tile)


def _cells(code: Emitter, start: Value, step: Value, n_rows: Value, _: Value, tile: Value) -> Any:
    """Yield each vector of a tile's first `n_rows` rows, and its place in memory."""
    vectors, width = code.unpack(tile), code.types[3].literal_value
    for i, row in _rows(code, start, step, n_rows, len(vectors) // width):
        for j, vector in enumerate(vectors[i * width : (i + 1) * width]):
            yield code.builder.gep(row, [cgutils.intp_t(j * vector.type.count)]), vector


@lowers(add_rows, PointerType, Integer, Integer, IntegerLiteral, UniTuple)
def _add_rows(code: Emitter, *args: Value) -> None:
    for p, vector in _cells(code, *args):
        code.store(p, code.builder.fadd(code.load(p, vector.type), vector))


@lowers(put_rows, PointerType, Integer, Integer, IntegerLiteral, UniTuple)
def _put_rows(code: Emitter, *args: Value) -> None:
    for p, vector in _cells(code, *args):
        code.store(p, vector)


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
        # Merge pairs until a vector holds partial sum `lane % width` in each lane, then fold it.
        # A register of fewer than `width` lanes is full of whole sums sooner, and several remain.
        sums, distance = vectors[i * width : (i + 1) * width], 1
        while len(sums) > 1 and distance < sums[0].type.count:
            picks = _interleavings(sums[0].type.count, distance)
            sums = [add_shuffles(a, b, picks) for a, b in zip(sums[::2], sums[1::2], strict=True)]
            distance *= 2
        for j, total in enumerate(sums):
            while (count := total.type.count) > width:
                total = add_shuffles(total, total, (range(count // 2), range(count // 2, count)))
            code.store(code.builder.gep(row, [cgutils.intp_t(j * count)]), total)
