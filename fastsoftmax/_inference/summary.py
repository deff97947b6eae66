"""Inference for unpenalised fits: contrasts with a reference class, and their standard errors."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._input import checks as check
from .._input.dtypes import FLOAT64
from .._input.labels import class_weights
from .._input.memory import check_memory
from .._input.read_samples import read_labelled, read_unlabelled
from .._input.samples import AnySamples
from .._linear import sums
from .._linear.engine import Linear
from .._training.fit import ConvergenceWarning
from .._training.model import Model
from . import covariance
from .estimates import Estimates
from .marginal_effects import average_effects
from .null_model import LikelihoodRatioTest, likelihood_ratio_test, null_log_likelihood

_MATRICES = 6  # over all the parameters, that are held at once
# The relative gain in log-likelihood that shows a model not to be at the optimum. It follows the
# fit's own gap, from above the sums' rounding errors to beyond what the default `tol` allows.
_LEAST_GAIN, _MOST_GAIN = 1e-8, 2e-5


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
        The total weight.
    aic, bic : float
    pseudo_r2 : float
        McFadden's.
    lr_test : named tuple (statistic, df, p)
        Against the intercepts alone.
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

    @property
    def aic(self) -> float:
        return 2 * len(self.covariance) - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return math.log(self.n_samples) * len(self.covariance) - 2 * self.log_likelihood

    @property
    def pseudo_r2(self) -> float:
        return 1 - self.log_likelihood / (self._null_log_likelihood or math.nan)

    @property
    def lr_test(self) -> LikelihoodRatioTest:
        df = len(self.covariance) - self._has_constant * len(self.classes)
        return likelihood_ratio_test(self.log_likelihood, self._null_log_likelihood, df)

    def to_frame(self, ratios: bool = False) -> Any:
        """A pandas frame, indexed by class and feature, of `coef, se, z, p, lower, upper`.

        With `ratios`, the estimates and intervals are exponentiated into relative risk ratios, and
        the standard errors follow by the delta method.
        """
        return (self._table().exponentiated() if ratios else self._table()).to_frame()

    def marginal_effects(
        self, X: Any, *, sample_weight: ArrayLike | None = None, offset: ArrayLike | None = None
    ) -> Any:
        """The derivative of each class's probability by each feature, averaged over the rows.

        Returns a frame like `to_frame`'s, for all the classes, with delta-method standard errors.
        """
        reference = np.array([self.reference], self.classes.dtype)
        place = int(np.searchsorted(self.classes, reference)[0])
        classes = np.insert(self.classes, place, reference)
        coef, intercept = (np.insert(a, place, 0, axis=0) for a in (self.coef, self.intercept))
        samples, _, names, _ = read_unlabelled(
            X, sample_weight, offset=offset, classes=classes, class_names=self._class_names
        )
        are_made_up = self.feature_names == _made_up_names(len(self.feature_names))
        model = Model(coef, intercept, classes, None if are_made_up else self.feature_names)
        model._check_columns(names, samples.shape[1], X)
        sums.check_finite(samples)

        effects, derivatives = average_effects(samples, Linear(coef, intercept, FLOAT64))
        size = len(self.covariance) // len(self.classes)
        derivatives = np.delete(derivatives[..., :size], place, axis=2)
        root = covariance.root(self.covariance) if self._root is None else self._root
        errors = np.linalg.norm(derivatives.reshape(*effects.shape, len(root)) @ root, axis=-1)
        return Estimates.of(classes, self.feature_names, effects, errors, self.level).to_frame()

    def __repr__(self) -> str:
        return "\n".join([self._title(), *self._table().lines(), *self._notes()])

    def _repr_html_(self) -> str:
        return self._table().to_html(self._title(), self._notes())

    def _table(self) -> Estimates:
        size = len(self.covariance) // len(self.classes)
        coef, se = np.c_[self.coef, self.intercept], np.c_[self.coef_se, self.intercept_se]
        names = [*self.feature_names, "intercept"][:size]
        return Estimates.of(self.classes, names, coef[:, :size], se[:, :size], self.level)

    def _title(self) -> str:
        return (
            f"Softmax regression against class {self.reference}, "
            f"log-likelihood {self.log_likelihood:.6f}"
        )

    def _notes(self) -> list[str]:
        if math.isnan(self.n_samples):
            return []
        statistic, df, p = self.lr_test
        return [
            f"{self.n_samples:.12g} samples, AIC {self.aic:.3f}, BIC {self.bic:.3f}, "
            f"pseudo R2 {self.pseudo_r2:.4f}, LR chi2({df}) {statistic:.2f}, p {p:.3g}",
            *[f"Standard errors are {self._errors}"] * bool(self._errors),
        ]


def summarize(
    model: Model,
    X: Any,
    y: Any,
    *,
    sample_weight: ArrayLike | None = None,
    reference: Any = None,
    robust: bool = False,
    cluster: ArrayLike | None = None,
    level: float = 0.95,
    offset: ArrayLike | None = None,
) -> Summary:
    """Report an unpenalised fit as a statistics package does.

    Parameters
    ----------
    model : Model
        Fitted with `C=np.inf`.
    X, y, sample_weight, offset
        What it was fitted on. Weights, the model's class weights included, count as frequencies.
    reference : label, optional
        The class that the others are compared with; the first by default.
    robust : bool
        Use the sandwich estimate of the covariance, times `n / (n - 1)`.
    cluster : array_like of shape (n,), optional
        A group label for each row. Uses the clustered sandwich, times `G / (G - 1)`.
    level : float
        Of the confidence intervals.

    Returns
    -------
    Summary

    Warns
    -----
    DataWarning
        If the model is not at the optimum of this data.

    Examples
    --------
    >>> import numpy as np
    >>> from fastsoftmax import fit
    >>> X, counts = [[0], [1]], [[20, 10], [10, 20]]
    >>> summary = summarize(fit(X, counts, C=np.inf), X, counts)
    >>> np.exp(summary.coef).round(6)  # the odds ratio
    array([[4.]])
    """
    level = check.number(level, "level", "between 0 and 1, such as 0.95", lambda x: 0 < x < 1)
    check.check_choice(robust, "robust", (True, False))
    others = _all_but_reference(model, reference)
    samples, _, names, _ = read_labelled(
        X,
        y,
        sample_weight,
        offset=offset,
        classes=model.classes,
        class_names=model.class_names,
        groups=cluster,
        groups_name="cluster",
    )
    model._check_columns(names, samples.shape[1], X)
    names = list(names or model.feature_names or _made_up_names(samples.shape[1]))
    size = len(names) + model.fit_intercept
    _check_size(samples, size)
    sums.check_finite(samples)
    samples, totals = _with_class_weights(samples, model)

    linear = Linear(model.coef, model.intercept, FLOAT64)
    basis = covariance.find_basis(samples, linear, [*names, "intercept"][:size])
    value, gradient, information = covariance.likelihood(samples, linear, basis, others)
    root, is_flat = covariance.inverse_root(information)
    _check_optimum(model, np.square(gradient @ root).sum() / 2, value, is_flat)
    kind = ""
    if robust or cluster is not None:
        products, kind = covariance.meat(samples, linear, basis, others, cluster is not None)
        root = root @ (root.T @ covariance.root(products))
    root = basis.unwhitened(root)

    errors = np.zeros((others.sum(), len(names) + 1))
    errors[:, :size] = np.hypot.reduce(root, axis=1).reshape(-1, size)
    return Summary(
        classes=model.classes[others],
        reference=model.classes[~others].tolist()[0],
        feature_names=names,
        coef=model.coef[others] - model.coef[~others],
        intercept=model.intercept[others] - model.intercept[~others],
        coef_se=errors[:, :-1],
        intercept_se=errors[:, -1],
        covariance=root @ root.T,
        log_likelihood=value,
        n_samples=float(totals.sum()),
        level=level,
        _null_log_likelihood=null_log_likelihood(samples, totals, basis.has_constant),
        _has_constant=basis.has_constant,
        _class_names=model.class_names,
        _errors=kind,
        _root=root,
    )


def _made_up_names(n_features: int) -> list[str]:
    return [f"x{j}" for j in range(n_features)]


def _all_but_reference(model: Model, reference: Any) -> NDArray:
    if not isinstance(model, Model):
        raise TypeError(
            f"model must be a Model, not {type(model).__name__}: for an estimator, pass its model_"
        )
    if math.inf != model.C:
        raise ValueError(
            f"summarize needs an unpenalised model, but this one has C={model.C:g}: "
            "fit with C=np.inf"
        )
    model._check_shapes()
    if isinstance(reference, str) and reference in (model.class_names or []):
        return np.array(model.class_names) != reference
    others = model.classes != (model.classes[0] if reference is None else reference)
    if others.all():
        raise ValueError(
            f"reference is {reference!r}, which is not one of the classes "
            f"{check.brief(model.classes.tolist())}"
        )
    return others


def _check_size(samples: AnySamples, size: int) -> None:
    (n_rows, n_features), n_params = samples.shape, size * samples.n_classes
    if size > n_rows:
        raise ValueError(
            f"the design is singular: X has {n_features:,} columns but only {n_rows:,} rows, so "
            "its coefficients are not identified. Use fewer columns"
        )
    check_memory(
        _MATRICES * 8 * n_params**2,
        f"the covariance of {samples.n_classes:,} classes x {n_features:,} features",
    )


def _with_class_weights(samples: AnySamples, model: Model) -> tuple[AnySamples, NDArray]:
    """And each class's total weight."""
    totals = sums.class_totals(samples)
    weights = class_weights(model.class_weight, model.classes, totals, model.class_names)
    if not (totals := totals * weights).all():
        raise ValueError(
            f"the classes {check.brief(model.classes[totals == 0].tolist())} have no weight, "
            "so no finite contrast"
        )
    if model.class_weight is not None:
        samples = sums.reweighted(samples, weights, weights > 0)
    return samples, totals


def _check_optimum(model: Model, gain: float, value: float, is_flat: bool) -> None:
    """`gain` is what a Newton step would add to the log-likelihood's `value`."""
    if not model.converged:
        message = "The model has not converged, so its summary is unreliable."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    elif is_flat:
        raise ValueError(
            "the information matrix is singular: some class is ruled out, or separated from the "
            "others, wherever a feature varies. Drop that feature or class, and fit again"
        )
    elif gain > np.fmin(np.maximum(10 * model.gap, _LEAST_GAIN), _MOST_GAIN) * abs(value):
        check.warn(
            "The model is not at the optimum of this data, so its summary is unreliable: a refit "
            f"would raise the log-likelihood by about {gain:.2g}. Pass the X, y, sample_weight and "
            "offset that it was fitted on. If these are they, fit again with a lower tol."
        )
