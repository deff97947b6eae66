"""`SoftmaxRegressionCV`."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted

from .._input import checks as check
from .._input.labels import class_weights
from .._input.read_samples import Labelled
from .._input.samples import Samples, over_blocks
from .._linear import sums
from .._training.cross_validation import read_grid
from .._training.folds import Split, from_indices
from .._training.model import Model
from .._training.search import Path, Search
from . import _scorers
from ._base import L1_RATIOS, UNSET, ConvergenceWarning, LinearClassifier, own_score, reported
from ._estimator import SoftmaxRegression

_DEFAULT = "warn"  # scikit-learn's value for an argument whose default it is about to change
# The scores that are computed where the rows lie, with their names there and their signs.
_OWN_SCORES = {"accuracy": ("accuracy", 1), "neg_log_loss": ("log_loss", -1)}


class SoftmaxRegressionCV(LinearClassifier):
    """A replacement for `LogisticRegressionCV`. Each fold is a path of warm starts on the same `X`.

    Parameters
    ----------
    Cs : int or array_like
        The values of `C`, or how many to take from 1e-4 to 1e4, evenly spaced in the logarithm.
    l1_ratios : array_like, optional
        The values of `l1_ratio`; only 0 by default.
    cv : int, splitter or iterable of (train, test), optional
        5 stratified folds by default.
    scoring : str or callable, optional
        Any of scikit-learn's; accuracy by default. Dask input takes that or "neg_log_loss".
    refit : bool
        Fit all the rows at the best penalty. Otherwise average the folds' best models.
    use_legacy_attributes : bool
        Whether the attributes have the shapes of scikit-learn 1.9, or of later versions.
    penalty, class_weight, fit_intercept, tol, max_iter, verbose
        As in `SoftmaxRegression`.
    solver, dual, intercept_scaling, random_state, n_jobs
        Accepted, and change nothing.

    Attributes
    ----------
    coef_, intercept_, classes_, model_
        As in `SoftmaxRegression`.
    C_, l1_ratio_, Cs_, l1_ratios_, scores_, coefs_paths_, n_iter_
        As in `LogisticRegressionCV`.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [5]], [0, 0, 0, 1, 1, 1]
    >>> SoftmaxRegressionCV(Cs=[0.001, 1], cv=3, scoring="neg_log_loss").fit(X, y).model_.C
    1.0
    """

    # A splitter that needs groups asks for them itself.
    __metadata_request__fit = {"groups": False}  # noqa: RUF012

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = UNSET,
        scoring: Any = None,
        solver: str = "lbfgs",
        tol: float = 1e-6,
        max_iter: int = 1000,
        class_weight: dict[Any, float] | str | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool = True,
    ) -> None:
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Choose the penalty, and fit. `groups` goes to a splitter such as `GroupKFold`.

        With metadata routing, the splitter and the scorer get the `params` that they request.
        """
        Cs, l1_ratios = self._grid()
        settings = self._settings(l1_ratios[0])
        for_splitter, for_scorer = _scorers.route(
            self, "fit", self._scorer(X), sample_weight=sample_weight, groups=groups, **params
        )
        data, X, y = self._read(X, y, sample_weight, for_splitter.get("groups"))
        if (group_labels := data.samples.group_labels) is not None:  # read in one graph with X
            for_splitter["groups"] = group_labels[_groups(data.samples)]
        if isinstance(self.class_weight, str):  # scikit-learn balances all the rows, not each fold
            totals = sums.class_totals(data.samples)
            weights = class_weights(self.class_weight, data.classes, totals)
            settings.class_weight = dict(zip(data.classes.tolist(), weights.tolist(), strict=True))
        labels = data.classes[_labels(data.samples)] if check.is_dask(X) else y
        rows = np.empty((len(labels), 0)) if check.is_dask(X) else X
        folds = list(check_cv(self.cv, labels, classifier=True).split(rows, labels, **for_splitter))
        if not folds:
            raise ValueError("cv gave no folds: an iterator of them can be used only once")

        scores = np.empty((len(folds), len(l1_ratios), len(Cs)))
        models = np.empty(scores.shape, object)
        with Search(data, settings, scores.size + bool(self.refit)) as search:
            splits = [functools.partial(from_indices, search.data.samples, *each) for each in folds]
            places = list(np.ndindex(scores.shape[:2]))
            paths = [Path(fold, splits[fold], l1_ratios[r]) for fold, r in places]
            rounds = search.rounds_at(paths, Cs, settings.tol)
            for c, fits in zip(np.argsort(Cs, kind="stable"), rounds, strict=True):
                for (fold, r), path, fitted in zip(places, paths, fits, strict=True):
                    judge = self._judge(data, path.split(), X, y, folds[fold][1], for_scorer)
                    models[fold, r, c], scores[fold, r, c] = fitted.model, judge(fitted.model)
            if self.refit:
                model = search.refit(models[-1][_best(scores.sum(axis=0))])
            else:
                model = _average([m[_best(s)] for m, s in zip(models, scores, strict=True)])
        for message in search.messages(Cs):
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self._keep(model, y)
        self._keep_search(model, Cs, models, scores)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """The score by which the penalty was chosen: accuracy, unless `scoring` says otherwise."""
        scorer = self._scorer(X)
        _, for_scorer = _scorers.route(self, "score", scorer, sample_weight=sample_weight, **params)
        if self._scoring() == "accuracy":
            return super().score(X, y, sample_weight)
        if check.is_dask(X):
            return -self._score_blocks(X, y, sample_weight, "log_loss")
        check_is_fitted(self)
        return _scorers.for_classes(scorer, self.classes_)(self, X, y, **for_scorer)

    def get_metadata_routing(self) -> Any:
        """What `fit` and `score` use themselves, and pass on to the splitter and the scorer."""
        return _scorers.router(self, self._scorer(None))

    def _scoring(self) -> Any:
        return "accuracy" if self.scoring in (None, _DEFAULT) else self.scoring

    def _scorer(self, X: Any) -> Any:
        scorer = check_scoring(self, self._scoring())
        if check.is_dask(X) and self._scoring() not in list(_OWN_SCORES):
            raise ValueError(
                f"with Dask input, scoring must be one of {list(_OWN_SCORES)}, not {self.scoring!r}"
            )
        return scorer

    def _given_l1_ratios(self) -> Any:
        is_default = isinstance(self.l1_ratios, str) and self.l1_ratios == _DEFAULT
        return None if is_default else self.l1_ratios

    def _is_lasso(self) -> bool:
        return set(np.ravel(getattr(self, "l1_ratio_", self.l1_ratios)).tolist()) == {1}

    def _fitted_penalty(self) -> tuple[float, float]:
        return self.model_.C, self.model_.l1_ratio

    def _grid(self) -> tuple[list[float], list[float]]:
        Cs, penalty, given = self.Cs, vars(self)["penalty"], self._given_l1_ratios()
        if isinstance(Cs := read_grid(Cs), int):
            Cs = np.logspace(-4, 4, Cs).tolist()
        if penalty != UNSET:
            check.check_choice(penalty, "penalty", (*L1_RATIOS, "elasticnet"))
        if given is None and penalty != "elasticnet":
            return Cs, [L1_RATIOS.get(penalty, 0.0)]
        if np.ndim(given) != 1 or not len(given):
            raise ValueError(f"l1_ratios must be a list of numbers from 0 to 1, not {given!r}")
        l1_ratios = [check.fraction(one, f"l1_ratios[{i}]") for i, one in enumerate(given)]
        if penalty in L1_RATIOS:  # in scikit-learn's words, for the sake of filters on its warning
            warnings.warn(
                "l1_ratios parameter is only used when penalty is 'elasticnet'. "
                f"Got (penalty={penalty})",
                stacklevel=3,
            )
        return Cs, [L1_RATIOS.get(penalty, one) for one in l1_ratios]

    def _judge(
        self, data: Labelled, split: Split, X: Any, y: Any, test: NDArray, params: dict[str, Any]
    ) -> Callable[[Model], float]:
        """What scores a model on the rows that were held out."""
        scoring = self._scoring()
        if scoring in list(_OWN_SCORES):
            name, sign = _OWN_SCORES[scoring]
            return lambda model: sign * own_score(split.test, model, name)
        test = np.arange(len(y))[test]
        options = _scorers.of_rows(params, len(y), test)
        # A fold may lack some of the classes.
        scorer = _scorers.for_classes(self._scorer(X), data.classes, labels=data.classes)
        X, y = X[test], y[test]

        def judge(model: Model) -> float:
            estimator = SoftmaxRegression(C=model.C, l1_ratio=model.l1_ratio)
            estimator._keep(model, y)
            return scorer(estimator, X, y, **options)

        return judge

    def _keep_search(self, model: Model, Cs: list[float], models: NDArray, scores: NDArray) -> None:
        given, width = self._given_l1_ratios(), model.coef.shape[1] + model.fit_intercept
        paths = np.array([np.column_stack(reported(one))[:, :width] for one in models.flat])
        paths = paths.reshape(*models.shape, -1, width)
        n_iter = np.reshape([one.n_iter for one in models.flat], models.shape)
        self.Cs_, self.l1_ratios_ = np.array(Cs), np.array([None] if given is None else given)
        self.C_: Any = model.C
        self.l1_ratio_: Any = model.l1_ratio
        self.scores_: Any = scores
        self.coefs_paths_: Any = paths
        self.n_iter_ = n_iter
        if not self.use_legacy_attributes:
            return

        def legacy(array: NDArray) -> NDArray:
            return array[:, 0] if given is None else array.swapaxes(1, 2)

        labels = self.classes_[-len(self.coef_) :]
        self.C_, self.l1_ratio_ = np.outer([model.C, model.l1_ratio], np.ones(len(labels)))
        self.scores_ = {label: legacy(scores) for label in labels}
        self.coefs_paths_ = {label: legacy(paths[..., k, :]) for k, label in enumerate(labels)}
        self.n_iter_ = legacy(n_iter)[None]


def _best(scores: NDArray) -> tuple[int, int]:
    """The best `l1_ratio` and `C`. As in scikit-learn, a tie goes to the earlier `C`."""
    if np.isnan(scores).all():
        raise ValueError("every score is NaN: does some fold lack a class that scoring needs?")
    c, r = divmod(int(np.nanargmax(scores.T)), len(scores))
    return r, c


def _average(models: list[Model]) -> Model:
    names = "coef", "intercept", "C", "l1_ratio"
    means = {name: np.mean([getattr(model, name) for model in models], axis=0) for name in names}
    return replace(models[0], **means, converged=False, gap=np.inf, n_iter=0, history=np.empty(0))


@over_blocks(lambda *parts: np.concatenate(parts))
def _labels(block: Samples) -> NDArray:
    if block.y.ndim == 2:
        raise ValueError(
            "y must be labels, not an array of targets: fastsoftmax.fit_cv takes those"
        )
    return block.y


@over_blocks(lambda *parts: np.concatenate(parts))
def _groups(block: Samples) -> Any:
    return block.groups
