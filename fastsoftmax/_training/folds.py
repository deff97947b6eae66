"""Folds of the samples. A row is left out by giving it no weight, so `X` is never copied."""

import copy
import operator
from collections.abc import Callable, Sequence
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
RUN = 1024  # Each fold gets this many rows from one shuffled run of a class.
MOST_DEALS = 20  # Few counts may leave a fold empty by chance, and are then dealt again.


class Split(NamedTuple):
    train: AnySamples
    test: AnySamples


class Folds(NamedTuple):
    """The splits are made anew for each use, since each has a weight for every row."""

    samples: AnySamples
    divide: Callable[[int, bool, Samples], Samples]  # a block's part inside or outside that fold
    names: Sequence[Any]

    def split(self, fold: int) -> Split:
        samples = self.samples
        parts = (partial(self.divide, fold, inside) for inside in (False, True))
        return Split(*(samples.mapped(part, samples.n_classes) for part in parts))

    def fault(self, classes: NDArray) -> str | None:
        """Why some fold cannot be scored."""
        for fold, name in enumerate(self.names):
            split = self.split(fold)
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
    return Folds(data.samples, partial(_by_rows, operator.attrgetter("groups")), names).checked(
        data.classes
    )


def validation_fold(data: Labelled) -> Folds:
    assert data.samples.group_labels is not None
    if (values := data.samples.group_labels.tolist()) != [False, True]:
        raise ValueError(
            "validation must be True for the rows to score and False for those to fit, with some "
            f"of each, but holds {check.brief(values)}"
        )
    return Folds(data.samples, partial(_by_rows, _is_for_fitting), ["validation"]).checked(
        data.classes
    )


def _is_for_fitting(block: Samples) -> NDArray:
    return np.equal(block.groups, 0)  # type: ignore[arg-type]


def shuffled_folds(data: Labelled, n_folds: int) -> Folds:
    """If zero weights leave one of the folds unusable, the other rows are dealt alone."""
    are_whole, most_in_a_row, total = _counts(data.samples)
    if are_whole and most_in_a_row > 1:
        return _folds_of_counts(data, n_folds, total)
    for needs_weight in False, True:
        fold_of = Shuffled(data.samples, n_folds, needs_weight)
        folds = Folds(data.samples, partial(_by_rows, fold_of), range(n_folds))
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


def _folds_of_counts(data: Labelled, n_folds: int, total: float) -> Folds:
    """A row of counts is that many observations, and to hold it out whole would hide its level."""
    if total < n_folds:
        raise ValueError(f"folds={n_folds} is more than the {total:.0f} observations that y counts")
    for seed in range(MOST_DEALS):
        folds = Folds(data.samples, partial(_by_counts, n_folds, seed), range(n_folds))
        if all(sums.class_totals(folds.split(fold).test).any() for fold in range(n_folds)):
            return folds
    raise ValueError(f"y counts too few observations to fill folds={n_folds}: lower folds")


def _merge_counts(*parts: tuple[bool, float, float]) -> tuple[bool, float, float]:
    are_whole, largest, totals = zip(*parts, strict=True)
    return all(are_whole), max(largest), sum(totals)


@over_blocks(_merge_counts)
def _counts(block: Samples) -> tuple[bool, float, float]:
    """Whether `y` is whole numbers; and of its rows' totals, the largest and their sum."""
    if block.y.ndim == 1:
        return False, 1, len(block.y)
    are_whole = not check.find_first(block.y, lambda y: (y % 1 != 0) | (y > 2.0**53))
    totals = block.y.sum(axis=1, dtype=np.float64)
    return are_whole, totals.max(initial=0), totals.sum()


def _by_counts(n_folds: int, seed: int, fold: int, inside: bool, block: Samples) -> Samples:
    """Each fold in turn draws its share of what those before it have left."""
    random, left = np.random.default_rng([seed, block.X.first_row]), block.y.astype(np.int64)
    for turn in range(fold + 1):
        drawn = random.binomial(left, 1 / (n_folds - turn))
        left -= drawn
    return replace(block, y=(drawn if inside else block.y - drawn).astype(np.float64))


