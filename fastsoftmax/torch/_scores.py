"""The operators for token scores, and for the cross-entropy as a function of them.

A forward operator returns the table of scores, from which the backward one can make the gradient of
any range of classes. So a large 16-bit layer's gradient never exists whole in float32.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._input import checks as check
from .._input.loss import REDUCTIONS, loss_options, mean_scale
from .._kernels.linear import token_formulas as column
from .._linear.layer_problem import LayerProblem
from .._linear.scores import ScoreGradients, score_table
from . import _gradients as gradients
from ._tensors import (
    LAYER,
    LOSS,
    array,
    in_pairs,
    operator,
    refuse_second_derivative,
    strict,
    working_dtype,
)

# `weight` is that of each class in the score `WEIGHTED_LOG_P`.
ARGUMENTS = (
    f"{LAYER}, Tensor target, Tensor? weight, float temperature, float? softcap, int ignore_index"
)


def _problem(input: Tensor, linear_weight: Tensor, *args: Any) -> LayerProblem:
    linear_bias, target, weight, temperature, softcap, ignore_index = args
    tensors = input, target, linear_weight, linear_bias, None, weight
    options = strict(loss_options(0.0, softcap, 0.0, ignore_index))
    dtype = np.float64 if working_dtype(input, linear_weight) == torch.float64 else np.float32
    pairs = in_pairs(input, linear_weight)
    return LayerProblem(
        tuple(map(array, tensors)), options, 0.0, "none", dtype, False, temperature, pairs
    )


def _empty_table(input: Tensor, *_: Any) -> Tensor:
    """In float64, which holds the scores whatever they were computed in."""
    return input.new_empty(len(input), column.N_SCORES, dtype=torch.float64)


def _table(*inputs: Any) -> Tensor:
    table = _empty_table(*inputs)
    if len(table):
        array(table)[...] = score_table(_problem(*inputs))
    return table


operation = operator("linear_scores", f"({ARGUMENTS}) -> Tensor")(_table)


def _empty_gradients(_upstream: Tensor, _table: Tensor, *args: Any) -> tuple[Tensor, ...]:
    (input, linear_weight, *_, wanted), dtype = args, working_dtype(*args[:2])
    return tuple(gradients.empty_chunked_gradients(input, linear_weight, dtype, wanted))


@operator(
    "linear_scores_backward",
    f"(Tensor grad_scores, Tensor scores, {ARGUMENTS}, float skip_below, bool[] wanted) "
    "-> (Tensor, Tensor, Tensor)",
)
def backward_operation(upstream: Tensor, table: Tensor, *args: Any) -> tuple[Tensor, ...]:
    (*inputs, skip_below, wanted), grads = args, _empty_gradients(upstream, table, *args)
    if not len(table):
        return tuple(grad.zero_() for grad in grads)
    problem = _problem(*inputs)
    one_pass = ScoreGradients(problem, array(table), array(upstream), skip_below)
    dtype = torch.float64 if problem.model.dtype == np.float64 else torch.float32
    gradients.fill_gradients(one_pass, inputs[0], grads, wanted, len(inputs[1]), dtype)
    return grads


def _backward(ctx: Any, upstream: Tensor | None) -> tuple:
    (inputs, (table,)), needed = gradients.saved(ctx), list(ctx.needs_input_grad[:3])
    grads = None if upstream is None else backward_operation(upstream, table, *inputs, 0.0, needed)
    return gradients.for_inputs(ctx, grads)


operation.register_fake(_empty_table)
operation.register_autograd(
    _backward, setup_context=lambda ctx, inputs, output: gradients.save(ctx, inputs, (output,))
)
backward_operation.register_fake(_empty_gradients)
backward_operation.register_autograd(refuse_second_derivative)


# The cross-entropy of labels, which also returns its table and its slopes in each score.


def _score_arguments(inputs: tuple | list) -> tuple:
    *layer, target, weight, _, ignore_index, label_smoothing, softcap, _z_loss, _skip_below = inputs
    if label_smoothing and weight is None:
        weight = layer[0].new_ones(len(layer[1]))
    return *layer, target, weight if label_smoothing else None, 1.0, softcap, ignore_index


def _empty_loss(input: Tensor, linear_weight: Tensor, *args: Any) -> tuple[Tensor, ...]:
    shape = input.shape[:1] if args[3] == "none" else ()
    loss = input.new_empty(shape, dtype=working_dtype(input, linear_weight))
    return loss, _empty_table(input), _empty_table(input)


@operator(
    "linear_cross_entropy_by_scores",
    f"({LAYER}, {LOSS}, float skip_below) -> (Tensor, Tensor, Tensor)",
)
def loss_operation(*inputs: Any) -> tuple[Tensor, ...]:
    target, weight, reduction, ignore_index, smoothing, softcap, z_loss, skip_below = inputs[3:]
    check.check_choice(reduction, "reduction", REDUCTIONS)
    check.fraction(skip_below, "skip_below")
    loss_options(smoothing, softcap, z_loss, ignore_index)
    by_class = check.weight_array(array(weight), (len(inputs[1]),), "class_weight")
    table, (loss, _, slopes) = _table(*_score_arguments(inputs)), _empty_loss(*inputs)
    counts = table[:, column.RANK] != 0
    masses = (
        counts.double() if by_class is None else weight[target.long() * counts] * counts.double()
    )
    total = float(masses.sum())
    factors = {column.LOG_P: (smoothing - 1) * masses} if smoothing < 1 else {}
    if smoothing:
        factors[column.WEIGHTED_LOG_P] = counts.double() * (-smoothing / len(inputs[1]))
    if z_loss:
        factors[column.LOGSUMEXP] = z_loss * masses * table[:, column.LOGSUMEXP]
    losses, scale = torch.zeros_like(masses), mean_scale(total) if reduction == "mean" else 1.0
    slopes.zero_()
    for k, factor in factors.items():
        losses += torch.where(factor == 0, 0, factor * table[:, k])
        slopes[:, k] = factor * (2 * scale if k == column.LOGSUMEXP else scale)
    if reduction == "mean" and not total:
        return loss.fill_(math.nan), table, slopes
    return loss.copy_(losses if reduction == "none" else losses.sum() * scale), table, slopes


def _loss_backward(ctx: Any, upstream: Tensor | None, *_: Any) -> tuple:
    (inputs, (table, slopes)), needed = gradients.saved(ctx), list(ctx.needs_input_grad[:3])
    if upstream is None:
        return gradients.for_inputs(ctx, None)
    upstream, arguments = slopes * upstream.unsqueeze(-1), _score_arguments(inputs)
    grads = backward_operation(upstream, table, *arguments, inputs[-1], needed)
    return gradients.for_inputs(ctx, grads)


loss_operation.register_fake(_empty_loss)
loss_operation.register_autograd(_loss_backward, setup_context=gradients.set_up_loss)
