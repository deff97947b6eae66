"""Cross-entropy of logits, and its gradient."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._input import checks as check
from .._input.dtypes import FLOAT32, FLOAT64, narrowed, result_dtype, working_dtype
from .._input.frames import column_labels, is_frame
from .._input.loss import (
    REDUCTIONS,
    check_outcomes,
    class_axis,
    loss_options,
    mean_scale,
    suits_float32,
)
from .._input.matching import by_class, by_name, check_indexes, has_index, paired
from .._input.memory import MOST_CLASSES, check_result
from .._input.out import deliver, destination
from .._input.reading import as_numbers
from .._kernels.formulas.options import Options
from .loss_plan import plan_losses


def cross_entropy(
    logits: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    reduction: str = "mean",
    softcap: float | None = None,
    z_loss: float = 0.0,
    axis: int = -1,
) -> Any:
    """Compute `-sum_k t_k log softmax(logits)_k` for each row, and reduce over the rows.

    Parameters
    ----------
    logits : array_like of shape (..., K)
    y : array_like
        Labels in `0..K-1`, in the shape of `logits` without the class axis; or non-negative
        targets `t` (one-hot, probabilities or counts) in the shape of `logits`.
    sample_weight : array_like, optional
        A weight for each row.
    class_weight : array_like of shape (K,), optional
        A weight for each class's term.
    label_smoothing : float
        This share of each row's targets is spread evenly over the classes.
    ignore_index : int, optional
        Rows with this label have no loss and no gradient, whatever their logits hold.
    reduction : {"mean", "sum", "none"}
        "mean" divides by the total of `sample_weight * class_weight * t`, before smoothing.
    softcap : float, optional
        Each finite logit `z` is first replaced by `softcap * tanh(z / softcap)`.
    z_loss : float
        Adds `z_loss * logsumexp(z)**2`, times the row's term in that total.
    axis : int
        The class axis.

    Returns
    -------
    scalar, or an array with a loss for each row for "none"
        In the dtype of `logits`, except that a sum is at least float32, and that a loss which
        would overflow stays in the dtype that it was computed in.

    Examples
    --------
    >>> cross_entropy([[0.0, 0.0], [0.0, 5.0]], [0, 0], reduction="none").round(3)
    array([0.693, 5.007])
    """
    options = loss_options(label_smoothing, softcap, z_loss, ignore_index)
    arrays = _as_arrays(logits, y, sample_weight, class_weight, axis)
    return evaluate(*arrays, None, options, reduction, axis, result_dtype(arrays[0].dtype))


def cross_entropy_grad(
    logits: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    reduction: str = "mean",
    softcap: float | None = None,
    z_loss: float = 0.0,
    axis: int = -1,
    out: NDArray | None = None,
) -> tuple[Any, NDArray]:
    """Compute `cross_entropy` and its gradient with respect to `logits`, in one pass.

    `out` receives the gradient, and may be `logits` itself. For 16-bit logits it may be float32,
    and then so is the loss. With `reduction="none"`, each row of the gradient belongs to that
    row's loss.

    Examples
    --------
    >>> loss, grad = cross_entropy_grad([[0.0, 0.0]], [1])
    >>> grad
    array([[ 0.5, -0.5]])
    """
    options = loss_options(label_smoothing, softcap, z_loss, ignore_index)
    arrays = _as_arrays(logits, y, sample_weight, class_weight, axis)
    dtype = result_dtype(arrays[0].dtype)
    if dtype.itemsize == 2 and getattr(out, "dtype", dtype) == FLOAT32:
        dtype = FLOAT32
    if not 0 < arrays[0].size <= MOST_CLASSES:  # the fault to name, whatever `out` is
        class_axis(arrays[0].shape, axis)
    grad = destination(out, arrays[0].shape, dtype, arrays[:1], arrays[1:])
    return evaluate(*arrays, grad, options, reduction, axis, dtype), deliver(grad, out)


def _as_arrays(
    logits: Any, y: Any, sample_weight: Any, class_weight: Any, axis: Any
) -> tuple[NDArray, NDArray, NDArray | None, NDArray | None]:
    if not (type(logits) is type(y) is np.ndarray and class_weight is None):
        y, sample_weight, class_weight = _paired(logits, y, sample_weight, class_weight, axis)
        logits, y = as_numbers(logits, 0, "logits"), as_numbers(y, 0, "y")
    return (
        check.real_array(logits, "logits"),
        check.real_array(y, "y"),
        None if sample_weight is None else check.real_array(sample_weight, "sample_weight"),
        None if class_weight is None else check.real_array(class_weight, "class_weight"),
    )


def _paired(logits: Any, y: Any, sample_weight: Any, class_weight: Any, axis: Any) -> tuple:
    """`y` and the two weights, in the order of the logits."""
    names = None
    if has_index(logits) and (logits.ndim == 1 or axis in (0, -2)):  # its rows are the classes
        names = list(logits.index)
        y, sample_weight = paired(logits, "logits", y=y, sample_weight=sample_weight)
    else:
        check_indexes(logits=logits, y=y, sample_weight=sample_weight)
        if is_frame(logits):
            names = column_labels(logits)
            y = by_name(y, "y", "the columns of logits", names) if is_frame(y) else y
    if has_index(class_weight):
        class_weight = by_class(class_weight, "class_weight", np.arange(len(class_weight)), names)
    return y, sample_weight, class_weight


def evaluate(
    logits: NDArray,
    y: NDArray,
    sample_weight: NDArray | None,
    class_weight: NDArray | None,
    grad: NDArray | None,
    options: Options,
    reduction: str,
    axis: Any,
    dtype: np.dtype,
) -> Any:
    check.check_choice(reduction, "reduction", REDUCTIONS)
    axis, operands = check.integer(axis, "axis"), (logits, y, sample_weight, class_weight, grad)
    plan, arrays = plan_losses(working_dtype(dtype), axis, options, *operands)
    losses = None
    if reduction == "none":
        check_result(plan.row_shape, plan.dtype.itemsize)
        losses = np.empty(plan.row_shape, plan.dtype)
    dtype = plan.dtype if reduction == "sum" else dtype
    total, class_total = plan.weigh(arrays, options) if plan.work else (0.0, 0.0)
    if total <= 0:  # the kernel only knows that something is wrong: these say what
        check_outcomes(y, plan.soft, plan.n_classes, options)
        for name, weights in ("sample_weight", sample_weight), ("class_weight", class_weight):
            if weights is not None:
                check.check_non_negative(weights, name)
    if not suits_float32(options, total, class_total):
        plan, arrays = plan_losses(FLOAT64, axis, options, *operands)
        losses = None if losses is None else np.empty(plan.row_shape)

    scale = mean_scale(total) if reduction == "mean" else 1.0
    loss = plan.run(arrays, options, scale, losses) if plan.work else 0.0
    if losses is not None:
        return narrowed(losses, dtype)
    return narrowed(loss if total or reduction == "sum" else math.nan, dtype)
