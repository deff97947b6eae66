"""What every step of the loop nest is told: one array of integers, whose places are named here.

A plan fills in the sizes, the choices and the strides. The nest copies that to each thread's stack
and adds the addresses. So all steps have one signature, and are compiled once for each precision.
"""

from typing import Any

from numpy import float64, intp

from ..._runtime.jit import inline
from ..._runtime.threads import share_of
from ..._simd.pointer import Pointer, pointer_at, to_address
from ..._simd.product import Rows
from ..memory.blocks import Matrix, direct_rows, entry

# A line is the four fields of a `Matrix`, and the bytes from one share's copy of it to the next.
LINE = 5

# These lines are the caller's arrays, in the order of the fields of `Operands`.
N_OPERANDS = 18
(
    X,  # dense, or the values of a CSR matrix
    COEF,
    INTERCEPT,
    RESULTS,  # what the formula gives for each row
    LABELS,
    TARGETS,
    WEIGHTS,
    CLASS_WEIGHT,
    GRAD_COEF,
    GRAD_INTERCEPT,
    GRAD_X,
    OFFSET,
    CENTRE,
    SECOND_COEF,  # of a second layer on the same rows, such as a Hessian-vector product's vector
    SECOND_INTERCEPT,
    INDICES,
    INDPTR,
    TERMS,  # what a formula is given for each row, from an earlier pass
) = range(0, LINE * N_OPERANDS, LINE)

# These lines are scratch. Until the nest binds them, an address is an offset plus 1.
N_LINES = N_OPERANDS + 14
(
    CLASS_SUMS,  # of the residuals, in float64
    EARLIER_SUMS,  # in float64, so that the error of the gradient does not grow with the rows
    PARTIAL_GRAD_X,
    SKIPPED,  # see `skipping`, as for the next
    SKIPPED_TILES,
    SUMS,  # of the gradient of `coef`. Absent if they are made in `GRAD_COEF` itself
    PACKED_COEF,  # absent if `COEF` is used where it lies, as is the next
    PACKED_SECOND_COEF,
    STAGED_X,  # absent if `X` is used where it lies
    LOGITS,  # which the formula overwrites with the residuals
    SECOND_LOGITS,
    PANELS,
    TRANSPOSED,  # a tile of the residuals, or a block of logits for a CSR matrix
    STRIPS,  # two of them, for the formula
) = range(LINE * N_OPERANDS, LINE * N_LINES, LINE)

N_NUMBERS = 10  # in float64, at the end of the array
SCALE, L2, SKIP_BELOW, SMOOTHING, SOFTCAP, Z_LOSS, IGNORE_INDEX, STRICT = range(8)
INVERSE_TEMPERATURE, BETA = range(8, N_NUMBERS)

NUMBERS = LINE * N_LINES + 24
N_WORDS = NUMBERS + N_NUMBERS
(
    # The sizes.
    N_ROWS,
    N_FEATURES,
    N_CLASSES,
    IS_SPARSE,
    # What to compute.
    TASK,  # which of its results a formula gives, if it has several
    WANTS_RESIDUALS,
    BLANKS_UNUSED_ROWS,  # whether rows of no weight are read as zeros
    # How to compute it.
    NEST,
    N_SHARES_PLANNED,
    ALONG,  # whether a sample's logits are contiguous. If not, a class's are
    BLOCK_ROWS,
    CLASS_TILE,
    PACKS_FORWARD,  # if not, the logits are dot products
    PACKS_BACKWARD,
    ZEROED_BYTES,  # at the start of the scratch
    # What the nest adds.
    SHARE,
    N_SHARES,
    MEMORY,  # an address, as is the next
    TALLIES,
    BLOCK_PLACE,  # the row of the scratch that holds the block's first row
    HAS_FAILED,
    CURSOR,  # three words: see `products`
    CURSOR_STOP,
    CURSOR_PACE,
) = range(LINE * N_LINES, NUMBERS)

OWNS_ROWS, OWNS_CLASSES, OWNS_FEATURES = range(3)  # the nests, by what each thread has to itself

# Each share has these tallies, which last from one launch to the next.
N_TALLIES = 5
(
    LOSS,
    PENDING_ROWS,  # in `SUMS`, since they last moved to `EARLIER_SUMS`
    BAD_ROW,  # one that is not finite, counted from 1
    NOT_FINITE,  # whether some logit was not
    LARGEST_INTERCEPT,  # in magnitude. Only a prediction's first block finds it
) = range(N_TALLIES)
# Every block writes its share's tallies, so no two shares' may lie in one pair of cache lines.
TALLIES_APART = 24


@inline
def operand(call: Pointer, line: int) -> Matrix:
    return Matrix(call[line], call[line + 1], call[line + 2], call[line + 3])


@inline
def either(call: Pointer, line: int, otherwise: int) -> Matrix:
    return operand(call, line if call[line] else otherwise)


@inline
def rows_at(call: Pointer, line: int, like: Any) -> Rows:
    return direct_rows(operand(call, line), like)


@inline
def copy_of(call: Pointer, line: int, share: int, like: Any) -> Rows:
    """Another share's copy of a buffer."""
    start, step = rows_at(call, line, like)
    return pointer_at(like, to_address(start) + (share - call[SHARE]) * call[line + 4]), step


@inline
def numbers_of(call: Pointer) -> Pointer:
    return pointer_at(float64(0), to_address(call + NUMBERS))


@inline
def number(call: Pointer, which: int) -> float:
    return numbers_of(call)[which]


@inline
def tallies(call: Pointer, share: int) -> Pointer:
    return pointer_at(float64(0), call[TALLIES]) + TALLIES_APART * share


@inline
def call_at(address: int) -> Pointer:
    return pointer_at(intp(0), address)


@inline
def own_share(call: Pointer, nest: int) -> tuple[int, int]:
    """The share and the number of shares of what threads own in that nest, or all of it."""
    return (call[SHARE], call[N_SHARES]) if call[NEST] == nest else (0, 1)


@inline
def block_logits(call: Pointer, line: int, like: Any) -> Rows:
    start, step = rows_at(call, line, like)
    return start + call[BLOCK_PLACE] * (step if call[ALONG] else 1), step


@inline
def row_weight(call: Pointer, row: int) -> float:
    """Without its class's weight. It is 0 for an ignored row."""
    if call[LABELS] and entry(operand(call, LABELS), 0, row, 0.0) == number(call, IGNORE_INDEX):
        return 0.0
    return entry(operand(call, WEIGHTS), 0, row, 1.0)


@inline
def own_part(call: Pointer, count: int) -> tuple[int, int]:
    """The start and stop of this share's part of so many things."""
    return share_of(count, call[SHARE], call[N_SHARES])
