"""What a `Model`'s per-row methods do with one block of rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._arguments import checks as check
from .._arguments.dtypes import FLOAT32, FLOAT64
from .._arguments.memory import check_memory
from .._data.dense import Dense
from .._data.design import Design, Linear
from .._data.frames import is_frame, selection
from .._data.labels import comparable
from .._data.offsets import offset_design
from .._data.reading import Block
from .._functions.sampling import top_k
from .._kernels.block_sizes import MULTIPLY_ADDS_PER_EXP
from .._kernels.regression.few_predictions import LARGE_INTERCEPT, few_predictions
from .._kernels.regression.samples import Task

_LITTLE_WORK = 400_000  # multiply-adds: too few for a second thread, or to hide a set-up in Python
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


def predict_few(task: Task, X: Any, coef: Any, intercept: Any, classes: Any) -> NDArray | None:
    """What `Predictor.per_row` gives, in one compiled call, for a few rows of floats.

    None for all else, bad input included.
    """
    if not (
        type(X) is type(coef) is type(intercept) is type(classes) is np.ndarray
        and X.ndim == coef.ndim == 2
        and intercept.ndim == classes.ndim == 1
        and coef.dtype == intercept.dtype == FLOAT64
        and (dtype := X.dtype) in (FLOAT64, FLOAT32)
        and coef.flags.carray  # each other layout would be compiled afresh
        and intercept.flags.carray
    ):
        return None
    (n_rows, n_features), n_classes, is_best = X.shape, len(classes), task is _BEST_CLASS
    if n_rows * n_classes * (n_features + MULTIPLY_ADDS_PER_EXP) > _LITTLE_WORK:
        return None
    rows = X if X.flags.carray else X.copy()
    out = np.empty((n_rows, 1 if is_best else n_classes), dtype)
    if not few_predictions(int(task), n_classes, rows, coef, intercept, out):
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
        if isinstance(X, Dense) and X.offset is None:  # such as a list or a frame of one row
            result = predict_few(task, X.array, self.coef, self.intercept, self.classes)
            if result is not None:
                return result
        if task == Task.BEST_CLASS:
            return self.classes[_best_classes(X, model)]
        return _results(X, task, model, len(self.classes), _result_dtype(X))

    def top_k(self, k: int, block: Block) -> tuple[NDArray, NDArray]:
        X, model = self._prepare(block)
        n_rows, n_classes = X.shape[0], len(self.classes)
        labels = np.empty((n_rows, k), self.classes.dtype)
        probabilities = np.empty((n_rows, k), _result_dtype(X))
        # Converted once here, rather than for each chunk.
        dtype, order = (FLOAT64, "F") if X.is_sparse else (model.dtype, "C")
        model = model._replace(coef=np.asarray(self.coef, dtype, order))  # type: ignore[call-overload]
        step = max(_TOP_K_ROWS, _TOP_K_LOGITS // n_classes)
        for start in range(0, n_rows, step):
            rows = slice(start, min(start + step, n_rows))
            log_p, best = top_k(_results(X.slice(rows), Task.SCORES, model, n_classes, dtype), k)
            labels[rows], probabilities[rows] = self.classes[best], np.exp(log_p)
        return labels, probabilities

    def count_right(self, target_order: list[int] | None, block: Block) -> NDArray:
        """The mass of `y` that is predicted, all its mass, and whether any is on a known class."""
        best, y = _best_classes(*self._prepare(block)), block.columns["y"]
        check.check_rows(len(y), len(best), "y")
        if y.ndim == 1:
            y, classes = comparable(y, self.classes)
            right = np.count_nonzero(classes[best] == y)
            return np.array([right, len(y), bool(right) or np.isin(y, classes).any()], float)
        check.check_shape(y, (len(y), len(self.classes)), "y", "one target for each class")
        check.check_non_negative(y, "y", block.X.first_row)
        columns = best if target_order is None else np.take(target_order, best)
        return np.array([y[np.arange(len(y)), columns].sum(dtype=float), y.sum(dtype=float), 1])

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


def _best_classes(X: Design, model: Linear) -> NDArray:
    return _results(X, Task.BEST_CLASS, model, 1, model.dtype)[:, 0].astype(np.intp)


def _results(X: Design, task: Task, model: Linear, width: int, dtype: np.dtype) -> NDArray:
    what = f"a result for each of {X.shape[0]:,} rows and {width:,} classes"
    check_memory(X.shape[0] * width * dtype.itemsize, what, "use predict or predict_top_k")
    out = np.empty((X.shape[0], width), dtype)
    if not X.predict(task, model, out):
        X.check_finite()
        raise ValueError(
            "some scores are not finite: coef is not, or X is so large that they overflow"
        )
    return out
