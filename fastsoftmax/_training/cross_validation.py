"""`fit_cv`: choose `C` by how well each fold's path predicts the rows that it left out."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input.dtypes import FLOAT64
from .._input.memory import TooLargeError
from .._input.read_samples import Labelled
from .._input.samples import AnySamples, Samples, add, over_blocks
from .._kernels.linear.formulas import Task
from .._linear import sums
from .._linear.engine import Linear
from .._runtime.lazy import cached_property
from .choice import choose, has_turned_up, warn_of_edge
from .fit import ConvergenceWarning, Settings, Trainer, read_Cs, read_fit_arguments
from .folds import Folds, labelled_folds, stratified_folds, validation_fold
from .grid import Grid, make_grid
from .model import Model
from .observations import log_likelihood, weighted_targets

_FOLDS = 5
_FOLD_TOL = 1e-4  # on an automatic grid; it moves a score by far less than its standard error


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
        A count makes a grid from the data, as in `fit_path`. The search of that grid stops once the
        held-out log loss has clearly turned up, and its folds are fitted to a `tol` of 1e-4 unless
        you give one.
    folds : int, or array_like of shape (n,)
        A count of stratified folds, which are the same on every run, or a fold label for each row.
    scoring : {"log_loss", "accuracy"}
        The mean over a fold's rows, weighted by `sample_weight`. The best `C` has the lowest mean
        loss over the folds, or the highest accuracy. A tie goes to the smaller `C`.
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
        If the best `C` is at an end of the grid, and the scores are still improving there.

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

    n_Cs = values if isinstance(values, int) else len(values)
    with Search(data, settings, len(splits.names) * n_Cs + 1) as search:
        if isinstance(values, int):
            grid = make_grid(search.trainer.data, settings.l1_ratio, values)
            search.fold_tol = fit_arguments.get("tol", _FOLD_TOL)
        else:
            grid = Grid(sorted(values), np.inf)
        losses, best = _held_out_losses(search, splits, grid, scoring, start)
        tried = np.array(grid.Cs[: losses.shape[1]] if isinstance(values, int) else values)
        losses = losses[:, np.argsort(np.argsort(tried, kind="stable"))]
        model = search.refit(replace(best, C=float(tried[choose(tried, losses, rule)])))
    for message in search.messages():
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    warn_of_edge(tried, losses, starts_from_nothing=isinstance(values, int))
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
    return *read, stratified_folds(read[0], n_folds)


def _held_out_losses(
    search: "Search", folds: Folds, grid: Grid, scoring: str, start: Model | None
) -> tuple[NDArray, Model]:
    """For the grid's first `Cs`, and the last fold's model at the best. Accuracies are negated.

    The first fold goes on until its loss has turned up, and the others go as far. If their mean has
    yet to turn up, they all go further. So only one fold's training set is in memory at a time.
    """
    Cs, sign, done = grid.Cs, 1 if scoring == "log_loss" else -1, 0
    losses, starts = np.empty((len(folds.names), len(Cs))), [start] * len(folds.names)
    best, lowest, l1_ratio = None, np.inf, search.settings.l1_ratio

    def may_stop(table: NDArray) -> bool:
        return sign > 0 and Cs[table.shape[1] - 1] >= grid.all_heard and has_turned_up(table)

    while done < len(Cs) and not (done and may_stop(losses[:, :done])):
        stop = len(Cs)
        for fold, (name, split) in enumerate(folds.splits()):
            for i, model in search.path(name, split.train, Cs[done:stop], l1_ratio, starts[fold]):
                losses[fold, done + i] = sign * score(split.test, model, scoring)
                # The last fold completes the means, so only one of its models has to be kept.
                if fold == len(losses) - 1 and (
                    best is None or losses[:, done + i].mean() < lowest
                ):
                    best, lowest = model, losses[:, done + i].mean()
                if fold == 0 and may_stop(losses[:1, : done + i + 1]):
                    stop = done + i + 1
                    break
            starts[fold] = model if stop < len(Cs) else None
        done = stop
    assert best is not None
    return losses[:, :done], best


class Search:
    """The fits of one cross-validation, which share a progress bar and one warning."""

    def __init__(self, data: Labelled, settings: Settings, n_fits: int) -> None:
        self.data, self.settings = data, replace(settings, progress=False)
        self.fold_tol = settings.tol
        self.bar: Any = None
        sums.check_finite(data.samples)  # now, or the first fold would take the blame
        if settings.progress:
            from tqdm.auto import tqdm

            self.bar = tqdm(desc="Cross-validating", total=n_fits, unit="fit")
        self.of_folds, self.of_refit = list[str](), list[str]()

    @cached_property
    def trainer(self) -> Trainer:
        """Of all the rows."""
        return Trainer(self.data, self.settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar is not None:
            self.bar.close()

    def path(
        self,
        fold: Any,
        train: AnySamples,
        Cs: Sequence[float],
        l1_ratio: float,
        start: Model | None = None,
    ) -> Iterator[tuple[int, Model]]:
        """Each `C`'s index and model, from the strongest penalty down."""
        settings = replace(self.settings, l1_ratio=l1_ratio, tol=self.fold_tol)
        try:
            trainer = Trainer(self.data._replace(samples=train), settings)
        except TooLargeError:
            raise
        except ValueError as error:
            raise ValueError(f"with fold {fold!r} left out: {error}") from None
        for index, model, message in trainer.path(Cs, start):
            if message:
                self.of_folds.append(f"At C={model.C:g}, with fold {fold!r} left out: {message}")
            self._count()
            yield index, model

    def refit(self, start: Model) -> Model:
        """Fit all the rows with the penalty of one fold's model, starting from it."""
        self.trainer.settings = replace(self.settings, l1_ratio=start.l1_ratio)
        model, message = self.trainer.fit(start.C, self.trainer.read_start(start))
        if message:
            self.of_refit.append(f"At C={model.C:g}, on all the rows: {message}")
        if self.bar is not None:
            self.bar.total = self.bar.n + 1  # the search may have stopped early
        self._count()
        return model

    def messages(self) -> list[str]:
        """One warning at most for all the folds, and one for the final fit."""
        others = len(self.of_folds) - 1
        more = f" {others} more of the folds' fits fell short." if others else ""
        return [first + more for first in self.of_folds[:1]] + self.of_refit

    def _count(self) -> None:
        if self.bar is not None:
            self.bar.update()


def score(samples: AnySamples, model: Model, scoring: str) -> float:
    """The weighted mean `"log_loss"` or `"accuracy"`."""
    linear = Linear(model.coef, model.intercept, FLOAT64)
    total, weight = _score(samples, linear, scoring == "accuracy")
    if not weight:
        raise ValueError("none of the rows to be scored has any weight")
    return float(total / weight)


@over_blocks(add)
def _score(block: Samples, model: Linear, is_accuracy: bool) -> NDArray:
    totals, task = np.zeros(2), Task.SCORES if is_accuracy else Task.LOG_PROBABILITIES
    for span, values in sums.predicted(block, task, model, block.n_classes):
        rows, targets = weighted_targets(block, span)
        values = values.T[rows - span.start]
        if is_accuracy:
            totals += targets[np.arange(len(rows)), values.argmax(axis=1)].sum(), targets.sum()
        else:
            totals += -log_likelihood(targets, values), targets.sum()
    return totals
