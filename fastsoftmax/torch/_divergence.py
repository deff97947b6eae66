"""The operators for distillation."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._input import checks as check
from .._input.dtypes import FLOAT32, FLOAT64, safe_in_float32
from .._input.loss import REDUCTIONS, SMALLEST
from .._input.memory import check_class_count
from .._kernels.formulas.options import PLAIN
from .._kernels.linear.formulas import Task
from .._kernels.linear.token_formulas import DIVERGENCE, N_DIVERGENCE
from .._linear.distillation import Distillation
from .._linear.engine import Linear, Operands, Request
from . import _gradients as gradients
from ._tensors import LAYER, array, in_pairs, operator, refuse_second_derivative, working_dtype

ARGUMENTS = (
    f"{LAYER}, Tensor teacher_input, Tensor teacher_weight, Tensor? teacher_bias, Tensor where, "
    "float temperature, float beta, str reduction, bool[] wanted"
)


def _dtype(inputs: tuple) -> torch.dtype:
    return working_dtype(*inputs[:2], *inputs[3:5])


def _distillation(inputs: tuple, upstream: Tensor | None) -> Distillation:
    X, coef, intercept, teacher_X, *teacher, counts = map(array, inputs[:7])
    temperature, beta, reduction = inputs[7:10]
    temperature, beta = (
        max(check.check_temperature(temperature), SMALLEST),
        check.fraction(beta, "beta"),
    )
    check.check_choice(reduction, "reduction", REDUCTIONS)
    check_class_count(len(coef))
    is_single = _dtype(inputs) == torch.float32 and all(map(safe_in_float32, (temperature, beta)))
    dtype = FLOAT32 if is_single else FLOAT64
    request = Request(
        Task.DIVERGENCE,
        1 / max(int(counts.sum()), 1) if reduction == "mean" else 1.0,
        options=PLAIN,
        avoids_unused_rows=True,
        temperature=temperature,
        beta=beta,
        in_pairs=in_pairs(*inputs[:2]),
    )
    weights = np.where(counts, 1.0 if upstream is None else array(upstream), 0.0)
    student = Linear(coef, intercept, dtype)
    return Distillation(
        X, student, teacher_X, Linear(teacher[0], teacher[1], dtype), weights, request
    )


def _run(
    distillation: Distillation,
    inputs: tuple,
    grads: tuple[Tensor, ...],
    table: Tensor | None = None,
) -> None:
    results = None if table is None else array(table)

    def one_pass(classes: slice, outputs: Operands) -> None:
        distillation(classes, outputs._replace(results=results))

    dtype = torch.float64 if distillation.student.dtype == FLOAT64 else torch.float32
    gradients.fill_gradients(one_pass, inputs[0], grads, inputs[-1], len(inputs[1]), dtype)


def _empty_results(*inputs: Any) -> tuple[Tensor, ...]:
    (input, linear_weight, *_, reduction, wanted), dtype = inputs, _dtype(inputs)
    loss = input.new_empty(input.shape[:1] if reduction == "none" else (), dtype=dtype)
    table = input.new_empty(len(input), N_DIVERGENCE, dtype=torch.float64)
    return loss, table, *gradients.empty_gradients(input, linear_weight, dtype, wanted)


@operator("linear_kl_div", f"({ARGUMENTS}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)")
def operation(*inputs: Any) -> tuple[Tensor, ...]:
    """The loss, the table of each row's results, and the gradients."""
    (loss, table, *grads), distillation = _empty_results(*inputs), _distillation(inputs, None)
    reduction, count = inputs[-2], np.count_nonzero(distillation.weights)
    if not count:
        loss.fill_(math.nan if reduction == "mean" else 0)
        return loss, table.zero_(), *(grad.zero_() for grad in grads)
    # A pass over all the classes at once needs its gradient in the dtype that it computes in.
    is_wide = distillation.student.dtype == FLOAT64
    wide = [grad.double() if is_wide else grad for grad in grads]
    _run(distillation, inputs, tuple(wide), table)
    losses = table[:, DIVERGENCE]
    loss.copy_(losses if reduction == "none" else losses.sum() * distillation.request.scale)
    return loss, table, *(grad.to(loss.dtype) for grad in wide)


def _empty_gradients(_upstream: Tensor, _table: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    return tuple(
        gradients.empty_chunked_gradients(inputs[0], inputs[1], _dtype(inputs), inputs[-1])
    )


@operator(
    "linear_kl_div_backward",
    f"(Tensor grad_loss, Tensor table, {ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
)
def backward_operation(upstream: Tensor, table: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    grads, distillation = (
        _empty_gradients(upstream, table, *inputs),
        _distillation(inputs, upstream),
    )
    if not distillation.weights.any():
        return tuple(grad.zero_() for grad in grads)
    _run(distillation._replace(terms=array(table)), inputs, grads)
    return grads


def _backward(ctx: Any, upstream: Tensor | None, *_: Any) -> tuple:
    (*inputs, wanted), (table, *grads) = gradients.saved(ctx)
    if upstream is None:
        return gradients.for_inputs(ctx, None)
    if gradients.takes_forward_gradients(ctx, upstream, wanted):
        return gradients.for_inputs(ctx, gradients.scaled(grads, upstream, inputs[6]))
    needed = list(ctx.needs_input_grad[:3])
    return gradients.for_inputs(ctx, backward_operation(upstream, table, *inputs, needed))


operation.register_fake(_empty_results)
operation.register_autograd(_backward, setup_context=gradients.set_up_loss)
backward_operation.register_fake(_empty_gradients)
backward_operation.register_autograd(refuse_second_derivative)
