"""`loss_grad`: the loss of a linear layer and its gradients, fused."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arguments import checks as check
from .._arguments.dtypes import gradient_dtype
from .._arguments.out import deliver, destination
from .._data import sums as data_sums
from .._data.dense import Dense
from .._data.design import Linear, Sums
from .._data.samples import AnySamples, Samples
from .._data.storage import read_samples
from .._data.sums import accumulate, check_finite
from .._kernels import block_sizes
from .._kernels.formulas.outcomes import Outcomes
from .._kernels.memory.blocks import ABSENT, matrix
from .._kernels.reductions.embedded import total_weight
from .._kernels.regression import one_call
from .._kernels.regression.samples import Task
from .._simd.convert import KINDS


class LossGrad(NamedTuple):
    loss: float
    grad_coef: NDArray
    grad_intercept: NDArray | None


def loss_grad(
    X: Any,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    l2: float = 0.0,
    reduction: str = "mean",
    grad_X: NDArray | None = None,
) -> LossGrad:
    """Compute the cross-entropy of `X @ coef.T + intercept`, and its gradient, in one pass over X.

    Parameters
    ----------
    X : array, frame, SciPy sparse matrix or Dask collection of shape (n, d)
        Of any real dtype and layout.
    y : array_like
        Labels in `0..K-1`, or an `(n, K)` array of non-negative targets.
    coef : array_like of shape (K, d)
        The result is float32 if this is, and `X` is float32, float16 or 8-bit. Else it is float64.
    intercept : array_like of shape (K,), optional
    sample_weight : array_like of shape (n,), optional
    l2 : float
        `l2 / 2 * sum(coef**2)` is added to the loss.
    reduction : {"mean", "sum"}
        "mean" divides by the total weight. If that is 0, the loss is NaN.
    grad_X : ndarray of shape (n, d), optional
        Receives the gradient with respect to a dense `X`.

    Returns
    -------
    LossGrad
        The named tuple `(loss, grad_coef, grad_intercept)`. The last is None without an intercept.

    Examples
    --------
    >>> loss_grad([[2.0]], [1], coef=[[0.0], [0.0]]).grad_coef
    array([[ 1.],
           [-1.]])
    """
    check.check_choice(reduction, "reduction", ("mean", "sum"))
    l2, coef = check.non_negative(l2, "l2"), check.real_array(coef, "coef")
    if coef.ndim != 2 or len(coef) == 0:
        raise ValueError(f"coef must have shape (classes, features), but has shape {coef.shape}")
    offsets = np.zeros(len(coef)) if intercept is None else check.real_array(intercept, "intercept")
    check.check_shape(offsets, (len(coef),), "intercept", "one for each row of coef")
    if sample_weight is grad_X is None and type(X) is type(y) is np.ndarray:
        result = _in_one_call(X, y, coef, None if intercept is None else offsets, l2, reduction)
        if result is not None:
            return result
    samples = read_samples(X, y, sample_weight, len(coef))
    shape = len(coef), samples.shape[1]
    check.check_shape(coef, shape, "coef", "one column for each column of X")

    dtype = gradient_dtype(samples.dtype, coef.dtype)
    total = data_sums.total_weight(samples) if reduction == "mean" else 1.0
    model, scale = Linear(coef, offsets, dtype), 1 / total if total else 0.0
    if grad_X is None:
        sums = accumulate(samples, Task.GRADIENT, model, scale, None, l2)
    else:
        sums = _accumulate_with_grad_X(samples, model, scale, l2, grad_X)
    # Whatever is not finite in X reaches every class's sums, so one class tells whether to look.
    if not math.isfinite(sums.loss) or not np.isfinite(sums.by_feature[0]).all():
        check_finite(samples)
    grad_intercept = None if intercept is None else sums.by_class.astype(dtype)
    return LossGrad(
        sums.loss if total else math.nan, sums.by_feature.astype(dtype, copy=False), grad_intercept
    )


def _in_one_call(
    X: NDArray, y: Any, coef: NDArray, intercept: NDArray | None, l2: float, reduction: str
) -> LossGrad | None:
    """The result for small arrays and integer labels. None for all else, bad input included."""
    n_classes, n_features = coef.shape
    if (
        y.ndim != 1
        or X.shape != (len(y), n_features)
        or y.dtype.kind not in "iu"
        or X.dtype not in KINDS
    ):
        return None
    n_samples = len(y)
    if n_samples <= block_sizes.FEW_SAMPLES < n_classes and n_features <= block_sizes.FEW_FEATURES:
        kernel = one_call.few_samples_loss_grad
    elif (
        max(n_samples, block_sizes.FEW_SAMPLES) * (n_features + 1) * n_classes
        < block_sizes.SMALL_MULTIPLY_ADDS
    ):
        kernel = one_call.mean_loss_grad
    else:
        return None
    outcomes, dtype = Outcomes(matrix(y), ABSENT, ABSENT, 1.0), gradient_dtype(X.dtype, coef.dtype)
    total = total_weight(n_samples, n_classes, outcomes)
    if total <= 0:
        return None
    grad_coef = np.empty(coef.shape, dtype)
    sums = np.empty(n_classes)
    total = total if reduction == "mean" else 1.0
    loss = float(
        kernel(
            n_samples,
            matrix(X),
            outcomes,
            total,
            matrix(coef),
            matrix(intercept),
            l2,
            grad_coef,
            sums,
        )
    )
    if not math.isfinite(loss):
        return None
    return LossGrad(loss, grad_coef, None if intercept is None else sums.astype(dtype))


def _accumulate_with_grad_X(
    samples: AnySamples, model: Linear, scale: float, l2: float, grad_X: NDArray
) -> Sums:
    if not (isinstance(samples, Samples) and isinstance(samples.X, Dense)):
        raise TypeError(
            "grad_X needs a dense X in memory, not a sparse matrix or a Dask collection"
        )
    others = samples.y, samples.weights, model.coef, model.intercept
    target = destination(grad_X, samples.shape, model.dtype, (samples.X.array,), others, "grad_X")
    sums = samples.X.accumulate(Task.GRADIENT, model, samples.outcomes(scale), l2=l2, grad_X=target)
    deliver(target, grad_X)
    return sums
