"""PyTorch's cross-entropy losses, token scores and distillation. They need the `torch` extra."""

import math
from typing import Any

import torch
from torch import Tensor

from .._kernels.linear import token_formulas as _column
from .._linear.scores import Scores
from . import _divergence, _linear_loss, _logits, _scores, _segments
from ._checks import check_constants, check_layer, check_shape, check_tensors, needs_grad
from ._gradients import is_chunked
from ._tensors import rows_of, working_dtype

__all__ = [
    "LinearCrossEntropyLoss",
    "cross_entropy",
    "linear_cross_entropy",
    "linear_kl_div",
    "linear_scores",
    "segment_softmax",
]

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
    loss_dtype: torch.dtype | None = None,
    options: Any = None,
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
    loss_dtype : torch.dtype, optional
        `torch.float32` leaves a 16-bit model's loss unrounded. By default it has the inputs' dtype.
    options
        PyTorch's settings for chunking the logits. They have no effect here.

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
    tensors = {"input": input, "linear_weight": linear_weight, "linear_bias": linear_bias}
    check_tensors(**tensors, target=target, weight=weight)
    check_constants(
        label_smoothing=label_smoothing, softcap=softcap, z_loss=z_loss, skip_below=skip_below
    )
    check_layer(input, linear_weight, "input and linear_weight", linear_weight.dim())
    rows, classes = input.shape[:-1], linear_weight.shape[:-1]
    check_shape(linear_bias, classes, "linear_bias")
    if target.is_floating_point() and ignore_index is not None:
        raise ValueError("ignore_index is for labels, but target holds probabilities")
    ignored = _IGNORED if ignore_index is None else ignore_index
    settings = reduction, ignored, label_smoothing, softcap, z_loss

    if len(classes) > 1:  # several softmaxes for each row, which the fused kernels do not take
        check_shape(input, (len(input), input.shape[-1]), "input")
        bias = None if linear_bias is None else linear_bias.flatten()
        logits = torch.nn.functional.linear(input, linear_weight.flatten(0, -2), bias)
        return _cross_entropy(logits.unflatten(1, classes), target, weight, settings, loss_dtype)

    each_row = tuple(classes) if target.is_floating_point() else ()
    target = _without_batch(target, (*rows, *each_row))
    flat = _as_rows(input)
    inputs = flat, linear_weight, linear_bias, target.reshape(len(flat), *each_row), weight
    if needs_grad(linear_weight) and not each_row and is_chunked(flat, linear_weight):
        loss = _scores.loss_operation(*inputs, *settings, skip_below, [False] * 3)[0]
    else:
        # For one loss, the gradients come from the same pass. For each row's, they need its weight.
        wanted = [reduction != "none" and needs_grad(tensor) for tensor in tensors.values()]
        loss = _linear_loss.operation(*inputs, *settings, skip_below, wanted)[0]
    loss = _in_dtype(loss, torch.promote_types(input.dtype, linear_weight.dtype), loss_dtype)
    return loss.reshape(rows) if reduction == "none" else loss


def linear_scores(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    temperature: float = 1.0,
    softcap: float | None = None,
    ignore_index: int = _IGNORED,
) -> Scores:
    """Score each row of `linear(input, linear_weight, linear_bias)`, without all the logits.

    Parameters
    ----------
    input : Tensor of shape (..., d)
    linear_weight : Tensor of shape (K, d)
    target : Tensor of shape (...)
        Labels. A row whose label is `ignore_index` gives 0, 0, 0 and -1, and may hold NaN.
    linear_bias, temperature, softcap, ignore_index
        As in `fastsoftmax.linear_scores`.

    Returns
    -------
    Scores
        The named tuple `(log_p, entropy, logsumexp, argmax)`, each in the shape of `target`. The
        first three are differentiable, and float32 unless an input is float64.

    Examples
    --------
    >>> scores = linear_scores(torch.ones(2, 3), torch.zeros(4, 3), torch.tensor([1, -100]))
    >>> scores.entropy.exp(), scores.argmax
    (tensor([4., 1.]), tensor([ 0, -1]))
    """
    check_tensors(input=input, linear_weight=linear_weight, linear_bias=linear_bias, target=target)
    check_constants(temperature=temperature, softcap=softcap)
    check_layer(input, linear_weight, "input and linear_weight")
    check_shape(linear_bias, linear_weight.shape[:1], "linear_bias")
    if target.is_floating_point():
        raise TypeError(f"target must hold integer labels, but has dtype {target.dtype}")
    check_shape(target, input.shape[:-1], "target")
    layer = _as_rows(input), linear_weight, linear_bias
    dtype = working_dtype(input, linear_weight)
    settings = temperature, softcap, ignore_index, 0.0
    table = _scores.operation(*layer, target.flatten(), None, *settings, [False] * 3)[0]
    log_p, entropy, logsumexp = (
        table[:, k].to(dtype, copy=True).reshape(target.shape)
        for k in (_column.LOG_P, _column.ENTROPY, _column.LOGSUMEXP)
    )
    return Scores(
        log_p, entropy, logsumexp, table[:, _column.RANK].long().reshape(target.shape) - 1
    )


