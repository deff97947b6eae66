"""The kernel of `cross_entropy` and `cross_entropy_grad`, on panels that hold whole rows."""

from math import inf
from typing import Any, NamedTuple

from numpy import float64
from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._runtime.threads import Threaded, share_of
from ..._simd.pointer import Pointer, lanes, stack
from ..._simd.strip import Strip, row_sum
from ..._simd.summation import add, empty_sum, value
from ..._simd.vector import Vector, first_lane, load_first, splat, store, sum_lanes
from ..block_sizes import PANEL_LANES
from ..formulas.cross_entropy import Targets, cross_entropy, label_along, target
from ..memory.blocks import (
    Matrix,
    aligned,
    direct_rows,
    entry,
    fetch,
    flipped,
    is_direct,
    write_block,
)
from ..memory.panels import Panels, block_of, block_shape, buffer, count_strips, strip_of

LOGITS, GRAD, SOFT_TARGETS, CLASS_WEIGHT, LABELS, WEIGHT, LOSS = range(7)  # operands


class Options(NamedTuple):
    smoothing: float
    ignore_index: float  # NaN for none
    scale: float  # of every row's weight: the reduction's denominator, inverted


def buffers_needed(table: NDArray, panels: Panels, options: Options, like: Any) -> int:
    """How many block buffers `panel_loss` will touch. With long rows, each is a row's worth."""
    if table[SOFT_TARGETS, 0] or table[CLASS_WEIGHT, 0] or options.smoothing:
        return 3
    blocks = (block_of(table, panels, operand, 0, 0) for operand in (LOGITS, GRAD))
    return int(any(block.address and not is_direct(block, like) for block in blocks))


@routine
def row_value(panels: Panels, block: Matrix, row: int, default: float) -> float:
    return entry(block if panels.along else flipped(block), row, 0, default)


@routine
def blend_targets(
    targets: Targets,
    smoothing: float,
    n_classes: int,
    class_weight: Strip,
    weighted: bool,
    out: Strip,
) -> None:
    """`class_weight * ((1 - smoothing) * t + smoothing * mean(t))`."""
    mass = empty_sum(out)
    for j in range(len(out)):
        mass = add(mass, j, target(targets, j))
    floor = row_sum(out, value(mass)) * (smoothing / n_classes)
    for j in range(len(out)):
        blended = target(targets, j) * (1.0 - smoothing) + floor
        out[j] = blended * class_weight[j] if weighted else blended


@inline
def row_values(panels: Panels, values: Pointer, number: int, n_rows: int) -> Vector:
    """A strip's share of one number per row, with 0 in lanes that have no row."""
    if panels.along:
        return splat(values, values[number])
    first = number * lanes(values)
    return load_first(values + first, n_rows - first)


@routine
def panel_loss(
    table: NDArray, panels: Panels, panel: int, options: Options, scratch: Pointer
) -> float:
    height, width = block_shape(panels, panel, 0)
    n_rows = height if panels.along else width
    soft = table[SOFT_TARGETS, 0] != 0
    weighted = table[CLASS_WEIGHT, 0] != 0
    with_grad = table[GRAD, 0] != 0

    labels = stack(scratch, PANEL_LANES)
    weights = stack(scratch, PANEL_LANES)
    losses = stack(scratch, PANEL_LANES)
    label_block = block_of(table, panels, LABELS, panel, 0)
    weight_block = block_of(table, panels, WEIGHT, panel, 0)
    for row in range(n_rows):
        label = row_value(panels, label_block, row, 0.0)
        weight = row_value(panels, weight_block, row, 1.0)
        labels[row] = label
        weights[row] = 0.0 if label == options.ignore_index else weight * options.scale

    # The gradient overwrites the converted logits, and the blended targets the converted ones.
    grads, blends = buffer(panels, scratch, 0), buffer(panels, scratch, 1)
    logits = fetch(block_of(table, panels, LOGITS, panel, 0), height, width, grads)
    soft_targets = fetch(block_of(table, panels, SOFT_TARGETS, panel, 0), height, width, blends)
    class_weights = fetch(
        block_of(table, panels, CLASS_WEIGHT, panel, 0), height, width, buffer(panels, scratch, 2)
    )
    grad_block = block_of(table, panels, GRAD, panel, 0)
    if is_direct(grad_block, scratch):
        grads = direct_rows(grad_block, scratch)

    total = 0.0
    for number in range(count_strips(panels, height, width, lanes(scratch))):
        z = strip_of(panels, logits, height, width, number, -inf)
        if panels.along:  # read again, because float32 cannot hold every label of a long row
            label_lanes = label_along(z, int(row_value(panels, label_block, number, 0.0)))
        else:
            label_lanes = row_values(panels, labels, number, n_rows)
        targets = soft, strip_of(panels, soft_targets, height, width, number, 0.0), label_lanes
        if weighted or options.smoothing > 0:
            blended = strip_of(panels, blends, height, width, number, 0.0)
            class_weight = strip_of(panels, class_weights, height, width, number, 0.0)
            blend_targets(
                targets, options.smoothing, panels.n_entries, class_weight, weighted, blended
            )
            targets = True, blended, label_lanes
        grad = strip_of(panels, grads, height, width, number, 0.0)
        loss = cross_entropy(
            z, targets, row_values(panels, weights, number, n_rows), grad, with_grad
        )
        if panels.along:
            losses[number] = first_lane(loss)
        else:
            store(losses + number * lanes(scratch), loss)
        total += float64(first_lane(loss if panels.along else sum_lanes(loss)))

    if with_grad and not is_direct(grad_block, scratch):
        write_block(grad_block, height, width, grads)
    if table[LOSS, 0]:
        height, width = (n_rows, 1) if panels.along else (1, n_rows)
        write_block(block_of(table, panels, LOSS, panel, 0), height, width, (losses, 1))
    return total


@Threaded
def losses(
    share: int,
    n_shares: int,
    table: NDArray,
    panels: Panels,
    options: Options,
    memory: NDArray,
    totals: NDArray,
    like: float,
) -> None:
    start, stop = share_of(panels.n_panels, share, n_shares)
    scratch, total = aligned(like, memory[share]), 0.0
    for panel in range(start, stop):
        total += panel_loss(table, panels, panel, options, scratch)
    totals[share] = total
