"""Folds of the samples. A row is left out by giving it no weight, so `X` is never copied."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input.read_samples import Labelled
from .._input.samples import AnySamples, Samples, add, over_blocks
from .._linear import sums

PerRow = Callable[[Samples], NDArray]  # a value for each row of a block; workers unpickle it


class Split(NamedTuple):
    train: AnySamples
    test: AnySamples


class Folds(NamedTuple):
    """The splits are made anew for each use, since each has a weight for every row."""

    samples: AnySamples
    fold_of: PerRow
    names: Sequence[Any]

    def splits(self) -> Iterator[tuple[Any, Split]]:
        for fold, name in enumerate(self.names):
            yield name, leave_out(self.samples, self.fold_of, fold)

    def fault(self, classes: NDArray) -> str | None:
        """Why some fold cannot be scored."""
        for name, split in self.splits():
            trained, tested = map(sums.class_totals, split)
            if not tested.any():
                return f"fold {name!r} has no row with any weight, so it cannot be scored"
            if (lacking := (tested > 0) & (trained == 0)).any():
                return (
                    f"fold {name!r} holds every row of the class {classes[lacking].tolist()[0]!r}, "
                    "so the other folds cannot learn it: spread it over the folds, or drop it"
                )
        return None

    def checked(self, classes: NDArray) -> "Folds":
        if fault := self.fault(classes):
            raise ValueError(fault)
        return self


def labelled_folds(data: Labelled) -> Folds:
    assert data.samples.group_labels is not None
    if len(names := data.samples.group_labels.tolist()) < 2:
        raise ValueError(f"folds has only one label, {names[0]!r}, but at least 2 are needed")
    return Folds(data.samples, operator.attrgetter("groups"), names).checked(data.classes)


def validation_fold(data: Labelled) -> Folds:
    assert data.samples.group_labels is not None
    if (values := data.samples.group_labels.tolist()) != [False, True]:
        raise ValueError(
            "validation must be True for the rows to score and False for those to fit, with some "
            f"of each, but holds {check.brief(values)}"
        )
    return Folds(data.samples, _is_for_fitting, ["validation"]).checked(data.classes)


def _is_for_fitting(block: Samples) -> NDArray:
    return np.equal(block.groups, 0)  # type: ignore[arg-type]


def stratified_folds(data: Labelled, n_folds: int) -> Folds:
    """`StratifiedKFold`'s. If zero weights leave one of those unusable, of the other rows alone."""
    for needs_weight in False, True:
        fold_of = Stratified(data.samples, n_folds, needs_weight)
        folds = Folds(data.samples, fold_of, range(n_folds))
        if not (fault := folds.fault(data.classes)):
            break
    if (
        fewest := fold_of.class_sizes.min(where=fold_of.class_sizes > 0, initial=n_folds)
    ) < n_folds:
        check.warn(  # in scikit-learn's words, so that a filter on its warning catches this one
            f"The least populated class in y has only {fewest} members, which is less than "
            f"n_splits={n_folds}. Some folds lack it: lower folds, or merge the rare classes."
        )
    elif fault:
        raise ValueError(fault)
    return folds


def leave_out(samples: AnySamples, fold_of: PerRow, fold: int) -> Split:
    """All the rows but one fold's, and that fold's."""
    return Split(*(_times(samples, partial(_is_in, fold_of, fold, side)) for side in (False, True)))


def from_indices(samples: AnySamples, train: NDArray, test: NDArray) -> Split:
    """The rows that a scikit-learn splitter lists, each as often as it is listed."""
    rows = np.arange(samples.shape[0])
    counts = (np.bincount(rows[part], minlength=len(rows)) for part in (train, test))
    return Split(*(_times(samples, partial(_own_rows, each)) for each in counts))


def _times(samples: AnySamples, factor: PerRow) -> AnySamples:
    return samples.mapped(_block_times, samples.n_classes, factor)


def _block_times(block: Samples, factor: PerRow) -> Samples:
    factors = factor(block).astype(np.float64)
    return replace(block, weights=factors if block.weights is None else factors * block.weights)


def _is_in(fold_of: PerRow, fold: int, inside: bool, block: Samples) -> NDArray:
    return (fold_of(block) == fold) == inside


def _own_rows(values: NDArray, block: Samples) -> NDArray:
    return values[block.X.first_row :][: len(block.y)]


class Stratified:
    """The fold of each row, as in scikit-learn's `StratifiedKFold`, however the rows are chunked.

    Imagine the rows sorted by class. Each class is then cut into one run for each fold.
    """

    def __init__(self, samples: AnySamples, n_folds: int, needs_weight: bool = False) -> None:
        """With `needs_weight`, the folds are those that the rows with weight would have alone."""
        first_rows, counts, first_seen = zip(*_census(samples, needs_weight), strict=True)
        totals = np.sum(counts, axis=0)
        self.n_folds, self.needs_weight, self.class_sizes = n_folds, needs_weight, totals[:-1]
        if 0 < self.class_sizes.max() < n_folds:
            raise ValueError(
                f"folds={n_folds} is more than the number of rows in any class: "
                f"the largest has {self.class_sizes.max()}"
            )
        # Where in the sorted order each block's rows of each class begin.
        starts = np.cumsum(totals) - totals + np.cumsum(counts, axis=0) - counts
        self.starts = dict(zip(first_rows, starts, strict=True))
        # Dealing the rows out in turn, class after class, says how long each run is.
        order = np.argsort(np.min(first_seen, axis=0)[:-1])
        dealt = np.cumsum([0, *self.class_sizes[order]])[:, None]
        runs = np.diff((dealt + np.arange(n_folds)[::-1]) // n_folds, axis=0)
        self.cuts = np.cumsum(runs[np.argsort(order)])

    def __call__(self, block: Samples) -> NDArray:
        strata, starts = _strata(block, self.needs_weight), self.starts[block.X.first_row]
        counts = np.bincount(strata, minlength=len(starts))
        places = np.arange(len(strata)) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
        folds = np.empty(len(strata), np.intp)
        folds[np.argsort(strata, kind="stable")] = np.searchsorted(self.cuts, places, "right")
        return folds % self.n_folds


def _strata(block: Samples, needs_weight: bool) -> NDArray:
    """Each row's class, or that of its largest target. Rows that are set aside are a last one."""
    strata = block.y if block.y.ndim == 1 else block.y.argmax(axis=1)
    counts = block.masses(slice(None)) > 0 if needs_weight else True
    return np.where(counts, strata.astype(np.intp), block.n_classes)


@over_blocks(add)
def _census(block: Samples, needs_weight: bool) -> list[tuple[int, NDArray, NDArray]]:
    """For each block: its first row, the size of each stratum, and the row where it first shows."""
    strata, first_seen = _strata(block, needs_weight), np.full(block.n_classes + 1, np.inf)
    present, rows = np.unique(strata, return_index=True)
    first_seen[present] = block.X.first_row + rows
    return [(block.X.first_row, np.bincount(strata, minlength=len(first_seen)), first_seen)]
