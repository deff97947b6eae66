"""The operators for the cross-entropy of logits, whose pass also gives its gradient."""

import math
from typing import Any

import torch
from torch import Tensor

from .._functions.cross_entropy import evaluate
from ._tensors import (
    LOSS,
    array,
    class_axis,
    operator,
    read_loss,
    refuse_second_derivative,
    rows_of,
    rows_that_count,
    with_pytorchs_names,
    working_dtype,
)


def _empty_results(input: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    _target, _weight, reduction, *_, wanted = args
    dtype = working_dtype(input)
    loss = input.new_empty(rows_of(input) if reduction == "none" else (), dtype=dtype)
    return loss, torch.empty_like(input, dtype=dtype) if wanted else loss.new_empty(0)


def _compute(input: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    loss, grad = _empty_results(input, *args)
    *operands, options, reduction = read_loss(math.prod(rows_of(input)), *args[:-1])
    logits, result, out = array(input), array(loss), array(grad) if args[-1] else None
    dtype = result.dtype if args[-1] else logits.dtype
    result[...] = evaluate(logits, *operands, out, options, reduction, class_axis(input), dtype)  # type: ignore[call-arg,arg-type]
    return loss, grad


def _times_upstream(grad: Tensor, upstream: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    """An ignored row's upstream gradient is never read."""
    if not target.is_floating_point():
        upstream = torch.where(rows_that_count(target, ignore_index), upstream, 0)
    return grad * (upstream.unsqueeze(class_axis(grad)) if upstream.dim() else upstream)


operation = operator("cross_entropy", f"(Tensor input, {LOSS}, bool wanted) -> (Tensor, Tensor)")(
    _compute
)


@operator("cross_entropy_backward", f"(Tensor grad_loss, Tensor input, {LOSS}) -> Tensor")
def backward_operation(upstream: Tensor, input: Tensor, target: Tensor, *args: Any) -> Tensor:
    return _times_upstream(_compute(input, target, *args, True)[1], upstream, target, args[2])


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
    @with_pytorchs_names
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
        results, ctx.ignore_index = _compute(*inputs), inputs[4]
        ctx.save_for_backward(results[1], inputs[1])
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
