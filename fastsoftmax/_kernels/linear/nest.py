"""The loop nest of the linear layer. It runs a program of steps, which it calls by address.

A step is a routine of `(call, start, count, like)`: the address of what `call` describes, and the
rows in hand. A program is a sequence of phases, each a row that holds a flag and then its steps.
If the flag is set, threads divide the rows, and take a block at a time through all those steps.
If not, each step gets all the rows, and finds its own share of the classes or the features.
"""

from typing import Any

import numpy as np
from numpy import float64, intp
from numpy.typing import NDArray

from ..._runtime.jit import allocating_kernel, inline, kernel, routine, run_routine
from ..._runtime.threads import Threaded, share_of
from ..._simd.pointer import Pointer, pointer, stack, to_address
from ..._simd.product import TILE_COLUMNS
from ..._simd.target import CACHE_LINE
from ..formulas.outcomes import Outcomes
from ..linalg.products import clear
from ..memory.blocks import ABSENT, padded
from ..memory.overlap import keep_alive
from ..memory.panels import data_of
from ..reductions.weights import checked_sum, total_weight
from . import call as at
from .call import N_TALLIES, N_WORDS, numbers_of, operand

MOST_STEPS = 11  # in a phase. The rest of its row is zeros


@inline
def bind(call: Pointer, words: NDArray, arrays: tuple, numbers: tuple) -> None:
    """Copy a plan's words, and add the `id` of the first so many operands, and the numbers."""
    for i in range(N_WORDS):
        call[i] = pointer(words)[i]
    for i in range(len(arrays)):
        call[at.LINE * i] = data_of(arrays[i]) if call[at.LINE * i] else 0
    for i in range(len(numbers)):
        numbers_of(call)[i] = numbers[i]


@inline
def bind_scratch(call: Pointer, share: int, memory: int) -> None:
    call[at.MEMORY] = padded(memory, CACHE_LINE)
    for line in range(at.CLASS_SUMS, at.N_ROWS, at.LINE):
        if call[line]:
            call[line] += call[at.MEMORY] - 1 + share * call[line + 4]


@inline
def run_phase(call: Pointer, phase: NDArray, like: Any) -> None:
    first, stop, block = 0, call[at.N_ROWS], max(call[at.N_ROWS], 1)
    if phase[0]:
        # A tile of dot products writes whole groups of a class's logits.
        group = 1 if call[at.ALONG] else TILE_COLUMNS
        low, high = share_of(-(-stop // group), call[at.SHARE], call[at.N_SHARES])
        first, stop, block = low * group, min(high * group, stop), call[at.BLOCK_ROWS]
    for start in range(first, stop if phase[0] else 1, block):
        call[at.BLOCK_PLACE] = 0 if call[at.NEST] == at.OWNS_ROWS else start
        for step in range(1, MOST_STEPS + 1):
            if phase[step] and not call[at.HAS_FAILED]:
                run_routine(phase[step], (to_address(call), start, min(block, stop - start), like))


@routine
def run_program(
    call: Pointer, program: NDArray, memory: Pointer, tallies: Pointer, like: Any
) -> None:
    bind_scratch(call, call[at.SHARE], to_address(memory))
    call[at.TALLIES] = to_address(tallies)
    for i in range(len(program)):
        run_phase(call, program[i], like)


@Threaded
def run(
    share: int,
    n_shares: int,
    program: NDArray,
    words: NDArray,
    arrays: tuple,
    numbers: tuple,
    memory: NDArray,
    tallies: NDArray,
    like: Any,
) -> None:
    """Only a single share may run several phases, since nothing here waits for the others."""
    call = stack(intp(0), N_WORDS)
    bind(call, words, arrays, numbers)
    call[at.SHARE], call[at.N_SHARES] = share, n_shares
    run_program(call, program, pointer(memory), pointer(tallies), like)


@allocating_kernel
def run_alone(
    program: NDArray, words: NDArray, size: int, like: Any, arrays: tuple, numbers: tuple
) -> tuple:
    """`run` for one share, with scratch of its own. It returns the tallies."""
    call, own, memory = (
        stack(intp(0), N_WORDS),
        stack(float64(0), N_TALLIES),
        np.empty(size, np.uint8),
    )
    bind(call, words, arrays, numbers)
    call[at.N_SHARES] = 1
    clear(own, N_TALLIES)
    run_program(call, program, pointer(memory), own, like)
    keep_alive(memory)
    return own[0], own[1], own[2], own[3], own[4]


@kernel
def weigh(words: NDArray, arrays: tuple, ignore_index: float) -> tuple[float, float]:
    """The `total_weight` of the rows, and the sum of the class weights or NaN if one is bad."""
    call = stack(intp(0), N_WORDS)
    bind(call, words, arrays, (1.0,))
    n_classes, by_class = call[at.N_CLASSES], operand(call, at.CLASS_WEIGHT)
    class_total = checked_sum(by_class, ABSENT, n_classes) if by_class.address else 0.0
    outcomes = Outcomes(
        operand(call, at.LABELS), operand(call, at.TARGETS), operand(call, at.WEIGHTS), 1.0
    )
    return total_weight(call[at.N_ROWS], n_classes, outcomes, by_class, ignore_index), class_total
