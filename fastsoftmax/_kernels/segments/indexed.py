"""Segments whose entries are in any order, as `index` gives them.

Each share keeps a *state* for every segment and column: the maximum, and Kahan's sum of the terms.
If its logarithm will be taken, the first term that is 1 is held out of that sum, so that the
maximum's own term does not take the digits of all the others.
"""

import functools
from collections.abc import Callable
from math import inf

from numpy import intp
from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._runtime.threads import share_of
from ..._simd.pointer import Pointer, pointer, stack
from ..formulas.passes import SOFTMAX, Passes
from ..memory.blocks import Matrix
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

STATE = 4
TOP, SUM, LOST, HELD = range(STATE)
# Every share has to finish each of these steps before any starts the next.
N_STEPS = 5
FIND_TOPS, MERGE_TOPS, ADD_TERMS, MERGE_SUMS, FINISH = range(N_STEPS)


@inline
def add_term(state: Pointer, term: float, holds: bool) -> None:
    """An infinite sum stays infinite."""
    zero, one = type(term)(0), type(term)(1)
    if holds:
        held = one - state[HELD] if term == one else zero
        state[HELD] += held
        term -= held
    term += state[LOST]
    total = state[SUM] + term
    state[LOST] = term - (total - state[SUM]) if abs(total) < inf else zero
    state[SUM] = total


@inline
def places_of(states: NDArray, share: int, n_shares: int) -> range:
    """Where each state starts, of those that this share merges."""
    first, stop = share_of(states.shape[1] // STATE, share, n_shares)
    return range(first * STATE, stop * STATE, STATE)


@routine
def merge_tops(states: NDArray, share: int, n_shares: int) -> None:
    """Give every share the segments' maxima."""
    for place in places_of(states, share, n_shares):
        top = states[0, place + TOP]
        for copy in range(1, len(states)):
            top = max(top, states[copy, place + TOP])
        for copy in range(len(states)):
            states[copy, place + TOP] = top


@routine
def merge_sums(states: NDArray, less: int, share: int, n_shares: int) -> None:
    """Leave in the first share's SUM each segment's total, `less` that number."""
    for place in places_of(states, share, n_shares):
        merged = pointer(states) + place
        for copy in range(1, len(states)):
            own = merged + copy * states.shape[1]
            add_term(merged, own[HELD], True)
            add_term(merged, own[SUM] + own[LOST], True)
        merged[SUM] = (merged[SUM] + merged[LOST]) + (merged[HELD] - less)


@functools.cache
def indexed_step(function: Passes) -> Callable[..., None]:
    sums, finish, shifts = function.sums, function.store, function.shifts
    reduces, holds = finish is None, shifts and function is not SOFTMAX

    @routine
    @variant(function.name)
    def take_line(
        step: int,
        states: Pointer,
        places: Pointer,
        count: int,
        x: Pointer,
        grad: Pointer,
        inverse_temperature: float,
    ) -> None:
        """One column of a block, whose entries have their states at those `places`."""
        tops, terms = stack(x, LINE), stack(x, LINE)
        if step == FIND_TOPS:
            for i in range(count):
                state = states + places[i]
                state[TOP] = x[i] if x[i] > state[TOP] else state[TOP]
        elif step == ADD_TERMS:
            for i in range(count):
                tops[i] = states[places[i] + TOP]
            find_terms(sums, x, grad, tops, count, inverse_temperature, terms)
            for i in range(count):
                add_term(states + places[i], terms[i], holds)
        else:
            for i in range(count):
                state = states + places[i]
                tops[i], terms[i] = state[TOP], state[SUM]
            if reduces:
                find_logsumexps(tops, terms, count, inverse_temperature, x)
            else:
                find_results(finish, x, grad, tops, terms, count, inverse_temperature)

    @routine
    @variant(function.name)
    def indexed(
        step: int,
        arrays: Segmented,
        index: Matrix,
        n_entries: int,
        states: NDArray,
        share: int,
        n_shares: int,
    ) -> None:
        """`states` has a row for each share."""
        if step == MERGE_TOPS:
            merge_tops(states, share, n_shares)
            return
        if step == MERGE_SUMS:
            merge_sums(states, int(shifts), share, n_shares)
            return
        own, width = pointer(states[0 if step == FINISH else share]), arrays.n_columns * STATE
        if step == FIND_TOPS:
            for place in places_of(states, 0, 1):
                own[place + TOP] = -inf
                own[place + SUM] = own[place + LOST] = own[place + HELD] = 0
            if not shifts:
                return
        xs, grads, places = stack(own, BLOCK), stack(own, BLOCK), stack(intp(0), LINE)
        by_segment = reduces and step == FINISH
        n_rows = states.shape[1] // width if by_segment else n_entries
        start, stop = share_of(n_rows, share, n_shares)
        for first in range(start, stop, ENTRIES):
            count = min(ENTRIES, stop - first)
            if by_segment:
                for i in range(count):
                    places[i] = (first + i) * width
            else:
                read_integers(index, first, count, width, places)
            for column in range(0, arrays.n_columns, COLUMNS):
                n_lines = min(COLUMNS, arrays.n_columns - column)
                if not by_segment:
                    read_lines(arrays.x, first, count, column, n_lines, xs)
                    read_lines(arrays.grad, first, count, column, n_lines, grads)
                for line in range(n_lines):
                    x, grad = xs + line * LINE, grads + line * LINE
                    of_column = own + (column + line) * STATE
                    take_line(step, of_column, places, count, x, grad, arrays.inverse_temperature)
                if step == FINISH:
                    write_lines(arrays.out, first, count, column, n_lines, xs)

    return indexed
