"""`loss_grad` and `linear_cross_entropy`: the loss of a linear layer, and its gradients."""

from typing import Any, NamedTuple

from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._arguments import checks as check
from .._arguments.loss import REDUCTIONS, loss_options
from .._arguments.out import deliver
from .._data.layers import Wanted
from .._functions.linear import layer_sums
from .._kernels.formulas.options import Options
from .layer_plan import run_if_small
from .layer_problem import LayerProblem

LOSS_ALONE = Wanted(coef=False, intercept=False, X=False)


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
        As in `cross_entropy`. Ignored rows of a dense `X` are never read.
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
    return _evaluate(arrays, options, 0.0, reduction, dtype, LOSS_ALONE, None, 0.0).loss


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
    return _evaluate(arrays, options, l2, reduction, dtype, wanted, given, skip_below)


def _evaluate(
    arrays: tuple,
    options: Options,
    l2: float,
    reduction: str,
    dtype: Any,
    wanted: Wanted,
    grad_coef: Any,
    skip_below: float,
) -> LossGrad:
    check.check_choice(reduction, "reduction", REDUCTIONS)
    if l2 and reduction == "none":
        raise ValueError(
            f"l2 is {l2}, but must be 0 with reduction='none': the penalty belongs to no row"
        )
    if grad_coef is None and (
        result := run_if_small(arrays, options, l2, reduction, dtype, wanted)
    ):
        return LossGrad(*result)

    inputs, grad_X = arrays[:-1], arrays[-1]
    problem = LayerProblem(inputs, options, l2, reduction, dtype, wanted.X)
    for_X = None if grad_X is None else problem.room_for_X(grad_X)
    for_coef = None if grad_coef is None else problem.room_for_coef(grad_coef, grad_X)

    request = problem.request(wanted, skip_below)
    sums = layer_sums(problem.samples, problem.model, request, for_coef, for_X)
    if for_X is not None:
        deliver(for_X, grad_X)
    by_feature, by_class = problem.rounded(sums.by_feature), problem.rounded(sums.by_class)
    return LossGrad(
        problem.reduced(sums.loss),
        deliver(by_feature, grad_coef) if wanted.coef else None,
        by_class if wanted.intercept else None,
    )
