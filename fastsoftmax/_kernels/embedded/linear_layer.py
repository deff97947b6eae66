"""The loop nest of the linear layer, planned and run in one serial call from `@njit` or C."""

from math import nan

import numpy as np
from numpy import float64, intp
from numpy.typing import NDArray

from ..._runtime.jit import allocating_kernel, inline
from ..._simd.convert import kind_of
from ..._simd.pointer import Pointer, pointer, stack, to_address
from ..block_sizes import FLUSH_SAMPLES
from ..formulas.outcomes import Outcomes
from ..linalg.products import clear
from ..linear import call as at
from ..linear import dense, formulas, steps
from ..linear.call import N_TALLIES, N_WORDS, numbers_of
from ..linear.nest import bind_scratch
from ..linear.scratch import choose_blocks, lay_out
from ..memory.blocks import Matrix, is_direct
from ..memory.overlap import keep_alive
from .cross_entropy import scaled


@inline
def describe(call: Pointer, line: int, source: Matrix) -> None:
    call[line], call[line + 1], call[line + 2], call[line + 3] = source


@inline
def whole(array: NDArray, n_columns: int) -> Matrix:
    size = array.itemsize
    return Matrix(to_address(pointer(array)), kind_of(array), n_columns * size, size)


@allocating_kernel
def mean_loss_grad(
    n_samples: int,
    X: Matrix,
    outcomes: Outcomes,
    total: float,
    coef: Matrix,
    intercept: Matrix,
    l2: float,
    grad_coef: NDArray,
    grad_intercept: NDArray,
) -> float:
    """Fill both contiguous gradients, and return the loss divided by `total`, with the penalty."""
    (n_classes, n_features), like = grad_coef.shape, grad_coef.dtype.type(0)
    call, tallies = stack(intp(0), N_WORDS), stack(float64(0), N_TALLIES)
    clear(call, N_WORDS)
    clear(tallies, N_TALLIES)
    numbers = numbers_of(call)
    for line, source in (
        (at.X, X),
        (at.COEF, coef),
        (at.INTERCEPT, intercept),
        (at.LABELS, outcomes.labels),
        (at.TARGETS, outcomes.soft_targets),
        (at.WEIGHTS, outcomes.weights),
        (at.GRAD_COEF, whole(grad_coef, n_features)),
        (at.GRAD_INTERCEPT, whole(grad_intercept, n_classes)),
    ):
        describe(call, line, source)
    numbers[at.SCALE], numbers[at.L2] = scaled(outcomes, total).scale, l2
    numbers[at.IGNORE_INDEX] = nan
    call[at.N_ROWS], call[at.N_FEATURES], call[at.N_CLASSES] = n_samples, n_features, n_classes
    call[at.TALLIES] = to_address(tallies)
    call[at.N_SHARES] = call[at.N_SHARES_PLANNED] = call[at.WANTS_RESIDUALS] = 1
    call[at.STAGED_X], call[at.PACKED_COEF] = not is_direct(X, like), not is_direct(coef, like)
    call[at.EARLIER_SUMS], call[at.STRIPS] = n_samples > FLUSH_SAMPLES, call[at.TARGETS] != 0
    call[at.CLASS_SUMS] = call[at.LOGITS] = call[at.PANELS] = 1
    n_rows = choose_blocks(call, n_samples, grad_coef.itemsize)
    memory = np.empty(lay_out(call, min(n_rows, n_samples), grad_coef.itemsize), np.uint8)
    bind_scratch(call, 0, to_address(pointer(memory)))

    address = to_address(call)
    steps.prepare(address, 0, 0, like)
    for start in range(0, n_samples, n_rows):
        count = min(n_rows, n_samples - start)
        if call[at.STAGED_X]:
            dense.stage(address, start, count, like)
        dense.forward(address, start, count, like)
        formulas.cross_entropy(address, start, count, like)
        steps.add_class_sums(address, start, count, like)
        dense.backward(address, start, count, like)
    dense.collect(address, 0, 0, like)
    steps.collect_class_sums(address, 0, 0, like)
    if l2:
        dense.penalise(address, 0, 0, like)
    keep_alive(memory)
    loss = tallies[at.LOSS]
    for j in range(n_features):  # what is not finite in X reaches every class's gradient
        loss += 0.0 * float64(grad_coef[0, j])
    return loss if total > 0 else nan
