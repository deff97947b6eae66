"""A fitted softmax regression."""

import math
import os
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input.labels import as_outcomes
from .._input.matching import class_order
from .._input.memory import check_class_count
from .._input.offsets import refuse_missing_offset
from .._input.read_samples import optional_columns
from .._input.reading import Column
from .._input.samples import add
from .._input.tables import Table, open_table
from .._kernels.linear.call import Task
from .._linear.prediction import Predictor, check_columns, predict_again
from . import model_file

# Looking one up in its enumeration would take a thirtieth of a small prediction.
_SCORES, _BEST_CLASS = Task.SCORES, Task.BEST_CLASS
_PROBABILITIES, _LOG_PROBABILITIES = Task.PROBABILITIES, Task.LOG_PROBABILITIES


@dataclass(eq=False, repr=False)
class Model:
    """What `fit` returns.

    Per-row methods take what `fit` takes as `X`, and give lazy Dask arrays for Dask input. Scores
    and probabilities have shape `(n, K)`, and are float32 for float32 `X`, else float64.
    Each takes an `offset` of shape `(n, K)`, which is added to the logits as in `fit`.

    Attributes
    ----------
    coef : ndarray of shape (K, d)
    intercept : ndarray of shape (K,)
    classes : ndarray of shape (K,)
        The sorted labels. Every per-class result follows this order.
    feature_names, class_names : list of str or None
        The columns of the frames of features, and of targets, that it was fitted on.
    converged : bool
        Whether the objective is within `10 * tol` of its optimum, relatively.
    gap : float
        The bound on that relative distance: `inf` if the fit established none, and NaN for a model
        that was saved without one.
    n_iter : int
    history : ndarray of shape (n_iter,)
        The objective after each iteration.
    has_offset : bool
        Whether the fit had an offset other than 0 and `-inf`. Then the methods need one, or 0.
    C, l1_ratio, class_weight, fit_intercept, penalty_factor
        As they were given to `fit`.

    Examples
    --------
    >>> import numpy as np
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
    has_offset: bool = False

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """The logits `X @ coef.T + intercept + offset`."""
        return self._predict(X, offset, _SCORES)

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """The most probable label of each row. No `(n, K)` array is formed."""
        return self._predict(X, offset, _BEST_CLASS)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """The probability of each class."""
        return self._predict(X, offset, _PROBABILITIES)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Any:
        """The log-probability of each class, finite even where the probability underflows."""
        return self._predict(X, offset, _LOG_PROBABILITIES)

    def predict_top_k(self, X: Any, k: int, *, offset: Any = None) -> tuple[Any, Any]:
        """The `k` most probable labels of each row, and their probabilities, each `(n, k)`.

        The most probable comes first, and of equals the earlier class. No `(n, K)` array is formed.

        Examples
        --------
        >>> model = Model(np.zeros((3, 1)), np.log([1, 6, 3]), np.array(["a", "b", "c"]))
        >>> labels, probabilities = model.predict_top_k([[0.0]], 2)
        >>> labels.tolist(), probabilities
        ([['b', 'c']], array([[0.6, 0.3]]))
        """
        k = check.integer(k, "k", least=1)
        if k > len(self.classes):
            raise ValueError(f"k is {k}, but the model has only {len(self.classes)} classes")
        table, predictor = self._open(X, offset)
        return table.map_rows(partial(predictor.top_k, k), predictor.n_features)

    def score(self, X: Any, y: Any, *, offset: Any = None) -> float:
        """The accuracy. With an `(n, K)` array as `y`, the share of its mass that is predicted."""
        table, predictor = self._open(X, offset, y=Column(y, as_outcomes))
        check.check_has_rows(table.n_rows)
        order = class_order(y, "y", predictor.classes, self.class_names)
        right, total, unknown = table.reduce(partial(predictor.count_right, order), add)
        if not total:
            raise ValueError("y is all zero, so there is nothing to score")
        if unknown and self.class_names not in (None, list(map(str, self.classes))):
            raise ValueError(
                f"y has labels beyond 0 to {len(self.classes) - 1}, which are the positions of the "
                f"columns {check.brief(self.class_names)} that the model was fitted on: pass y as "
                "a frame with those columns"
            )
        if unknown == total:
            check.warn(f"no label of y is among the classes {check.brief(predictor.classes)}")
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
            # Two classes have one coefficient for each feature: the difference of their rows.
            count = np.count_nonzero(np.diff(self.coef, axis=0) if n_classes == 2 else self.coef)
            parts += [f"l1_ratio={self.l1_ratio:g}", f"{count} non-zero coefficients"]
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

    def _check_columns(self, names: list[str] | None, count: int, X: Any = None) -> None:
        check_columns(self.feature_names, np.shape(self.coef)[1], names, count, X)

    def _open(self, X: Any, offset: Any, **columns: Column) -> tuple[Table, Predictor]:
        self._check_shapes()
        check_class_count(len(self.classes))
        if offset is None and self.has_offset:
            refuse_missing_offset()
        table = open_table(X, columns | optional_columns(offset=offset))
        if table.feature_names is not None:
            self._check_columns(table.feature_names, len(table.feature_names), X)
        coef = check.real_array(self.coef, "coef")
        intercept, classes = check.real_array(self.intercept, "intercept"), np.asarray(self.classes)
        if math.isnan(intercept.max()):
            check.refuse_any(intercept, np.isnan, "intercept", "the model needs numbers")
        order = class_order(offset, "offset", classes, self.class_names)
        return table, Predictor(coef, intercept, classes, self.feature_names, order)

    def _predict(self, X: Any, offset: Any, task: Task) -> Any:
        if offset is None and not self.has_offset:
            result = predict_again(task, X, self.coef, self.intercept, self.classes)
            if result is not None:
                return result
        table, predictor = self._open(X, offset)
        return table.map_rows(partial(predictor.per_row, task), predictor.n_features)
