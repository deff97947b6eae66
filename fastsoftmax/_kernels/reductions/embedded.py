"""Serial entry points for `@njit` functions, C, and small calls from Python.

They take matrices of the working dtype with any strides, and allocate nothing.
"""

from math import inf, nan
from typing import Any

from numpy import float64
from numpy.typing import NDArray

from ..._runtime.jit import inline, kernel, routine
from ..._simd.convert import SIZE_BITS
from ..._simd.elementary import log1p
from ..._simd.pointer import pointer_at
from ..._simd.strip import Strip, along, moved, scattered
from ..._simd.summation import add, empty_sum, value
from ..._simd.vector import first_lane, maximum, splat
from ..formulas import softmax as formula
from ..formulas.cross_entropy import cross_entropy, label_along
from ..formulas.outcomes import Outcomes
from ..formulas.softmax import LOGSUMEXP, SOFTMAX
from ..memory.blocks import Matrix, corner, direct_rows, entry, is_direct
from .rows import ALONG

SOFTMAX_ROWS, LOG_SOFTMAX_ROWS, LOGSUMEXP_ROWS = ALONG.values()
BAD_LABEL, BAD_WEIGHT = -1.0, -2.0  # what `total_weight` gives instead of a total
NEVER = 1 << 62  # a period that no stride is a multiple of


