"""The register tiles of matrix products, all from one template.

A tile is `height x width` registers of sums. Each step of its loop loads `width` registers from
the right operand and one for each row of the left, and adds all their products. Tiles differ only
in how they load and store. Each holds a loop for several shapes, and runs the smallest that fits.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np
from llvmlite import ir
from llvmlite.ir import Value
from numba.types import BaseTuple, Boolean, Integer, Number
from numpy.typing import NDArray

from .._runtime.numba_internals import cgutils
from .lowering import Emitter, PointerType, lane_count, lowers
from .pointer import Pointer
from .target import CACHE_LINE, REGISTER_BYTES, REGISTERS
from .tile import guarded_rows, interleavings

Rows: TypeAlias = tuple[Pointer, int]  # contiguous rows: the first, and the elements between rows

# The sums, one row of the right operand and one left entry fill the registers. Twelve or more sums
# also hide the latency of a multiply-add on two ports.
TILE_ROWS = 6
TILE_COLUMNS = 4 if REGISTERS == 32 else 2
TILE_BYTES = TILE_COLUMNS * REGISTER_BYTES  # of each row
HEIGHTS = 2, 4, 5, TILE_ROWS  # any other height repeats its last row
# So few rows have too few sums for that, and have the registers for a tile that is twice as wide.
FLAT_HEIGHTS = 2, 3
DOT_LINES = 2  # that each step of dot products prefetches
GATHER_COLUMNS = 6  # registers

intp = cgutils.intp_t
Load = Callable[[], Value]
Loads = Callable[[Value], tuple[list[Load], list[Load]]]


def window(rows: Rows, n_rows: int, n_columns: int, step: int = 1) -> NDArray:
    """For the uncompiled primitives."""
    first = rows[0].window(1)
    strides = rows[1] * first.itemsize, step * first.itemsize
    return np.lib.stride_tricks.as_strided(first, (n_rows, n_columns), strides)


class Tile:
    """The template. The call's first argument says where the result goes, and in which dtype."""

    def __init__(self, code: Emitter) -> None:
        out = code.types[0]
        dtype = (out if isinstance(out, PointerType) else out[0]).dtype
        self.code, self.build, self.lanes = code, code.builder, lane_count(dtype, REGISTER_BYTES)
        self.zero = ir.VectorType(code.llvm(dtype), self.lanes)(None)

    def cases(self, size: Value, limits: list[int] | tuple[int, ...]) -> Iterator[int]:
        """Yield each limit, with the builder in the code for sizes up to it."""
        build, end = self.build, self.build.append_basic_block()
        for limit in limits[:-1]:
            with build.if_then(build.icmp_signed("<=", size, intp(limit))):
                yield limit
                build.branch(end)
        yield limits[-1]
        build.branch(end)
        build.position_at_end(end)

    def at(self, start: Value, offset: Value | int) -> Value:
        return self.build.gep(start, [intp(offset) if isinstance(offset, int) else offset])

    def rows(self, rows: list[Value], n_rows: Value, height: int) -> list[Value]:
        """Those beyond `n_rows` repeat the last."""
        starts, step = rows[:1], rows[1]
        for i in range(1, height):
            exists = self.build.icmp_signed("<", intp(i), n_rows)
            starts.append(self.at(starts[-1], self.build.select(exists, step, intp(0))))
        return starts

    def load(self, start: Value, count: Value | None = None) -> Value:
        if count is None:
            return self.code.load(start, self.zero.type)
        return self.code.load_first(start, count, self.zero)

    def counts(self, n_columns: Value, span: int) -> list[Value | None]:
        """For each register of a row, how many lanes it has, or None if surely all."""
        whole, is_ragged = divmod(span, self.lanes)
        tail = [self.build.sub(n_columns, intp(whole * self.lanes))] if is_ragged else []
        return [*[None] * whole, *tail]

    def load_row(self, start: Value, counts: list[Value | None]) -> list[Load]:
        return [partial(self.load, self.at(start, j * self.lanes), n) for j, n in enumerate(counts)]

    def splat(self, start: Value) -> Load:
        return lambda: self.code.splat(self.build.load(start, align=1), self.lanes)

    def table_row(self, table: Value, place: Value, ahead: Value, width: int) -> Value:
        """The one that `place` points to. It prefetches the one that is `ahead` of that."""
        soon = self.at(table, self.build.load(self.at(place, ahead)))
        for offset in range(0, width * REGISTER_BYTES, CACHE_LINE):
            self.code.prefetch(cgutils.pointer_add(self.build, soon, offset), cache_level=1)
        return self.at(table, self.build.load(place))

    def add_products(self, sums: list[Value], left: list[Load], right: list[Load]) -> list[Value]:
        """The shorter side stays in registers. Each of the other is loaded just before it is used,
        or the sums would spill.
        """
        table = np.array(sums, object).reshape(len(left), len(right))
        streamed, held, view = (
            (left, right, table) if len(left) >= len(right) else (right, left, table.T)
        )
        registers = [load() for load in held]
        for load, line in zip(streamed, view, strict=True):
            value = load()
            line[:] = [
                self.code.math("fmuladd", value, *pair)
                for pair in zip(registers, line, strict=True)
            ]
        return list(table.flat)

    def loop(self, sums: list[Value], n_steps: Value, operands: Loads) -> list[Value]:
        build = self.build
        slots = [cgutils.alloca_once(build, total.type) for total in sums]
        for total, slot in zip(sums, slots, strict=True):
            build.store(total, slot)
        with cgutils.for_range(build, n_steps) as step:
            sums = self.add_products([build.load(slot) for slot in slots], *operands(step.index))
            for total, slot in zip(sums, slots, strict=True):
                build.store(total, slot)
        return [build.load(slot) for slot in slots]

    def stream(self, ahead: list[Value], step: Value, n_lines: int) -> None:
        build, (address, pace, gap) = self.build, ahead
        address = build.add(address, build.mul(step, pace))
        for _ in range(n_lines):
            self.code.prefetch(self.code.to_pointer(address, cgutils.voidptr_t), cache_level=2)
            address = build.add(address, gap)