def _by_rows(fold_of: PerRow, fold: int, inside: bool, block: Samples) -> Samples:
    return _times((fold_of(block) == fold) == inside, block)


def from_indices(samples: AnySamples, train: NDArray, test: NDArray) -> Split:
    """The rows that a scikit-learn splitter lists, each as often as it is listed."""
    rows = np.arange(samples.shape[0])
    counts = (np.bincount(rows[part], minlength=len(rows)) for part in (train, test))
    parts = (partial(_times_own_rows, each) for each in counts)
    return Split(*(samples.mapped(part, samples.n_classes) for part in parts))


def _times_own_rows(factors: NDArray, block: Samples) -> Samples:
    return _times(factors[block.X.first_row :][: len(block.y)], block)


def _times(factors: NDArray, block: Samples) -> Samples:
    weights = factors.astype(np.float64) if block.weights is None else factors * block.weights
    # Folds may run side by side, so each has its own record of the copies that it makes of `X`.
    return replace(block, X=copy.copy(block.X), weights=weights)


class Shuffled:
    """The fold of each row, however the rows are chunked.

    The rows are dealt to the folds in turn, class after class. Each class is shuffled one run of
    its rows at a time, so that a block needs only the runs that it has a part in.
    """

    def __init__(self, samples: AnySamples, n_folds: int, needs_weight: bool) -> None:
        """With `needs_weight`, the folds are those that the rows with weight would have alone."""
        first_rows, counts = zip(*_census(samples, needs_weight), strict=True)
        self.n_folds, self.needs_weight = n_folds, needs_weight
        self.class_sizes = np.sum(counts, axis=0)
        if 0 < self.class_sizes.max() < n_folds:
            raise ValueError(
                f"folds={n_folds} is more than the number of rows in any class: "
                f"the largest has {self.class_sizes.max()}"
            )
        # For each block, how many rows of each class come before it.
        self.before = dict(zip(first_rows, np.cumsum(counts, axis=0) - counts, strict=True))

    def __call__(self, block: Samples) -> NDArray:
        strata, before = _strata(block, self.needs_weight), self.before[block.X.first_row]
        counts, dealt = np.bincount(strata)[: block.n_classes], np.cumsum(self.class_sizes)
        places = [
            dealt[k] - self.class_sizes[k] + self._places(k, before[k], counts[k])
            for k in np.flatnonzero(counts).tolist()
        ]
        folds = np.zeros(len(strata), np.intp)
        if places:
            folds[np.argsort(strata, kind="stable")[: counts.sum()]] = np.concatenate(places)
        return folds % self.n_folds

    def _places(self, k: int, first: int, count: int) -> NDArray:
        """Where the shuffle of class `k` puts so many of its rows, from the `first` on."""
        length = RUN * self.n_folds
        runs = [
            np.random.default_rng([k, start]).permutation(min(length, self.class_sizes[k] - start))
            for start in range(first - first % length, first + count, length)
        ]
        return np.concatenate(runs)[first % length :][:count]


def _strata(block: Samples, needs_weight: bool) -> NDArray:
    """Each row's class, or that of its largest target. Rows that are set aside are a last one."""
    strata = block.y if block.y.ndim == 1 else block.y.argmax(axis=1)
    counts = block.masses(slice(None)) > 0 if needs_weight else True
    return np.where(counts, strata.astype(np.intp), block.n_classes)


@over_blocks(add)
def _census(block: Samples, needs_weight: bool) -> list[tuple[int, NDArray]]:
    """For each block: its first row, and how many rows it has of each class."""
    counts = np.bincount(_strata(block, needs_weight), minlength=block.n_classes + 1)
    return [(block.X.first_row, counts[:-1])]