@inline
def first_row(source: Matrix, n_entries: int, fill: float, like: Any) -> Strip:
    row = along(pointer_at(like, source.address), n_entries, fill)
    return scattered(row, source.column_stride // (source.kind & SIZE_BITS))


@inline
def extent(source: Matrix, shape: tuple[int, int], period: int) -> tuple[int, int]:
    """The lowest address and the bytes spanned, leaving out strides that are whole `period`s."""
    down = (shape[0] - 1) * source.row_stride if source.row_stride % period else 0
    across = (shape[1] - 1) * source.column_stride if source.column_stride % period else 0
    return source.address + min(down, 0) + min(across, 0), abs(down) + abs(across) + (
        source.kind & SIZE_BITS
    )


@kernel
def may_overlap(a: Matrix, a_shape: tuple[int, int], b: Matrix, b_shape: tuple[int, int]) -> bool:
    """False for matrices that lie apart, or that interleave as slices of one array do."""
    if a.address == 0 or min(a_shape) == 0 or min(b_shape) == 0:
        return False
    (a_low, a_size), (b_low, b_size) = extent(a, a_shape, NEVER), extent(b, b_shape, NEVER)
    if a_low + a_size <= b_low or b_low + b_size <= a_low:
        return False
    for period in (abs(a.row_stride), abs(a.column_stride)):
        if period:
            (a_low, a_size) = extent(a, a_shape, period)
            (b_low, b_size) = extent(b, b_shape, period)
            if a_size <= (b_low - a_low) % period <= period - b_size:
                return False
    return True


@kernel
def reduce_contiguous(
    operation: int, n_rows: int, n_entries: int, x: Matrix, out: Matrix, like: float
) -> None:
    """Reduce each of some contiguous rows. For logsumexp, `out` has one column."""
    rows, results = direct_rows(x, like), direct_rows(out, like)
    if n_entries == 0:
        for i in range(n_rows if operation == LOGSUMEXP else 0):
            results[0][i * results[1]] = -inf
    elif operation == SOFTMAX:
        SOFTMAX_ROWS(n_rows, n_entries, rows, results, 1.0)
    elif operation == LOGSUMEXP:
        LOGSUMEXP_ROWS(n_rows, n_entries, rows, results, 1.0)
    else:
        LOG_SOFTMAX_ROWS(n_rows, n_entries, rows, results, 1.0)


@kernel
def reduce_rows(
    operation: int, n_rows: int, n_entries: int, x: Matrix, out: Matrix, like: float
) -> None:
    """The same for any strides."""
    if n_entries == 0 or (is_direct(x, like) and (operation == LOGSUMEXP or is_direct(out, like))):
        reduce_contiguous(operation, n_rows, n_entries, x, out, like)
        return
    for i in range(n_rows):
        reduce_whole(operation, 1, n_entries, corner(x, i, 0), corner(out, i, 0), like)


@kernel
def reduce_whole(
    operation: int, n_rows: int, n_entries: int, x: Matrix, out: Matrix, like: float
) -> None:
    """Reduce a whole matrix, taking its rows as the chunks of one long row."""
    row, result = first_row(x, n_entries, -inf, like), first_row(out, n_entries, 0.0, like)
    x_step, out_step = direct_rows(x, like)[1], direct_rows(out, like)[1]
    top, peak, rests = splat(like, -inf), splat(like, 0.0), empty_sum(like)
    for i in range(n_rows):
        top = maximum(top, formula.find_max(moved(row, i * x_step)))
    for i in range(n_rows):
        more_peak, more_rest = formula.sum_exp(moved(row, i * x_step), top, 1.0, row, False)
        peak, rests = peak + more_peak, add(rests, i, more_rest)
    if operation == LOGSUMEXP:
        total = formula.signed_log_sum(top, peak, value(rests))[0]
        pointer_at(like, out.address)[0] = first_lane(total)
        return
    excess = formula.excess_over_top(top, peak, value(rests))
    for i in range(n_rows):
        source, target = moved(row, i * x_step), moved(result, i * out_step)
        if operation == SOFTMAX:
            formula.store_softmax(source, top, 1.0, 1.0 + excess, target)
        else:
            formula.store_log_softmax(source, top, 1.0, log1p(excess), target)


@kernel
def total_weight(n_rows: int, n_classes: int, outcomes: Outcomes) -> float:
    """The denominator of a mean, unless some label, target or weight is bad."""
    total = 0.0
    for i in range(n_rows):
        weight = entry(outcomes.weights, 0, i, 1.0)
        mass = 0.0 if outcomes.soft_targets.address else 1.0
        if not 0 <= weight < inf:
            return BAD_WEIGHT
        if not 0 <= entry(outcomes.labels, 0, i, 0.0) < n_classes:
            return BAD_LABEL
        for k in range(n_classes if outcomes.soft_targets.address else 0):
            target = entry(outcomes.soft_targets, i, k, 0.0)
            if not 0 <= target < inf:
                return BAD_LABEL
            mass += target
        total += weight * mass
    return total


@routine
def sum_losses(
    n_rows: int,
    logits: Strip,
    targets: Strip,
    grad: Strip,
    steps: tuple[int, int, int],
    outcomes: Outcomes,
    with_grad: bool,
) -> float:
    total, soft = 0.0, outcomes.soft_targets.address != 0
    for i in range(n_rows):
        row = moved(logits, i * steps[0])
        label = label_along(row, int(entry(outcomes.labels, 0, i, 0.0)))
        weight = splat(row, entry(outcomes.weights, 0, i, 1.0) * outcomes.scale)
        loss = cross_entropy(
            row,
            (soft, moved(targets, i * steps[1]), label),
            weight,
            moved(grad, i * steps[2]),
            with_grad,
        )
        total += float64(first_lane(loss))
    return total


@inline
def scaled(outcomes: Outcomes, total: float) -> Outcomes:
    """For a mean. An invalid total makes every result NaN."""
    scale = 1 / total if total > 0 else 0.0 if total == 0 else nan
    return Outcomes(outcomes.labels, outcomes.soft_targets, outcomes.weights, scale)


@kernel
def mean_cross_entropy(
    n_rows: int,
    n_classes: int,
    logits: Matrix,
    outcomes: Outcomes,
    total: float,
    grad: Matrix,
    like: float,
) -> float:
    """`grad` may be absent. Soft targets must have the dtype of the logits."""
    outcomes, soft, with_grad = scaled(outcomes, total), outcomes.soft_targets, grad.address != 0
    steps = direct_rows(logits, like)[1], direct_rows(soft, like)[1], direct_rows(grad, like)[1]
    if n_classes == 0:
        return nan
    if (
        is_direct(logits, like)
        and (not with_grad or is_direct(grad, like))
        and (not soft.address or is_direct(soft, like))
    ):
        row = along(pointer_at(like, logits.address), n_classes, -inf)
        targets = along(pointer_at(like, soft.address), n_classes, 0.0)
        result = along(pointer_at(like, grad.address), n_classes, 0.0)
        loss = sum_losses(n_rows, row, targets, result, steps, outcomes, with_grad)
    else:
        loss = sum_losses(
            n_rows,
            first_row(logits, n_classes, -inf, like),
            first_row(soft, n_classes, 0.0, like),
            first_row(grad, n_classes, 0.0, like),
            steps,
            outcomes,
            with_grad,
        )
    return loss if total > 0 else nan


@kernel
def keep_alive(array: NDArray) -> None:
    """Numba frees an array after its last mention, even if its address is still in use."""
