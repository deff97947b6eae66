"""The caller's data as the solvers need it, and their parameters as the caller needs them."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input.dtypes import FLOAT64, working_dtype
from .._input.labels import class_weights
from .._input.matching import by_class, by_name, has_index
from .._input.memory import check_parameters
from .._input.offsets import has_offset
from .._input.read_samples import Labelled
from .._input.samples import AnySamples, Samples
from .._input.sparse import Sparse
from .._linear import sums
from .._solvers import columns
from .._solvers.costs import is_small
from .._solvers.problem import Problem
from .storage import in_cheapest_storage

_FLOAT32_SCALE = 1e12
_NO_SAY = 1e-9  # of the root of its L2 penalty: such a feature moves a logit by under 1e-18
_SMALLEST_FEATURE = 1e-150  # whose curvature does not underflow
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
        self.has_offset = has_offset(samples)
        if has_index(class_weight):
            series = by_class(class_weight, "class_weight", self.classes, self.class_names)
            check.check_shape(series, self.classes.shape, "class_weight", "one for each class")
            class_weight = dict(zip(self.classes.tolist(), series.tolist(), strict=True))
        self.class_weight = class_weight
        totals = sums.class_totals(samples)
        weights = class_weights(class_weight, self.classes, totals, self.class_names)
        totals = totals * weights
        self._check_two_classes(totals)
        # A class without weight has its optimal intercept at minus infinity, so it is set aside.
        self.fitted = totals > 0 if fit_intercept else np.ones(len(totals), bool)
        if (weights != 1).any() or not self.fitted.all():
            samples = sums.reweighted(samples, weights, self.fitted)
        self.totals, self.fit_intercept = totals[self.fitted], fit_intercept
        self.n_features, self.is_given_sparse = samples.shape[1], samples.is_sparse
        self.samples = in_cheapest_storage(samples)
        self._stored = getattr(self.samples, "X", None)
        self.columns = columns.describe(self.samples, float(totals.sum()))
        self.features = self._drop_unused_features()
        self.centre = self._find_centre()
        self.is_small = is_small(self.samples)
        if self.is_small:
            self.dtype = FLOAT64

    def restored(self, given: AnySamples) -> AnySamples:
        """The samples that this was made from, in the storage that it chose."""
        if not isinstance(given, Samples) or self._stored is None:
            return given
        return replace(given, X=self._stored.with_offset(given.X.offset))

    def _drop_unused_features(self) -> NDArray:
        """Of CSR rows, if most are zero throughout, as in hashed text. Returns those that stay."""
        block, used = self.samples, (self.columns.range > 0) | (self.columns.typical != 0)
        if not (isinstance(block, Samples) and isinstance(block.X, Sparse)):
            return np.arange(self.n_features)
        if not 0 < 2 * used.sum() <= len(used):
            return np.arange(self.n_features)
        self.samples = in_cheapest_storage(replace(block, X=block.X.narrowed(used)))
        self.columns = self.columns.of(used)
        return np.flatnonzero(used)

    def _read_factors(self, factors: Any, n_features: int) -> NDArray:
        factors = by_name(factors, "penalty_factor", "the columns of X", self.feature_names)
        array = check.real_array(factors, "penalty_factor").astype(FLOAT64)
        check.check_shape(array, (n_features,), "penalty_factor", "one for each feature")
        check.check_non_negative(array, "penalty_factor")
        return array

    def _find_centre(self) -> NDArray | None:
        """A typical row, if its offset would swamp the spread of some column."""
        typical = self.columns.typical
        is_offset = np.abs(typical) > _LARGE_OFFSET * self.columns.spread
        if self.samples.is_sparse:  # centring fills a column in, so it gets no more than it needs
            self.columns = self.columns.about_zero(~is_offset)
        return self.columns.typical if is_offset.any() else None

    def _is_beyond_float32(self, l2s: NDArray) -> bool:
        """Whether the squares of some feature, or the weights, would overflow or vanish in it.

        A feature whose L2 penalty leaves it no say in the logits may vanish. Encoders have such.
        """
        _, reach, spread, _ = self.columns.about_zero(not self.fit_intercept)
        counts = (reach > _NO_SAY * np.sqrt(l2s)) | (reach > 1)
        scales = np.r_[reach[counts], spread[counts], self.totals.sum() / self.samples.shape[0]]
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
        l1 = l1_ratio * scale / C
        # scikit-learn penalises the difference of two classes' rows: twice their sum of squares.
        l2 = (1 - l1_ratio) * scale / C * (2 if len(self.classes) == 2 else 1)
        factors = np.ones(self.n_features) if self.penalty_factor is None else self.penalty_factor
        factors = np.append(factors[self.features] * (np.inf > C), 0.0)
        if not factors.any():
            l1 = l2 = 0.0
        reach = self.columns.about_zero(not self.fit_intercept).range
        if (is_tiny := (reach > 0) & (reach < _SMALLEST_FEATURE) & (factors[:-1] == 0)).any():
            raise ValueError(
                f"column {self.features[is_tiny][0]} of X is too small to square, and has no "
                "penalty: rescale it"
            )
        # A free constant column is an intercept by another name, and lets the others be centred.
        has_intercept = self.fit_intercept or self._stand_in(factors) is not None
        is_exact = self.dtype == FLOAT64 or self._is_beyond_float32(l2 * factors[:-1])
        return Problem(
            self.samples,
            scale,
            l1,
            l2,
            factors,
            has_intercept,
            FLOAT64 if is_exact else self.dtype,
            self.centre if has_intercept else None,
            self.columns.about_zero(not has_intercept),
            self.is_small,
        )

    def _stand_in(self, factors: NDArray) -> int | None:
        """The column that does the intercept's work, if there is no intercept."""
        constant = (self.columns.range == 0) & (self.columns.typical != 0) & (factors[:-1] == 0)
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
            np.vstack([coef.T[self.features], intercept * self.fit_intercept])[:, self.fitted],
            float,
        )
        if problem.centre is not None:
            theta[-1] += np.einsum("j,jk->k", problem.centre, theta[:-1])
            theta[:-1][problem.columns.range == 0] = 0
        return self._balanced(problem, theta)

    def from_theta(self, problem: Problem, theta: NDArray) -> tuple[NDArray, NDArray]:
        """`coef` and `intercept`, for all the classes and the features as they were given."""
        theta = self._balanced(problem, theta)
        coef, intercept = theta[:-1].T, theta[-1]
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
        if len(self.features) < self.n_features:
            narrow, coef = coef, np.zeros((len(coef), self.n_features), order="F")
            coef.T[self.features] = narrow.T
        # The sparse kernels want it feature-major, and would otherwise copy it for each prediction.
        coef = np.asarray(coef, order="F" if self.is_given_sparse else "C")
        return coef, intercept - intercept.mean()

    def _balanced(self, problem: Problem, theta: NDArray) -> NDArray:
        """Of the parameters that give the same probabilities, those whose rows sum to zero.

        An L1 penalty prefers others, except with two classes, where it is indifferent.
        """
        if len(self.classes) == 2:
            return np.outer((theta[:, 1] - theta[:, 0]) / 2, [-1, 1]) + 0.0
        return theta - (theta.mean(axis=1) * (problem.l1s == 0))[:, None]
