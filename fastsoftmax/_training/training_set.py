"""The caller's data as the solvers need it, and their parameters as the caller needs them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input.dtypes import FLOAT64, working_dtype
from .._input.labels import class_weights
from .._input.memory import check_parameters
from .._input.read_samples import Labelled
from .._linear import columns, sums
from .._solvers.costs import is_small
from .._solvers.problem import Problem

_FLOAT32_SCALE = 1e12
_LARGE_OFFSET = 20  # spreads; from here centring is worth its copy of each block
_LEAST_COPIES = 4  # of the parameters, that any solver holds
_ABSENT_LOG_ODDS = 50  # how far a class without weight is put below the others: p < 2e-22


class TrainingSet:
    """Everything about a fit that does not depend on the penalty's strength."""

    def __init__(
        self, data: Labelled, class_weight: Any, fit_intercept: bool, dtype: Any, factors: Any
    ) -> None:
        samples, self.classes = data.samples, data.classes
        self.feature_names, self.class_names = data.feature_names, data.class_names
        check_parameters(len(self.classes), samples.shape[1], _LEAST_COPIES)
        self.dtype = working_dtype(samples.dtype, dtype)
        self.penalty_factor = (
            None if factors is None else self._read_factors(factors, samples.shape[1])
        )
        totals = sums.class_totals(samples)
        weights = class_weights(class_weight, self.classes, totals, self.class_names)
        totals = totals * weights
        self._check_two_classes(totals)
        # A class without weight has its optimal intercept at minus infinity, so it is set aside.
        self.fitted = totals > 0 if fit_intercept else np.ones(len(totals), bool)
        if (weights != 1).any() or not self.fitted.all():
            samples = sums.reweighted(samples, weights, self.fitted)
        self.samples, self.totals, self.fit_intercept = samples, totals[self.fitted], fit_intercept
        self.columns = columns.describe(samples, float(totals.sum()))
        self.centre = self._find_centre()
        if is_small(samples) or self._is_beyond_float32():
            self.dtype = FLOAT64

    def _read_factors(self, factors: Any, n_features: int) -> NDArray:
        """A series is matched to a frame's columns by name."""
        names, labels = (
            self.feature_names,
            [str(label) for label in getattr(factors, "keys", list)()],
        )
        array = check.real_array(factors, "penalty_factor").astype(FLOAT64)
        check.check_shape(array, (n_features,), "penalty_factor", "one for each feature")
        check.check_non_negative(array, "penalty_factor")
        if names is not None and labels != names and sorted(labels) == sorted(names):
            return array[[labels.index(name) for name in names]]
        return array

    def _find_centre(self) -> NDArray | None:
        """A typical row, if its offset would swamp the spread of some column."""
        typical = self.columns.typical
        is_offset = np.abs(typical) > _LARGE_OFFSET * self.columns.spread
        if self.samples.is_sparse:  # centring fills a column in, so it gets no more than it needs
            self.columns = self.columns.about_zero(~is_offset)
        return self.columns.typical if is_offset.any() else None

    def _is_beyond_float32(self) -> bool:
        """Whether the squares of some feature, or the weights, would overflow or vanish in it."""
        _, reach, spread, _ = self.columns.about_zero(not self.fit_intercept)
        scales = np.r_[
            reach[reach > 0], spread[spread > 0], self.totals.sum() / self.samples.shape[0]
        ]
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
        scale, n_features = 1 / float(self.totals.sum()), self.samples.shape[1]
        l1 = l1_ratio * scale / C
        # scikit-learn penalises the difference of two classes' rows: twice their sum of squares.
        l2 = (1 - l1_ratio) * scale / C * (2 if len(self.classes) == 2 else 1)
        factors = np.ones(n_features) if self.penalty_factor is None else self.penalty_factor
        factors = np.append(factors * (np.inf > C), 0.0)
        if not factors.any():
            l1 = l2 = 0.0
        # A free constant column is an intercept by another name, and lets the others be centred.
        has_intercept = self.fit_intercept or self._stand_in(factors) is not None
        return Problem(
            self.samples,
            scale,
            l1,
            l2,
            factors,
            has_intercept,
            self.dtype,
            self.centre if has_intercept else None,
            self.columns.about_zero(not has_intercept),
        )

    def _stand_in(self, factors: NDArray) -> int | None:
        """The column that does the intercept's work, if there is no intercept."""
        constant = (self.columns.reach == 0) & (self.columns.typical != 0) & (factors[:-1] == 0)
        return int(constant.argmax()) if constant.any() and not self.fit_intercept else None

    def cold_start(self) -> NDArray:
        """The best parameters that ignore the features; with an offset, a guess at them."""
        theta = np.zeros((self.samples.shape[1] + 1, len(self.totals)))
        theta[-1] = self._cold_intercept()
        if self.fit_intercept:
            handicaps = sums.offset_handicaps(self.samples) / self.totals
            theta[-1] -= handicaps - handicaps.mean()
        return theta

    def _cold_intercept(self) -> NDArray:
        log_totals = np.log(self.totals) if self.fit_intercept else np.zeros(len(self.totals))
        return log_totals - log_totals.mean()

    def cold_value(self) -> float:
        """The objective at `cold_start`, if there is no offset."""
        intercept = self._cold_intercept()
        return float(np.log(np.exp(intercept).sum()) - np.average(intercept, weights=self.totals))

    def to_theta(self, problem: Problem, coef: NDArray, intercept: NDArray) -> NDArray:
        theta = np.ascontiguousarray(
            np.vstack([coef.T, intercept * self.fit_intercept])[:, self.fitted], float
        )
        if problem.centre is not None:
            theta[-1] += np.einsum("j,jk->k", problem.centre, theta[:-1])
            theta[:-1][problem.columns.reach == 0] = 0
        return self._balanced(problem, theta)

    def from_theta(self, problem: Problem, theta: NDArray) -> tuple[NDArray, NDArray]:
        """`coef` and `intercept`, for all the classes and the features as they were given."""
        theta = self._balanced(problem, theta)
        # The sparse kernels want it feature-major, and would otherwise copy it for each prediction.
        coef = np.asarray(theta[:-1].T, order="F" if self.samples.is_sparse else "C")
        intercept = theta[-1]
        if problem.centre is not None:
            intercept = intercept - np.einsum("kj,j->k", coef, problem.centre)
        if (column := self._stand_in(problem.factors)) is not None:
            coef[:, column] += (intercept - intercept.mean()) / self.columns.typical[column]
            intercept = np.zeros(len(intercept))
        if not self.fitted.all():
            # The others' mean logit is a floor under their best one, whatever the sample.
            places = np.cumsum(self.fitted)[~self.fitted]
            coef = np.insert(coef, places, coef.mean(axis=0) if problem.l1 else 0, axis=0)
            intercept = np.insert(intercept, places, intercept.mean() - _ABSENT_LOG_ODDS)
        return coef, intercept - intercept.mean()

    def _balanced(self, problem: Problem, theta: NDArray) -> NDArray:
        """Of the parameters that give the same probabilities, those whose rows sum to zero.

        An L1 penalty prefers others, except with two classes, where it is indifferent.
        """
        if len(self.classes) == 2:
            return np.outer((theta[:, 1] - theta[:, 0]) / 2, [-1, 1]) + 0.0
        return theta - (theta.mean(axis=1) * (problem.l1s == 0))[:, None]
