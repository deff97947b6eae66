"""Folds of the samples. A row is left out by giving it no weight, so `X` is never copied."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input.samples import AnySamples, Samples, add, over_blocks

PerRow = Callable[[Samples], NDArray]  # a value for each row of a block; workers unpickle it


class Split(NamedTuple):
    train: AnySamples
    test: AnySamples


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

    def __init__(self, samples: AnySamples, n_folds: int) -> None:
        first_rows, counts, first_seen = zip(*_census(samples), strict=True)
        totals = np.sum(counts, axis=0)
        self.n_folds, self.class_sizes = n_folds, totals[:-1]
        # Where in the sorted order each block's rows of each class begin.
        starts = np.cumsum(totals) - totals + np.cumsum(counts, axis=0) - counts
        self.starts = dict(zip(first_rows, starts, strict=True))
        # Dealing the rows out in turn, class after class, says how long each run is.
        order = np.argsort(np.min(first_seen, axis=0)[:-1])
        dealt = np.cumsum([0, *self.class_sizes[order]])[:, None]
        runs = np.diff((dealt + np.arange(n_folds)[::-1]) // n_folds, axis=0)
        self.cuts = np.cumsum(runs[np.argsort(order)])

    def __call__(self, block: Samples) -> NDArray:
        strata, starts = _strata(block), self.starts[block.X.first_row]
        counts = np.bincount(strata, minlength=len(starts))
        places = np.arange(len(strata)) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
        folds = np.empty(len(strata), np.intp)
        folds[np.argsort(strata, kind="stable")] = np.searchsorted(self.cuts, places, "right")
        return folds % self.n_folds


def _strata(block: Samples) -> NDArray:
    """Each row's class, or that of its largest target. Rows without weight are a last stratum."""
    strata = block.y if block.y.ndim == 1 else block.y.argmax(axis=1)
    return np.where(block.masses(slice(None)) > 0, strata.astype(np.intp), block.n_classes)


@over_blocks(add)
def _census(block: Samples) -> list[tuple[int, NDArray, NDArray]]:
    """For each block: its first row, the size of each stratum, and the row where it first shows."""
    strata, first_seen = _strata(block), np.full(block.n_classes + 1, np.inf)
    present, rows = np.unique(strata, return_index=True)
    first_seen[present] = block.X.first_row + rows
    return [(block.X.first_row, np.bincount(strata, minlength=len(first_seen)), first_seen)]
