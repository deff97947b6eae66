"""What objectives and solvers ask of the samples, wherever they are stored."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .._arguments import checks as check
from .._arguments.dtypes import FLOAT64
from .._kernels.regression.samples import Task
from .design import Linear, Sums
from .samples import AnySamples, Samples, add, over_blocks


@over_blocks(lambda *errors: next(filter(None, errors), None))
def _non_finite(block: Samples) -> ValueError | None:
    """Returned rather than raised, so that the earliest row's is reported."""
    try:
        block.X.check_finite()
    except ValueError as error:
        return error
    return None


def check_finite(samples: AnySamples) -> None:
    if error := _non_finite(samples):
        raise error


@over_blocks(add)
def class_totals(block: Samples) -> NDArray:
    totals = np.zeros(block.n_classes)
    for rows in check.row_chunks(len(block.y), 1):
        y, weights = block.y[rows], None if block.weights is None else block.weights[rows]
        if y.ndim == 1:
            totals += np.bincount(y.astype(np.intp), weights, block.n_classes)
        else:
            weights = np.ones(len(y)) if weights is None else weights
            totals += np.einsum("i,ik->k", weights, y, dtype=np.float64)
    return totals


@over_blocks(add)
def offset_handicaps(block: Samples) -> NDArray:
    """For each class, the weighted sum over its own rows of its offset, less the row's largest."""
    totals = np.zeros(block.n_classes)
    if block.X.offset is None:
        return totals
    for rows in check.row_chunks(len(block.y), block.n_classes):
        y, offset = block.y[rows], block.X.offset[rows].astype(FLOAT64)
        targets = y if y.ndim == 2 else y[:, None] == np.arange(block.n_classes)
        targets = targets * (1 if block.weights is None else block.weights[rows, None])
        best = offset.max(axis=1, keepdims=True)
        behind = np.subtract(offset, best, out=np.zeros(offset.shape), where=targets > 0)
        totals += np.einsum("ik,ik->k", targets, behind)
    return totals


def reweighted(samples: AnySamples, class_weight: NDArray, kept: NDArray) -> AnySamples:
    """With class weights applied, and only the `kept` classes. The rest must weigh nothing."""
    return samples.mapped(_reweighted, int(kept.sum()), class_weight, kept)


def _reweighted(block: Samples, class_weight: NDArray, kept: NDArray) -> Samples:
    X, y, n_kept = block.X, block.y, int(kept.sum())
    if X.offset is not None and not kept.all():
        X = X.with_offset(X.offset[:, kept])
    if y.ndim == 2:
        return Samples(X, (y * class_weight)[:, kept], block.weights, n_kept)
    weights = class_weight[y] if block.weights is None else class_weight[y] * block.weights
    labels = np.where(kept, np.cumsum(kept) - 1, 0).astype(y.dtype)
    return Samples(X, labels[y], weights, n_kept)


def _add_sums(*parts: Sums) -> Sums:
    losses, by_feature, by_class = zip(*parts, strict=True)
    return Sums(add(*losses), add(by_feature[0].astype(FLOAT64), *by_feature[1:]), add(*by_class))


@over_blocks(_add_sums)
def accumulate(
    block: Samples,
    task: Task,
    model: Linear,
    scale: float,
    direction: Linear | None = None,
    l2: float = 0.0,
) -> Sums:
    """One fused pass. The block that holds the first row adds the penalty."""
    l2 = 0.0 if block.X.first_row else l2
    return block.X.accumulate(task, model, block.outcomes(scale), direction, l2)


def predicted(
    block: Samples, task: Task, model: Linear, row_size: int
) -> Iterator[tuple[slice, NDArray]]:
    """Class-major results for one chunk of rows after another; 0 for rows without weight."""
    for rows in check.row_chunks(len(block.y), row_size):
        out = np.empty((block.n_classes, rows.stop - rows.start))
        block.X.slice(rows).predict(task, model, out.T)
        out[:, block.masses(rows) == 0] = 0
        yield rows, out


@over_blocks(lambda *parts: max(parts))
def widest_move(block: Samples, model: Linear, step: Linear) -> float:
    """The largest change that `step` makes in the log-odds of classes that have any probability."""
    bare, widest = replace(block, X=block.X.with_offset(None)), 0.0
    for (_, moves), (_, p) in zip(
        predicted(bare, Task.SCORES, step, block.n_classes),
        predicted(block, Task.PROBABILITIES, model, block.n_classes),
        strict=True,
    ):
        high = moves.max(axis=0, where=p > 0, initial=-np.inf)
        widest = (high - moves.min(axis=0, where=p > 0, initial=np.inf)).max(initial=widest)
    return float(widest)
