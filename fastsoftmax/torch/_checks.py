"""The checks that need no tensor's values, so that `torch.compile` can trace them."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from ._tensors import FLOATS

_OPTIONAL = "weight", "linear_bias", "teacher_bias", "where", "index", "ptr"
_CONSTANT = "target", "weight", "where", "index", "ptr"  # They need not be floats.


def needs_grad(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad and torch.is_grad_enabled()


def check_shape(tensor: Tensor | None, shape: tuple[int, ...], name: str) -> None:
    if tensor is not None and tensor.shape != shape:
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but must have {tuple(shape)}")


def check_layer(input: Tensor, weight: Tensor, names: str, most_axes: int = 2) -> None:
    if (
        not 2 <= weight.dim() <= most_axes
        or input.shape[-1:] != weight.shape[-1:]
        or not len(weight)
    ):
        raise ValueError(
            f"{names} must have shapes (..., d) and (K, d), not "
            f"{tuple(input.shape)} and {tuple(weight.shape)}"
        )


def check_tensors(**tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is None and name in _OPTIONAL:
            continue
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if not tensor.is_cpu:
            raise ValueError(
                f"{name} is on the device {tensor.device}, but fastsoftmax runs on the CPU only"
            )
        if tensor.dtype not in FLOATS:
            if name not in _CONSTANT or tensor.is_floating_point() or tensor.is_complex():
                raise TypeError(
                    f"{name} must have a float dtype of 16 bits or more, not {tensor.dtype}"
                )
        elif unpack_dual(tensor).tangent is not None:  # `torch.func.jvp` would quietly give zero
            raise NotImplementedError("fastsoftmax.torch has no forward-mode derivatives")
        elif name in _CONSTANT and needs_grad(tensor):
            raise ValueError(f"{name} requires a gradient, which is not computed: detach it")


def check_constants(**numbers: Any) -> None:
    """An operator's schema would silently take a tensor's value, and leave out its gradient."""
    for name, number in numbers.items():
        if isinstance(number, Tensor) and needs_grad(number):
            raise ValueError(
                f"{name} requires a gradient, which is not computed: detach it, or to learn a "
                "temperature, divide input and linear_bias by it yourself"
            )