def linear_kl_div(
    input: Tensor,
    linear_weight: Tensor,
    teacher_input: Tensor,
    teacher_weight: Tensor,
    *,
    linear_bias: Tensor | None = None,
    teacher_bias: Tensor | None = None,
    temperature: float = 1.0,
    beta: float = 0.0,
    where: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far a student layer's softmax `s` is from a teacher's `t`, without all their logits.

    Parameters
    ----------
    input, linear_weight, linear_bias : Tensors of shapes (..., d), (K, d) and (K,)
    teacher_input, teacher_weight, teacher_bias
        The same for the teacher, which may have another `d` and dtype, and gets no gradient.
    temperature : float
        Divides the logits of both. The result is not multiplied by its square.
    beta : float
        0 gives `KL(t || s)`, and 1 gives `KL(s || t)`. Between them the result is
        `beta * KL(t || m) + (1 - beta) * KL(s || m)`, where `m = beta * t + (1 - beta) * s`.
    where : boolean Tensor of shape (...), optional
        The rows that count. The others give 0, and may hold NaN.
    reduction : {"mean", "batchmean", "sum", "none"}
        "mean" divides by the rows that count. That is `kl_div`'s "batchmean" of those rows. As in
        PyTorch, "batchmean" of a batch of sequences without `where` divides by the sequences.

    Returns
    -------
    Tensor
        float32, unless an input is float64.

    Examples
    --------
    >>> student, teacher = torch.zeros(2, 1), torch.tensor([[0.0], [99.0]])
    >>> linear_kl_div(torch.ones(5, 1), student, torch.ones(5, 1), teacher).exp()
    tensor(2.)
    """
    layer = {"input": input, "linear_weight": linear_weight, "linear_bias": linear_bias}
    check_tensors(**layer, teacher_input=teacher_input, teacher_weight=teacher_weight)
    check_tensors(teacher_bias=teacher_bias, where=where)
    check_constants(temperature=temperature, beta=beta)
    check_layer(input, linear_weight, "input and linear_weight")
    check_layer(teacher_input, teacher_weight, "teacher_input and teacher_weight")
    rows, classes, width = input.shape[:-1], linear_weight.shape[:1], teacher_input.shape[-1:]
    check_shape(teacher_input, (*rows, *width), "teacher_input")
    check_shape(teacher_weight, (*classes, *width), "teacher_weight")
    check_shape(linear_bias, classes, "linear_bias")
    check_shape(teacher_bias, classes, "teacher_bias")
    check_shape(where, rows, "where")
    if where is not None and where.is_floating_point():
        raise TypeError(f"where must be boolean, but has dtype {where.dtype}")

    rows_per_sequence = 1
    if reduction == "batchmean":
        reduction, rows_per_sequence = "mean", math.prod(rows[1:]) if where is None else 1
    flat = _as_rows(input)
    counts = flat.new_ones(len(flat), dtype=torch.bool) if where is None else where.flatten().bool()
    teacher = _as_rows(teacher_input), teacher_weight, teacher_bias
    is_fused = reduction != "none" and not (
        needs_grad(linear_weight) and is_chunked(flat, linear_weight)
    )
    loss = _divergence.operation(
        *(flat, linear_weight, linear_bias),
        *(None if tensor is None else tensor.detach() for tensor in teacher),
        *(counts, temperature, beta, reduction),
        [is_fused and needs_grad(tensor) for tensor in layer.values()],
    )[0]
    return loss.reshape(rows) if reduction == "none" else loss * rows_per_sequence


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = _IGNORED,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`torch.nn.functional.cross_entropy`, with the loss and its gradient from one pass.

    Parameters
    ----------
    input : Tensor of shape (K,), (n, K) or (n, K, ...)
    target : Tensor
        Labels, in the shape of `input` without its classes, or probabilities in that of `input`.
    weight, size_average, ignore_index, reduce, reduction, label_smoothing
        As in PyTorch.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cross_entropy(torch.zeros(2, 4), torch.tensor([0, 3]), reduction="none").exp()
    tensor([4., 4.])
    """
    check_tensors(input=input, target=target, weight=weight)
    check_constants(label_smoothing=label_smoothing)
    if size_average is not None or reduce is not None:  # which PyTorch has deprecated
        is_mean = size_average is None or size_average
        reduction = ("mean" if is_mean else "sum") if reduce is None or reduce else "none"
    if target.is_floating_point() and ignore_index >= 0:
        raise ValueError("ignore_index is for labels, but target holds probabilities")
    settings = reduction, ignore_index, label_smoothing, None, 0.0
    return _cross_entropy(input, target, weight, settings, None)


def segment_softmax(src: Tensor, index: Tensor | None = None, ptr: Tensor | None = None) -> Tensor:
    """`fastsoftmax.segment_softmax`, with its gradient, in the terms of PyTorch Geometric.

    Parameters
    ----------
    src : Tensor of shape (m,) or (m, h)
    index, ptr : integer Tensors, of which exactly one is given
        Each entry's segment, in any order; or where each segment starts, and then `m`.

    Examples
    --------
    >>> segment_softmax(torch.zeros(3), torch.tensor([0, 1, 0]))
    tensor([0.5000, 1.0000, 0.5000])
    """
    check_tensors(src=src, index=index, ptr=ptr)
    if (index is None) == (ptr is None):
        raise TypeError("exactly one of index and ptr must say what the segments are")
    return _segments.operation(src, index, ptr)


class LinearCrossEntropyLoss(torch.nn.Module):
    """`torch.nn.LinearCrossEntropyLoss`, whose `state_dict` it shares.

    Parameters
    ----------
    in_features, num_classes, out_features, bias, device, dtype
        Of the layer, `self.linear`.
    reduction, weight, ignore_index, label_smoothing, softcap, z_loss, skip_below
        As in `linear_cross_entropy`.
    loss_dtype, options
        The same.

    Examples
    --------
    >>> head = LinearCrossEntropyLoss(8, 100, reduction="none")
    >>> head(torch.ones(2, 5, 8), torch.zeros(2, 5, dtype=torch.long)).shape
    torch.Size([2, 5])
    """

    weight: Tensor | None
    loss_dtype: torch.dtype | None = None  # for a module that was pickled without one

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
        loss_dtype: torch.dtype | None = None,
        options: Any = None,
    ) -> None:
        super().__init__()
        if weight is not None:
            check_shape(weight, (num_classes,), "weight")
        self.register_buffer("weight", weight)
        n_logits = num_classes * math.prod(out_features)
        self.linear = torch.nn.Linear(in_features, n_logits, bias, device, dtype)
        self.num_classes, self.out_features = num_classes, tuple(out_features)
        self.reduction, self.ignore_index = reduction, ignore_index
        self.label_smoothing, self.softcap = label_smoothing, softcap
        self.z_loss, self.skip_below, self.loss_dtype = z_loss, skip_below, loss_dtype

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
            loss_dtype=self.loss_dtype,
        )


