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
from .._input.offsets import refuse_missing_offset
from .._input.read_samples import read_labelled
from .._input.samples import AnySamples
from .._linear import sums
from .._linear.engine import Linear
from .._training.fit import ConvergenceWarning
from .._training.model import Model
from . import covariance
from .null_model import null_log_likelihood
from .products import find_product
from .summary import Summary, made_up_names

_MATRICES = 6  # over all the parameters, that are held at once
# The relative gain in log-likelihood that shows a model not to be at the optimum. It follows the
# fit's own gap, from above the sums' rounding errors. With no gap, the default `tol`'s.
_LEAST_GAIN, _USUAL_GAIN = 1e-8, 2e-5
_LEAST_LOSS = 0.01  # that a gain is compared with, since separated classes have none left
_SAME_LOSS = 1e-4  # relatively, as the last in the model's history
_UNSEEN = 0.03  # of a plain error: a sandwich that is blind to this much of it is no estimate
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
    weights: str | None = None,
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
    weights : {"frequency", "sampling"}, optional
        What the weights are, the model's class weights included. A frequency of 2 is two
        observations. Sampling weights are Stata's `pweight`: the errors are the sandwich, with each
        row its own cluster unless `cluster` is given, and `n_samples` counts rows. By default whole
        weights and counts are frequencies, others are refused, and class weights get the sandwich.

    Returns
    -------
    Summary

    Raises
    ------
    ValueError
        If the model is not at the optimum of this data.

    Warns
    -----
    DataWarning
        If there are no more clusters than parameters.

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
    check.check_choice(weights, "weights", (None, "frequency", "sampling"))
    others = _all_but_reference(model, reference)
    if model.has_offset and offset is None:
        refuse_missing_offset()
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
    given = covariance.describe_weights(samples)
    if weights is None and not given.are_whole:
        raise ValueError(
            "some weights or targets are not whole, so the errors depend on what they are: pass "
            'weights="sampling" for a survey\'s weights or a y of shares, or weights="frequency" '
            "if a weight of 2 stands for two observations"
        )
    samples, class_weight, totals = _with_class_weights(samples, model)

    linear = Linear(model.coef, model.intercept, FLOAT64)
    basis = covariance.find_basis(samples, linear, [*names, "intercept"][:size])
    value, gradient, information = covariance.likelihood(samples, linear, basis, others)
    plain, is_flat = covariance.inverse_root(information)
    _check_optimum(model, value, totals.sum(), np.square(gradient @ plain).sum() / 2, is_flat)

    # The weight of one observation in each class, unless each row is one.
    unit_weights = None if weights == "sampling" else np.ones(len(totals))
    weighting = "sampling weights" if weights == "sampling" else ""
    if weights is None and model.class_weight is not None:
        unit_weights, weighting = class_weight, "class weights"
    if unit_weights is None:
        n_samples = float(covariance.describe_weights(samples).n_rows)
    else:
        n_samples = float((totals / unit_weights).sum())

    kind, rank, root, is_lost = "", math.inf, basis.unwhitened(plain), np.zeros(len(plain), bool)
    if cluster is not None:
        products, count = covariance.clustered_meat(samples, linear, basis, others)
        kind = f"robust, for {count} clusters" + (f" and {weighting}" if weighting else "")
        rank = count - 1
    elif robust or weighting:
        products = covariance.meat(samples, linear, basis, others, n_samples, unit_weights)
        kind = f"robust, for {weighting}" if weighting else "robust"
        rank = n_samples - 1 if unit_weights is None else math.inf
    if kind:
        _check_rank(rank, len(plain))
        plain_errors = np.hypot.reduce(root, axis=1)
        root, unseen = covariance.sandwich(plain, products, gradient, rank)
        root = basis.unwhitened(root)
        is_lost = np.hypot.reduce(basis.unwhitened(unseen), axis=1) > _UNSEEN * plain_errors
        if not model.converged:
            unit = totals.sum() / n_samples if weighting else min(totals.sum() / given.n_rows, 1)
            is_lost |= np.hypot.reduce(root, axis=1) < math.sqrt(_RUNAWAY * unit) * plain_errors

    errors = np.zeros((others.sum(), len(names) + 1))
    shown = np.where(is_lost[:, None], np.nan, root)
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
        _rank=rank,
        _constant=basis.constant,
        _is_sampled=bool(weighting),
        _is_weighted=given.most > (1 + 1e-6) * given.least,
        _has_offset=model.has_offset,
        _product=find_product(samples, linear, basis),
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


def _with_class_weights(samples: AnySamples, model: Model) -> tuple[AnySamples, NDArray, NDArray]:
    """And those weights, and each class's total weight."""
    totals = sums.class_totals(samples)
    weights = class_weights(model.class_weight, model.classes, totals, model.class_names)
    if not (totals := totals * weights).all():
        raise ValueError(
            f"the classes {check.brief(model.classes[totals == 0].tolist())} have no weight, "
            "so no finite contrast"
        )
    if model.class_weight is not None:
        samples = sums.reweighted(samples, weights, weights > 0)
    return samples, weights, totals


def _check_rank(rank: float, n_params: int) -> None:
    if rank < n_params:
        check.warn(
            f"There are only {rank + 1:g} clusters for {n_params} parameters, so the covariance is "
            "singular, and its errors rest on few observations. Use more clusters or fewer columns."
        )


def _check_optimum(model: Model, value: float, weight: float, gain: float, is_flat: bool) -> None:
    """`gain` is what a Newton step would add to the log-likelihood's `value`."""
    is_proved = math.isfinite(model.gap)
    allowed = max(10 * model.gap, _LEAST_GAIN) if is_proved and model.converged else _USUAL_GAIN
    is_short = gain > allowed * max(abs(value), _LEAST_LOSS * weight)
    is_same_data = np.allclose(model.history[-1:], -value / weight, _SAME_LOSS, _LEAST_GAIN)
    if not is_same_data or (is_short and model.converged):
        raise ValueError(
            "the model is not at the optimum of this data: pass the X, y, sample_weight and offset "
            "that it was fitted on"
        )
    if is_short:
        raise ValueError(
            "the fit stopped short of its optimum, so its estimates have no standard errors: "
            "finish it with fit(X, y, C=np.inf, start=model)"
        )
    if not model.converged:
        message = "The fit found no finite optimum, or no proof of one. Trust no huge or NaN error."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    elif is_flat:
        raise ValueError(
            "the information matrix is singular: some class is ruled out, or separated from the "
            "others, wherever a feature varies. Drop that feature or class, and fit again"
        )
