"""Inference for unpenalised fits: contrasts with a reference class, and their standard errors."""

import math
import warnings
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arguments.dtypes import FLOAT64
from .._data import sums
from .._data.design import Linear
from .._data.labels import class_weights
from .._data.storage import read_labelled
from .._kernels.regression.samples import Task
from .fit import ConvergenceWarning
from .model import Model
from .training_set import find_centre

_SINGULAR = 1e-12  # an eigenvalue of a correlation matrix that rounding errors could explain
_INVOLVED = 1e-4  # the least part in a dependency that gets a column named
_Z_95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `summarize` returns. It prints as a table, with z, p and 95% intervals.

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

    def __repr__(self) -> str:
        names = [*self.feature_names, "intercept"][: len(self.covariance) // len(self.classes)]
        width = max(len(name) for name in [*names, "class"]) + 2
        lines = [
            f"Softmax regression against class {self.reference}, "
            f"log-likelihood {self.log_likelihood:.6f}",
            f"{'':{width}}{'coef':>15}{'std err':>15}{'z':>9}{'P>|z|':>8}{'[95% interval]':>30}",
        ]
        estimates, errors = np.c_[self.coef, self.intercept], np.c_[self.coef_se, self.intercept_se]
        for label, row, row_errors in zip(self.classes, estimates, errors, strict=True):
            lines.append(f"class {label}")
            for name, value, error in zip(names, row, row_errors, strict=False):
                z, margin = value / error, _Z_95 * error
                lines.append(
                    f"  {name:{width - 2}}{value:15.8g}{error:15.8g}{z:9.2f}"
                    f"{math.erfc(abs(z) / 2**0.5):8.3f}"
                    f"{value - margin:15.7g}{value + margin:15.7g}"
                )
        return "\n".join(lines)


def summarize(
    model: Model, X: Any, y: Any, *, sample_weight: ArrayLike | None = None, reference: Any = None
) -> Summary:
    """Report an unpenalised fit as a statistics package does.

    Parameters
    ----------
    model : Model
        Fitted with `C=np.inf`.
    X, y, sample_weight
        What it was fitted on. Weights, the model's class weights included, count as frequencies.
    reference : label, optional
        The class that the others are compared with; the first by default.

    Returns
    -------
    Summary

    Examples
    --------
    >>> from fastsoftmax import fit
    >>> X, counts = [[0], [1]], [[20, 10], [10, 20]]
    >>> summary = summarize(fit(X, counts, C=np.inf), X, counts)
    >>> np.exp(summary.coef).round(6)  # the odds ratio
    array([[4.]])
    """
    if math.inf != model.C:
        raise ValueError(
            f"summarize needs an unpenalised model, but this one has C={model.C:g}: "
            "fit with C=np.inf"
        )
    model._check_shapes()
    is_reference = model.classes == (model.classes[0] if reference is None else reference)
    if not is_reference.any():
        raise ValueError(
            f"reference is {reference!r}, which is not one of the classes {model.classes.tolist()}"
        )
    samples, _, names, _ = read_labelled(X, y, sample_weight, classes=model.classes)
    model._check_columns(names, samples.shape[1])
    sums.check_finite(samples)
    totals = sums.class_totals(samples)
    weights = class_weights(model.class_weight, model.classes, totals)
    if not (totals * weights).all():
        raise ValueError(
            f"the classes {model.classes[totals * weights == 0].tolist()} have no weight, "
            "so no finite contrast"
        )
    if model.class_weight is not None:
        samples = sums.reweighted(samples, weights, weights > 0)

    n_features = samples.shape[1]
    names = names or model.feature_names or [f"x{j}" for j in range(n_features)]
    centre = find_centre(samples)[0] if model.fit_intercept else np.zeros(n_features)
    centred = Linear(model.coef, model.intercept + model.coef @ centre, FLOAT64, centre)
    # From the parameters for centred features to those for the features as they were given.
    uncentre = np.eye(n_features + 1)
    uncentre[-1, :-1] = -centre
    size, others = n_features + model.fit_intercept, ~is_reference
    information = sums.hessian(samples, centred, 1.0)[:size, others, :size][..., others].transpose(
        1, 0, 3, 2
    )
    covariance = _invert(information, uncentre[:size, :size], [*names, "intercept"])
    if not model.converged:
        warnings.warn(
            "The model has not converged, so its summary is unreliable.",
            ConvergenceWarning,
            stacklevel=2,
        )

    errors = np.zeros((len(information), n_features + 1))
    errors[:, :size] = np.sqrt(np.diag(covariance)).reshape(-1, size)
    return Summary(
        classes=model.classes[others],
        reference=model.classes[is_reference].tolist()[0],
        feature_names=names,
        coef=model.coef[others] - model.coef[is_reference],
        intercept=model.intercept[others] - model.intercept[is_reference],
        coef_se=errors[:, :-1],
        intercept_se=errors[:, -1],
        covariance=covariance,
        log_likelihood=-sums.accumulate(samples, Task.GRADIENT, centred, 1.0).loss,
    )


def _invert(information: NDArray, uncentre: NDArray, names: list[str]) -> NDArray:
    """The covariance, from an information matrix of shape `(classes, size, classes, size)`."""
    n_classes, size = information.shape[:2]
    matrix = information.reshape(n_classes * size, -1)
    scales = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
    values, vectors = np.linalg.eigh(matrix / np.outer(scales, scales))
    vectors = np.kron(np.eye(n_classes), uncentre) @ (vectors / scales[:, None])
    if values[0] <= _SINGULAR:
        parts = np.abs(vectors[:, values <= _SINGULAR] * scales[:, None]).reshape(
            n_classes, size, -1
        )
        columns = [names[j] for j in np.flatnonzero(parts.max(axis=(0, 2)) > _INVOLVED)]
        raise ValueError(
            f"the design is singular: the columns {columns} are linearly dependent, or separate "
            "the classes. Drop one of them and fit again"
        )
    return (vectors / values) @ vectors.T
