"""The operators for softmax over segments."""

from typing import Any

import torch
from torch import Tensor

from .._functions.segments import segment_softmax, segment_softmax_backward
from ._tensors import array, operator, refuse_second_derivative

SEGMENTS = "Tensor? index, Tensor? ptr"


@operator("segment_softmax", f"(Tensor src, {SEGMENTS}) -> Tensor")
def operation(src: Tensor, index: Tensor | None, ptr: Tensor | None) -> Tensor:
    p = torch.empty_like(src)
    segment_softmax(array(src), array(ptr), index=array(index), out=array(p))
    return p


@operator("segment_softmax_backward", f"(Tensor p, Tensor grad, {SEGMENTS}) -> Tensor")
def backward_operation(p: Tensor, grad: Tensor, index: Tensor | None, ptr: Tensor | None) -> Tensor:
    out = torch.empty_like(p)
    segment_softmax_backward(array(p), array(grad), array(ptr), index=array(index), out=array(out))
    return out


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    _, index, ptr = inputs
    ctx.save_for_backward(output, index, ptr)


def _backward(ctx: Any, grad: Tensor) -> tuple:
    p, index, ptr = ctx.saved_tensors
    return backward_operation(p, grad, index, ptr), None, None


operation.register_fake(lambda src, *_: torch.empty_like(src))
operation.register_autograd(_backward, setup_context=_save)
backward_operation.register_fake(lambda p, *_: torch.empty_like(p))
backward_operation.register_autograd(refuse_second_derivative)
