"""The kernels of every loss with options, on panels that hold whole rows."""

from math import inf

from numpy import float64
from numpy.typing import NDArray

from ..._runtime.jit import inline, kernel, routine
from ..._runtime.threads import Threaded, share_of
from ..._simd.pointer import Pointer, lanes, stack
from ..._simd.vector import first_lane, sum_lanes
from ..block_sizes import PANEL_LANES
from ..formulas.cross_entropy import label_along
from ..formulas.options import Options, loss_with_options, needs_blending
from ..formulas.outcomes import Outcomes
from ..memory.blocks import (
    ABSENT,
    Matrix,
    aligned,
    direct_rows,
    entry,
    fetch,
    flipped,
    is_direct,
    padded,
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
    count_strips,
    load_for_strip,
    store_for_strip,
    strip_of,
)
from .weights import BAD_WEIGHT, checked_sum, total_weight

LOGITS, GRAD, SOFT_TARGETS, CLASS_WEIGHT, LABELS, WEIGHT, LOSS = range(7)  # operands
N_BUFFERS = 3  # at most, each of a panel's size


@routine
def by_rows(table: NDArray, panels: Panels, operand: int, panel: int) -> Matrix:
    """An operand's block as `(rows, classes)`, whichever way the lanes run."""
    block = block_of(table, panels, operand, panel, 0)
    return block if panels.along else flipped(block)


@inline
def outcomes_of(table: NDArray, panels: Panels, panel: int, scale: float) -> Outcomes:
    return Outcomes(
        flipped(by_rows(table, panels, LABELS, panel)),
        by_rows(table, panels, SOFT_TARGETS, panel),
        flipped(by_rows(table, panels, WEIGHT, panel)),
        scale,
    )


@kernel
def weigh(table: NDArray, arrays: tuple, cuts: tuple, ignore_index: float) -> tuple[float, float]:
    """The `total_weight` of all the panels, and the sum of the class weights."""
    bind(table, arrays)
    panels, total = Panels(*cuts), 0.0
    class_weight, n_classes = by_rows(table, panels, CLASS_WEIGHT, 0), panels.n_entries
    class_total = checked_sum(class_weight, ABSENT, n_classes) if class_weight.address else 0.0
    if not class_total >= 0:
        return BAD_WEIGHT, class_total
    for panel in range(panels.n_panels):
        n_rows, outcomes = count_rows(panels, panel), outcomes_of(table, panels, panel, 1.0)
        part = total_weight(n_rows, n_classes, outcomes, class_weight, ignore_index)
        if part < 0:
            return part, class_total
        total += part
    return total, class_total


@inline
def read_rows(
    n_rows: int,
    outcomes: Outcomes,
    by_label: Matrix,
    ignore_index: float,
    labels: Pointer,
    weights: Pointer,
) -> None:
    """Each row's label and weight, and no weight for the lanes beyond the last row."""
    for row in range(n_rows):
        label, weight = entry(outcomes.labels, 0, row, 0.0), 0.0
        if label != ignore_index:
            weight = entry(outcomes.weights, 0, row, 1.0) * entry(by_label, 0, int(label), 1.0)
        labels[row], weights[row] = label, weight * outcomes.scale
    for row in range(n_rows, padded(n_rows, lanes(weights))):
        labels[row] = weights[row] = 0.0


