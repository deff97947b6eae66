"""Tensors and PyTorch's options, in this package's terms."""

import contextlib
import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NoReturn

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._input import checks as check
from .._input.loss import loss_options
from .._kernels.formulas.options import Options

FLOATS = torch.float64, torch.float32, torch.float16, torch.bfloat16


@contextlib.contextmanager
def pytorchs_names(
    target: Tensor, weight: Tensor | None, n_classes: int, ignored: int
) -> Iterator[None]:
    """If the package refuses `y` or `class_weight`, check them again as the caller knows them."""
    try:
        yield
    except ValueError:
        try:
            if weight is not None:
                check.check_shape(array(weight), (n_classes,), "weight", "one for each class")
                check.check_non_negative(array(weight), "weight")
            if target.is_floating_point():
                check.check_non_negative(array(target), "target")
            else:
                check.check_labels(array(target), n_classes, ignored, name="target")
        except ValueError as named:
            raise named from None
        raise


def operator(name: str, schema: str) -> Any:
    """What makes a function `torch.ops.fastsoftmax.<name>`."""
    return torch.library.custom_op(f"fastsoftmax::{name}", mutates_args=(), schema=schema)


def refuse_second_derivative(*_: Any) -> NoReturn:
    raise RuntimeError(
        "fastsoftmax.torch has no second derivatives: use torch.nn.functional's loss for those"
    )


@functools.cache
def _numpy_dtype(dtype: torch.dtype) -> np.dtype:
    return np.dtype(ml_dtypes.bfloat16 if dtype == torch.bfloat16 else str(dtype).split(".")[1])


def array(tensor: Tensor | None) -> Any:
    """The same memory. `Tensor.numpy` would forbid resizing it ever after, which FSDP does."""
    if tensor is None:
        return None
    dtype, address, shape = _numpy_dtype(tensor.dtype), tensor.data_ptr(), tuple(tensor.shape)
    if 0 in shape:
        return np.empty(shape, dtype)
    size = dtype.itemsize
    if address == size * tensor.storage_offset():
        raise RuntimeError(f"a tensor of shape {shape} has no memory: its storage has been freed")
    strides = tuple([size * step for step in tensor.stride()])
    layout = {"data": (address, False), "shape": shape, "strides": strides, "typestr": f"|V{size}"}
    return np.asarray(SimpleNamespace(__array_interface__=layout, owner=tensor)).view(dtype)


def working_dtype(*tensors: Tensor) -> torch.dtype:
    return torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32


def class_axis(logits: Tensor) -> int:
    return min(1, logits.dim() - 1)


def rows_of(logits: Tensor) -> tuple[int, ...]:
    """The shape without the classes."""
    return (*logits.shape[: class_axis(logits)], *logits.shape[class_axis(logits) + 1 :])


def rows_that_count(labels: Tensor, ignore_index: int) -> Tensor:
    """Compared in the labels' own dtype, -100 would wrap round to the uint8 label 156."""
    return labels.long() != ignore_index


@functools.lru_cache
def strict(options: Options) -> Options:
    """An overflow has to show as NaN, or `GradScaler` would take the step."""
    return options._replace(strict=1.0)


def read_loss(
    n_rows: int,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
    softcap: float | None,
    z_loss: float,
) -> tuple[NDArray, NDArray | None, NDArray | None, Options, str]:
    """`y`, `sample_weight`, `class_weight`, the options and the reduction."""
    if not target.is_floating_point():
        options = loss_options(label_smoothing, softcap, z_loss, ignore_index)
        return array(target), None, array(weight), strict(options), reduction
    # PyTorch takes each row of probabilities to add up to 1, where this package uses its total.
    if share := check.fraction(label_smoothing, "label_smoothing"):
        target = target.to(working_dtype(target)) * (1 - share)
        target += share / target.shape[class_axis(target)]
    options, by_row = strict(loss_options(0.0, softcap, z_loss, None)), None
    if reduction == "mean" and n_rows:
        reduction, by_row = "sum", np.array(1 / n_rows)
    return array(target), by_row, array(weight), options, reduction
