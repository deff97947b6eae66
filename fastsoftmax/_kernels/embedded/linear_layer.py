"""The fused kernel, in one serial call from `@njit` or C."""

from math import nan

import numpy as np
from numpy import float64
from numpy.typing import NDArray

from ..._runtime.jit import allocating_kernel
from ..._simd.addressed import by_address
from ..._simd.pointer import pointer
from ..formulas.options import PLAIN
from ..formulas.outcomes import Outcomes
from ..linear.call import Operands, Request, Shape, Task
from ..linear.formulas import cross_entropy
from ..linear.fused import fused_loop
from ..linear.scratch import lay_out, scratch_of
from ..linear.tables import collect, convert_coef
from ..memory.blocks import ABSENT, Matrix, as_matrix, rows_of
from ..memory.overlap import keep_alive
from .cross_entropy import mean_scale

fused, LOSS = fused_loop(cross_entropy, is_sparse=False), int(Task.LOSS)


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
    operands = Operands(
        X=X,
        coef=coef,
        intercept=intercept,
        results=ABSENT,
        labels=outcomes.labels,
        targets=outcomes.soft_targets,
        weights=outcomes.weights,
        class_weight=ABSENT,
        grad_coef=as_matrix(rows_of(grad_coef)),
        grad_intercept=as_matrix((pointer(grad_intercept), 0)),
        grad_X=ABSENT,
        offset=ABSENT,
        centre=ABSENT,
        second_coef=ABSENT,
        second_intercept=ABSENT,
        indices=ABSENT,
        indptr=ABSENT,
        terms=ABSENT,
    )
    shape = Shape(n_samples, n_features, n_classes)
    arrays = by_address(operands)
    request = by_address(Request(LOSS, 0.0, 1.0, 0.0, 0, 0, PLAIN, mean_scale(total), l2))
    sizes = lay_out(arrays, shape, request, like, 0, 0, True)
    memory = np.empty(sizes.own_bytes + sizes.shared_bytes, np.uint8)
    scratch = by_address(scratch_of(arrays, shape, request, like, memory, sizes.own_bytes, 0, 1))
    convert_coef(arrays, scratch, 0, 1)
    loss = fused(arrays, shape, request, scratch, 0, n_samples)[0]
    loss += collect(arrays, l2, scratch, 1, 0, 0, 1)
    keep_alive(memory)
    for j in range(n_features):  # Whatever is not finite in X reaches every class's gradient.
        loss += 0.0 * float64(grad_coef[0, j])
    return loss if total > 0 else nan
