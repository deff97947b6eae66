"""The general kernels of the array functions: any axes, strides, dtype, mask, offset and weights.

A panel's chunks stream past to find its rows' statistics, and again to write their results. Long
rows are cut into *parts*, for threads or by Dask. Then one launch saves the statistics of each
part, they are merged, and another launch finishes the rows.
"""

from collections.abc import Callable
from math import inf, nan
from typing import NamedTuple

from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._runtime.threads import Threaded, share_of
from ..._simd.convert import SIZE_BITS
from ..._simd.elementary import exp
from ..._simd.pointer import Pointer, lanes, stack
from ..._simd.strip import along
from ..._simd.summation import add_compensated
from ..._simd.vector import Vector, load, maximum, splat, store, where
from ..block_sizes import PANEL_LANES
from ..formulas import passes
from ..formulas.softmax import Statistic, excess_over_top, find_max, scale, shift, signed_log_sum
from ..memory.blocks import (
    Matrix,
    Rows,
    aligned,
    direct_rows,
    fetch,
    flipped,
    is_direct,
    read_block,
    write_block,
)
from ..memory.panels import (
    ADDRESS,
    Panels,
    bind,
    block_of,
    block_shape,
    buffer,
    count_rows,
)
from ..variants import variant
from .block import Block, for_strip, keep_for_strip, strip_at, strip_starts

# The operands. SECOND is `b`, or a backward function's `grad`. PER_ROW is a second result:
# logsumexp's sign, or softmax's logsumexp. STATISTICS has the shape (1 + parts, 3, rows): those of
# the whole rows, and then those of each part.
X, SECOND, MASK, OFFSET, OUT, PER_ROW, STATISTICS = range(7)
N_BUFFERS = OUT + 1
# A panel's state is lines of one number for each row: its statistic, what rounding has added to
# the two sums, and the maximum of the part in hand.
TOP, PEAK, REST, PEAK_EXCESS, REST_EXCESS, OWN_TOP, STATE_SIZE = range(
    0, 7 * PANEL_LANES, PANEL_LANES
)


class Call(NamedTuple):
    table: NDArray
    panels: Panels
    inverse_temperature: float
    nothing: float
    weighted: bool  # SECOND holds weights
    scratch: Pointer
    state: Pointer


@routine
def apply_mask(block: Rows, mask: Rows, height: int, width: int, fill: float, out: Rows) -> Rows:
    for i in range(height):
        x, shown = along(block[0] + i * block[1], width, 0), along(mask[0] + i * mask[1], width, 0)
        result = along(out[0] + i * out[1], width, 0)
        for j in range(len(x)):
            result[j] = where(shown[j] == 0.0, fill, x[j])
    return out


@routine
def read(call: Call, operand: int, panel: int, chunk: int) -> Rows:
    height, width = block_shape(call.panels, panel, chunk)
    block = block_of(call.table, call.panels, operand, panel, chunk)
    return fetch(block, height, width, buffer(call.panels, call.scratch, operand))


@routine
def add_offset(call: Call, panel: int, chunk: int, block: Rows) -> Rows:
    """An offset that is the same in every lane is read once for each line of the block."""
    table, panels, _, _, _, scratch, _ = call
    (height, width), out = block_shape(panels, panel, chunk), buffer(panels, scratch, X)
    source, spare = block_of(table, panels, OFFSET, panel, chunk), buffer(panels, scratch, OFFSET)
    varies = source.column_stride != 0
    start, step = (
        fetch(source, height, width, spare) if varies else fetch(flipped(source), 1, height, spare)
    )
    for i in range(height):
        x, result = along(block[0] + i * block[1], width, 0), along(out[0] + i * out[1], width, 0)
        offset, constant = along(start + i * step, width, 0), splat(x, 0.0 if varies else start[i])
        for j in range(len(x)):
            result[j] = x[j] + (offset[j] if varies else constant)
    return out


@routine
def read_chunk(call: Call, panel: int, chunk: int) -> tuple[Rows, Rows, Rows]:
    """The blocks of X + OFFSET, SECOND and MASK, with entries that take no part made harmless."""
    table, panels, _, nothing, weighted, scratch, _ = call
    height, width = block_shape(panels, panel, chunk)
    x = second = mask = read(call, X, panel, chunk)
    if table[OFFSET, ADDRESS]:
        x = add_offset(call, panel, chunk, x)
    if table[MASK, ADDRESS]:
        mask = read(call, MASK, panel, chunk)
        x = apply_mask(x, mask, height, width, nothing, buffer(panels, scratch, X))
    if table[SECOND, ADDRESS]:
        second = read(call, SECOND, panel, chunk)
        if table[MASK, ADDRESS]:
            second = apply_mask(second, mask, height, width, 0.0, buffer(panels, scratch, SECOND))
        if weighted:  # an entry of zero weight must not set the shift
            x = apply_mask(x, second, height, width, nothing, buffer(panels, scratch, X))
    return x, second, mask


