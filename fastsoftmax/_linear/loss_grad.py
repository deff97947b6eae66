"""`loss_grad` and `linear_cross_entropy`: the loss of a linear layer, and its gradients."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._input import checks as check
from .._input.loss import REDUCTIONS, loss_options, suits_float32
from .._input.memory import check_result
from .._input.out import deliver
from .._kernels.formulas.options import Options
from .._kernels.linear.call import Operands, pack
from .._kernels.linear.values import weigh
from .engine import Wanted
from .layer_problem import LayerProblem
from .plan import Plan, known_plan
from .sums import accumulate

LOSS_ALONE = Wanted()


class LossGrad(NamedTuple):
    loss: Any
    grad_coef: NDArray | None
    grad_intercept: NDArray | None


def linear_cross_entropy(
    X: Any,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    softcap: float | None = None,
    z_loss: float = 0.0,
    reduction: str = "mean",
    dtype: DTypeLike | None = None,
) -> Any:
    """Compute `cross_entropy(X @ coef.T + intercept, y)` without ever holding all the logits.

    Parameters
    ----------
    X : array of shape (..., d); or a frame, SciPy sparse matrix or Dask collection of shape (n, d)
        Of any real dtype and layout.
    y : array_like
        Labels in `0..K-1`, of shape `X.shape[:-1]`; or non-negative targets of shape `(..., K)`.
    coef : array_like of shape (K, d)
    intercept : array_like of shape (K,), optional
    sample_weight, class_weight, label_smoothing, ignore_index, softcap, z_loss
        As in `cross_entropy`. Ignored rows of a dense `X` may hold anything.
    reduction : {"mean", "sum", "none"}
        "mean" divides by the total weight. If that is 0, the loss is NaN.
    dtype : {None, np.float32, np.float64}
        What to compute in. By default float32 if `coef` is bfloat16, or if it is float32 and `X`
        is float32, 16-bit floats or 8-bit integers; else float64.

    Returns
    -------
    float, or an array of shape `X.shape[:-1]` for "none"

    Examples
    --------
    >>> linear_cross_entropy([[0.0], [5.0]], [0, 0], [[0.0], [1.0]], reduction="none").round(3)
    array([0.693, 5.007])
    """
    options = loss_options(label_smoothing, softcap, z_loss, ignore_index)
    arrays = X, y, coef, intercept, sample_weight, class_weight, None
    return evaluate(arrays, options, 0.0, reduction, dtype, LOSS_ALONE, None, 0.0).loss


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
    class_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    softcap: float | None = None,
    z_loss: float = 0.0,
    dtype: DTypeLike | None = None,
    grad_coef: NDArray | bool | None = None,
    skip_below: float = 0.0,
) -> LossGrad:
    """Compute `linear_cross_entropy` and its gradients, in one pass over `X`.

    Parameters
    ----------
    X, y, coef, intercept, sample_weight, class_weight, label_smoothing, ignore_index, softcap, \
z_loss, dtype
        As in `linear_cross_entropy`. The gradients have the dtype that it computes in.
    l2 : float
        `l2 / 2 * sum(coef**2)` is added to the loss.
    reduction : {"mean", "sum", "none"}
        With "none" the loss is an array, the gradients are those of its sum, and `l2` must be 0.
    grad_X : ndarray in the shape of `X`, optional
        Receives the gradient with respect to a dense `X`. It may be `X` itself.
    grad_coef : ndarray of shape (K, d) or False, optional
        Receives that gradient, and must not overlap another argument. False leaves it out.
    skip_below : float
        The gradients may leave out entries of `p - target` that are smaller than this, which
        saves most of their cost for a trained model with many classes. The loss stays exact.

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
    options = loss_options(label_smoothing, softcap, z_loss, ignore_index)
    l2, skip_below = check.non_negative(l2, "l2"), check.fraction(skip_below, "skip_below")
    arrays = X, y, coef, intercept, sample_weight, class_weight, grad_X
    wanted = Wanted(grad_coef is not False, intercept is not None, grad_X is not None)
    given = grad_coef if wanted.coef else None
    return evaluate(arrays, options, l2, reduction, dtype, wanted, given, skip_below)


def evaluate(
    arrays: tuple,
    options: Options,
    l2: float,
    reduction: str,
    dtype: Any,
    wanted: Wanted,
    grad_coef: Any,
    skip_below: float,
    factors: NDArray | None = None,
) -> LossGrad:
    """`factors` take the place of the rows' weights, and may be any numbers at all."""
    check.check_choice(reduction, "reduction", REDUCTIONS)
    if l2 and reduction == "none":
        raise ValueError(
            f"l2 is {l2}, but must be 0 with reduction='none': the penalty belongs to no row"
        )
    inputs, grad_X, alias = arrays[:-1], arrays[-1], None
    if grad_coef is factors is grad_X is None and not skip_below and (forms := _forms(inputs)):
        alias = forms, options, reduction, dtype and np.dtype(dtype), wanted
        if (plan := known_plan(alias)) and (
            result := _again(plan, inputs, options, l2, reduction, wanted)
        ):
            return result

    problem = LayerProblem(inputs, options, l2, reduction, dtype, wanted.X)
    if wanted.coef and grad_coef is None:
        check_result(problem.model.coef.shape, problem.dtype.itemsize)
    if factors is not None:
        problem.samples = replace(problem.samples, weights=factors)  # type: ignore[type-var]
    for_X = None if grad_X is None else problem.place_for_grad_X(grad_X)
    for_coef = None if grad_coef is None else problem.place_for_grad_coef(grad_coef, grad_X)
    given = Operands(class_weight=problem.class_weight, grad_coef=for_coef, grad_X=for_X)
    request, n_results = problem.request(skip_below), int(reduction == "none")
    alias = alias if problem.is_as_given(inputs) else None
    sums = accumulate(problem.samples, problem.model, request, given, wanted, n_results, alias)
    if for_X is not None:
        deliver(for_X, grad_X)
    return LossGrad(
        problem.reduced(sums.loss),
        deliver(problem.rounded(sums.by_feature), grad_coef) if wanted.coef else None,
        problem.rounded(sums.by_class) if wanted.intercept else None,
    )


def _forms(arrays: tuple) -> tuple | None:
    """None unless they are all plain arrays, or absent."""
    forms: list[tuple | None] = []
    for array in arrays:
        if array is not None and type(array) is not np.ndarray:
            return None
        forms.append(None if array is None else (array.dtype, array.shape, array.strides))
    return tuple(forms)


def _again(
    plan: Plan, inputs: tuple, options: Options, l2: float, reduction: str, wanted: Wanted
) -> LossGrad | None:
    """For arrays of forms that the reader has let through. None hands odd values back to it."""
    X, y, coef, intercept, weights, class_weight = inputs
    losses = np.empty((len(X), 1), plan.dtype) if reduction == "none" else None
    grad_coef = np.empty(coef.shape, plan.dtype) if wanted.coef else None
    grad_intercept = np.empty(len(coef), plan.dtype) if wanted.intercept else None
    labels, targets = (y, None) if y.ndim == 1 else (None, y)
    given = labels, targets, weights, class_weight
    operands = X, coef, intercept, losses, *given, grad_coef, grad_intercept

    total, class_total = weigh(pack(plan.forms, operands, 1.0, l2))
    if not (total > 0 and suits_float32(options, total, class_total, max(l2, 1.0))):
        return None
    loss, bad_row, _ = plan.run(operands, 1 / total if reduction == "mean" else 1.0, l2)
    if bad_row >= 0:
        return None
    return LossGrad(loss if losses is None else losses[:, 0], grad_coef, grad_intercept)
