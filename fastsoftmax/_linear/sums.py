"""What objectives and solvers ask of the samples, wherever they are stored."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input.dense import Dense
from .._input.design import Design
from .._input.dtypes import FLOAT64
from .._input.samples import AnySamples, Samples, add, over_blocks
from .._input.sparse import Sparse
from .._kernels.linear.call import Operands, Request, Task
from .engine import Linear, Wanted, run

NOTHING, GRADIENTS = Operands(), Wanted(coef=True, intercept=True)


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


def targets_of(block: Samples, rows: slice) -> NDArray:
    """Class-major, and times the rows' weights."""
    y = block.y[rows]
    targets = y.T if y.ndim == 2 else y == np.arange(block.n_classes)[:, None]
    return np.multiply(targets, 1 if block.weights is None else block.weights[rows], dtype=FLOAT64)


@over_blocks(add)
def offset_handicaps(block: Samples) -> NDArray:
    """For each class, the weighted sum over its own rows of its offset, less the row's largest."""
    totals = np.zeros(block.n_classes)
    if block.X.offset is None:
        return totals
    for rows in check.row_chunks(len(block.y), block.n_classes):
        targets, offset = targets_of(block, rows).T, block.X.offset[rows].astype(FLOAT64)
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


class Sums(NamedTuple):
    loss: Any  # a number, or the results of each row
    by_feature: Any  # `residuals.T @ X`, or None if it is not wanted
    by_class: Any  # `residuals.sum(axis=0)`, likewise


def _add_sums(*parts: Sums) -> Sums:
    losses, *gradients = zip(*parts, strict=True)
    totals = (None if g[0] is None else add(g[0].astype(FLOAT64), *g[1:]) for g in gradients)
    return Sums(np.concatenate(losses) if np.ndim(losses[0]) else add(*losses), *totals)


@over_blocks(_add_sums)
def accumulate(
    block: Samples,
    model: Linear,
    request: Request,
    given: Operands = NOTHING,
    wanted: Wanted = GRADIENTS,
    n_results: int = 0,
    alias: Hashable = None,
) -> Sums:
    """One pass of the engine. The block that holds the first row adds the penalty.

    Gradients are written to the `given` operands, which is for samples in memory, or else to new
    arrays. If each row has `n_results`, those take the loss's place. `alias` is `plan_for`'s.
    """
    X, (n_classes, n_features), is_soft = block.X, model.coef.shape, block.y.ndim == 2
    if X.is_sparse:
        model = model._replace(dtype=FLOAT64)
    dtype, grad_coef = model.dtype, given.grad_coef
    if grad_coef is None and (wanted.coef or (X.is_sparse and request.l2)):
        grad_coef = np.empty((n_classes, n_features), dtype, "F" if X.is_sparse else "C")
    grad_intercept = given.grad_intercept
    if grad_intercept is None and wanted.intercept:
        grad_intercept = np.empty(n_classes, dtype if alias else FLOAT64)
    operands = given._replace(
        results=np.empty((len(block.y), n_results), dtype) if n_results else None,
        labels=None if is_soft else block.y,
        targets=block.y if is_soft else None,
        weights=block.weights,
        grad_coef=grad_coef,
        grad_intercept=grad_intercept,
    )
    if X.first_row:
        request = request._replace(l2=0.0)
    loss, bad_row, is_finite = run(X, model, operands, request, alias)
    if isinstance(X, Dense) and bad_row >= 0:
        X.refuse_row(int(bad_row))
    if X.is_sparse and request.screens and not is_finite:
        X.check_finite()
    return Sums(operands.results if n_results else loss, grad_coef, grad_intercept)


def predict(X: Design, task: Task, model: Linear, out: NDArray, alias: Hashable = None) -> bool:
    """Fill `out` with a result for each row. Returns whether all the logits were finite."""
    if isinstance(X, Sparse):
        model = model._replace(dtype=FLOAT64)
        is_stored = model.coef.dtype == FLOAT64 and model.coef.flags.f_contiguous
        if not is_stored and model.centre is None and X.n_entries < X.shape[1]:
            X, columns = X.entry_by_entry()  # which costs less than converting all of `coef`
            model = model._replace(coef=model.coef[:, columns])
    _, _, is_finite = run(X, model, Operands(results=out), Request(task), alias)
    return bool(is_finite)


def predicted(
    block: Samples, task: Task, model: Linear, row_size: int
) -> Iterator[tuple[slice, NDArray]]:
    """Class-major results for one chunk of rows after another; 0 for rows without weight."""
    if isinstance(block.X, Sparse) and model.centre is not None:  # one copy serves every chunk
        block, model = replace(block, X=block.X.about(model.centre)), model._replace(centre=None)
    for rows in check.row_chunks(len(block.y), row_size):
        out = np.empty((block.n_classes, rows.stop - rows.start))
        predict(block.X.slice(rows), task, model, out.T)
        out[:, block.masses(rows) == 0] = 0
        yield rows, out


@over_blocks(lambda *parts: np.max(parts, axis=0))
def widest_moves(block: Samples, model: Linear, step: Linear) -> NDArray:
    """Of the changes that `step` makes in log-odds: the largest among classes that have any
    probability, and the largest against a class that was observed.
    """
    bare, widest = replace(block, X=block.X.with_offset(None)), np.zeros(2)
    for (rows, moves), (_, p) in zip(
        predicted(bare, Task.SCORES, step, block.n_classes),
        predicted(block, Task.PROBABILITIES, model, block.n_classes),
        strict=True,
    ):
        is_available = True if block.X.offset is None else -np.inf < block.X.offset[rows].T
        pairs = (p > 0, p > 0), (is_available, targets_of(block, rows) > 0)
        for which, (winners, losers) in enumerate(pairs):
            high = moves.max(axis=0, where=winners, initial=-np.inf)
            low = moves.min(axis=0, where=losers, initial=np.inf)
            widest[which] = (high - low).max(initial=widest[which])
    return widest
