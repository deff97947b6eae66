"""Segments whose entries are consecutive, as `indptr` gives them."""

import functools
from collections.abc import Callable
from math import inf
from typing import Any

from numpy import intp

from ..._runtime.jit import inline, routine
from ..._simd.pointer import Pointer, lanes, stack
from ..._simd.strip import along, row_sum
from ..._simd.summation import add, empty_sum, value
from ..._simd.vector import Vector, first_lane, load, splat, store, where
from ..embedded.matrices import STREAMED, Operands, turned
from ..formulas.passes import SOFTMAX, Passes
from ..formulas.softmax import find_max, unless_undefined
from ..memory.blocks import ABSENT, Matrix, corner
from ..variants import variant
from .lines import (
    BLOCK,
    COLUMNS,
    ENTRIES,
    LINE,
    Segmented,
    find_logsumexps,
    find_results,
    find_terms,
    read_integers,
    read_lines,
    write_lines,
)


@inline
def spread(line: Pointer, start: int, stop: int, value: Vector) -> None:
    """It may write beyond `stop`, where the next segment will write again."""
    for j in range(start, stop, lanes(line)):
        store(line + j, value)


@inline
def total_of(terms: Pointer, count: int, has_top: bool) -> Vector:
    """The ones are counted apart, so that taking away the top's leaves all the others' digits."""
    line, ones, rest = along(terms, count, 0.0), splat(terms, 0.0), empty_sum(terms)
    for j in range(len(line)):
        is_one = line[j] == 1.0
        ones, rest = ones + where(is_one, line[j], 0.0), add(rest, j, where(is_one, 0.0, line[j]))
    return (row_sum(line, ones) - (1.0 if has_top else 0.0)) + row_sum(line, value(rest))


@functools.cache
def consecutive_loop(function: Passes) -> Callable[..., None]:
    streamed = STREAMED[function]
    sums = function.sums
    finish = function.store
    shifts = function.shifts
    reduces, scales = finish is None, function is SOFTMAX  # Softmax's terms only need scaling.

    @routine
    @variant(function.name)
    def short_segments(
        arrays: Segmented, segment: int, n_segments: int, starts: Pointer, like: Any
    ) -> None:
        """Those that fit one block. `starts` ends with the last one's stop."""
        xs, grads, terms = stack(like, BLOCK), stack(like, BLOCK), stack(like, LINE)
        tops, totals, own_tops = stack(like, LINE), stack(like, LINE), stack(like, LINE)
        first, count = starts[0], starts[n_segments] - starts[0]
        for column in range(0, arrays.n_columns, COLUMNS):
            n_lines = min(COLUMNS, arrays.n_columns - column)
            read_lines(arrays.x, first, count, column, n_lines, xs)
            read_lines(arrays.grad, first, count, column, n_lines, grads)
            for line in range(n_lines):
                x, grad = xs + line * LINE, grads + line * LINE
                if shifts:
                    for s in range(n_segments):
                        start, stop = starts[s] - first, starts[s + 1] - first
                        top = find_max(along(x + start, stop - start, -inf))
                        spread(tops, start, stop, top)
                        own_tops[s] = first_lane(top)
                find_terms(sums, x, grad, tops, count, arrays.inverse_temperature, terms)
                for s in range(n_segments):
                    start, stop = starts[s] - first, starts[s + 1] - first
                    total = total_of(terms + start, stop - start, shifts)
                    if reduces:
                        totals[s] = first_lane(total)
                    elif scales:
                        excess = unless_undefined(splat(like, own_tops[s]), total)
                        spread(totals, start, stop, 1.0 / (1.0 + excess))
                    else:
                        spread(totals, start, stop, total)
                if reduces:
                    find_logsumexps(own_tops, totals, n_segments, arrays.inverse_temperature, x)
                elif scales:
                    store(totals + count, splat(like, 0.0))
                    for j in range(0, count, lanes(like)):
                        store(x + j, load(terms + j) * load(totals + j))
                else:
                    find_results(finish, x, grad, tops, totals, count, arrays.inverse_temperature)
            place, length = (segment, n_segments) if reduces else (first, count)
            write_lines(arrays.out, place, length, column, n_lines, xs)

    @routine
    @variant(function.name)
    def consecutive(arrays: Segmented, indptr: Matrix, first: int, stop: int, like: Any) -> None:
        """Take the segments from `first` to `stop`."""
        starts = stack(intp(0), LINE)
        for base in range(first, stop, ENTRIES):
            n_read, s = min(ENTRIES, stop - base), 0
            read_integers(indptr, base, n_read + 1, 1, starts)
            while s < n_read:
                end = s
                while end < n_read and starts[end + 1] - starts[s] <= ENTRIES:
                    end += 1
                if end > s:
                    short_segments(arrays, base + s, end - s, starts + s, like)
                else:  # The columns of a long segment are the rows of an ordinary call.
                    end, out = s + 1, corner(arrays.out, base + s if reduces else starts[s], 0)
                    out = Matrix(
                        out.address, out.kind, 0 if reduces else out.row_stride, out.column_stride
                    )
                    x, grad = corner(arrays.x, starts[s], 0), corner(arrays.grad, starts[s], 0)
                    operands = turned(Operands(x, grad, ABSENT, ABSENT, out, ABSENT))
                    shape = arrays.n_columns, starts[end] - starts[s]
                    streamed(shape, False, operands, arrays.inverse_temperature, like)
                s = end

    return consecutive
