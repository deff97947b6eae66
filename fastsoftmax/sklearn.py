"""A scikit-learn estimator. It needs the `sklearn` extra."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ._data.storage import read_labelled
from ._regression import fit
from ._regression.fit import Settings, Trainer
from ._regression.model import Model

__all__ = ["ConvergenceWarning", "SoftmaxRegression"]


class ConvergenceWarning(fit.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Caught by a filter on either library's `ConvergenceWarning`."""


class SoftmaxRegression(ClassifierMixin, BaseEstimator):
    """A replacement for `LogisticRegression` that is fitted by `fastsoftmax.fit`.

    Parameters
    ----------
    C, l1_ratio, class_weight, fit_intercept, tol, max_iter
        As in `fastsoftmax.fit`.
    warm_start : bool
        Start each fit from the one before.

    Attributes
    ----------
    coef_ : ndarray of shape (K, d), or (1, d) for two classes
    intercept_ : ndarray of shape (K,), or (1,) for two classes
    classes_ : ndarray of shape (K,)
    n_iter_ : ndarray of shape (1,)
    model_ : fastsoftmax.Model
        The fit itself, with its history and `save`.

    Examples
    --------
    >>> SoftmaxRegression(C=10).fit([[0.0], [1.0]], ["no", "yes"]).predict([[0.9]]).tolist()
    ['yes']
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        l1_ratio: float = 0.0,
        class_weight: dict[Any, float] | str | None = None,
        fit_intercept: bool = True,
        tol: float = 1e-6,
        max_iter: int = 1000,
        warm_start: bool = False,
    ) -> None:
        self.C = C
        self.l1_ratio = l1_ratio
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to labels `y`, and return the estimator."""
        C = fit.check_C(self.C)
        start = self._model() if self.warm_start and hasattr(self, "coef_") else None
        X, y = validate_data(self, X, y, accept_sparse="csr")
        check_classification_targets(y)
        settings = Settings(
            self.l1_ratio, self.class_weight, self.fit_intercept, self.tol, self.max_iter
        )
        trainer = Trainer(read_labelled(X, y, sample_weight), settings)
        model, complaint = trainer.fit(C, trainer.read_start(start))
        if complaint:
            warnings.warn(complaint, ConvergenceWarning, stacklevel=2)
        if hasattr(self, "feature_names_in_"):
            model.feature_names = list(self.feature_names_in_)
        self.model_ = model
        self.classes_ = model.classes.astype(y.dtype)
        self.n_iter_ = np.array([model.n_iter])
        self.coef_, self.intercept_ = (
            np.diff(a, axis=0) if len(a) == 2 else a for a in (model.coef, model.intercept)
        )
        return self

    def decision_function(self, X: Any) -> NDArray:
        """The logits; for two classes, the log-odds of the second."""
        scores = self._model().decision_function(self._validated(X))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> NDArray:
        """The most probable label of each row."""
        return self._model().predict(self._validated(X))

    def predict_proba(self, X: Any) -> NDArray:
        """The probability of each class."""
        return self._model().predict_proba(self._validated(X))

    def predict_log_proba(self, X: Any) -> NDArray:
        """The log-probability of each class."""
        return self._model().predict_log_proba(self._validated(X))

    def _model(self) -> Model:
        """Made from `coef_` and `intercept_` each time, because users assign to them."""
        check_is_fitted(self)
        coef, intercept = np.asarray(self.coef_), np.atleast_1d(self.intercept_)
        if len(coef) == 1:
            coef, intercept = np.r_[-coef, coef] / 2, np.r_[-intercept, intercept] / 2
        return Model(coef, intercept, self.classes_)

    def _validated(self, X: Any) -> Any:
        return validate_data(self, X, accept_sparse="csr", reset=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
