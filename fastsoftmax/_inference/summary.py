"""Inference for unpenalised fits: contrasts with a reference class, and their standard errors."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._input import checks as check
from .._input.dtypes import FLOAT64
from .._input.offsets import refuse_missing_offset
from .._input.read_samples import read_unlabelled
from .._input.samples import Samples
from .._linear import sums
from .._linear.engine import Linear
from .._training.model import Model
from . import covariance
from .chi_squared import LikelihoodRatioTest, WaldTest, likelihood_ratio_test, wald_test
from .estimates import Estimates
from .marginal_effects import average_effect, average_effects
from .variables import Slope, Variables


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `summarize` returns. It prints as a table, with z, p and intervals.

    Attributes
    ----------
    classes : ndarray of shape (K - 1,)
        All but the `reference`.
    coef, coef_se : ndarray of shape (K - 1, d)
        Each class's log-odds against the reference, per unit of a feature, and standard errors.
    intercept, intercept_se : ndarray of shape (K - 1,)
        Zeros if none was fitted.
    covariance : ndarray
        Of the rows `[coef_k, intercept_k]`, flattened; of `coef` alone if no intercept was fitted.
    log_likelihood : float
        Without the multinomial coefficient.
    n_samples : float
        The total weight; with sampling weights, the rows that have any.
    aic, bic : float
        NaN with sampling weights or class weights, which leave no true likelihood.
    pseudo_r2 : float
        McFadden's.
    lr_test : named tuple (statistic, df, p)
        Against the intercepts alone. NaN with any sandwich, whose test is `wald_test`.
    level : float
        Of the intervals.
    """

    classes: NDArray
    reference: Any
    feature_names: list[str]
    coef: NDArray
    intercept: NDArray
    coef_se: NDArray
    intercept_se: NDArray
    covariance: NDArray
    log_likelihood: float
    # The defaults are for pickles from before these were kept.
    n_samples: float = math.nan
    level: float = 0.95
    _null_log_likelihood: float = math.nan
    _has_constant: bool = True
    _class_names: list[str] | None = None
    _errors: str = ""  # what kind they are, unless the usual
    _root: NDArray | None = None  # of the covariance, with twice its digits
    _rank: float = math.inf  # of the covariance at most: the clusters less one
    _constant: NDArray | None = None  # parameters that give every row the same logit
    _is_sampled: bool = False
    _is_weighted: bool = False
    _has_offset: bool = False
    _product: tuple[int, int] | None = None  # two features whose product is another

    @property
    def aic(self) -> float:
        return 2 * len(self.covariance) - 2 * self._true_log_likelihood

    @property
    def bic(self) -> float:
        return math.log(self.n_samples) * len(self.covariance) - 2 * self._true_log_likelihood

    @property
    def pseudo_r2(self) -> float:
        return 1 - self.log_likelihood / (self._null_log_likelihood or math.nan)

    @property
    def lr_test(self) -> LikelihoodRatioTest:
        df = len(self.covariance) - self._has_constant * len(self.classes)
        value = math.nan if self._errors else self.log_likelihood
        return likelihood_ratio_test(value, self._null_log_likelihood, df)

    def wald_test(self, features: str | Iterable[str] | None = None) -> WaldTest:
        """Test that those features are zero in every class, by this `covariance`.

        By default it tests all but the intercepts, or a constant that stands in for them.
        Returns the named tuple `(statistic, df, p)`. It has NaN if the covariance of those
        coefficients is singular, as it is with too few clusters.

        Examples
        --------
        >>> from fastsoftmax import fit, summarize
        >>> X, counts = [[0], [1]], [[20, 10], [10, 20]]
        >>> round(summarize(fit(X, counts, C=np.inf), X, counts).wald_test("x0").p, 4)
        0.0114
        """
        if features is None:
            return self._overall_test()
        is_one = isinstance(features, str) or not np.iterable(features)
        names, wanted = self._parameter_names, list(map(str, [features] if is_one else features))
        if (unknown := [name for name in wanted if name not in names]) or not wanted:
            raise ValueError(
                f"features has {check.brief(unknown)}, but needs some of {check.brief(names)}"
            )
        return self._test(np.eye(self._size)[np.isin(names, wanted)])

    def to_frame(self, ratios: bool = False) -> Any:
        """A pandas frame, indexed by class and feature, of `coef, se, z, p, lower, upper`.

        With `ratios`, the estimates and intervals are exponentiated into relative risk ratios, and
        the standard errors follow by the delta method.
        """
        return (self._table().exponentiated() if ratios else self._table()).to_frame()

    def marginal_effects(
        self,
        X: Any,
        *,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        design: Callable[[Any], Any] | None = None,
    ) -> Any:
        """The effect of each feature on each class's probability, averaged over the rows.

        Parameters
        ----------
        X, sample_weight, offset
            The rows to average over. Without `design`, each column is a continuous variable of its
            own, so a square or an interaction is not tied to its source.
        design : callable, optional
            Makes the model's columns from a frame of the original variables, which `X` then is.
            The effects are those of the variables that it uses: a derivative for a number, and for
            a text, boolean or categorical column the change from its first level.

        Returns
        -------
        DataFrame
            Like `to_frame`'s, for all the classes, with delta-method standard errors.
        """
        if self._has_offset and offset is None:
            refuse_missing_offset()
        if self._product is not None and design is None:
            first, second = (self.feature_names[j] for j in self._product)
            term = (
                f"square of {first!r}"
                if first == second
                else f"product of {first!r} and {second!r}"
            )
            raise ValueError(
                f"the columns include the {term}, so they cannot change one at a time: pass the "
                "original variables as X, and as design= the function that makes the columns"
            )
        classes = self._all_classes
        place = int(np.isin(classes, self.classes).argmin())
        coef, intercept = (np.insert(a, place, 0, axis=0) for a in (self.coef, self.intercept))
        variables = None if design is None else Variables(X, design, self.feature_names)
        X = X if variables is None else variables.given
        samples, _, names, _ = read_unlabelled(
            X, sample_weight, offset=offset, classes=classes, class_names=self._class_names
        )
        are_made_up = self.feature_names == made_up_names(len(self.feature_names))
        model = Model(coef, intercept, classes, None if are_made_up else self.feature_names)
        model._check_columns(names, samples.shape[1], X)
        sums.check_finite(samples)
        if not sums.class_totals(samples).any():
            raise ValueError("every row has zero weight, so there is nothing to average")
        if self._is_weighted and sample_weight is None and samples.shape[0] > 1:
            raise ValueError(
                "the summary's rows had weights or counts, so their average needs them too: pass "
                "the rows' total weights as sample_weight, or sample_weight=1 for a plain mean"
            )

        linear, is_lost = Linear(coef, intercept, FLOAT64), np.isnan(self.coef_se).any(axis=0)
        if variables is None:
            names, (effects, derivatives) = self.feature_names, average_effects(samples, linear)
        else:
            assert isinstance(samples, Samples)
            found = []
            for change in variables:
                moves = (
                    change.derivatives
                    if isinstance(change, Slope)
                    else change.columns - change.base
                )
                parts = average_effect(change, variables.columns, samples, linear)
                found.append((change.name, *parts, moves[:, is_lost].any()))
            if not found:
                raise ValueError("design makes no use of any column of X")
            names, is_lost = [one[0] for one in found], np.array([one[3] for one in found])
            effects, derivatives = (np.stack([one[i] for one in found], axis=1) for i in (1, 2))
        derivatives = np.delete(derivatives[..., : self._size], place, axis=2)
        root = self._covariance_root
        errors = np.linalg.norm(derivatives.reshape(*effects.shape, len(root)) @ root, axis=-1)
        return Estimates.of(
            classes, names, effects, np.where(is_lost, np.nan, errors), self.level
        ).to_frame()

    def __repr__(self) -> str:
        return "\n".join([self._title(), *self._shown_table().lines(), *self._notes()])

    def _repr_html_(self) -> str:
        return self._shown_table().to_html(self._title(), self._notes())

    @property
    def _all_classes(self) -> NDArray:
        reference = np.array([self.reference], self.classes.dtype)
        return np.insert(self.classes, np.searchsorted(self.classes, reference)[0], reference)

    @property
    def _size(self) -> int:
        """Each class's parameters."""
        return len(self.covariance) // len(self.classes)

    @property
    def _parameter_names(self) -> list[str]:
        return [*self.feature_names, "intercept"][: self._size]

    @property
    def _true_log_likelihood(self) -> float:
        return math.nan if self._is_sampled else self.log_likelihood

    @property
    def _covariance_root(self) -> NDArray:
        return covariance.root(self.covariance) if self._root is None else self._root

    def _test(self, constraints: NDArray) -> WaldTest:
        """That those combinations of each class's parameters are zero."""
        table, root = self._table().values, self._covariance_root
        root = constraints @ root.reshape(len(self.classes), self._size, -1)
        is_lost = np.isnan(table[:, constraints.any(axis=0), 1]).any()
        estimates = (table[..., 0] @ constraints.T).ravel()
        return wald_test(
            estimates, root.reshape(len(estimates), root.shape[-1]), 0 if is_lost else self._rank
        )

    def _overall_test(self) -> WaldTest:
        """Against the same logits for every row, whichever columns may supply those."""
        if self._constant is None:
            return self._test(np.eye(self._size)[: len(self.feature_names)])
        pivot, constraints = np.abs(self._constant).argmax(), np.eye(self._size)
        constraints[:, pivot] -= self._constant / self._constant[pivot]
        return self._test(np.delete(constraints, pivot, axis=0))

    def _table(self) -> Estimates:
        coef, se = np.c_[self.coef, self.intercept], np.c_[self.coef_se, self.intercept_se]
        size, names = self._size, self._parameter_names
        return Estimates.of(self.classes, names, coef[:, :size], se[:, :size], self.level)

    def _name(self, label: Any) -> Any:
        if self._class_names is None:
            return label
        return self._class_names[np.searchsorted(self._all_classes, label)]

    def _shown_table(self) -> Estimates:
        names = np.fromiter(map(self._name, self.classes), object)
        return self._table()._replace(classes=names)

    def _title(self) -> str:
        return (
            f"Softmax regression against class {self._name(self.reference)}, "
            f"log-{'pseudo' if self._is_sampled else ''}likelihood {self.log_likelihood:.6f}"
        )

    def _notes(self) -> list[str]:
        """Where the errors do not rest on the likelihood, neither does the test."""
        if math.isnan(self.n_samples):
            return []
        test, (statistic, df, p) = (
            ("Wald", self._overall_test()) if self._errors else ("LR", self.lr_test)
        )
        criteria = "" if self._is_sampled else f"AIC {self.aic:.3f}, BIC {self.bic:.3f}, "
        figures = (
            f"{self.n_samples:.12g} samples, {criteria}pseudo R2 {self.pseudo_r2:.4f}, "
            f"{test} chi2({df}) {statistic:.2f}, p {p:.3g}"
        )
        return [figures, f"Standard errors are {self._errors}"] if self._errors else [figures]


def made_up_names(n_features: int) -> list[str]:
    return [f"x{j}" for j in range(n_features)]
