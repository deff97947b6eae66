"""A block of logits as strips, for the formulas: a row at a time, or a vector's worth of rows."""

from typing import Any

from numpy import float64

from ..._runtime.jit import inline, routine
from ..._simd.pointer import Pointer, lanes, stack
from ..._simd.product import Rows
from ..._simd.strip import Strip, across, along
from ..._simd.vector import Vector, first_lane, load, splat, store, sum_lanes, where
from ..linalg.products import add_multiple
from ..memory.blocks import (
    Matrix,
    corner,
    entry,
    fetch,
    flipped,
    padded,
    prefetch_rows,
    read_block,
    rows_from,
)
from . import call as at
from .call import block_logits, number, operand, rows_at
from .steps import CHUNK


@inline
def strip_starts(call: Pointer, count: int, like: Any) -> range:
    return range(0, count, 1 if call[at.ALONG] else lanes(like))


@inline
def strip_of(call: Pointer, rows: Rows, n_rows: int, fill: float) -> Strip:
    """The first strip of `n_rows` rows. Missing classes read as `fill`, and missing rows as 0."""
    if call[at.ALONG]:
        return along(rows[0], call[at.N_CLASSES], fill)
    return across(rows[0], rows[1], call[at.N_CLASSES], n_rows, 0.0)


@inline
def logits_from(call: Pointer, line: int, i: int, like: Any) -> Rows:
    start, step = block_logits(call, line, like)
    return start + i * (step if call[at.ALONG] else 1), step


@inline
def spare(call: Pointer, which: int, like: Any) -> Rows:
    """Scratch for one strip. There are two."""
    return rows_from(rows_at(call, at.STRIPS, like), which)[0], lanes(like)


@routine
def read_strip(call: Pointer, source: Matrix, n_rows: int, buffer: Rows) -> Rows:
    """The first strip of a matrix that has a row for each sample, and a column for each class."""
    if call[at.ALONG]:
        return fetch(source, 1, call[at.N_CLASSES], buffer)
    return fetch(flipped(source), call[at.N_CLASSES], min(n_rows, lanes(buffer[0])), buffer)


@routine
def add_bias(call: Pointer, line: int, start: int, count: int, like: Any) -> None:
    """Complete a block's logits with their layer's intercept, and the first's with the offset."""
    logits, n_classes, buffer = (
        block_logits(call, line, like),
        call[at.N_CLASSES],
        stack(like, CHUNK),
    )
    for i in strip_starts(call, count if line == at.LOGITS and call[at.OFFSET] else 0, like):
        source = corner(operand(call, at.OFFSET), start + i, 0)
        offset = read_strip(call, source, count - i, spare(call, 0, like))
        z = strip_of(call, logits_from(call, line, i, like), count - i, 0.0)
        terms = strip_of(call, offset, count - i, 0.0)
        for j in range(len(z)):
            z[j] = z[j] + terms[j]
    intercept = operand(call, at.INTERCEPT if line == at.LOGITS else at.SECOND_INTERCEPT)
    for first in range(0, n_classes if intercept.address else 0, CHUNK):
        width = min(CHUNK, n_classes - first)
        bias = fetch(corner(intercept, 0, first), 1, width, (buffer, 0))[0]
        for i in range(count if call[at.ALONG] else 0):
            add_multiple(rows_from(logits, i)[0] + first, 1.0, bias, width)
        for k in range(0 if call[at.ALONG] else width):
            z = along(rows_from(logits, first + k)[0], count, 0.0)
            for j in range(len(z)):
                z[j] = z[j] + bias[k]


@routine
def read_outcomes(
    call: Pointer, start: int, count: int, by_label: bool, labels: Pointer, weights: Pointer
) -> None:
    """Each row's label and scaled weight, times its class's if `by_label`; then zeros."""
    for line, buffer, absent in (at.LABELS, labels, 0.0), (at.WEIGHTS, weights, 1.0):
        for i in range(padded(count, lanes(buffer))):
            buffer[i] = absent * (i < count)
        if call[line]:
            prefetch_rows(flipped(operand(call, line)), start + count, start + 2 * count)
            read_block(corner(operand(call, line), 0, start), 1, count, (buffer, 0))
    scale, ignored = number(call, at.SCALE), splat(labels, number(call, at.IGNORE_INDEX))
    for i in range(0, count, lanes(labels)):
        store(weights + i, where(load(labels + i) == ignored, 0.0, load(weights + i) * scale))
    for i in range(count if by_label else 0):
        if weights[i]:
            weights[i] *= entry(operand(call, at.CLASS_WEIGHT), 0, int(labels[i]), 1.0)


@inline
def for_strip(call: Pointer, by_row: Pointer, i: int) -> Vector:
    """A strip's share of one number for each row."""
    return splat(by_row, by_row[i]) if call[at.ALONG] else load(by_row + i)


@inline
def keep_for_strip(call: Pointer, by_row: Pointer, i: int, values: Vector) -> None:
    if call[at.ALONG]:
        by_row[i] = first_lane(values)
    else:
        store(by_row + i, values)


@inline
def sum_of_rows(by_row: Pointer, count: int) -> float:
    values, total = along(by_row, count, 0.0), splat(by_row, 0.0)
    for j in range(len(values)):
        total = total + values[j]
    return float64(first_lane(sum_lanes(total)))
