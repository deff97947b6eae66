"""A whole serial `loss_grad` in one compiled call, for small inputs and compiled callers.

Both kernels fill the contiguous `grad_coef` and the float64 `grad_intercept`, and return the loss
divided by `total`. The `intercept` may be absent.
"""

from math import nan

import numpy as np
from numpy import float64
from numpy.typing import NDArray

from ..._runtime.jit import allocating_kernel, inline
from ..._simd.convert import kind_of
from ..._simd.pointer import to_address
from ..._simd.target import CACHE_LINE
from ..formulas.outcomes import Outcomes
from ..memory.blocks import (
    ABSENT,
    Matrix,
    aligned,
    padded,
    read_block,
)
from ..memory.overlap import keep_alive
from ..regression import dense
from ..regression.samples import Task
from .losses import scaled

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
