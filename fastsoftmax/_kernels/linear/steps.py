"""The steps that dense and CSR rows have in common."""

from typing import Any

from numpy import float64, uint8

from ..._runtime.jit import inline, routine
from ..._simd.convert import write
from ..._simd.pointer import Pointer, pointer_at, stack
from ..._simd.strip import along
from ..._simd.target import CACHE_LINE
from ..._simd.vector import first_lane, splat, sum_lanes
from ..linalg.products import add_multiple, clear
from ..memory.blocks import Matrix, corner, entry, flipped, read_block, rows_from
from . import call as at
from .call import (
    block_logits,
    call_at,
    copy_of,
    either,
    operand,
    own_part,
    row_weight,
    rows_at,
    tallies,
)

CHUNK = 1024  # numbers on the stack


@routine
def prepare(address: int, start: int, count: int, like: Any) -> None:
    """Zero the sums, and convert each `coef` that cannot be used where it lies."""
    call = call_at(address)
    first, stop = own_part(call, call[at.ZEROED_BYTES] // CACHE_LINE)
    zeroed = pointer_at(uint8(0), call[at.MEMORY])
    for i in range(first * CACHE_LINE, stop * CACHE_LINE):
        zeroed[i] = 0
    for line, packed in (at.COEF, at.PACKED_COEF), (at.SECOND_COEF, at.PACKED_SECOND_COEF):
        if call[packed]:
            coef, n_rows, n_columns = operand(call, line), call[at.N_CLASSES], call[at.N_FEATURES]
            if call[at.IS_SPARSE]:
                coef, n_rows, n_columns = flipped(coef), n_columns, n_rows
            first, stop = own_part(call, n_rows)
            target = rows_from(rows_at(call, packed, like), first)
            read_block(corner(coef, first, 0), stop - first, n_columns, target)


@routine
def screen(address: int, start: int, count: int, like: Any) -> None:
    """Stop at a dense row that is not finite, before anything is written for it.

    Whatever is not finite in a row reaches all its logits, so one class tells whether to look.
    """
    call = call_at(address)
    (logits, step), own = block_logits(call, at.LOGITS, like), tallies(call, call[at.SHARE])
    first, poison = along(logits, count, 0.0), splat(like, 0.0)
    for i in range(count if call[at.ALONG] else len(first)):
        poison = poison + (splat(like, logits[i * step]) if call[at.ALONG] else first[i]) * 0.0
    for row in range(start, start + count * (first_lane(sum_lanes(poison)) != 0)):
        own[at.NOT_FINITE] = 1
        is_read = not call[at.BLANKS_UNUSED_ROWS] or row_weight(call, row) != 0
        for j in range(call[at.N_FEATURES] if is_read and not call[at.IS_SPARSE] else 0):
            if entry(operand(call, at.X), row, j, 0.0) * 0 != 0:
                own[at.BAD_ROW], call[at.HAS_FAILED] = row + 1, 1
                return


@routine
def add_class_sums(address: int, start: int, count: int, like: Any) -> None:
    call, first, stop = call_at(address), 0, call_at(address)[at.N_CLASSES]
    if call[at.NEST] != at.OWNS_ROWS:
        first, stop = own_part(call, stop)
    residuals, sums = (
        block_logits(call, at.LOGITS, like),
        rows_at(call, at.CLASS_SUMS, float64(0))[0],
    )
    if not call[at.ALONG]:
        for k in range(first, stop):
            row, total = along(rows_from(residuals, k)[0], count, 0.0), splat(like, 0.0)
            for i in range(len(row)):
                total = total + row[i]
            sums[k] += float64(first_lane(sum_lanes(total)))
        return
    columns = stack(like, CHUNK)
    for left in range(first, stop, CHUNK):
        width = min(CHUNK, stop - left)
        clear(columns, width)
        for i in range(count):
            add_multiple(columns, 1.0, rows_from(residuals, i)[0] + left, width)
        for k in range(width):
            sums[left + k] += columns[k]


@inline
def count_copies(call: Pointer) -> int:
    """Of the sums. Only threads that own rows have one each."""
    return call[at.N_SHARES_PLANNED] if call[at.NEST] == at.OWNS_ROWS else 1


@routine
def collect_class_sums(address: int, start: int, count: int, like: Any) -> None:
    call = call_at(address)
    out, (first, stop) = operand(call, at.GRAD_INTERCEPT), own_part(call, call[at.N_CLASSES])
    totals = copy_of(call, at.CLASS_SUMS, 0, float64(0))[0]
    for share in range(1, count_copies(call)):
        sums = copy_of(call, at.CLASS_SUMS, share, totals)[0]
        add_multiple(totals + first, 1.0, sums + first, stop - first)
    for k in range(first, stop):
        write(out.kind, corner(out, 0, k).address, totals[k])


@inline
def penalised_coef(call: Pointer) -> Matrix:
    """The penalty is on the second layer if there is one: it is a Hessian-vector product's."""
    if call[at.SECOND_COEF]:
        return either(call, at.PACKED_SECOND_COEF, at.SECOND_COEF)
    return either(call, at.PACKED_COEF, at.COEF)