@routine
def panel_loss(
    table: NDArray, panels: Panels, panel: int, options: Options, scale: float, scratch: Pointer
) -> float:
    (height, width), n_rows = block_shape(panels, panel, 0), count_rows(panels, panel)
    outcomes, n_classes = outcomes_of(table, panels, panel, scale), panels.n_entries
    soft, with_grad = table[SOFT_TARGETS, ADDRESS] != 0, table[GRAD, ADDRESS] != 0
    weighted = table[CLASS_WEIGHT, ADDRESS] != 0
    blends = needs_blending(options, soft, weighted)

    labels, weights = stack(scratch, PANEL_LANES), stack(scratch, PANEL_LANES)
    losses = stack(scratch, PANEL_LANES)
    by_label = ABSENT if blends else by_rows(table, panels, CLASS_WEIGHT, panel)
    read_rows(n_rows, outcomes, by_label, options.ignore_index, labels, weights)

    # The gradient overwrites the converted logits, and the formula's buffers the other two.
    grads, blended = buffer(panels, scratch, 0), buffer(panels, scratch, 1)
    capped = class_weights = buffer(panels, scratch, 2)
    logits = fetch(block_of(table, panels, LOGITS, panel, 0), height, width, grads)
    soft_targets = fetch(block_of(table, panels, SOFT_TARGETS, panel, 0), height, width, blended)
    if blends:
        class_block = block_of(table, panels, CLASS_WEIGHT, panel, 0)
        class_weights = fetch(class_block, height, width, capped)
    grad_block = block_of(table, panels, GRAD, panel, 0)
    if is_direct(grad_block, scratch):
        grads = direct_rows(grad_block, scratch)

    total = 0.0
    for number in range(count_strips(panels, height, width, lanes(scratch))):
        z = strip_of(panels, logits, height, width, number, -inf)
        if panels.along:  # read again, because float32 cannot hold every label of a long row
            label_lanes = label_along(z, int(entry(outcomes.labels, 0, number, 0.0)))
        else:
            label_lanes = load_for_strip(labels, False, number)
        loss = loss_with_options(
            z,
            (soft, strip_of(panels, soft_targets, height, width, number, 0.0), label_lanes),
            load_for_strip(weights, panels.along, number),
            options,
            n_classes,
            strip_of(panels, class_weights, height, width, number, 0.0),
            weighted,
            (
                strip_of(panels, blended, height, width, number, 0.0),
                strip_of(panels, capped, height, width, number, -inf),
            ),
            strip_of(panels, grads, height, width, number, 0.0),
            with_grad,
        )
        store_for_strip(losses, panels.along, number, loss)
        total += float64(first_lane(loss if panels.along else sum_lanes(loss)))

    if with_grad and not is_direct(grad_block, scratch):
        write_block(grad_block, height, width, grads)
    if table[LOSS, ADDRESS]:
        write_block(flipped(by_rows(table, panels, LOSS, panel)), 1, n_rows, (losses, 0))
    return total


@Threaded
def losses(
    share: int,
    n_shares: int,
    table: NDArray,
    arrays: tuple,
    cuts: tuple,
    settings: tuple,
    scale: float,
    memory: NDArray,
    totals: NDArray,
) -> None:
    """`cuts` and `settings` are the fields of `Panels` and `Options`: plain tuples pass faster."""
    bind(table, arrays)
    panels, options = Panels(*cuts), Options(*settings)
    start, stop = share_of(panels.n_panels, share, n_shares)
    scratch, total = aligned(memory, memory[share]), 0.0
    for panel in range(start, stop):
        total += panel_loss(table, panels, panel, options, scale, scratch)
    totals[share] = total


@kernel
def small_losses(
    table: NDArray,
    arrays: tuple,
    cuts: tuple,
    settings: tuple,
    is_mean: bool,
    safe_range: tuple[float, float],
    memory: NDArray,
) -> tuple[bool, float]:
    """For small calls, `weigh` and then `losses`: whether it got that far, and the loss.

    It does not if the input is bad or weighs nothing, or if a factor lies outside `safe_range`.
    """
    options = Options(*settings)
    total, class_total = weigh(table, arrays, cuts, options.ignore_index)
    for factor in total, class_total, options.softcap, options.z_loss:
        if total <= 0 or (factor and not safe_range[0] < factor < safe_range[1]):
            return False, 0.0
    panels, scale = Panels(*cuts), 1 / total if is_mean else 1.0
    scratch, loss = aligned(memory, memory), 0.0
    for panel in range(panels.n_panels):
        loss += panel_loss(table, panels, panel, options, scale, scratch)
    return True, loss
