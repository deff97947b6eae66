"""`fit_cv`: choose `C` by how well each fold's path predicts the rows that it left out."""

import functools
import math
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input.read_samples import Labelled
from .._linear import sums
from .choice import choose, is_past_best, warn_of_edge
from .fit import ConvergenceWarning, read_Cs, read_fit_arguments
from .folds import Folds, labelled_folds, shuffled_folds, validation_fold
from .grid import ROUGH_TOL, Walk
from .model import Model
from .scoring import score
from .search import Path, Search
from .trainer import Fitted, Settings

_FOLDS = 5
_FLOOR = 1e-5  # With no floor on its probability, one wild row would decide the choice of `C`.


class _Fields(NamedTuple):
    model: Model
    Cs: NDArray
    scores: NDArray


class CrossValidation(_Fields):
    """What `fit_cv` returns: the named tuple `(model, Cs, scores)`.

    Attributes
    ----------
    model : Model
        Fitted on all the rows. `model.C` is the value that was chosen.
    Cs : ndarray
        In the order given. From a count, those that were tried, rising.
    scores : ndarray of shape (folds, len(Cs))
    scoring : {"log_loss", "accuracy"}
        What the scores are. It is not one of the tuple's items.
    """

    scoring = "log_loss"


def read_grid(Cs: Any) -> int | list[float]:
    """A path may be empty, but a search needs a value to choose."""
    if (values := read_Cs(Cs)) == []:
        raise ValueError("Cs is empty, but at least one value of C is needed")
    return values


def fit_cv(
    X: Any,
    y: Any,
    Cs: int | Iterable[float] = 20,
    *,
    folds: Any = _FOLDS,
    scoring: str = "log_loss",
    validation: Any = None,
    rule: str = "best",
    **fit_arguments: Any,
) -> CrossValidation:
    """Choose `C` by cross-validation, and fit all the rows with it. No fold is copied out.

    Parameters
    ----------
    X, y, **fit_arguments
        As in `fit`, except for `C`. `progress=True` shows one bar for all the fits.
    Cs : int or iterable of float
        The values, or a count that sets the fineness of an automatic search: it tries so many in
        each ten decades, for as long as a weaker penalty may yet do better. The folds of such a
        search are fitted to a `tol` of 1e-4, unless you give one.
    folds : int, or array_like of shape (n,)
        A count, or a fold label for each row. With a count, each class's rows are dealt to the
        folds in a fixed shuffled order, and so are whole counts in `y`. Pass labels for time
        series, or for rows that belong together.
    scoring : {"log_loss", "accuracy"}
        The mean over a fold's rows, weighted by `sample_weight`. The log loss floors each
        probability at 1e-5. The best `C` has the lowest mean loss over the folds, or the highest
        accuracy. A tie goes to the smaller `C`.
    validation : array_like of bool of shape (n,), optional
        One split in place of `folds`: the rows to score. The final model has all the rows.
    rule : {"best", "1se"}
        "1se" takes the smallest `C` whose mean score is within a standard error of the best.

    Returns
    -------
    CrossValidation
        The named tuple `(model, Cs, scores)`. `scores` has a row for each fold, in the order of
        their sorted labels, and a column for each of `Cs`.

    Warns
    -----
    DataWarning
        If the best `C` is at an end of the values that you gave, and the scores are still
        improving there.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [5]], [0, 0, 0, 1, 1, 1]
    >>> model, Cs, scores = fit_cv(X, y, [0.001, 1], folds=3)
    >>> model.C, scores.shape
    (1.0, (3, 2))
    """
    if "C" in fit_arguments:
        raise TypeError("fit_cv takes its values of C from Cs, so it has no argument C")
    values = read_grid(Cs)
    check.check_choice(scoring, "scoring", ("log_loss", "accuracy"))
    check.check_choice(rule, "rule", ("best", "1se"))
    if rule == "1se" and validation is not None:
        raise ValueError('rule="1se" needs two folds or more, but validation is a single split')
    data, settings, start, splits = _read_folds(X, y, folds, validation, fit_arguments)

    n_fits = None if isinstance(values, int) else len(splits.names) * len(values) + 1
    with Search(data, settings, n_fits) as search:
        curve = _Curve(search, splits, scoring, start)
        if isinstance(values, int):
            doubted = curve.walk(values, fit_arguments.get("tol", ROUGH_TOL))
            tried, losses = np.array(curve.Cs), np.transpose(curve.losses)
        else:
            curve.follow(values, settings.tol)
            tried, doubted = np.array(values), values
            losses = np.transpose(curve.losses)[:, np.argsort(np.argsort(tried, kind="stable"))]
        model = search.refit(replace(curve.best[0], C=float(tried[choose(tried, losses, rule)])))
    for message in search.messages(doubted):
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    if not isinstance(values, int):
        warn_of_edge(tried, losses)
    result = CrossValidation(model, tried, losses if scoring == "log_loss" else -losses)
    result.scoring = scoring
    return result


