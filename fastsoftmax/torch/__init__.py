"""PyTorch's cross-entropy losses, on these kernels. They need the `torch` extra."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from . import _operators

__all__ = ["LinearCrossEntropyLoss", "cross_entropy", "linear_cross_entropy"]

_IGNORED = -100  # PyTorch's default `ignore_index`


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    skip_below: float = 0.0,
) -> Tensor:
    """`cross_entropy(linear(input, linear_weight, linear_bias), target)`, without all the logits.

    Parameters
    ----------
    input : Tensor of shape (..., d)
    linear_weight : Tensor of shape (K, d)
    target : Tensor
        Labels of shape `(...)`, or probabilities of shape `(..., K)`.
    linear_bias, weight, reduction, ignore_index, label_smoothing
        As in `torch.nn.functional.linear_cross_entropy`. The label -100 is ignored by default.
    softcap, z_loss, skip_below
        As in `fastsoftmax.loss_grad`.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> layer = torch.zeros(4, 3, requires_grad=True)
    >>> loss = linear_cross_entropy(torch.ones(2, 3), layer, torch.tensor([0, -100]))
    >>> loss.backward()
    >>> loss.exp().item(), layer.grad[:, 0].tolist()
    (4.0, [-0.75, 0.25, 0.25, 0.25])
    """
    _check_tensors(
        target, weight, input=input, linear_weight=linear_weight, linear_bias=linear_bias
    )
    if linear_weight.dim() < 2 or input.shape[-1:] != linear_weight.shape[-1:]:
        raise ValueError(
            "input and linear_weight must have shapes (..., d) and (K, d), not "
            f"{tuple(input.shape)} and {tuple(linear_weight.shape)}"
        )
    rows, classes = input.shape[:-1], linear_weight.shape[:-1]
    if linear_bias is not None:
        _check_shape(linear_bias, classes, "linear_bias")
    if target.is_floating_point() and ignore_index is not None:
        raise ValueError("ignore_index is for labels, but target holds probabilities")
    ignored = _IGNORED if ignore_index is None else ignore_index
    options = reduction, ignored, label_smoothing, softcap, z_loss

    if len(classes) > 1:  # several softmaxes for each row, which the fused kernels do not take
        _check_shape(input, (len(input), input.shape[-1]), "input")
        bias = None if linear_bias is None else linear_bias.flatten()
        logits = torch.nn.functional.linear(input, linear_weight.flatten(0, -2), bias)
        return _cross_entropy(logits.unflatten(1, classes), target, weight, options)

    each_row = tuple(classes) if target.is_floating_point() else ()
    _check_shape(target, (*rows, *each_row), "target")
    count, tensors = math.prod(rows), (input, linear_weight, linear_bias)
    # For one loss, the gradients come from the same pass. For each row's, they need its weight.
    wanted = [reduction != "none" and _needs_grad(tensor) for tensor in tensors]
    loss, *_ = _operators.linear_cross_entropy(
        input.reshape(count, input.shape[-1]),
        linear_weight,
        linear_bias,
        target.reshape(count, *each_row),
        weight,
        *options,
        skip_below,
        wanted,
    )
    loss = _in_dtype(loss, torch.promote_types(input.dtype, linear_weight.dtype))
    return loss.reshape(rows) if reduction == "none" else loss


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = _IGNORED,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`torch.nn.functional.cross_entropy`, with the loss and its gradient from one pass.

    Parameters
    ----------
    input : Tensor of shape (K,), (n, K) or (n, K, ...)
    target : Tensor
        Labels, in the shape of `input` without its classes, or probabilities in that of `input`.
    weight, ignore_index, reduction, label_smoothing
        As in PyTorch.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cross_entropy(torch.zeros(2, 4), torch.tensor([0, 3]), reduction="none").exp()
    tensor([4., 4.])
    """
    _check_tensors(target, weight, input=input)
    if target.is_floating_point() and ignore_index >= 0:
        raise ValueError("ignore_index is for labels, but target holds probabilities")
    options = reduction, ignore_index, label_smoothing, None, 0.0
    return _cross_entropy(input, target, weight, options)