def broadcast_tile(
    out: Rows, adds: bool, a: Rows, a_step: int, b: Rows, shape: tuple, ahead: tuple
) -> None:
    """`out (+)= a @ b`, for a `shape` (rows, columns, length) whose result fits one tile, or
    has the columns of exactly two and at most the rows of `FLAT_HEIGHTS`.

    The entries of a row of `a` are `a_step` apart. No memory outside the operands is touched.
    `ahead` is an address to prefetch, the bytes by which each step moves it on, and the bytes
    between the lines that one step asks for.
    """
    n_rows, n_columns, length = shape
    result = window(out, n_rows, n_columns)
    product = window(a, n_rows, length, a_step) @ window(b, length, n_columns)
    result[:] = result + product if adds else product


@lowers(broadcast_tile, BaseTuple, Boolean, BaseTuple, Integer, BaseTuple, BaseTuple, BaseTuple)
def _broadcast_tile(code: Emitter, *args: Value) -> None:
    tile = Tile(code)
    build = code.builder
    adds = args[1]
    a_step = args[3]
    ahead = code.unpack(args[6])
    out, a, b, (n_rows, n_columns, length) = (code.unpack(args[i]) for i in (0, 2, 4, 5))

    def emit(height: int, span: int) -> None:
        counts, left = tile.counts(n_columns, span), tile.rows(a, n_rows, height)

        def operands(step: Value) -> tuple[list[Load], list[Load]]:
            tile.stream(
                ahead, step, -(-max(len(counts), TILE_COLUMNS) * REGISTER_BYTES // (2 * CACHE_LINE))
            )
            offset = build.mul(step, a_step)
            right = tile.load_row(tile.at(b[0], build.mul(step, b[1])), counts)
            return [tile.splat(tile.at(row, offset)) for row in left], right

        sums = tile.loop([tile.zero] * (height * len(counts)), length, operands)
        with build.if_else(adds) as branches:
            for branch, is_adding in zip(branches, (True, False), strict=True):
                with branch:
                    for i, row in guarded_rows(code, out[0], out[1], n_rows, height):
                        for j, count in enumerate(counts):
                            store(
                                tile.at(row, j * tile.lanes),
                                sums[i * len(counts) + j],
                                count,
                                is_adding,
                            )

    def store(start: Value, total: Value, count: Value | None, is_adding: bool) -> None:
        total = build.fadd(tile.load(start, count), total) if is_adding else total
        if count is None:
            code.store(start, total)
        else:
            code.store_first(start, count, total)

    # A span short of the whole tile has its last register masked.
    ragged = [width * tile.lanes for width in range(1, TILE_COLUMNS)]
    whole = TILE_COLUMNS * tile.lanes
    for most in tile.cases(n_columns, [whole, 2 * whole]):
        for height in tile.cases(n_rows, HEIGHTS if most == whole else FLAT_HEIGHTS):
            for span in tile.cases(
                n_columns, [*ragged, whole - 1, whole] if most == whole else [most]
            ):
                emit(height, span - (span in ragged))


def dot_tile(out: Rows, adds: bool, a: Rows, b: Rows, shape: tuple, ahead: tuple) -> None:
    """`out (+)= a @ b.T`, for up to `TILE_ROWS` rows of `a`, one tile after another along `b`.

    It needs no packing, but has to add up each sum's lanes. It writes all the columns of its last
    tile. `ahead` is as above, and ends with the bytes by which each row of `b` moves it on.
    """
    n_rows, n_columns, length = shape
    result = window(out, n_rows, n_columns)
    product = (window(a, n_rows, length)[:, None] * window(b, n_columns, length)).sum(axis=2)
    result[:] = result + product if adds else product


@lowers(dot_tile, BaseTuple, Boolean, BaseTuple, BaseTuple, BaseTuple, BaseTuple)
def _dot_tile(code: Emitter, *args: Value) -> None:
    tile, build, adds = Tile(code), code.builder, args[1]
    out, a, b, (n_rows, n_columns, length), ahead = (code.unpack(args[i]) for i in (0, 2, 3, 4, 5))
    n_steps, tail = build.udiv(length, intp(tile.lanes)), build.urem(length, intp(tile.lanes))
    n_masked_steps = build.zext(build.icmp_signed("!=", tail, intp(0)), intp)

    def emit(left: list[Value], first: Value, width: int) -> None:
        start = tile.at(b[0], build.mul(first, b[1]))
        right = tile.rows([start, b[1]], build.sub(n_columns, first), width)
        soon = [build.add(ahead[0], build.mul(first, ahead[3])), *ahead[1:3]]

        def operands(step: Value, count: Value | None = None) -> tuple[list[Load], list[Load]]:
            tile.stream(soon, step, DOT_LINES)
            offset = build.mul(step, intp(tile.lanes))
            loads: list[list[Load]] = [
                [partial(tile.load, tile.at(p, offset), count) for p in ps] for ps in (left, right)
            ]
            return loads[0], loads[1]

        # The ragged end goes first, while its mask can have a register that a sum will need.
        sums = [tile.zero] * (len(left) * width)
        sums = tile.loop(sums, n_masked_steps, lambda _: operands(n_steps, tail))
        sums = tile.loop(sums, n_steps, operands)
        for i, row in guarded_rows(code, tile.at(out[0], first), out[1], n_rows, len(left)):
            for j, total in enumerate(_lane_sums(code, sums[i * width :][:width])):
                place = tile.at(row, j * total.type.count)
                earlier = build.select(adds, code.load(place, total.type), total.type(None))
                code.store(place, build.fadd(earlier, total))

    for height in tile.cases(n_rows, sorted({*FLAT_HEIGHTS, *HEIGHTS})):
        left, width = tile.rows(a, n_rows, height), TILE_COLUMNS * (1 + (height in FLAT_HEIGHTS))
        with cgutils.for_range_slice(build, intp(0), n_columns, intp(width)) as (first, _):
            emit(left, first, width)


def _lane_sums(code: Emitter, sums: list[Value]) -> Iterator[Value]:
    """The sum of each register's lanes, side by side in as few vectors as will hold them.

    Neighbours are added first, so a sum has the same bits among any number of them.
    """
    width, count = len(sums), sums[0].type.count
    for distance in (1 << level for level in range(count.bit_length() - 1)):
        picks = interleavings(count, distance)
        pairs = zip(sums[::2], sums[1::2] or sums, strict=True)  # The last one pairs with itself.
        # The fence keeps LLVM from using x86's horizontal addition, which is slower.
        halves = [[code.shuffle(*pair, pick) for pick in picks] for pair in pairs]
        sums = [code.builder.fadd(low, code.math("arithmetic.fence", high)) for low, high in halves]
    for total in sums:
        yield code.shuffle(total, total, range(min(width, count)))


def gather_tile(
    out: Pointer, values: Pointer, places: Pointer, table: Pointer, shape: tuple, ahead: int
) -> None:
    """`out += sum_m values[m] * table[places[m]:]`, for a `shape` (columns, entries).

    `out` is padded to whole registers, of which there are at most `GATHER_COLUMNS`. Each step
    prefetches the row of the entry that is `ahead` of it, whose place must be readable.
    """
    n_columns, length = shape
    for m in range(length):
        out.window(n_columns)[:] += values[m] * (table + places[m]).window(n_columns)


@lowers(gather_tile, *[PointerType] * 4, BaseTuple, Integer)
def _gather_tile(code: Emitter, *args: Value) -> None:
    tile, (out, values, places, table, shape, ahead) = Tile(code), args
    n_columns, length = code.unpack(shape)

    def emit(width: int) -> None:
        counts = tile.counts(n_columns, width * tile.lanes - 1)

        def operands(step: Value) -> tuple[list[Load], list[Load]]:
            row = tile.table_row(table, tile.at(places, step), ahead, width)
            return [tile.splat(tile.at(values, step))], tile.load_row(row, counts)

        sums = [load() for load in tile.load_row(out, [None] * width)]
        for j, total in enumerate(tile.loop(sums, length, operands)):
            code.store(tile.at(out, j * tile.lanes), total)

    for span in tile.cases(n_columns, [tile.lanes * (1 + j) for j in range(GATHER_COLUMNS)]):
        emit(span // tile.lanes)


def scatter_tile(
    table: Pointer, values: Pointer, places: Pointer, x: Pointer, shape: tuple, ahead: int
) -> None:
    """`table[places[m]:] += values[m] * x`, the transpose of `gather_tile` with the same limits.

    Rows of the table are padded to whole registers too, since masked stores would stall.
    """
    n_columns, length = shape
    for m in range(length):
        (table + places[m]).window(n_columns)[:] += values[m] * x.window(n_columns)


@lowers(scatter_tile, *[PointerType] * 4, BaseTuple, Integer)
def _scatter_tile(code: Emitter, *args: Value) -> None:
    tile, build, (table, values, places, x, shape, ahead) = Tile(code), code.builder, args
    n_columns, length = code.unpack(shape)
    for span in tile.cases(n_columns, [tile.lanes * (1 + j) for j in range(GATHER_COLUMNS)]):
        counts = tile.counts(n_columns, span)
        right = [load() for load in tile.load_row(x, counts)]
        with cgutils.for_range(build, length) as step:
            row = tile.table_row(table, tile.at(places, step.index), ahead, len(counts))
            value, sums = tile.splat(tile.at(values, step.index))(), tile.load_row(row, counts)
            for j, load in enumerate(sums):
                total = code.math("fmuladd", value, right[j], load())
                code.store(tile.at(row, j * tile.lanes), total)


def add_registers(out: Pointer, factor: float, x: Pointer, length: int) -> None:
    """`out += factor * x`, for a `length` of whole registers. Masked stores would stall."""
    out.window(length)[:] += out.dtype.type(factor) * x.window(length)


@lowers(add_registers, PointerType, Number, PointerType, Integer)
def _add_registers(code: Emitter, out: Value, factor: Value, x: Value, length: Value) -> None:
    tile, build = Tile(code), code.builder
    factor = code.context.cast(build, factor, code.types[1], code.types[0].dtype)
    factors = code.splat(factor, tile.lanes)
    with cgutils.for_range_slice(build, intp(0), length, intp(tile.lanes)) as (j, _):
        terms = tile.load(tile.at(x, j)), tile.load(tile.at(out, j))
        code.store(tile.at(out, j), code.math("fmuladd", factors, *terms))