def _cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None, settings: tuple, dtype: torch.dtype | None
) -> Tensor:
    if not input.dim():
        raise ValueError("input must have an axis of classes, but is a scalar")
    target = _without_batch(target, input.shape if target.is_floating_point() else rows_of(input))
    wanted = needs_grad(input)
    if input.itemsize == 2 and not wanted and (dtype or torch.is_autocast_enabled("cpu")):
        input = input.float()  # a loss that comes without a gradient has its logits' precision
    loss = _logits.cross_entropy(input, target, weight, *settings, wanted)
    return _in_dtype(loss, input.dtype, dtype)


def _without_batch(target: Tensor, shape: tuple[int, ...]) -> Tensor:
    """As in PyTorch, the label of a single row may have the shape `(1,)`."""
    if not shape and target.shape == (1,):
        return target[0]
    check_shape(target, shape, "target")
    return target


def _in_dtype(loss: Tensor, of_inputs: torch.dtype, wanted: torch.dtype | None = None) -> Tensor:
    """Under autocast, PyTorch's losses are float32 even for 16-bit input."""
    if wanted is not None and not (isinstance(wanted, torch.dtype) and wanted.is_floating_point):
        raise TypeError(f"loss_dtype must be None or a float dtype, not {wanted!r}")
    dtype = wanted or (loss.dtype if torch.is_autocast_enabled("cpu") else of_inputs)
    return loss if loss.dtype == dtype else loss.to(dtype)


def _as_rows(input: Tensor) -> Tensor:
    return input.reshape(math.prod(input.shape[:-1]), input.shape[-1])
