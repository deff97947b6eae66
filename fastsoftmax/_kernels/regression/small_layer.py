"""A layer's three steps in one call, for problems that are over before Python could stage them."""

from math import nan

from numpy import float64
from numpy.typing import NDArray

from ..._runtime.jit import inline, kernel
from ..._simd.pointer import pointer
from ..formulas.penalty import add_penalty
from ..memory.blocks import ABSENT, Matrix, corner, direct_rows, entry, fetch
from ..memory.panels import bind
from ..reductions.losses import mild_losses
from . import many_features

X, COEF, INTERCEPT, GRAD_COEF, GRAD_INTERCEPT, GRAD_X = range(6)  # operands
forward, backward = many_features.forward.serial, many_features.backward.serial


@inline
def operand(table: NDArray, line: int) -> Matrix:
    return Matrix(table[line, 0], table[line, 1], table[line, 2], table[line, 3])


@kernel
def small_layer(
    table: NDArray,
    arrays: tuple,
    sizes: tuple,
    l2: float,
    logits: NDArray,
    rooms: NDArray,
    loss_arguments: tuple,
) -> float:
    """The loss. NaN, with no gradient written, if `mild_losses` declines or a logit is not finite.

    `loss_arguments` are those of `mild_losses`, on `logits[0, 0]` in place.
    """
    bind(table, arrays)
    chunking, z = many_features.Chunking(*sizes), logits[0, 0]
    n_samples, n_features, n_classes, _ = chunking
    x, coef, grad_coef = operand(table, X), operand(table, COEF), operand(table, GRAD_COEF)
    forward(0, 1, chunking, x, ABSENT, coef, logits, rooms)
    for i in range(n_samples):
        if z[0, i] * 0 != 0:
            return nan
    for k in range(n_classes):
        bias = z.dtype.type(entry(operand(table, INTERCEPT), 0, k, 0.0))
        for i in range(n_samples):
            z[k, i] += bias

    is_done, loss = mild_losses(*loss_arguments)
    if not is_done or loss != loss:
        return nan

    backward(0, 1, chunking, x, ABSENT, coef, z, False, grad_coef, operand(table, GRAD_X), rooms)
    grad_intercept = operand(table, GRAD_INTERCEPT)
    for k in range(n_classes if grad_intercept.address else 0):
        total = 0.0
        for i in range(n_samples):
            total += float64(z[k, i])
        direct_rows(grad_intercept, z)[0][k] = total
    for k in range(n_classes if l2 else 0):
        weights = fetch(corner(coef, k, 0), 1, n_features, (pointer(rooms), 0))[0]
        slopes = direct_rows(corner(grad_coef, k, 0), z)[0]
        loss += add_penalty(l2, weights, n_features, slopes, grad_coef.address != 0)
    return loss
