"""`SoftmaxRegression`."""

import math
import numbers
import warnings
from typing import Any, Self

import numpy as np

from .._input import checks as check
from .._training.fit import check_C
from .._training.model import Model
from .._training.trainer import Trainer
from ._base import L1_RATIOS, UNSET, ConvergenceWarning, LinearClassifier


class SoftmaxRegression(LinearClassifier):
    """A replacement for `LogisticRegression` that is fitted by `fastsoftmax.fit`.

    Parameters
    ----------
    penalty : {"l1", "l2", "elasticnet", None}, optional
        scikit-learn's older spelling. If it is given, it overrules `l1_ratio`, and None `C`.
    C, l1_ratio, class_weight, fit_intercept, tol, max_iter
        As in `fastsoftmax.fit`. `l1_ratio=None` is 0.
    warm_start : bool
        Start each fit from `coef_` and `intercept_`.
    verbose : int
        Show a progress bar.
    solver, dual, intercept_scaling, random_state, n_jobs
        Accepted, and change nothing.

    Attributes
    ----------
    coef_ : ndarray of shape (K, d), or (1, d) for two classes
    intercept_ : ndarray of shape (K,), or (1,) for two classes
        Both may be assigned.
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
        penalty: str | None = UNSET,
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-6,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: dict[Any, float] | str | None = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int = 1000,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An older pickle lacks the arguments that were added since."""
        super().__setstate__(vars(SoftmaxRegression()) | state)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to labels `y`, and return the estimator."""
        C, l1_ratio = self._fitted_penalty()
        for conflict in self._at_odds():
            warnings.warn(conflict, UserWarning, stacklevel=2)
        settings = self._settings(l1_ratio)
        data, _, y = self._read(X, y, sample_weight)
        start = None
        if self.warm_start and hasattr(self, "coef_"):  # as in scikit-learn, only shapes matter
            coef, intercept = self._parameters()
            if len(coef) != len(data.classes):
                raise ValueError(
                    f"warm_start has coef_ for {len(coef)} classes, but y has {len(data.classes)}"
                )
            start = Model(coef, intercept, data.classes)
        trainer = Trainer(data, settings)
        model, message, *_ = trainer.fit(C, start)
        if message:
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self._keep(model, y)
        self.n_iter_ = np.array([model.n_iter])
        return self

    def _is_lasso(self) -> bool:
        return isinstance(self.l1_ratio, numbers.Real) and self.l1_ratio == 1

    def _fitted_penalty(self) -> tuple[float, float]:
        penalty, C = vars(self)["penalty"], check_C(self.C)
        if penalty != UNSET:
            check.check_choice(penalty, "penalty", (*L1_RATIOS, "elasticnet", None))
        if penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        l1_ratio = 0.0 if self.l1_ratio is None else check.fraction(self.l1_ratio, "l1_ratio")
        return (math.inf, 0.0) if penalty is None else (C, L1_RATIOS.get(penalty, l1_ratio))

    def _at_odds(self) -> list[str]:
        """Each starts with scikit-learn's words, so that a filter on its warning catches ours."""
        penalty, l1_ratio, messages = vars(self)["penalty"], self.l1_ratio, []
        if penalty in (*L1_RATIOS, None) and l1_ratio is not None and 0 < l1_ratio < 1:
            messages.append(
                "l1_ratio parameter is only used when penalty is 'elasticnet'. "
                f"Got (penalty={penalty})"
            )
        if penalty in L1_RATIOS and l1_ratio not in (None, L1_RATIOS[penalty]):
            messages.append(
                f"Inconsistent values: penalty={penalty} with l1_ratio={l1_ratio}. The fit "
                f"follows penalty; l1_ratio={L1_RATIOS[penalty]:g} alone means the same."
            )
        if penalty is None and self.C != 1:
            messages.append("Setting penalty=None will ignore the C and l1_ratio parameters")
        return messages
