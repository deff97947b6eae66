"""`summarize`: check an unpenalised fit against its data, and find its standard errors."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._input import checks as check
from .._input.dtypes import FLOAT64
from .._input.labels import class_weights
from .._input.memory import check_memory
from .._input.read_samples import read_labelled
from .._input.samples import AnySamples
from .._linear import sums
from .._linear.engine import Linear
from .._training.fit import ConvergenceWarning
from .._training.model import Model
from . import covariance
from .null_model import null_log_likelihood
from .summary import Summary, made_up_names

_MATRICES = 6  # over all the parameters, that are held at once
# The relative gain in log-likelihood that shows a model not to be at the optimum. It follows the
# fit's own gap, from above the sums' rounding errors to beyond what the default `tol` allows.
_LEAST_GAIN, _MOST_GAIN = 1e-8, 2e-5
# The scores of a runaway coefficient vanish faster than its information does. That leaves a
# sandwich variance below this share of the plain one, and a huge z.
_RUNAWAY = 1e-3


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
    weights: str = "frequency",
) -> Summary:
    """Report an unpenalised fit as a statistics package does.

    Parameters
    ----------
    model : Model
        Fitted with `C=np.inf`.
    X, y, sample_weight, offset
        What it was fitted on.
    reference : label, optional
        The class that the others are compared with; the first by default.
    robust : bool
        Use the sandwich estimate of the covariance, times `n / (n - 1)`.
    cluster : array_like of shape (n,), optional
        A group label for each row. Uses the clustered sandwich, times `G / (G - 1)`.
    level : float
        Of the confidence intervals.
    weights : {"frequency", "sampling"}
        What the weights are, the model's class weights included. A frequency of 2 is two
        observations. Sampling weights are Stata's `pweight`: the errors are the sandwich, with each
        row its own cluster unless `cluster` is given, and `n_samples` counts rows.

    Returns
    -------
    Summary

    Warns
    -----
    DataWarning
        If the model is not at the optimum of this data, if there are too few clusters, or if robust
        errors are asked for with frequencies that are not whole.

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
    check.check_choice(weights, "weights", ("frequency", "sampling"))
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
    names = list(names or model.feature_names or made_up_names(samples.shape[1]))
    size = len(names) + model.fit_intercept
    _check_size(samples, size)
    sums.check_finite(samples)
    samples, totals = _with_class_weights(samples, model)

    linear = Linear(model.coef, model.intercept, FLOAT64)
    basis = covariance.find_basis(samples, linear, [*names, "intercept"][:size])
    value, gradient, information = covariance.likelihood(samples, linear, basis, others)
    root, is_flat = covariance.inverse_root(information)
    _check_optimum(model, np.square(gradient @ root).sum() / 2, value, is_flat)
    is_sampled, masses = weights == "sampling", covariance.describe_weights(samples)
    count = n_samples = float(masses.n_rows if is_sampled else totals.sum())
    kind, is_lost = "", np.zeros(len(root), bool)
    if cluster is not None:
        products, count = covariance.clustered_meat(samples, linear, basis, others)
        kind = f"robust, for {count} clusters" + " and sampling weights" * is_sampled
    elif robust or is_sampled:
        products = covariance.meat(samples, linear, basis, others, count, is_sampled)
        kind = "robust" + ", for sampling weights" * is_sampled
    plain = basis.unwhitened(root)
    if kind:
        _check_sandwich(count, len(root), is_sampled or cluster is not None, masses.are_whole)
        root = basis.unwhitened(root @ (root.T @ covariance.root(products)))
        mean_weight = totals.sum() / masses.n_rows
        least = (
            _RUNAWAY * (mean_weight if is_sampled else min(mean_weight, 1)) * (not model.converged)
        )
        is_lost = np.hypot.reduce(root, axis=1) < math.sqrt(least) * np.hypot.reduce(plain, axis=1)
    else:
        root = plain

    errors, shown = (
        np.zeros((others.sum(), len(names) + 1)),
        np.where(is_lost[:, None], np.nan, root),
    )
    errors[:, :size] = np.hypot.reduce(shown, axis=1).reshape(-1, size)
    return Summary(
        classes=model.classes[others],
        reference=model.classes[~others].tolist()[0],
        feature_names=names,
        coef=model.coef[others] - model.coef[~others],
        intercept=model.intercept[others] - model.intercept[~others],
        coef_se=errors[:, :-1],
        intercept_se=errors[:, -1],
        covariance=shown @ shown.T,
        log_likelihood=value,
        n_samples=n_samples,
        level=level,
        _null_log_likelihood=null_log_likelihood(samples, totals, basis.constant is not None),
        _has_constant=basis.constant is not None,
        _class_names=model.class_names,
        _errors=kind,
        _root=root,
        _rank=count - 1 if is_sampled or cluster is not None else math.inf,
        _constant=basis.constant,
        _is_sampled=is_sampled,
        _is_weighted=masses.most > (1 + 1e-6) * masses.least,
    )


def _all_but_reference(model: Model, reference: Any) -> NDArray:
    if not isinstance(model, Model):
        raise TypeError(
            f"model must be a Model, not {type(model).__name__}: for an estimator, pass its model_"
        )
    if math.inf != model.C:
        raise ValueError(
            f"summarize needs an unpenalised model, but this one has C={model.C:g}: "
            "fit with C=np.inf. If that finds the data separable, drop the features that it names, "
            "or merge their rare categories; or use Firth's correction, as in R's brglm2"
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


def _check_sandwich(count: float, n_params: int, is_clustered: bool, are_whole: bool) -> None:
    if is_clustered and count <= n_params:
        check.warn(
            f"There are only {count:g} clusters for {n_params} parameters, so the covariance is "
            "singular, and some errors may be far too small. Use more clusters or fewer features."
        )
    elif not (is_clustered or are_whole):
        check.warn(
            "Some weights or counts are not whole, but robust=True takes them for frequencies. "
            'For a survey\'s weights, class weights, or a y of shares, pass weights="sampling".'
        )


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