class LinearCrossEntropyLoss(torch.nn.Module):
    """`torch.nn.LinearCrossEntropyLoss`, whose `state_dict` it shares.

    Parameters
    ----------
    in_features, num_classes, out_features, bias, device, dtype
        Of the layer, `self.linear`.
    reduction, weight, ignore_index, label_smoothing, softcap, z_loss, skip_below
        As in `linear_cross_entropy`.

    Examples
    --------
    >>> head = LinearCrossEntropyLoss(8, 100, reduction="none")
    >>> head(torch.ones(2, 5, 8), torch.zeros(2, 5, dtype=torch.long)).shape
    torch.Size([2, 5])
    """

    weight: Tensor | None

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: tuple[int, ...] = (),
        bias: bool = False,
        device: Any = None,
        dtype: Any = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        softcap: float | None = None,
        z_loss: float = 0.0,
        skip_below: float = 0.0,
    ) -> None:
        super().__init__()
        if weight is not None:
            _check_shape(weight, (num_classes,), "weight")
        self.register_buffer("weight", weight)
        n_logits = num_classes * math.prod(out_features)
        self.linear = torch.nn.Linear(in_features, n_logits, bias, device, dtype)
        self.num_classes, self.out_features = num_classes, tuple(out_features)
        self.reduction, self.ignore_index = reduction, ignore_index
        self.label_smoothing, self.softcap = label_smoothing, softcap
        self.z_loss, self.skip_below = z_loss, skip_below

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """The loss of `self.linear(input)`."""
        classes, bias = (self.num_classes, *self.out_features), self.linear.bias
        return linear_cross_entropy(
            input,
            self.linear.weight.unflatten(0, classes),
            target,
            linear_bias=None if bias is None else bias.reshape(classes),
            weight=self.weight,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            softcap=self.softcap,
            z_loss=self.z_loss,
            skip_below=self.skip_below,
        )


def _cross_entropy(input: Tensor, target: Tensor, weight: Tensor | None, options: tuple) -> Tensor:
    if not input.dim():
        raise ValueError("input must have an axis of classes, but is a scalar")
    shape = input.shape if target.is_floating_point() else _operators.rows_of(input)
    _check_shape(target, shape, "target")
    if torch.is_autocast_enabled("cpu") and input.itemsize == 2 and not _needs_grad(input):
        input = input.float()  # a loss that comes without a gradient has its logits' precision
    loss, _ = _operators.cross_entropy(input, target, weight, *options, _needs_grad(input))
    return _in_dtype(loss, input.dtype)


def _needs_grad(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad and torch.is_grad_enabled()


def _in_dtype(loss: Tensor, dtype: torch.dtype) -> Tensor:
    """Under autocast, PyTorch's losses are float32 even for 16-bit input."""
    return loss if torch.is_autocast_enabled("cpu") else loss.to(dtype)


def _check_shape(tensor: Tensor, shape: tuple[int, ...], name: str) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but must have {tuple(shape)}")


def _check_tensors(target: Tensor, weight: Tensor | None, **floats: Tensor | None) -> None:
    for name, tensor in {**floats, "target": target, "weight": weight}.items():
        if tensor is None and name in ("weight", "linear_bias"):
            continue
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.device.type != "cpu":
            raise ValueError(
                f"{name} is on the device {tensor.device}, but fastsoftmax runs on the CPU only"
            )
        if name in floats and tensor.dtype not in _operators.FLOATS:
            raise TypeError(
                f"{name} must have a float dtype of 16 bits or more, not {tensor.dtype}"
            )
        if unpack_dual(tensor).tangent is not None:  # `torch.func.jvp` would quietly give zero
            raise NotImplementedError("fastsoftmax.torch has no forward-mode derivatives")
        if name not in floats and _needs_grad(tensor):
            raise ValueError(f"{name} requires a gradient, which is not computed: detach it")
