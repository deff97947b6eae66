"""A fitted softmax regression."""

import math
import os
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments import checks as check
from .._arguments.dtypes import FLOAT32, FLOAT64
from .._data.design import Linear
from .._data.frames import column_names, is_frame
from .._data.labels import as_outcomes
from .._data.reading import as_design
from .._kernels.regression.samples import Task
from . import model_file

# An intercept this large is cancelling the features' offsets, which float32 would do badly.
_LARGE_INTERCEPT = 100


@dataclass(eq=False, repr=False)
class Model:
    """What `fit` returns.

    Per-row methods take what `fit` takes as `X`, and give lazy Dask arrays for Dask input. Scores
    and probabilities have shape `(n, K)`, and are float32 for float32 `X`, else float64.

    Attributes
    ----------
    coef : ndarray of shape (K, d)
    intercept : ndarray of shape (K,)
    classes : ndarray of shape (K,)
        The sorted labels. Every per-class result follows this order.
    feature_names : list of str or None
        The columns of the frame that it was fitted on.
    converged : bool
        Whether the objective is within `10 * tol` of its optimum, relatively.
    n_iter : int
    history : ndarray of shape (n_iter,)
        The objective after each iteration.
    C, l1_ratio, class_weight, fit_intercept
        As they were given to `fit`.

    Examples
    --------
    >>> model = Model(np.array([[-1.0], [1.0]]), np.zeros(2), np.array(["low", "high"]))
    >>> model.predict([[-3.0], [2.0]]).tolist()
    ['low', 'high']
    """

    coef: NDArray
    intercept: NDArray
    classes: NDArray
    feature_names: list[str] | None = None
    converged: bool = False
    n_iter: int = 0
    history: NDArray = field(default_factory=lambda: np.empty(0))
    C: float = 1.0
    l1_ratio: float = 0.0
    class_weight: dict[Any, float] | str | None = None
    fit_intercept: bool = True
    gap: float = math.nan
    penalty_factor: NDArray | None = None
    class_names: list[str] | None = None

    def decision_function(self, X: Any) -> Any:
        """The logits `X @ coef.T + intercept`."""
        return self._predict(X, Task.SCORES)

    def predict(self, X: Any) -> Any:
        """The most probable label of each row. No `(n, K)` array is formed."""
        return self._predict(X, Task.BEST_CLASS)

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class."""
        return self._predict(X, Task.PROBABILITIES)

    def predict_log_proba(self, X: Any) -> Any:
        """The log-probability of each class, finite even where the probability underflows."""
        return self._predict(X, Task.LOG_PROBABILITIES)

    def score(self, X: Any, y: Any) -> float:
        """The accuracy. With an `(n, K)` array as `y`, the share of its mass that is predicted."""
        if check.is_dask(X):
            from .._data import dask_blocks

            self._check_frame(X)
            right, total = dask_blocks.sum_over_blocks(self._count_right, X, y)
        else:
            right, total = self._count_right(X, y)
        check.check_has_rows(total)
        return float(right / total)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one `.npz` file at exactly `path`, atomically."""
        self._check_shapes()
        model_file.write(path, {one.name: getattr(self, one.name) for one in fields(self)})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        """Read a file that `save` wrote. Nothing in it is ever unpickled."""
        return cls(**model_file.read(path))

    def __repr__(self) -> str:
        n_classes, n_features = np.shape(self.coef)
        parts = [f"{n_classes} classes", f"{n_features} features", f"C={self.C:g}"]
        if self.l1_ratio:
            parts += [
                f"l1_ratio={self.l1_ratio:g}",
                f"{np.count_nonzero(self.coef)} non-zero coefficients",
            ]
        outcome = "converged in" if self.converged else "not converged after"
        parts.append(f"{outcome} {self.n_iter} iterations")
        parts += [f"objective {value:.9g}" for value in self.history[-1:]]
        return f"<fastsoftmax.Model: {', '.join(parts)}>"

    def _check_shapes(self) -> None:
        """The attributes are public, so they may have been replaced."""
        shapes = np.shape(self.coef), np.shape(self.intercept), np.shape(self.classes)
        if len(shapes[0]) != 2 or not shapes[0][:1] == shapes[1] == shapes[2] != (0,):
            raise ValueError(
                f"coef, intercept and classes must have shapes (K, d), (K,) and (K,), not {shapes}"
            )

    def _check_columns(self, names: list[str] | None, count: int) -> None:
        known = self.feature_names
        if names is not None and known is not None and names != list(known):
            missing = [n for n in known if n not in names]
            extra = [n for n in names if n not in known]
            detail = (
                f"{missing} are missing and {extra} are new"
                if missing or extra
                else "their order differs"
            )
            raise ValueError(
                f"the columns of X differ from the model's feature_names: {detail}; "
                "pass X[model.feature_names]"
            )
        if count != np.shape(self.coef)[1]:
            raise ValueError(
                f"X has {count} features, but the model was fitted on {np.shape(self.coef)[1]}"
            )

    def _check_frame(self, X: Any) -> None:
        if is_frame(X):
            self._check_columns(column_names(X), len(X.columns))

    def _predict(self, X: Any, task: Task, first_row: int = 0) -> Any:
        self._check_shapes()
        self._check_frame(X)
        if check.is_dask(X):
            from .._data import dask_blocks

            return dask_blocks.map_rows(
                lambda block, first_row: self._predict(block, task, first_row),
                X,
                np.shape(self.coef)[1],
            )
        design = as_design(X, first_row)
        self._check_columns(None, design.shape[1])
        coef = check.real_array(self.coef, "coef")
        intercept = check.real_array(self.intercept, "intercept")
        dtype = FLOAT32 if design.dtype.type is np.float32 else FLOAT64
        model = Linear(
            coef, intercept, dtype if np.abs(intercept).max() < _LARGE_INTERCEPT else FLOAT64
        )
        out = np.empty((design.shape[0], 1 if task == Task.BEST_CLASS else len(coef)), dtype)
        if not design.predict(task, model, out):
            design.check_finite()
            raise ValueError(
                "some scores are not finite: coef is not, or X is so large that they overflow"
            )
        return (
            np.asarray(self.classes)[out[:, 0].astype(np.intp)] if task == Task.BEST_CLASS else out
        )

    def _count_right(self, X: Any, y: Any, first_row: int = 0) -> NDArray:
        predicted, y = self._predict(X, Task.BEST_CLASS, first_row), as_outcomes(y, first_row)
        check.check_rows(len(y), len(predicted), "y")
        if y.ndim == 2:
            check.check_shape(y, (len(y), len(self.classes)), "y", "one target for each class")
            return np.array(
                [y.sum(where=predicted[:, None] == self.classes, dtype=float), y.sum(dtype=float)]
            )
        if len(y) and (y.dtype.kind == "U") != (predicted.dtype.kind == "U"):
            raise TypeError(
                f"y holds labels like {y[0]!r}, but the classes are like {self.classes[0]!r}"
            )
        return np.array([np.count_nonzero(predicted == y), len(y)], float)
