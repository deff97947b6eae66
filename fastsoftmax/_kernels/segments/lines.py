"""What both kinds of segments do with a block of entries, a column at a time.

Each entry is given its segment's statistic, in lines that lie beside the entries. The array
functions' own passes then take each lane for a row of one entry, however short the segments are.
"""

from math import inf
from typing import Any, NamedTuple

from numpy import float64, int32

from ..._runtime.jit import inline, routine
from ..._simd.pointer import Pointer, lanes, pointer_at, to_address
from ..._simd.strip import across
from ..._simd.target import VECTOR_BYTES
from ..._simd.vector import load, splat, store, where
from ..formulas.passes import Strips
from ..formulas.softmax import log_normaliser
from ..memory.blocks import (
    Matrix,
    corner,
    flipped,
    is_direct,
    read_block,
    write_block,
)

ENTRIES, COLUMNS = 1024, 8  # of a block
LINE = ENTRIES + VECTOR_BYTES // 4  # A line is padded for a whole vector beyond its last entry.
BLOCK = COLUMNS * LINE


class Segmented(NamedTuple):
    """Each operand has a row for each entry, but logsumexp's `out` has one for each segment."""

    x: Matrix
    grad: Matrix  # only of the backward function
    out: Matrix
    n_columns: int
    inverse_temperature: float


@routine
def read_lines(
    source: Matrix, first: int, count: int, column: int, n_lines: int, to: Pointer
) -> None:
    """Each of those columns as a line, followed by zeros."""
    if source.address:
        read_block(flipped(corner(source, first, column)), n_lines, count, (to, LINE))
        for line in range(n_lines):
            store(to + (line * LINE + count), splat(to, 0.0))


@routine
def read_integers(source: Matrix, first: int, count: int, factor: int, to: Pointer) -> None:
    """Of a single row, each times the `factor`."""
    source, numbers = corner(source, 0, first), pointer_at(float64(0), to_address(to))
    if is_direct(source, to):
        for i in range(count):
            to[i] = pointer_at(to, source.address)[i] * factor
    elif is_direct(source, int32(0)):
        for i in range(count):
            to[i] = pointer_at(int32(0), source.address)[i] * factor
    else:
        read_block(source, 1, count, (numbers, 0))
        for i in range(count):
            to[i] = int(numbers[i]) * factor


@inline
def write_lines(
    target: Matrix, first: int, count: int, column: int, n_lines: int, lines: Pointer
) -> None:
    write_block(flipped(corner(target, first, column)), n_lines, count, (lines, LINE))


@inline
def lanes_at(x: Pointer, grad: Pointer, j: int) -> Strips:
    """The result takes the place of `x`."""
    entries = across(x + j, 0, 1, lanes(x), 0.0)
    return entries, across(grad + j, 0, 1, lanes(x), 0.0), entries


@inline
def find_terms(
    sums: Any,
    x: Pointer,
    grad: Pointer,
    tops: Pointer,
    count: int,
    inverse_temperature: float,
    terms: Pointer,
) -> None:
    """What each entry adds to its segment's sum."""
    store(tops + count, splat(tops, 0.0))
    for j in range(0, count, lanes(x)):
        peak, rest = sums(lanes_at(x, grad, j), load(tops + j), inverse_temperature, False)
        store(terms + j, peak + rest)


@inline
def find_results(
    finish: Any,
    x: Pointer,
    grad: Pointer,
    tops: Pointer,
    totals: Pointer,
    count: int,
    inverse_temperature: float,
) -> None:
    """A total of exponentials leaves out the 1 of the segment's maximum."""
    store(tops + count, splat(tops, 0.0))
    store(totals + count, splat(tops, 0.0))
    for j in range(0, count, lanes(x)):
        statistic = load(tops + j), splat(x, 1.0), load(totals + j)
        finish(lanes_at(x, grad, j), statistic, inverse_temperature)


@routine
def find_logsumexps(
    tops: Pointer, totals: Pointer, count: int, inverse_temperature: float, out: Pointer
) -> None:
    """For lines that have a place for each segment. An empty one has a total of -1."""
    store(tops + count, splat(tops, 0.0))
    store(totals + count, splat(tops, 0.0))
    for j in range(0, count, lanes(tops)):
        top, total = load(tops + j), load(totals + j)
        statistic = top, splat(top, 1.0), where(top == -inf, 0.0 * total, total)
        store(out + j, log_normaliser(statistic, inverse_temperature))
