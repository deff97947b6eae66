"""What both estimators share: reading the data, and all that follows from `coef_`."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from .._input import checks as check
from .._input.features import refuse_index
from .._input.frames import columns_of, is_frame, read_features, stored_index
from .._input.labels import as_outcomes
from .._input.read_samples import Labelled, read_labelled
from .._input.reading import screen
from .._input.samples import AnySamples
from .._input.sparse import Sparse
from .._training import fit
from .._training.model import Model
from .._training.scoring import score
from .._training.trainer import Settings

UNSET = "deprecated"  # scikit-learn's default for `penalty`, which leaves it to `l1_ratio` and `C`
L1_RATIOS = {"l1": 1.0, "l2": 0.0}


class ConvergenceWarning(fit.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Caught by a filter on either library's `ConvergenceWarning`."""


def own_score(samples: AnySamples, model: Model, name: str) -> float:
    """The `"accuracy"`, or the `"log_loss"` with scikit-learn's floor on each probability."""
    dtype = np.float32 if samples.dtype == np.float32 else np.float64
    return getattr(score(samples, model, float(np.finfo(dtype).eps)), name)


def reported(model: Model) -> tuple[NDArray, NDArray]:
    """`coef_` and `intercept_`, which for two classes are the second's log-odds."""
    coef, intercept = _dense(model.coef), model.intercept
    return (np.diff(coef, axis=0), np.diff(intercept)) if len(coef) == 2 else (coef, intercept)


def _dense(coef: Any) -> NDArray:
    return coef.toarray() if check.is_sparse(coef) else np.atleast_2d(coef)


def _is_partly_sparse(X: Any) -> bool:
    """scikit-learn would make such a frame dense."""
    return is_frame(X) and len({hasattr(d, "fill_value") for d in getattr(X, "dtypes", ())}) == 2


def _has_vectors(X: Any) -> bool:
    if not is_frame(X) or not len(X):
        return False
    return any(np.ndim(np.asarray(column)[0]) for column in columns_of(X))


def _kept_apart(y: Any) -> Any:
    """NumPy alone would merge a list's big integers, and make a class of Arrow's nulls."""
    return as_outcomes(y) if isinstance(y, list | tuple) or hasattr(y, "null_count") else y


