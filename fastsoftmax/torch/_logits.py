"""The operators for the cross-entropy of logits, whose pass also gives its gradient."""

import math
from typing import Any

import torch
from torch import Tensor

from .._functions.cross_entropy import evaluate
from ._tensors import (
    array,
    class_axis,
    operator,
    pytorchs_names,
    read_loss,
    refuse_second_derivative,
    rows_of,
    rows_that_count,
    working_dtype,
)

ARGUMENTS = (
    "Tensor input, Tensor target, Tensor? weight, str reduction, int ignore_index, "
    "float label_smoothing, float? softcap, float z_loss"
)


def _empty_results(input: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    _target, _weight, reduction, *_, wanted = args
    dtype = working_dtype(input)
    loss = input.new_empty(rows_of(input) if reduction == "none" else (), dtype=dtype)
    return loss, torch.empty_like(input, dtype=dtype) if wanted else loss.new_empty(0)


def _compute(input: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    (loss, grad), (*loss_args, wanted) = _empty_results(input, *args), args
    target, weight, _, ignore_index, *_ = loss_args
    y, by_row, by_class, options, reduction = read_loss(math.prod(rows_of(input)), *loss_args)
    logits, result, out = array(input), array(loss), array(grad) if wanted else None
    axis, dtype = class_axis(input), result.dtype if wanted else logits.dtype
    with pytorchs_names(target, weight, input.shape[axis], ignore_index):
        result[...] = evaluate(logits, y, by_row, by_class, out, options, reduction, axis, dtype)
    return loss, grad


def _times_upstream(grad: Tensor, upstream: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    """An ignored row's upstream gradient is never read."""
    if not target.is_floating_point():
        upstream = torch.where(rows_that_count(target, ignore_index), upstream, 0)
    return grad * (upstream.unsqueeze(class_axis(grad)) if upstream.dim() else upstream)


operation = operator("cross_entropy", f"({ARGUMENTS}, bool wanted) -> (Tensor, Tensor)")(_compute)


@operator("cross_entropy_backward", f"(Tensor grad_loss, {ARGUMENTS}) -> Tensor")
def backward_operation(upstream: Tensor, *inputs: Any) -> Tensor:
    (_, grad), (_, target, _, _, ignore_index, *_) = _compute(*inputs, True), inputs
    return _times_upstream(grad, upstream, target, ignore_index)


def _set_up(ctx: Any, inputs: tuple, output: tuple) -> None:
    input, target, weight, *ctx.constants, ctx.has_gradient = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(output[1], input, target, weight)
    ctx.set_materialize_grads(False)  # or autograd would make zeros the size of the gradient


def _backward(ctx: Any, upstream: Tensor | None, _: Any) -> tuple:
    """With `create_graph=True` the result must depend on the input, if only to refuse."""
    (grad, input, target, weight), others = ctx.saved_tensors, [None] * 8
    if upstream is None:
        return None, *others
    if ctx.has_gradient and not torch.is_grad_enabled():
        return _times_upstream(grad, upstream, target, ctx.constants[1]), *others
    return backward_operation(upstream, input, target, weight, *ctx.constants), *others


operation.register_fake(_empty_results)
operation.register_autograd(_backward, setup_context=_set_up)
backward_operation.register_fake(lambda _, *args: _empty_results(*args, True)[1])
backward_operation.register_autograd(refuse_second_derivative)


class _Direct(torch.autograd.Function):
    """`operation` without the dispatcher, which takes longer than a small batch does.

    Only the gradient is saved, so the logits may be freed or changed afterwards. It is also a
    result, so that a second derivative comes back here to be refused.
    """

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
        results, (_, target, _, _, ctx.ignore_index, *_) = _compute(*inputs), inputs
        ctx.save_for_backward(results[1], target)
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None, of_gradient: Tensor | None) -> tuple:
        if of_gradient is not None:
            refuse_second_derivative()
        grad, target = ctx.saved_tensors
        grad = (
            None if upstream is None else _times_upstream(grad, upstream, target, ctx.ignore_index)
        )
        return grad, *[None] * 8


def cross_entropy(input: Tensor, target: Tensor, weight: Tensor | None, *args: Any) -> Tensor:
    """Whatever traces or wraps tensors has to see the operator."""
    tensors = (input, target) if weight is None else (input, target, weight)
    is_direct = args[-1] and not torch.compiler.is_compiling() and not torch.jit.is_tracing()
    is_direct = is_direct and all(
        type(tensor) in (Tensor, torch.nn.Parameter) for tensor in tensors
    )
    is_direct = is_direct and not (torch.overrides.has_torch_function(tensors) or input.is_neg())
    return (_Direct.apply if is_direct else operation)(input, target, weight, *args)[0]
