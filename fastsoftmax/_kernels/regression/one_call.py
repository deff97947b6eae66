"""A whole serial `loss_grad` in one compiled call, for small inputs and compiled callers.

Both kernels fill the contiguous `grad_coef` and the float64 `grad_intercept`, and return the loss
divided by `total`. The `intercept` may be absent.
"""

from math import inf, nan

import numpy as np
from numpy import float64
from numpy.typing import NDArray

from ..._runtime.jit import allocating_kernel, inline
from ..._simd.convert import kind_of
from ..._simd.pointer import lanes, pointer, to_address
from ..._simd.strip import along
from ..._simd.target import CACHE_LINE
from ..block_sizes import BLOCK_ELEMENTS
from ..formulas.outcomes import Outcomes
from ..linalg.products import add_multiple, add_product, clear, dot
from ..memory.blocks import (
    ABSENT,
    Matrix,
    aligned,
    corner,
    flipped,
    padded,
    read_block,
    rows_from,
    transpose,
)
from ..reductions.embedded import keep_alive, scaled, sum_losses
from . import dense
from .samples import Task

accumulate = dense.accumulate.serial


@inline
def unless_spoilt(loss: float, grad_coef: NDArray) -> float:
    """NaN if `X` was not finite. That reaches every class's gradient, but not always the loss."""
    for j in range(grad_coef.shape[1] if len(grad_coef) else 0):
        loss += 0.0 * float64(grad_coef[0, j])
    return loss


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
    """The usual dense kernel, with its own workspace."""
    (n_classes, n_features), itemsize = grad_coef.shape, grad_coef.itemsize
    like = grad_coef.dtype.type(0)
    sizes, layout = dense.plan(Task.GRADIENT.value, n_samples, n_features, n_classes, itemsize)
    step = layout.feature_step
    model_bytes = padded(n_classes * (step + 1) * itemsize, CACHE_LINE)
    memory = np.zeros(model_bytes + layout.size + CACHE_LINE, np.uint8)
    start, address = aligned(like, memory), to_address(aligned(like, memory))
    read_block(coef, n_classes, n_features, (start, step))
    if intercept.address:
        read_block(intercept, 1, n_classes, (start + n_classes * step, 0))
    packed = Matrix(address, kind_of(like), step * itemsize, itemsize)
    workspace = address + model_bytes
    model = dense.Linear(packed, address + n_classes * packed.row_stride, 0, ABSENT)
    weighted = scaled(outcomes, total)
    accumulate(
        0, 1, Task.GRADIENT.value, sizes, X, weighted, model, ABSENT, layout, workspace, like
    )
    loss = dense.collect(1, sizes, packed, l2, layout, workspace, grad_coef, grad_intercept)
    keep_alive(memory)
    return unless_spoilt(loss, grad_coef) if total > 0 else nan


@allocating_kernel
def few_samples_loss_grad(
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
    """For labels, and samples too few to fill a vector: the lanes run along the classes instead."""
    (n_classes, n_features), width = grad_coef.shape, lanes(grad_coef)
    size, step = n_features + 1, padded(n_classes, width)  # the intercept is a feature
    block = min(step, padded(BLOCK_ELEMENTS // size, width))  # classes at a time
    memory = np.zeros(2 * size * block + n_samples * (step + size) + CACHE_LINE, grad_coef.dtype)
    theta = aligned(grad_coef, memory), block
    grad, logits = rows_from(theta, size), (rows_from(theta, 2 * size)[0], step)
    x = rows_from(logits, n_samples)[0], size
    read_block(X, n_samples, n_features, x)
    for i in range(n_samples):
        x[0][i * size + n_features] = 1.0

    for first in range(0, n_classes, block):
        count, part = min(block, n_classes - first), (logits[0] + first, step)
        read_block(flipped(corner(coef, first, 0)), n_features, count, theta)
        if intercept.address:
            read_block(corner(intercept, 0, first), 1, count, rows_from(theta, n_features))
        add_product(part, x, 1, theta, n_samples, count, size, X.address, 0)

    z = along(logits[0], n_classes, -inf)
    loss = sum_losses(n_samples, z, z, z, (step, step, step), scaled(outcomes, total), True)

    for first in range(0, n_classes, block):
        count, part = min(block, n_classes - first), (logits[0] + first, step)
        clear(grad[0], size * block)
        add_product(grad, (x[0], 1), size, part, size, count, n_samples, X.address, 0)
        if l2:
            read_block(flipped(corner(coef, first, 0)), n_features, count, theta)
            for j in range(n_features):
                weights = rows_from(theta, j)[0]
                add_multiple(rows_from(grad, j)[0], l2, weights, count)
                loss += 0.5 * l2 * float64(dot(weights, weights, count))
        transpose(grad, n_features, count, rows_from((pointer(grad_coef), n_features), first))
        for k in range(count):
            grad_intercept[first + k] = grad[0][n_features * block + k]
    keep_alive(memory)
    return unless_spoilt(loss, grad_coef)
