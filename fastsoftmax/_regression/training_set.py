"""The caller's data as the solvers need it, and their parameters as the caller needs them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments.dtypes import FLOAT64, working_dtype
from .._data import sums
from .._data.labels import class_weights
from .._data.samples import AnySamples
from .._data.storage import Labelled
from .solvers import is_small, limits
from .solvers.problem import Problem

_FLOAT32_SCALE, _LARGEST_FEATURE = 1e12, 1e150
_ABSENT_LOG_ODDS = 50  # how far a class without weight is put below the others: p < 2e-22


def find_centre(samples: AnySamples) -> tuple[NDArray, bool]:
    """A typical row, and whether its offset from zero would swamp the spread of some column."""
    if samples.is_sparse:
        return np.zeros(samples.shape[1]), False
    rows = sums.evenly_spaced_rows(samples, limits.CENTRING_ROWS).astype(FLOAT64)
    # A median that occurs in its column, so that a constant column becomes exactly zero.
    centre = np.sort(rows, axis=0)[len(rows) // 2]
    return centre, bool((np.abs(centre) > limits.LARGE_OFFSET * rows.std(axis=0)).any())


class TrainingSet:
    """Everything about a fit that does not depend on the penalty."""

    def __init__(self, data: Labelled, class_weight: Any, fit_intercept: bool, dtype: Any) -> None:
        samples, self.classes, self.feature_names, self.class_names = data
        self.dtype = working_dtype(samples.dtype, dtype)
        bounds = sums.bounds(samples)
        if not np.isfinite(bounds).all():
            sums.check_finite(samples)
        if (too_large := np.abs(bounds).max(axis=0) > _LARGEST_FEATURE).any():
            raise ValueError(f"column {too_large.argmax()} of X is too large to square: rescale it")
        totals = sums.class_totals(samples)
        weights = class_weights(class_weight, self.classes, totals)
        totals = totals * weights
        self._check_two_classes(totals)
        # A class without weight has its optimal intercept at minus infinity, so it is set aside.
        self.fitted = totals > 0 if fit_intercept else np.ones(len(totals), bool)
        if (weights != 1).any() or not self.fitted.all():
            samples = sums.reweighted(samples, weights, self.fitted)
        self.samples, self.totals, self.fit_intercept = samples, totals[self.fitted], fit_intercept
        self.typical_row: NDArray
        self.typical_row, is_offset = (
            find_centre(samples) if fit_intercept else (np.zeros(samples.shape[1]), False)
        )
        self.centre = self.typical_row if is_offset else None
        self.reach = np.abs(bounds - self.typical_row).max(axis=0)
        if is_small(samples) or self._is_beyond_float32():
            self.dtype = FLOAT64

    def _is_beyond_float32(self) -> bool:
        """Whether the squares of some feature, or the weights, would overflow or vanish in it."""
        scales = np.r_[self.reach[self.reach > 0], self.totals.sum() / self.samples.shape[0]]
        return bool(scales.max() > _FLOAT32_SCALE or scales.min() < 1 / _FLOAT32_SCALE)

    def _check_two_classes(self, totals: NDArray) -> None:
        present = self.classes[totals > 0].tolist()
        if not present:
            raise ValueError(
                "every sample has zero weight: sample_weight, class_weight or y is all zero"
            )
        if len(present) == 1:
            which = (
                "y has only one class" if len(totals) == 1 else "only one class of y has any weight"
            )
            raise ValueError(f"{which}, {present[0]!r}, but at least 2 classes are needed")

    def problem(self, C: float, l1_ratio: float) -> Problem:
        scale = 1 / float(self.totals.sum())
        # scikit-learn penalises the difference of two classes' rows: twice their sum of squares.
        l2 = (1 - l1_ratio) * scale / C * (2 if len(self.classes) == 2 else 1)
        return Problem(
            self.samples,
            scale,
            l1_ratio * scale / C,
            l2,
            self.fit_intercept,
            self.dtype,
            self.centre,
            self.typical_row,
            self.reach,
        )

    def cold_start(self) -> NDArray:
        """The best parameters that ignore the features."""
        theta = np.zeros((self.samples.shape[1] + 1, len(self.totals)))
        theta[-1] = self._cold_intercept()
        return theta

    def _cold_intercept(self) -> NDArray:
        log_totals = np.log(self.totals) if self.fit_intercept else np.zeros(len(self.totals))
        return log_totals - log_totals.mean()

    def cold_value(self) -> float:
        """The objective at `cold_start`."""
        intercept = self._cold_intercept()
        return float(np.log(np.exp(intercept).sum()) - np.average(intercept, weights=self.totals))

    def to_theta(self, coef: NDArray, intercept: NDArray) -> NDArray:
        theta = np.ascontiguousarray(
            np.vstack([coef.T, intercept * self.fit_intercept])[:, self.fitted], float
        )
        if self.centre is not None:
            theta[-1] += np.einsum("j,jk->k", self.centre, theta[:-1])
        return theta

    def from_theta(self, problem: Problem, theta: NDArray) -> tuple[NDArray, NDArray]:
        """`coef` and `intercept`, for all the classes and the features as they were given."""
        theta = self.balanced(problem, theta)
        # The sparse kernels want it feature-major, and would otherwise copy it for each prediction.
        coef = np.asarray(theta[:-1].T, order="F" if self.samples.is_sparse else "C")
        intercept = theta[-1]
        if self.centre is not None:
            intercept = intercept - np.einsum("kj,j->k", coef, self.centre)
        if not self.fitted.all():
            # The others' mean logit is a floor under their best one, whatever the sample.
            places = np.cumsum(self.fitted)[~self.fitted]
            coef = np.insert(coef, places, coef.mean(axis=0) if problem.l1 else 0, axis=0)
            intercept = np.insert(intercept, places, intercept.mean() - _ABSENT_LOG_ODDS)
        return coef, intercept - intercept.mean()

    def balanced(self, problem: Problem, theta: NDArray) -> NDArray:
        """Of the parameters that give the same probabilities, those whose rows sum to zero.

        An L1 penalty prefers others, except with two classes, where it is indifferent.
        """
        if len(self.classes) == 2:
            return np.outer((theta[:, 1] - theta[:, 0]) / 2, [-1, 1]) + 0.0
        balanced = theta.copy()
        rows = balanced[-1:] if problem.l1 else balanced
        rows -= rows.mean(axis=1, keepdims=True)
        return balanced