@inline
def as_block(call: Call, panel: int, chunk: int, x: Rows, second: Rows, out: Rows) -> Block:
    """`out` is in the place of the residuals."""
    (height, width), is_along = block_shape(call.panels, panel, chunk), call.panels.along
    n_rows, n_entries = (height, width) if is_along else (width, height)
    return Block(n_rows, n_entries, is_along, x, second, False, out, out)


@inline
def strips_at(block: Block, i: int, nothing: float) -> passes.Strips:
    return (
        strip_at(block, block.logits, i, nothing),
        strip_at(block, block.second_logits, i, 0.0),
        strip_at(block, block.residuals, i, 0.0),
    )


@inline
def recall(block: Block, state: Pointer, i: int) -> Statistic:
    top, peak, rest = state + TOP, state + PEAK, state + REST
    return for_strip(block, top, i), for_strip(block, peak, i), for_strip(block, rest, i)


@inline
def accumulate(block: Block, totals: Pointer, i: int, term: Vector) -> None:
    """Add to a strip's PEAK or REST."""
    excesses = totals + (PEAK_EXCESS - PEAK)
    total, excess = for_strip(block, totals, i), for_strip(block, excesses, i)
    total, excess = add_compensated(total, excess, term)
    keep_for_strip(block, totals, i, total)
    keep_for_strip(block, excesses, i, excess)


@routine
def find_tops(block: Block, tops: Pointer) -> None:
    for i in strip_starts(block):
        top = find_max(strip_at(block, block.logits, i, -inf))
        keep_for_strip(block, tops, i, maximum(for_strip(block, tops, i), top))


@inline
def add_sums(call: Call, block: Block, sums: Callable) -> None:
    for_log = call.table[PER_ROW, ADDRESS] != 0
    for i in strip_starts(block):
        strips, top = strips_at(block, i, call.nothing), for_strip(block, call.state + TOP, i)
        peak, rest = sums(strips, top, call.inverse_temperature, for_log)
        accumulate(block, call.state + PEAK, i, peak)
        accumulate(block, call.state + REST, i, rest)


@inline
def write_chunk(call: Call, panel: int, chunk: int, store: Callable, masked: float) -> None:
    table, panels, inverse_temperature, nothing, _, scratch, state = call
    height, width = block_shape(panels, panel, chunk)
    xs, seconds, masks = read_chunk(call, panel, chunk)
    target = block_of(table, panels, OUT, panel, chunk)
    direct = is_direct(target, state)
    outs = direct_rows(target, state) if direct else buffer(panels, scratch, OUT)
    block = as_block(call, panel, chunk, xs, seconds, outs)
    for i in strip_starts(block):
        store(strips_at(block, i, nothing), recall(block, state, i), inverse_temperature)
    if table[MASK, ADDRESS]:
        apply_mask(outs, masks, height, width, masked, outs)
    if not direct:
        write_block(target, height, width, outs)


@inline
def scale_chunk(call: Call, panel: int, chunk: int, own_tops: Pointer) -> None:
    """Finish a softmax whose exponentials were kept, shifted by their own part's maxima."""
    outs = read(call, OUT, panel, chunk)
    block = as_block(call, panel, chunk, outs, outs, outs)
    for i in strip_starts(block):
        top, peak, rest = recall(block, call.state, i)
        weight = exp(shift(for_strip(block, own_tops, i), top, call.inverse_temperature))
        scale(strip_at(block, outs, i, 0.0), weight / (1.0 + excess_over_top(top, peak, rest)))
    if call.table[MASK, ADDRESS]:
        height, width = block_shape(call.panels, panel, chunk)
        apply_mask(outs, read(call, MASK, panel, chunk), height, width, 0.0, outs)


@routine
def per_row(call: Call, operand: int, panel: int, line: int) -> Matrix:
    """The panel's share of an operand that has lines of one number for each row, from `line` on."""
    block = block_of(call.table, call.panels, operand, panel, 0)
    address, kind, _, stride = flipped(block) if call.panels.along else block
    line_bytes = call.panels.all_rows * (kind & SIZE_BITS)
    return Matrix(address + line * line_bytes, kind, line_bytes, stride)


