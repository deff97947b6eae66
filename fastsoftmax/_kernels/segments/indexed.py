"""Segments whose entries are in any order, as `index` gives them.

Each share keeps a *state* for every segment and column: the maximum, and Kahan's sum of the terms.
The first term that is 1 is held out of that sum, so that the maximum's own term does not take the
digits of all the others.
"""

import functools
from collections.abc import Callable
from math import inf

from numpy import intp
from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._runtime.threads import share_of
from ..._simd.pointer import Pointer, pointer, stack
from ..formulas.passes import Passes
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
def add_term(state: Pointer, term: float) -> None:
    """An infinite sum stays infinite."""
    zero, one = type(term)(0), type(term)(1)
    held = one - state[HELD] if term == one else zero
    state[HELD] += held
    term = (term - held) + state[LOST]
    total = state[SUM] + term
    state[LOST] = term - (total - state[SUM]) if abs(total) < inf else zero
    state[SUM] = total


@routine
def merge(step: int, states: NDArray, share: int, n_shares: int) -> None:
    """Give every share the segments' maxima, or give the first share their sums."""
    first, stop = share_of(states.shape[1] // STATE, share, n_shares)
    for copy in range(1, len(states)):
        for place in range(first * STATE, stop * STATE, STATE):
            merged, own = pointer(states[0]) + place, pointer(states[copy]) + place
            if step == MERGE_TOPS:
                merged[TOP] = max(merged[TOP], own[TOP])
            else:
                add_term(merged, own[HELD])
                add_term(merged, own[SUM] + own[LOST])
    if step == MERGE_TOPS:
        for copy in range(1, len(states)):
            for place in range(first * STATE, stop * STATE, STATE):
                states[copy, place + TOP] = states[0, place + TOP]


@functools.cache
def indexed_step(function: Passes) -> Callable[..., None]:
    sums, finish, shifts, reduces = (
        function.sums,
        function.store,
        function.shifts,
        function.store is None,
    )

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
        state = pointer(states[0 if step == FINISH else share])
        if step in (MERGE_TOPS, MERGE_SUMS):
            merge(step, states, share, n_shares)
            return
        if step == FIND_TOPS:
            for place in range(0, states.shape[1], STATE):
                state[place + TOP] = -inf
                state[place + SUM] = state[place + LOST] = state[place + HELD] = 0
            if not shifts:
                return
        xs, grads, tops, terms = (
            stack(state, BLOCK),
            stack(state, BLOCK),
            stack(state, LINE),
            stack(state, LINE),
        )
        places, width = (
            stack(intp(0), LINE),
            arrays.n_columns * STATE,
        )
        by_segment = reduces and step == FINISH
        start, stop = share_of(
            states.shape[1] // width if by_segment else n_entries, share, n_shares
        )
        for first in range(start, stop, ENTRIES):
            count = min(ENTRIES, stop - first)
            if by_segment:
                for i in range(count):
                    places[i] = first + i
            else:
                read_integers(index, first, count, places)
            for i in range(count):
                places[i] *= width
            for column in range(0, arrays.n_columns, COLUMNS):
                n_lines = min(COLUMNS, arrays.n_columns - column)
                if not by_segment:
                    read_lines(arrays.x, first, count, column, n_lines, xs)
                    read_lines(arrays.grad, first, count, column, n_lines, grads)
                for line in range(n_lines):
                    x, grad, own = (
                        xs + line * LINE,
                        grads + line * LINE,
                        state + (column + line) * STATE,
                    )
                    if step == FIND_TOPS:
                        for i in range(count):
                            top = own[places[i] + TOP]
                            own[places[i] + TOP] = x[i] if x[i] > top else top
                    elif step == ADD_TERMS:
                        for i in range(count):
                            tops[i] = own[places[i] + TOP]
                        find_terms(sums, x, grad, tops, count, arrays.inverse_temperature, terms)
                        for i in range(count):
                            add_term(own + places[i], terms[i])
                    else:
                        for i in range(count):
                            found = own + places[i]
                            held = found[HELD] - 1 if shifts else found[HELD]
                            tops[i], terms[i] = found[TOP], (found[SUM] + found[LOST]) + held
                        if reduces:
                            find_logsumexps(tops, terms, count, arrays.inverse_temperature, x)
                        else:
                            find_results(
                                finish, x, grad, tops, terms, count, arrays.inverse_temperature
                            )
                if step == FINISH:
                    write_lines(arrays.out, first, count, column, n_lines, xs)

    return indexed
