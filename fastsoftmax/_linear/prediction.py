"""What a `Model`'s per-row methods do with one block of rows."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._functions.sampling import top_k
from .._input import checks as check
from .._input.dense import Dense
from .._input.design import Design
from .._input.dtypes import FLOAT32, FLOAT64
from .._input.frames import is_frame, selection
from .._input.labels import comparable
from .._input.memory import check_memory
from .._input.offsets import offset_design
from .._input.reading import Block
from .._kernels.linear.call import Task
from .._kernels.linear.values import largest_intercept
from .engine import Linear
from .plan import known_plan
from .sums import predict

# An intercept this large is cancelling the features' offsets, which float32 would do badly.
LARGE_INTERCEPT = 100
_BEST_CLASS = Task.BEST_CLASS  # looking it up takes a twentieth of a small prediction
_TOP_K_LOGITS = 1 << 17  # held at a time: they are still in the cache when they are searched
_TOP_K_ROWS = 64  # but no fewer rows than this, to pay for a pass over `coef`


def check_columns(
    known: list[str] | None, n_features: int, names: list[str] | None, count: int, X: Any = None
) -> None:
    """Compare the `names` and `count` of the columns of `X` with a model's."""
    if names is not None and known is not None and names != list(known):
        missing, extra = _absent(known, names), _absent(names, known)
        code = "model.feature_names"
        advice = f"pass {selection(X, code) if is_frame(X) else f'X[{code}]'}"
        detail = f"their order differs; {advice}"
        if missing or extra:
            detail = f"{check.brief(missing)} are missing and {check.brief(extra)} are new; "
            detail += "add or rename columns" if missing else advice
        raise ValueError(f"the columns of X differ from the model's feature_names: {detail}")
    if count != n_features:
        raise ValueError(f"X has {count} features, but the model was fitted on {n_features}")


def _absent(names: list[str], among: list[str]) -> list[str]:
    present = set(among)
    return [name for name in names if name not in present]


def _key(task: Task, X: NDArray, coef: NDArray, intercept: NDArray, classes: NDArray) -> tuple:
    return (
        task,
        X.dtype,
        X.shape,
        X.strides,
        coef.dtype,
        coef.shape,
        coef.strides,
        intercept.dtype,
        intercept.shape,
        intercept.strides,
        classes.shape,
    )


def predict_again(task: Task, X: Any, coef: Any, intercept: Any, classes: Any) -> NDArray | None:
    """What `Predictor.per_row` gives, if it has seen arrays of these forms and no value is odd."""
    if not type(X) is type(coef) is type(intercept) is type(classes) is np.ndarray:
        return None
    if (plan := known_plan(_key(task, X, coef, intercept, classes))) is None:
        return None
    largest = largest_intercept(plan.forms, id(intercept))
    if largest >= LARGE_INTERCEPT and (plan.dtype == FLOAT32 or largest == math.inf):
        return None
    is_best = task is _BEST_CLASS
    out = np.empty((len(X), 1 if is_best else len(coef)), plan.dtype)
    _, _, is_finite = plan.run((X, coef, intercept, out), 1.0, 0.0)
    if not is_finite:
        return None
    return classes[out[:, 0].astype(np.intp)] if is_best else out


class Predictor(NamedTuple):
    """A model's checked parameters, and where each class's column of the offset is."""

    coef: NDArray
    intercept: NDArray
    classes: NDArray
    feature_names: list[str] | None
    offset_order: list[int] | None

    @property
    def n_features(self) -> int:
        return self.coef.shape[1]

    def per_row(self, task: Task, block: Block) -> NDArray:
        X, model = self._prepare(block)
        key = None
        if isinstance(X, Dense) and X.offset is None and model.dtype == _result_dtype(X):
            arrays = X.array, self.coef, self.intercept, self.classes
            if (result := predict_again(task, *arrays)) is not None:  # such as for a list
                return result
            key = _key(task, *arrays)
        if task == Task.BEST_CLASS:
            return self.classes[_best_classes(X, model, key)]
        return _results(X, task, model, len(self.classes), _result_dtype(X), key)

    def top_k(self, k: int, block: Block) -> tuple[NDArray, NDArray]:
        X, model = self._prepare(block)
        n_rows, n_classes = X.shape[0], len(self.classes)
        labels = np.empty((n_rows, k), self.classes.dtype)
        probabilities = np.empty((n_rows, k), _result_dtype(X))
        dtype = FLOAT64 if X.is_sparse else model.dtype
        step = max(_TOP_K_ROWS, _TOP_K_LOGITS // n_classes)
        if n_rows > step:  # converted once here, rather than for each chunk
            model = model._replace(coef=np.asarray(self.coef, dtype, "F" if X.is_sparse else "C"))
        for start in range(0, n_rows, step):
            rows = slice(start, min(start + step, n_rows))
            log_p, best = top_k(_results(X.slice(rows), Task.SCORES, model, n_classes, dtype), k)
            labels[rows], probabilities[rows] = self.classes[best], np.exp(log_p)
        return labels, probabilities

    def count_right(self, target_order: list[int] | None, block: Block) -> NDArray:
        """The mass of `y` that is predicted, all its mass, and the labels that are no class."""
        best, y = _best_classes(*self._prepare(block)), block.columns["y"]
        check.check_rows(len(y), len(best), "y")
        if y.ndim == 1:
            y, classes = comparable(y, self.classes)
            right = np.count_nonzero(classes[best] == y)
            return np.array([right, len(y), len(y) - np.isin(y, classes).sum()], float)
        check.check_shape(y, (len(y), len(self.classes)), "y", "one target for each class")
        check.check_non_negative(y, "y", block.X.first_row)
        columns = best if target_order is None else np.take(target_order, best)
        return np.array([y[np.arange(len(y)), columns].sum(dtype=float), y.sum(dtype=float), 0])

    def _prepare(self, block: Block) -> tuple[Design, Linear]:
        X = offset_design(block, len(self.classes), self.offset_order)
        check_columns(self.feature_names, self.n_features, X.feature_names, X.shape[1])
        dtype = _result_dtype(X)
        if dtype is FLOAT32 and (
            X.offset is not None or np.abs(self.intercept).max() >= LARGE_INTERCEPT
        ):
            dtype = FLOAT64
        return X, Linear(self.coef, self.intercept, dtype)


def _result_dtype(X: Design) -> np.dtype:
    return FLOAT32 if X.dtype.type is np.float32 else FLOAT64


def _best_classes(X: Design, model: Linear, key: tuple | None = None) -> NDArray:
    return _results(X, Task.BEST_CLASS, model, 1, model.dtype, key)[:, 0].astype(np.intp)


def _results(
    X: Design, task: Task, model: Linear, width: int, dtype: np.dtype, key: tuple | None = None
) -> NDArray:
    what = f"a result for each of {X.shape[0]:,} rows and {width:,} classes"
    check_memory(X.shape[0] * width * dtype.itemsize, what, "use predict or predict_top_k")
    out = np.empty((X.shape[0], width), dtype)
    if not predict(X, task, model, out, key):
        X.check_finite()
        raise ValueError(
            "some scores are not finite: coef is not, or X is so large that they overflow"
        )
    return out
