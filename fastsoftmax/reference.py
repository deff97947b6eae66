"""Naive NumPy versions of the kernels: the textbook formulas, as an oracle and a baseline.

They shift by the maximum and take no other care, and they make a temporary at every step.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = ["cross_entropy", "log_softmax", "logsumexp", "loss_grad", "softmax"]

_Axis = int | tuple[int, ...] | None


class _LossGrad(NamedTuple):
    loss: float
    grad_coef: NDArray
    grad_intercept: NDArray | None


def _floats(x: ArrayLike) -> NDArray:
    array = np.asarray(x)
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def softmax(x: ArrayLike, axis: _Axis = None) -> NDArray:
    x = _floats(x)
    exponentials = np.exp(x - x.max(axis, keepdims=True))
    return exponentials / exponentials.sum(axis, keepdims=True)


def log_softmax(x: ArrayLike, axis: _Axis = None) -> NDArray:
    x = _floats(x)
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def logsumexp(a: ArrayLike, axis: _Axis = None, *, keepdims: bool = False) -> Any:
    a = _floats(a)
    top = a.max(axis, keepdims=True)
    result = top + np.log(np.exp(a - top).sum(axis, keepdims=True))
    return result if keepdims else result.squeeze(axis)[()]


def _weighted_targets(logits: NDArray, y: ArrayLike, sample_weight: ArrayLike | None) -> NDArray:
    y = np.asarray(y)
    targets = y if y.shape == logits.shape else y[..., None] == np.arange(logits.shape[-1])
    if sample_weight is not None:
        targets = targets * np.asarray(sample_weight)[..., None]
    return targets.astype(logits.dtype)


def cross_entropy(
    logits: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    reduction: str = "mean",
) -> Any:
    logits = _floats(logits)
    targets = _weighted_targets(logits, y, sample_weight)
    losses = -(targets * log_softmax(logits, -1)).sum(-1)
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / targets.sum()}[reduction]


def loss_grad(
    X: ArrayLike,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    l2: float = 0.0,
    reduction: str = "mean",
) -> _LossGrad:
    X, coef = np.asarray(X), _floats(coef)
    logits = X @ coef.T if intercept is None else X @ coef.T + np.asarray(intercept)
    targets = _weighted_targets(logits, y, sample_weight)
    targets /= {"mean": targets.sum(), "sum": 1}[reduction]
    log_p = log_softmax(logits, 1)
    residuals = np.exp(log_p) * targets.sum(1, keepdims=True) - targets
    loss = -(targets * log_p).sum() + l2 / 2 * (coef**2).sum()
    grad_intercept = None if intercept is None else residuals.sum(0)
    return _LossGrad(float(loss), residuals.T @ X + l2 * coef, grad_intercept)
