"""The fused softmax-regression objective: `loss_grad` and `Objective`."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _tuning
from . import _validation as check
from ._design import FLOAT64, Dense, Linear, Sums, as_design, working_dtype
from ._kernels import one_call
from ._kernels.blocks import ABSENT, matrix
from ._kernels.embedded import total_weight
from ._kernels.samples import GRADIENT, HESSIAN_PRODUCT, Outcomes
from ._output import deliver, destination
from ._samples import AnySamples, Samples, count_classes
from ._simd.convert import KINDS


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
    samples = _as_samples(X, y, sample_weight, len(coef))
    shape = len(coef), samples.shape[1]
    check.check_shape(coef, shape, "coef", "one column for each column of X")

    dtype = gradient_dtype(samples.dtype, coef.dtype)
    total = samples.total_weight() if reduction == "mean" else 1.0
    model, scale = Linear(coef, offsets, dtype), 1 / total if total else 0.0
    if grad_X is None:
        sums = samples.accumulate(GRADIENT, model, scale, l2=l2)
    else:
        sums = _accumulate_with_grad_X(samples, model, scale, l2, grad_X)
    # Whatever is not finite in X reaches every class's sums, so one class tells whether to look.
    if not math.isfinite(sums.loss) or not np.isfinite(sums.by_feature[0]).all():
        samples.check_finite()
    grad_intercept = None if intercept is None else sums.by_class.astype(dtype)
    return LossGrad(
        sums.loss if total else math.nan, sums.by_feature.astype(dtype, copy=False), grad_intercept
    )


def gradient_dtype(of_X: np.dtype, of_coef: np.dtype) -> np.dtype:
    return working_dtype(of_X) if of_coef.type is np.float32 else FLOAT64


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
    if n_samples <= _tuning.FEW_SAMPLES < n_classes and n_features <= _tuning.FEW_FEATURES:
        kernel = one_call.few_samples_loss_grad
    elif (
        max(n_samples, _tuning.FEW_SAMPLES) * (n_features + 1) * n_classes
        < _tuning.SMALL_MULTIPLY_ADDS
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
    sums = samples.X.accumulate(GRADIENT, model, samples.outcomes(scale), l2=l2, grad_X=target)
    deliver(target, grad_X)
    return sums


def _as_samples(X: Any, y: Any, sample_weight: Any, n_classes: int | None) -> AnySamples:
    if check.is_dask(X):
        from ._dask.samples import Distributed

        return Distributed.checked(X, y, sample_weight, n_classes)
    design, y = as_design(X), check.real_array(y, "y")
    check.check_has_rows(design.shape[0])
    return Samples.checked(design, y, sample_weight, n_classes or count_classes(y))


class Objective:
    """The objective of `loss_grad` as a function of one flat vector, for general optimisers.

    The data is validated once, and is not copied: do not change it while the objective is in use.
    `theta` is K rows of `[coef_k, intercept_k]`, flattened.

    Parameters
    ----------
    X, y, sample_weight, l2, reduction
        As in `loss_grad`.
    n_classes : int, optional
        By default the largest label plus 1, or the width of an array of targets.
    fit_intercept : bool
        Whether `theta` includes the intercepts.
    dtype : {None, np.float64}
        float32, float16 and 8-bit `X` is computed in float32, unless this forces float64.

    Attributes
    ----------
    n_params : int
        The length of `theta`.

    Examples
    --------
    >>> from scipy.optimize import minimize
    >>> objective = Objective([[0.0], [0.0], [0.0], [1.0]], [0, 0, 1, 1], l2=0.1)
    >>> result = minimize(objective.loss_grad, np.zeros(objective.n_params), jac=True)
    >>> coef, intercept = objective.unpack(result.x)
    >>> coef.shape
    (2, 1)
    """

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        *,
        n_classes: int | None = None,
        sample_weight: ArrayLike | None = None,
        l2: float = 0.0,
        fit_intercept: bool = True,
        reduction: str = "mean",
        dtype: DTypeLike | None = None,
    ) -> None:
        check.check_choice(reduction, "reduction", ("mean", "sum"))
        self._l2, self._fit_intercept = check.non_negative(l2, "l2"), bool(fit_intercept)
        n_classes = None if n_classes is None else check.integer(n_classes, "n_classes", least=1)
        self._samples = samples = _as_samples(X, y, sample_weight, n_classes)
        if n_classes is None and samples.n_classes == 1:
            raise ValueError("y has only one class: pass n_classes if there are others")
        samples.check_finite()
        self._dtype = working_dtype(samples.dtype, dtype)
        self._total = samples.total_weight() if reduction == "mean" else 1.0
        self._scale = 1 / self._total if self._total else 0.0
        self._shape = samples.n_classes, samples.shape[1] + self._fit_intercept
        self.n_params: int = math.prod(self._shape)

    def unpack(self, theta: ArrayLike) -> tuple[NDArray, NDArray | None]:
        """Split `theta` into `coef` of shape (K, d) and `intercept`, or None if not fitted."""
        model = self._linear(theta, "theta")
        return model.coef, model.intercept if self._fit_intercept else None

    def loss_grad(self, theta: ArrayLike) -> tuple[float, NDArray]:
        """The objective and its flat float64 gradient, as `minimize(..., jac=True)` wants them."""
        sums = self._samples.accumulate(
            GRADIENT, self._linear(theta, "theta"), self._scale, l2=self._l2
        )
        return sums.loss if self._total else math.nan, self._flatten(sums)

    def hessp(self, theta: ArrayLike, v: ArrayLike) -> NDArray:
        """The Hessian times `v`, in one pass over the data."""
        model, direction = self._linear(theta, "theta"), self._linear(v, "v")
        return self._flatten(
            self._samples.accumulate(HESSIAN_PRODUCT, model, self._scale, direction, self._l2)
        )

    def hessian(self, theta: ArrayLike) -> NDArray:
        """The `(n_params, n_params)` Hessian, computed in float64."""
        model, width = self._linear(theta, "theta")._replace(dtype=FLOAT64), self._shape[1]
        blocks = self._samples.hessian(model, self._scale)[:width, :, :width].transpose(1, 0, 3, 2)
        hessian = blocks.reshape(self.n_params, self.n_params)
        penalised = np.flatnonzero(np.arange(self.n_params) % width < self._samples.shape[1])
        hessian[penalised, penalised] += self._l2
        return hessian

    def _linear(self, theta: Any, name: str) -> Linear:
        flat = check.real_array(theta, name)
        check.check_shape(flat, (self.n_params,), name, "that is (n_params,)")
        rows = flat.astype(FLOAT64, copy=False).reshape(self._shape)
        if self._fit_intercept:
            return Linear(rows[:, :-1], rows[:, -1], self._dtype)
        return Linear(rows, np.zeros(len(rows)), self._dtype)

    def _flatten(self, sums: Sums) -> NDArray:
        columns = [sums.by_feature, sums.by_class[:, None]][: 1 + self._fit_intercept]
        return np.concatenate(columns, axis=1, dtype=FLOAT64).ravel()
