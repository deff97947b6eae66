"""The one driver of the cross-entropy: for logits, for a linear layer, for `@njit` and for C."""

from math import inf

from ..._runtime.jit import inline, routine
from ..._simd.pointer import Pointer, lanes, stack
from ..._simd.strip import across
from ..._simd.vector import load, store
from ..block_sizes import MOST_BLOCK_ROWS
from ..formulas.cross_entropy import label_residuals, loss_of_label
from ..formulas.options import Options, loss_with_options, needs_blending
from ..memory.blocks import (
    Matrix,
    direct_rows,
    entry,
    fetch,
    flipped,
    is_direct,
    padded,
    write_block,
)
from .block import (
    Block,
    Given,
    class_lanes,
    for_strip,
    keep_for_strip,
    read_outcomes,
    read_strip,
    spare_strip,
    strip_at,
    sum_of_rows,
)


@routine
def plain_losses(
    block: Block, n_rows: int, labels: Pointer, weights: Pointer, strict: bool, losses: Pointer
) -> None:
    """For labels without options, on whole strips across rows."""
    (z, z_step), (r, r_step), width = block.logits, block.residuals, lanes(losses)
    for i in range(0, n_rows, width):
        logits = across(z + i, z_step, block.n_classes, width, 0.0)
        residuals = across(r + i, r_step, block.n_classes, width, 0.0)
        excess, chosen = label_residuals(
            logits, load(labels + i), load(weights + i), residuals, block.wants_residuals, strict
        )
        store(losses + i, excess)
        store(labels + i, chosen)
    for i in range(0, n_rows, width):
        store(losses + i, loss_of_label(load(weights + i), load(losses + i), load(labels + i)))


@routine
def block_loss(block: Block, given: Given, scale: float, options: Options) -> float:
    """The sum of the rows' losses, which are also the results. `scale` multiplies every weight."""
    like, n_rows = block.logits[0], block.n_rows
    soft, weighted = given.targets.address != 0, given.class_weight.address != 0
    blends = needs_blending(options, soft, weighted)
    labels, weights = stack(like, MOST_BLOCK_ROWS), stack(like, MOST_BLOCK_ROWS)
    losses = stack(like, MOST_BLOCK_ROWS)
    read_outcomes(given, n_rows, scale, options.ignore_index, labels, weights)
    if weighted and not blends:
        for i in range(n_rows):
            if weights[i]:
                weights[i] *= entry(given.class_weight, 0, int(labels[i]), 1.0)
    n_plain = 0
    if not (block.along or soft or blends or options.softcap):
        n_plain = n_rows - n_rows % lanes(like)
        plain_losses(block, n_plain, labels, weights, options.strict != 0, losses)
    for i in range(n_plain, n_rows, 1 if block.along else lanes(like)):
        z = strip_at(block, block.logits, i, -inf)
        targets = blended = spare_strip(block, 0, i, 0.0)
        class_weights = capped = spare_strip(block, 1, i, -inf)
        if soft:
            targets = read_strip(block, given.targets, 0, i, 0.0)
        if weighted and blends:
            class_weights = read_strip(block, given.class_weight, 1, i, 0.0)
        loss = loss_with_options(
            z,
            (soft, targets, class_lanes(block, z, labels, i)),
            for_strip(block, weights, i),
            options,
            block.n_classes,
            class_weights,
            weighted,
            (blended, capped),
            strip_at(block, block.residuals, i, 0.0),
            block.wants_residuals,
        )
        keep_for_strip(block, losses, i, loss)
    if given.results.address:
        write_block(flipped(given.results), 1, n_rows, (losses, 0))
    return sum_of_rows(losses, n_rows)


@inline
def buffer_sizes(shape: tuple[int, int], is_along: bool, width: int) -> tuple[int, int]:
    """The numbers in a converted block and in one strip, given the vector width."""
    n_rows, n_classes = shape
    if is_along:
        return n_rows * padded(n_classes, width), padded(n_classes, width)
    return n_classes * padded(n_rows, width), n_classes * width


@routine
def logits_loss(
    shape: tuple[int, int],
    is_along: bool,
    logits: Matrix,
    grad: Matrix,
    given: Given,
    scale: float,
    options: Options,
    scratch: Pointer,
) -> float:
    """`block_loss` for a block of any dtype and strides. `grad` may be absent.

    `scratch` holds a converted block and then two strips, as far as those are needed.
    """
    (height, width), (block_size, strip_size) = shape, buffer_sizes(shape, is_along, lanes(scratch))
    if not is_along:
        height, width, logits, grad = width, height, flipped(logits), flipped(grad)
    buffer, spare = (scratch, padded(width, lanes(scratch))), (scratch + block_size, strip_size)
    z, wants_grad = fetch(logits, height, width, buffer), grad.address != 0
    residuals = direct_rows(grad, scratch) if is_direct(grad, scratch) else buffer
    block = Block(shape[0], shape[1], is_along, z, z, wants_grad, residuals, spare)
    loss = block_loss(block, given, scale, options)
    if wants_grad and not is_direct(grad, scratch):
        write_block(grad, height, width, residuals)
    return loss