@routine
def write_logsumexp(call: Call, panel: int, operand: int, wants_sign: bool) -> None:
    state, n_rows = call.state, count_rows(call.panels, panel)
    results, signs = state + PEAK_EXCESS, state + REST_EXCESS  # whose work is done
    tops, peaks = along(state + TOP, n_rows, 0.0), along(state + PEAK, n_rows, 1.0)
    for j in range(len(tops)):
        row, top = j * lanes(state), tops[j] * call.inverse_temperature
        result, sign = signed_log_sum(top, peaks[j], load(state + REST + row))
        store(results + row, result if wants_sign else where(sign < 0.0, nan, result))
        store(signs + row, sign)
    write_block(per_row(call, operand, panel, 0), 1, n_rows, (results, PANEL_LANES))
    if wants_sign:
        write_block(per_row(call, PER_ROW, panel, 0), 1, n_rows, (signs, PANEL_LANES))


@inline
def forget(state: Pointer, n_rows: int) -> None:
    for row in range(0, n_rows, lanes(state)):
        for line in range(TOP, STATE_SIZE, PANEL_LANES):
            store(state + line + row, splat(state, -inf if line == TOP else 0.0))


def _loop(how: passes.Passes) -> Callable[..., None]:
    name, sums, store, masked, nothing, shifts, keeps = how
    reduces, weighted = store is None and not keeps, how is passes.WEIGHTED_LOGSUMEXP

    @inline
    @variant(name)
    def measure(call: Call, panel: int, first: int, stop: int) -> None:
        xs, seconds, _ = read_chunk(call, panel, first)
        if shifts:
            for chunk in range(first, stop):
                if chunk > first:
                    xs, seconds, _ = read_chunk(call, panel, chunk)
                find_tops(as_block(call, panel, chunk, xs, xs, xs), call.state + TOP)
        for chunk in range(first, stop):
            if stop - first > 1 and (shifts or chunk > first):  # Otherwise it is still in hand.
                xs, seconds, _ = read_chunk(call, panel, chunk)
            outs = read(call, OUT, panel, chunk) if keeps else xs
            add_sums(call, as_block(call, panel, chunk, xs, seconds, outs), sums)

    @routine
    @variant(name)
    def take_parts(
        table: NDArray,
        panels: Panels,
        pieces: tuple[int, int],
        n_parts: int,
        measures: bool,
        finishes: bool,
        inverse_temperature: float,
        scratch: Pointer,
    ) -> None:
        """Take that range of all the panels' parts.

        Unless it `measures` the statistics it reads them, and unless it `finishes` it saves them.
        """
        state, has_per_row = stack(scratch, STATE_SIZE), table[PER_ROW, ADDRESS] != 0
        call = Call(table, panels, inverse_temperature, nothing, weighted, scratch, state)
        for piece in range(pieces[0], pieces[1]):
            panel, part = divmod(piece, n_parts)
            first_chunk, stop_chunk = share_of(panels.n_chunks, part, n_parts)
            n_rows, own_line = count_rows(panels, panel), 3 * (1 + part)
            forget(state, n_rows)
            if measures:
                measure(call, panel, first_chunk, stop_chunk)
            else:
                read_block(per_row(call, STATISTICS, panel, 0), 3, n_rows, (state, PANEL_LANES))

            if not finishes:
                saved = per_row(call, STATISTICS, panel, own_line)
                write_block(saved, 3, n_rows, (state, PANEL_LANES))
            elif reduces:
                write_logsumexp(call, panel, OUT, has_per_row)
            elif keeps:
                own_tops = state + (TOP if measures else OWN_TOP)
                if not measures:
                    saved = per_row(call, STATISTICS, panel, own_line)
                    read_block(saved, 1, n_rows, (own_tops, PANEL_LANES))
                for chunk in range(first_chunk, stop_chunk):
                    scale_chunk(call, panel, chunk, own_tops)
            else:
                for chunk in range(first_chunk, stop_chunk):
                    write_chunk(call, panel, chunk, store, masked)  # type: ignore[arg-type]
            if not reduces and has_per_row and finishes and part == 0:
                write_logsumexp(call, panel, PER_ROW, False)

    return take_parts


def _stream(name: str, take_parts: Callable[..., None]) -> Threaded:
    @Threaded
    @variant(name)
    def stream(
        share: int,
        n_shares: int,
        table: NDArray,
        arrays: tuple,
        cuts: tuple,
        n_parts: int,
        measures: bool,
        finishes: bool,
        inverse_temperature: float,
        memory: NDArray,
    ) -> None:
        """`cuts` are the fields of `Panels`."""
        bind(table, arrays)
        panels, scratch = Panels(*cuts), aligned(memory, memory[share])
        pieces = share_of(panels.n_panels * n_parts, share, n_shares)
        take_parts(table, panels, pieces, n_parts, measures, finishes, inverse_temperature, scratch)

    return stream


LOOPS = {how: _loop(how) for how in passes.ALL}
STREAMS = {how: _stream(how.name, loop) for how, loop in LOOPS.items()}
