"""`Objective`: `loss_grad` as a function of one flat vector."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._input import checks as check
from .._input.dtypes import FLOAT64, MOST_SAFE, safe_in_float32, working_dtype
from .._input.loss import mean_scale
from .._input.memory import check_memory
from .._input.read_samples import read_samples
from .._kernels.formulas.options import PLAIN
from .._kernels.linear.call import Operands, Request, Task
from .._runtime.sources import source_digest
from .engine import Linear
from .hessians import hessian
from .layer_problem import total_weight
from .sums import Sums, accumulate, check_finite


class Objective:
    """The objective of `loss_grad` as a function of one flat vector, for general optimisers.

    The data is validated once, and is not copied: do not change it while the objective is in use.
    `theta` is K rows of `[coef_k, intercept_k]`, flattened. It is a workspace, which pickles only
    within one version of the package.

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
    >>> import numpy as np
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
        self._samples = samples = read_samples(X, y, sample_weight, n_classes)
        if n_classes is None and samples.n_classes == 1:
            raise ValueError("y has only one class: pass n_classes if there are others")
        check_finite(samples)
        self._dtype = working_dtype(samples.dtype, dtype)
        total = total_weight(samples, None, PLAIN)
        if not (safe_in_float32(total) and self._l2 < MOST_SAFE):
            self._dtype = FLOAT64
        self._total = total if reduction == "mean" else 1.0
        self._scale = mean_scale(self._total)
        self._shape = samples.n_classes, samples.shape[1] + self._fit_intercept
        self.n_params: int = math.prod(self._shape)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_source": source_digest(__name__)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.pop("_source", None) != source_digest(__name__):
            raise ValueError(
                "this Objective was pickled by another version of fastsoftmax: make it again "
                "from X and y"
            )
        vars(self).update(state)

    def unpack(self, theta: ArrayLike) -> tuple[NDArray, NDArray | None]:
        """Split `theta` into `coef` of shape (K, d) and `intercept`, or None if not fitted."""
        model = self._linear(theta, "theta")
        return model.coef, model.intercept if self._fit_intercept else None

    def loss_grad(self, theta: ArrayLike) -> tuple[float, NDArray]:
        """The objective and its flat float64 gradient, as `minimize(..., jac=True)` wants them."""
        request = Request(Task.LOSS, scale=self._scale, l2=self._l2)
        sums = accumulate(self._samples, self._linear(theta, "theta"), request)
        return sums.loss if self._total else math.nan, self._flatten(sums)

    def hessp(self, theta: ArrayLike, v: ArrayLike) -> NDArray:
        """The Hessian times `v`, in one pass over the data."""
        model, direction = self._linear(theta, "theta"), self._linear(v, "v")
        request = Request(Task.HESSIAN_PRODUCT, scale=self._scale, l2=self._l2)
        second = Operands(second_coef=direction.coef, second_intercept=direction.intercept)
        return self._flatten(accumulate(self._samples, model, request, second))

    def hessian(self, theta: ArrayLike) -> NDArray:
        """The `(n_params, n_params)` Hessian, computed in float64."""
        model, width = self._linear(theta, "theta")._replace(dtype=FLOAT64), self._shape[1]
        # The sums for each pair of classes, their assembly, and the result in its final order.
        check_memory(8 * 2.5 * self.n_params**2, f"a Hessian of {self.n_params:,} parameters")
        blocks = hessian(self._samples, model, self._scale)[:width, :, :width].transpose(1, 0, 3, 2)
        result = blocks.reshape(self.n_params, self.n_params)
        penalised = np.flatnonzero(np.arange(self.n_params) % width < self._samples.shape[1])
        result[penalised, penalised] += self._l2
        return result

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
