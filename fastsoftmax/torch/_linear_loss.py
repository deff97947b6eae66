"""The operators for the cross-entropy of a linear layer."""

import math
from typing import Any

from torch import Tensor

from .._linear.job import Wanted
from .._linear.loss_grad import evaluate
from . import _gradients as gradients
from ._tensors import (
    LAYER,
    LOSS,
    array,
    in_pairs,
    operator,
    read_loss,
    refuse_second_derivative,
    rows_that_count,
    working_dtype,
)

ARGUMENTS = f"{LAYER}, {LOSS}, float skip_below, bool[] wanted"


def _empty_results(input: Tensor, linear_weight: Tensor, *args: Any) -> tuple[Tensor, ...]:
    _bias, _target, _weight, reduction, *_, wanted = args
    dtype = working_dtype(input, linear_weight)
    loss = input.new_empty(input.shape[:1] if reduction == "none" else (), dtype=dtype)
    return loss, *gradients.empty_gradients(input, linear_weight, dtype, wanted)


def _compute(inputs: tuple, factors: Tensor | None = None) -> tuple[Tensor, ...]:
    """With `factors`, the gradients are those of the rows' losses times them."""
    input, linear_weight, linear_bias, *loss_args, skip_below, wanted = inputs
    loss, *grads = _empty_results(*inputs)
    y, by_row, by_class, options, reduction = read_loss(len(input), *loss_args)
    if not len(input):  # the package refuses an empty X, and PyTorch does not
        return loss.fill_(math.nan if reduction == "mean" else 0), *(g.zero_() for g in grads)
    out, result = gradients.as_operands(grads, wanted), array(loss)
    arrays = array(input), y, array(linear_weight), array(linear_bias), by_row, by_class, out.grad_X
    result[...], _, grad_intercept = evaluate(
        arrays,
        options,
        0.0,
        reduction,
        result.dtype,
        Wanted(coef=wanted[1], intercept=wanted[2], X=wanted[0]),
        out.grad_coef,
        skip_below * any(wanted),
        array(factors),
        in_pairs(input, linear_weight),
    )
    if wanted[2]:
        out.grad_intercept[...] = grad_intercept
    return loss, *grads


def _counts(inputs: list[Any] | tuple) -> Tensor | None:
    target, ignore_index = inputs[3], inputs[6]
    return None if target.is_floating_point() else rows_that_count(target, ignore_index)


@operator("linear_cross_entropy", f"({ARGUMENTS}) -> (Tensor, Tensor, Tensor, Tensor)")
def operation(*inputs: Any) -> tuple[Tensor, ...]:
    return _compute(inputs)


@operator(
    "linear_cross_entropy_backward", f"(Tensor grad_loss, {ARGUMENTS}) -> (Tensor, Tensor, Tensor)"
)
def backward_operation(upstream: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    if upstream.dim():
        return _compute(inputs, upstream)[1:]
    return tuple(gradients.scaled(_compute(inputs)[1:], upstream, _counts(inputs)))


def _backward(ctx: Any, upstream: Tensor | None, *_: Any) -> tuple:
    (*inputs, wanted), grads = gradients.saved(ctx)
    if upstream is None:
        return gradients.for_inputs(ctx, None)
    if gradients.takes_forward_gradients(ctx, upstream, wanted):
        return gradients.for_inputs(ctx, gradients.scaled(grads, upstream, _counts(inputs)))
    needed = list(ctx.needs_input_grad[:3])
    return gradients.for_inputs(ctx, backward_operation(upstream, *inputs, needed))


operation.register_fake(_empty_results)
operation.register_autograd(_backward, setup_context=gradients.set_up_loss)
backward_operation.register_fake(lambda _, *inputs: _empty_results(*inputs)[1:])
backward_operation.register_autograd(refuse_second_derivative)
