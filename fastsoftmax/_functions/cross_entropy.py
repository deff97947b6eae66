"""Cross-entropy of logits, and its gradient."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arguments import checks as check
from .._arguments.dtypes import result_dtype, working_scalar
from .._arguments.out import deliver, destination
from .._kernels import block_sizes
from .._kernels.formulas.outcomes import Outcomes
from .._kernels.memory.blocks import ABSENT, matrix
from .._kernels.reductions.embedded import mean_cross_entropy
from .._kernels.reductions.losses import Options, buffers_needed, losses
from .._runtime.threads import count_shares
from .._simd.pointer import data_address
from .axes import Layout
from .loops import SMALL_WORK


def is_few_rows(x: NDArray) -> bool:
    """Whether `x` is contiguous floats, and so small that planning would outlast the kernel."""
    is_plain = x.ndim > 0 and x.dtype in (np.float32, np.float64) and x.flags.carray
    return is_plain and 0 < x.size < min(SMALL_WORK, block_sizes.FEW_ROWS * x.shape[-1])


def reduce_losses(operands: tuple, shape: tuple[int, ...], options: Options, like: Any) -> float:
    """Run the cross-entropy kernel on the non-empty operands that it lists, and sum the losses."""
    layout = Layout(operands, shape, (len(shape) - 1,), like)
    panels, table = layout.panels(whole_rows=True), layout.table()
    table[:-1, 0] = [0 if array is None else data_address(array) for array in operands]
    n_shares = count_shares(math.prod(shape), panels.n_panels)
    size = layout.scratch_size(panels, buffers_needed(table, panels, options, like))
    totals, scratch = np.empty(n_shares), np.empty((n_shares, size), like.dtype)
    losses(n_shares, table, panels, options, scratch, totals, like)
    return float(sum(totals.tolist()))


def cross_entropy(
    logits: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Any:
    """Compute `-sum_k t_k log softmax(logits)_k` for each row, and reduce over the rows.

    Parameters
    ----------
    logits : array_like of shape (..., K)
    y : array_like
        Labels in `0..K-1`, of shape `logits.shape[:-1]`; or non-negative targets `t` (one-hot,
        probabilities or counts) in the shape of `logits`.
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

    Returns
    -------
    scalar, or an array of shape `logits.shape[:-1]` for "none"

    Examples
    --------
    >>> cross_entropy([[0.0, 0.0], [0.0, 5.0]], [0, 0], reduction="none").round(3)
    array([0.693, 5.007])
    """
    problem = _Problem(
        logits, y, sample_weight, class_weight, label_smoothing, ignore_index, reduction
    )
    return problem.loss(grad=None)


def cross_entropy_grad(
    logits: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    reduction: str = "mean",
    out: NDArray | None = None,
) -> tuple[Any, NDArray]:
    """Compute `cross_entropy` and its gradient with respect to `logits`, in one pass.

    `out` receives the gradient, and may be `logits` itself. With `reduction="none"`, each row of
    the gradient belongs to that row's loss.

    Examples
    --------
    >>> loss, grad = cross_entropy_grad([[0.0, 0.0]], [1])
    >>> grad
    array([[ 0.5, -0.5]])
    """
    problem = _Problem(
        logits, y, sample_weight, class_weight, label_smoothing, ignore_index, reduction
    )
    others = problem.y, problem.sample_weight, problem.class_weight
    grad = destination(out, problem.logits.shape, problem.dtype, (problem.logits,), others)
    return problem.loss(grad), deliver(grad, out)


class _Problem:
    """The validated arguments that both functions take."""

    def __init__(
        self,
        logits: Any,
        y: Any,
        sample_weight: Any,
        class_weight: Any,
        smoothing: float,
        ignore_index: int | None,
        reduction: str,
    ) -> None:
        check.check_choice(reduction, "reduction", ("mean", "sum", "none"))
        self.reduction, self.smoothing = reduction, check.fraction(smoothing, "label_smoothing")
        self.ignore_index = (
            None if ignore_index is None else check.integer(ignore_index, "ignore_index")
        )
        self.logits, self.y = check.real_array(logits, "logits"), check.real_array(y, "y")
        self.dtype, shape = result_dtype(self.logits.dtype), self.logits.shape
        if not shape or shape[-1] == 0:
            raise ValueError(
                f"logits must have at least one class on its last axis, but has shape {shape}"
            )
        self.soft = self.y.shape == shape
        if not self.soft:
            check.check_shape(self.y, shape[:-1], "y", f"for labels, or {shape} for targets")
            check.check_labels(self.y, shape[-1], self.ignore_index)
        elif ignore_index is None:
            check.check_non_negative(self.y, "y")
        else:
            raise ValueError(
                "ignore_index needs integer labels: to ignore a row of targets, zero it"
            )
        self.sample_weight = check.weight_array(sample_weight, shape[:-1], "sample_weight")
        self.class_weight = check.weight_array(class_weight, shape[-1:], "class_weight")

    def total_weight(self) -> float:
        by_row, by_class = self.sample_weight, self.class_weight
        if not self.soft and by_row is by_class is self.ignore_index is None:
            return self.y.size
        by_row = np.ones(()) if by_row is None else by_row
        if self.soft:
            factors = _chunks(self.y, by_row[..., None], 1.0 if by_class is None else by_class)
            return math.fsum((t * weights * more).sum() for t, weights, more in factors)
        totals = []
        for labels, weights in _chunks(self.y, by_row):
            kept = slice(None) if self.ignore_index is None else labels != self.ignore_index
            more = 1.0 if by_class is None else by_class[labels[kept].astype(np.intp)]
            totals.append((weights[kept] * more).sum())
        return math.fsum(totals)

    def _is_plain(self) -> bool:
        unweighted = self.sample_weight is self.class_weight is self.ignore_index is None
        return unweighted and not (self.soft or self.smoothing or self.reduction == "none")

    def _in_one_call(self, grad: NDArray | None, denominator: float) -> Any:
        labels, like = self.y.ravel(), self.dtype.type(0)
        shape = len(labels), self.logits.shape[-1]
        outcomes = Outcomes(matrix(labels), ABSENT, ABSENT, 1.0)
        logits = matrix(self.logits.reshape(shape))
        result = ABSENT if grad is None else matrix(grad.reshape(shape))
        loss = mean_cross_entropy(*shape, logits, outcomes, denominator, result, like)
        return self.dtype.type(loss)

    def loss(self, grad: NDArray | None) -> Any:
        shape = self.logits.shape
        denominator = self.total_weight() if self.reduction == "mean" else 1.0
        if self._is_plain() and is_few_rows(self.logits) and (grad is None or is_few_rows(grad)):
            return self._in_one_call(grad, float(denominator))
        losses = np.empty(shape[:-1], self.dtype) if self.reduction == "none" else None
        total = 0.0
        if self.logits.size:
            labels, targets = (None, self.y) if self.soft else (self.y, None)
            by_class = (
                None if self.class_weight is None else np.broadcast_to(self.class_weight, shape)
            )
            by_row = [
                None if a is None else a[..., None] for a in (labels, self.sample_weight, losses)
            ]
            ignored = math.nan if self.ignore_index is None else float(self.ignore_index)
            options = Options(self.smoothing, ignored, 1 / denominator if denominator else 0.0)
            operands = (self.logits, grad, targets, by_class, *by_row)
            total = reduce_losses(operands, shape, options, working_scalar(self.dtype))
        if losses is not None:
            return losses[()]
        return self.dtype.type(total if denominator else math.nan)


def _chunks(*arrays: Any) -> Any:
    """The arrays broadcast together, as short float64 vectors."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    return np.nditer(arrays, flags, op_dtypes=[np.float64] * len(arrays), casting="unsafe")