def _read_folds(
    X: Any, y: Any, folds: Any, validation: Any, arguments: dict[str, Any]
) -> tuple[Labelled, Settings, Model | None, Folds]:
    are_labels = check.is_dask(folds) or np.ndim(folds)
    if validation is not None:
        if are_labels or folds != _FOLDS:
            raise ValueError("validation takes the place of folds: pass only one of them")
        read = read_fit_arguments(X, y, arguments, groups=validation, groups_name="validation")
        return *read, validation_fold(read[0])
    if are_labels:
        read = read_fit_arguments(X, y, arguments, groups=folds, groups_name="folds")
        return *read, labelled_folds(read[0])
    n_folds, read = check.integer(folds, "folds", least=2), read_fit_arguments(X, y, arguments)
    return *read, shuffled_folds(read[0], n_folds)


class _Curve:
    """The folds' held-out losses at rising `Cs`. Accuracies are negated to serve as such."""

    best: list[Model]  # each fold's, where the mean is lowest

    def __init__(self, search: Search, folds: Folds, scoring: str, start: Model | None) -> None:
        self.search, self.scoring = search, scoring
        folds = folds._replace(samples=search.data.samples)
        l1_ratio = search.trainer.settings.l1_ratio
        self.paths = [
            Path(name, functools.partial(folds.split, fold), l1_ratio, start)
            for fold, name in enumerate(folds.names)
        ]
        # No `C` could help with a class that a fold never saw, so its rows are not scored.
        self.seen = [sums.class_totals(path.split().train) > 0 for path in self.paths]
        self.Cs, self.losses, self.log_losses = list[float](), list[NDArray](), list[float]()

    def follow(self, Cs: list[float], tol: float) -> None:
        for fits in self.search.rounds_at(self.paths, Cs, tol):
            self._add(fits)

    def walk(self, count: int, tol: float) -> list[float]:
        """Returns the `Cs` at which a fit that fell short may have spoilt the choice."""
        walk = Walk(self.search.trainer, count)
        for fits in self.search.rounds(self.paths, walk.first, walk.after, tol):
            self._add(fits)
            training_loss = float(np.mean([fitted.loss for fitted in fits]))
            if is_past_best(self.log_losses, training_loss) or any(f.ran_out for f in fits):
                break
        # The level stretch at the end was only a search for more, and its scores differ by noise.
        count = sum(walk.settled >= C for C in self.Cs) + 1
        del self.Cs[count:], self.losses[count:]
        self._refine(tol)
        return self.Cs[np.mean(self.losses, axis=1).argmin() :][:2]

    def _refine(self, tol: float) -> None:
        """Try one more `C`, halfway from the best to the better of its neighbours."""
        means = np.mean(self.losses, axis=1)
        if not 0 < (best := int(means.argmin())) < len(means) - 1:
            return
        place = best + int(means[best + 1] < means[best - 1])
        for path, model in zip(self.paths, self.best, strict=True):
            path.trail = [model]
        self.follow([math.sqrt(self.Cs[place - 1]) * math.sqrt(self.Cs[place])], tol)
        self.Cs.insert(place, self.Cs.pop())
        self.losses.insert(place, self.losses.pop())

    def _add(self, fits: list[Fitted]) -> None:
        scores = [
            score(path.split().test, fitted.model, _FLOOR, seen)
            for path, fitted, seen in zip(self.paths, fits, self.seen, strict=True)
        ]
        log_losses, accuracies = np.transpose(scores)
        losses = log_losses if self.scoring == "log_loss" else -accuracies
        if not self.losses or losses.mean() < np.mean(self.losses, axis=1).min():
            self.best = [fitted.model for fitted in fits]
        self.Cs.append(fits[0].model.C)
        self.losses.append(losses)
        self.log_losses.append(log_losses.mean())
