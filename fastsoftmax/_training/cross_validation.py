"""`fit_cv`: choose `C` by how well each fold's path predicts the rows that it left out."""

import operator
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
from .fit import ConvergenceWarning, Settings, Trainer, check_C, read_fit_arguments
from .folds import Split, Stratified, leave_out
from .model import Model
from .observations import log_likelihood, weighted_targets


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
        In the order given.
    scores : ndarray of shape (folds, len(Cs))
    scoring : {"log_loss", "accuracy"}
        What the scores are. It is not one of the tuple's items.
    """

    scoring = "log_loss"


def fit_cv(
    X: Any,
    y: Any,
    Cs: Iterable[float],
    *,
    folds: Any = 5,
    scoring: str = "log_loss",
    **fit_arguments: Any,
) -> CrossValidation:
    """Choose `C` by cross-validation, and fit all the rows with it. No fold is copied out.

    Parameters
    ----------
    X, y, **fit_arguments
        As in `fit`, except for `C`. `progress=True` shows one bar for all the fits.
    Cs : iterable of float
    folds : int, or array_like of shape (n,)
        A count of stratified folds, which are the same on every run, or a fold label for each row.
    scoring : {"log_loss", "accuracy"}
        The mean over a fold's rows, weighted by `sample_weight`. The best `C` has the lowest mean
        loss over the folds, or the highest accuracy. A tie goes to the smaller `C`.

    Returns
    -------
    CrossValidation
        The named tuple `(model, Cs, scores)`. `scores` has a row for each fold, in the order of
        their sorted labels, and a column for each of `Cs`.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [5]], [0, 0, 0, 1, 1, 1]
    >>> model, Cs, scores = fit_cv(X, y, [0.001, 1], folds=3)
    >>> model.C, scores.shape
    (1.0, (3, 2))
    """
    if "C" in fit_arguments:
        raise TypeError("fit_cv takes its values of C from Cs, so it has no argument C")
    values = read_Cs(Cs)
    check.check_choice(scoring, "scoring", ("log_loss", "accuracy"))
    if check.is_dask(folds) or np.ndim(folds):
        data, settings, start = read_fit_arguments(
            X, y, fit_arguments, groups=folds, groups_name="folds"
        )
        names, splits = _labelled_folds(data)
    else:
        n_folds = check.integer(folds, "folds", least=2)
        data, settings, start = read_fit_arguments(X, y, fit_arguments)
        names, splits = list(range(n_folds)), _stratified_folds(data, n_folds)

    scores, sign = np.empty((len(names), len(values))), 1 if scoring == "log_loss" else -1
    best, lowest = None, np.inf
    with Search(data, settings, scores.size + 1) as search:
        for fold, (name, split) in enumerate(zip(names, splits, strict=True)):
            for index, model in search.path(name, split.train, values, settings.l1_ratio, start):
                scores[fold, index] = score(split.test, model, scoring)
                # The last fold completes the means, so only one of its models has to be kept.
                if fold == len(names) - 1:
                    mean = sign * scores[:, index].mean()
                    if best is None or mean < lowest:
                        best, lowest = model, mean
        assert best is not None
        result = CrossValidation(search.refit(best), np.array(values), scores)
    for message in search.messages():
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    result.scoring = scoring
    return result


def read_Cs(Cs: Any) -> list[float]:
    if not np.iterable(Cs):
        raise TypeError(f"Cs must be a list of values of C, not {Cs!r}")
    values = [check_C(C, f"Cs[{i}]") for i, C in enumerate(Cs)]
    if not values:
        raise ValueError("Cs is empty, but at least one value of C is needed")
    return values


def _labelled_folds(data: Labelled) -> tuple[list[Any], Iterator[Split]]:
    assert data.samples.group_labels is not None
    names, fold_of = data.samples.group_labels.tolist(), operator.attrgetter("groups")
    if len(names) < 2:
        raise ValueError(f"folds has only one label, {names[0]!r}, but at least 2 are needed")
    splits = (leave_out(data.samples, fold_of, fold) for fold in range(len(names)))
    return names, (_checked(data, *pair) for pair in zip(names, splits, strict=True))


def _stratified_folds(data: Labelled, n_folds: int) -> Iterator[Split]:
    fold_of = Stratified(data.samples, n_folds)
    sizes = fold_of.class_sizes[fold_of.class_sizes > 0]
    if len(sizes) and n_folds > sizes.max():
        raise ValueError(
            f"folds={n_folds} is more than the number of rows in any class: "
            f"the largest has {sizes.max()}"
        )
    splits = (leave_out(data.samples, fold_of, fold) for fold in range(n_folds))
    if (sizes >= n_folds).all():
        return (_checked(data, *pair) for pair in enumerate(splits))
    check.warn(  # in scikit-learn's words, so that a filter on its warning catches this one
        f"The least populated class in y has only {sizes.min()} members, which is less than "
        f"n_splits={n_folds}. Some folds lack it: lower folds, or merge the rare classes."
    )
    return splits


def _checked(data: Labelled, name: Any, split: Split) -> Split:
    trained, tested = map(sums.class_totals, split)
    if not tested.any():
        raise ValueError(f"fold {name!r} has no row with any weight, so it cannot be scored")
    if (lacking := (tested > 0) & (trained == 0)).any():
        raise ValueError(
            f"fold {name!r} holds every row of the class {data.classes[lacking].tolist()[0]!r}, "
            "so the other folds cannot learn it: spread it over the folds, or drop it"
        )
    return split


class Search:
    """The fits of one cross-validation, which share a progress bar and one warning."""

    def __init__(self, data: Labelled, settings: Settings, n_fits: int) -> None:
        self.data, self.settings = data, replace(settings, progress=False)
        self.bar: Any = None
        sums.check_finite(data.samples)  # now, or the first fold would take the blame
        if settings.progress:
            from tqdm.auto import tqdm

            self.bar = tqdm(desc="Cross-validating", total=n_fits, unit="fit")
        self.of_folds, self.of_refit = list[str](), list[str]()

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
        settings = replace(self.settings, l1_ratio=l1_ratio)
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
        trainer = Trainer(self.data, replace(self.settings, l1_ratio=start.l1_ratio))
        model, message = trainer.fit(start.C, trainer.read_start(start))
        if message:
            self.of_refit.append(f"At C={model.C:g}, on all the rows: {message}")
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