class LinearClassifier(ClassifierMixin, BaseEstimator, ABC):
    """Predictions are made from `coef_` and `intercept_` each time, because users assign them."""

    class_weight: Any
    fit_intercept: bool
    tol: float
    max_iter: int
    verbose: int
    coef_: Any
    intercept_: Any

    @abstractmethod
    def _fitted_penalty(self) -> tuple[float, float]:
        """`C` and `l1_ratio`, as `fastsoftmax.fit` takes them."""

    @abstractmethod
    def _is_lasso(self) -> bool:
        """Whether `l1_ratio` alone makes the penalty L1."""

    @property
    def penalty(self) -> str | None:
        """As given, or "l1" if `l1_ratio` means that. `get_params` has it as given.

        `SelectFromModel` keeps the non-zero coefficients of an L1 fit. It knows one by this
        attribute, or by the name of scikit-learn's own class.
        """
        given = vars(self)["penalty"]
        return "l1" if isinstance(given, str) and given == UNSET and self._is_lasso() else given

    @penalty.setter
    def penalty(self, value: str | None) -> None:
        self.__dict__["penalty"] = value

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments, as they were given."""
        params = super().get_params(deep)
        return params | {"penalty": vars(self)["penalty"]} if "penalty" in params else params

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def decision_function(self, X: Any) -> NDArray:
        """The logits; for two classes, the log-odds of the second."""
        scores = self._predict(Model.decision_function, X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> NDArray:
        """The most probable label of each row."""
        return self._predict(Model.predict, X)

    def predict_proba(self, X: Any) -> NDArray:
        """The probability of each class."""
        return self._predict(Model.predict_proba, X)

    def predict_log_proba(self, X: Any) -> NDArray:
        """The log-probability of each class."""
        return self._predict(Model.predict_log_proba, X)

    @check.sklearn_conventions()
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        if not check.is_dask(X):
            screen(X, y=y, sample_weight=sample_weight)
            return super().score(X, _kept_apart(y), sample_weight)
        if sample_weight is None:  # it also takes labels that are none of the classes
            return self._model().score(X, y)
        return self._score_blocks(X, y, sample_weight, "accuracy")

    def sparsify(self) -> Self:
        """Store `coef_` as a CSR matrix, which is smaller if most of it is zero."""
        check_is_fitted(self)
        self.coef_ = scipy.sparse.csr_matrix(_dense(self.coef_))
        if isinstance(fitted := vars(self).get("model_"), Model):
            self.model_ = replace(fitted, coef=scipy.sparse.csr_matrix(fitted.coef))
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        check_is_fitted(self)
        self.coef_ = _dense(self.coef_)
        return self

    @property
    def model_(self) -> Model:
        """The fit, with its history and `save`. If `coef_` was replaced, a model of that."""
        current, fitted = self._model(), vars(self).get("model_")
        if not isinstance(fitted, Model):
            return current
        same = map(np.array_equal, reported(fitted), reported(current))
        if not (all(same) and np.array_equal(fitted.classes, current.classes)):
            return replace(
                current,
                C=fitted.C,
                l1_ratio=fitted.l1_ratio,
                class_weight=fitted.class_weight,
                fit_intercept=fitted.fit_intercept,
            )
        return replace(fitted, coef=current.coef) if check.is_sparse(fitted.coef) else fitted

    @model_.setter
    def model_(self, model: Model) -> None:
        self.__dict__["model_"] = model

    def to_sklearn(self) -> LogisticRegression:
        """A fitted `LogisticRegression` with copies of these coefficients, for exporters."""
        coef, intercept = reported(self._model())
        C, l1_ratio = self._fitted_penalty()
        other = LogisticRegression(
            C=C,
            l1_ratio=l1_ratio,
            class_weight=self.class_weight,
            fit_intercept=self.fit_intercept,
            max_iter=self.max_iter,
            solver="saga" if l1_ratio else "lbfgs",  # one that could fit it again
        )
        if other.get_params().get("penalty", UNSET) != UNSET:  # before 1.8 it decided the penalty
            other.set_params(penalty={0.0: "l2", 1.0: "l1"}.get(l1_ratio, "elasticnet"))
        # It multiplies by `coef_.T`, which SciPy copies for a sparse `X` unless that is in C order.
        other.coef_, other.intercept_ = np.array(coef, order="F"), np.array(intercept)
        other.classes_, other.n_features_in_ = np.array(self.classes_), coef.shape[1]
        other.n_iter_ = np.array([self.model_.n_iter], np.int32)
        if hasattr(self, "feature_names_in_"):
            other.feature_names_in_ = self.feature_names_in_.copy()
        return other

    def _settings(self, l1_ratio: float) -> Settings:
        return Settings(
            l1_ratio=l1_ratio,
            class_weight=self.class_weight,
            fit_intercept=self.fit_intercept,
            tol=self.tol,
            max_iter=self.max_iter,
            progress=bool(self.verbose),
        )

    @check.sklearn_conventions()
    def _read(
        self, X: Any, y: Any, sample_weight: Any, groups: Any = None
    ) -> tuple[Labelled, Any, Any]:
        """The samples, then `X` and `y` as scikit-learn has them. Dask's stay where they are."""
        if check.is_dask(X):
            data = read_labelled(X, y, sample_weight, groups=groups)
            self.n_features_in_ = data.samples.shape[1]
            self.__dict__.pop("feature_names_in_", None)
            if data.feature_names:
                self.feature_names_in_ = np.array(data.feature_names, object)
            return data, X, y
        screen(X, y=y, sample_weight=sample_weight, groups=groups)
        if is_frame(X):
            refuse_index(stored_index(X))
        X, y = self._validated(X, _kept_apart(y))
        check_classification_targets(y)
        names = list(getattr(self, "feature_names_in_", [])) or None
        return read_labelled(X, y, sample_weight)._replace(feature_names=names), X, y

    def _keep(self, model: Model, y: Any) -> None:
        self.model_ = model
        self.classes_ = model.classes.astype(y.dtype) if type(y) is np.ndarray else model.classes
        self.coef_, self.intercept_ = reported(model)

    def _parameters(self, columns: NDArray | None = None) -> tuple[NDArray, NDArray]:
        """With a row for every class, and all the columns or only those."""
        check_is_fitted(self, "coef_")
        coef = self.coef_.tocsr() if check.is_sparse(self.coef_) else np.atleast_2d(self.coef_)
        coef = _dense(coef if columns is None else coef[:, columns])
        intercept = np.ravel(getattr(self, "intercept_", 0.0))
        if len(intercept) == 1:
            intercept = intercept.repeat(len(coef))
        if len(coef) == 1:
            coef, intercept = np.r_[-coef, coef] / 2, np.r_[-intercept, intercept] / 2
        return coef, intercept

    def _model(self) -> Model:
        names = list(getattr(self, "feature_names_in_", [])) or None
        return Model(*self._parameters(), np.asarray(self.classes_), names)

    @check.sklearn_conventions()
    def _predict(self, method: Any, X: Any) -> NDArray:
        check_is_fitted(self, "coef_")
        if check.is_dask(X):
            return method(self._model(), X).compute()
        screen(X)
        X = self._validated(X, reset=False)
        if not (check.is_sparse(X) and X.nnz < X.shape[1] == np.shape(self.coef_)[-1]):
            return method(self._model(), X)
        # A few sparse rows need only some columns of `coef_`, which is not worth converting whole.
        rows, columns = Sparse(X).entry_by_entry()
        return method(Model(*self._parameters(columns), np.asarray(self.classes_)), rows.to_scipy())

    def _validated(self, X: Any, *y: Any, reset: bool = True) -> Any:
        if not _is_partly_sparse(X):
            try:
                return validate_data(self, X, *y, reset=reset, accept_sparse="csr")
            except ValueError as error:
                if not _has_vectors(X):
                    raise
                raise ValueError(
                    "a column of X holds vectors, but an estimator needs a column for each "
                    "feature: pass np.stack of that column, or use fastsoftmax.fit"
                ) from error
        validate_data(self, X, *y, reset=reset, skip_check_array=True)  # the columns' names
        X, _ = read_features(X, 0)
        return (check_X_y if y else check_array)(X, *y, accept_sparse="csr", estimator=self)

    @check.sklearn_conventions()
    def _score_blocks(self, X: Any, y: Any, sample_weight: Any, scoring: str) -> float:
        """For Dask, whose `X` and `y` could come in different orders if computed apart."""
        model = self._model()
        data = read_labelled(X, y, sample_weight, classes=model.classes)
        model._check_columns(data.feature_names, data.samples.shape[1], X)
        return own_score(data.samples, model, scoring)
