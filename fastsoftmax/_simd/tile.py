"""Square tiles of single registers, for transposes."""

from typing import Any, TypeAlias

import numpy as np
from llvmlite.ir import Value
from numba.types import Integer, UniTuple
from numpy.typing import NDArray

from .._runtime.numba_internals import cgutils
from .lowering import Emitter, PointerType, RegisterType, first, lane_count, lowers
from .pointer import Pointer, register_lanes
from .target import REGISTER_BYTES

Tile: TypeAlias = tuple[NDArray, ...]


def guarded_rows(code: Emitter, start: Value, step: Value, n_rows: Value, size: int) -> Any:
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
    square = np.zeros((register_lanes(start),) * 2, start.dtype)
    for i in range(n_rows):
        square[i, :count] = (start + i * step).window(count)
    return tuple(square)


@lowers(
    load_square,
    *(PointerType, Integer, Integer, Integer),
    returns=lambda p, *_: UniTuple(RegisterType(p.dtype), lane_count(p.dtype, REGISTER_BYTES)),
)
def _load_square(code: Emitter, start: Value, step: Value, n_rows: Value, count: Value) -> Value:
    zero = code.llvm(code.result.dtype)(None)
    slots = [cgutils.alloca_once_value(code.builder, zero) for _ in range(code.result.count)]
    for i, p in guarded_rows(code, start, step, n_rows, len(slots)):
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
            for i, p in guarded_rows(code, start, step, n_rows, len(vectors)):
                code.store(p, vectors[i])
        with if_partial:
            for i, p in guarded_rows(code, start, step, n_rows, len(vectors)):
                code.store_first(p, count, vectors[i])


def transposed(tile: Tile) -> Tile:
    """Exchange vectors and lanes in a square tile."""
    return tuple(np.array(tile).T)


def interleavings(count: int, distance: int) -> tuple[list[int], list[int]]:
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
                code.shuffle(*pair, picks) for picks in interleavings(count, distance)
            )
    return code.pack(vectors)
