"""What objectives and solvers ask of the samples, wherever they are stored."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._arguments import checks as check
from .._arguments.dtypes import FLOAT64
from .._kernels import block_sizes
from .._kernels.linalg.gram import add_grams, assemble_hessian
from .._kernels.memory.blocks import aligned_zeros, matrix
from .._kernels.regression.samples import Task
from .._runtime.threads import count_shares
from .dense import Dense
from .design import Linear, Sums
from .samples import AnySamples, Samples, add, over_blocks
from .sparse import Sparse


class Draw(NamedTuple):
    """For each of some groups, rows of `X` and their weights. Zero weights pad the groups."""

    X: NDArray
    rows: NDArray
    weights: NDArray

    @classmethod
    def of(cls, X: NDArray, pieces: list[list[tuple[NDArray, NDArray]]]) -> "Draw":
        """Join each group's pieces of `(rows, weights)`."""
        width = max(sum(len(rows) for rows, _ in group) for group in pieces)
        draw = cls(X, np.zeros((len(pieces), width), np.intp), np.zeros((len(pieces), width)))
        for g, group in enumerate(pieces):
            rows, weights = map(np.concatenate, zip(*group, strict=True))
            draw.rows[g, : len(rows)], draw.weights[g, : len(rows)] = rows, weights
        return draw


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
def total_weight(block: Samples) -> float:
    if block.weights is None and block.y.ndim == 1:
        return len(block.y)
    return sum(float(block.masses(rows).sum()) for rows in check.row_chunks(len(block.y), 1))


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


@over_blocks(add)
def hessian(block: Samples, model: Linear, scale: float) -> NDArray:
    """The loss's second derivatives, of shape `(d + 1, K, d + 1, K)`, the intercept last."""
    # For k != l the block is -sum_i w_i p_ik p_il x_i x_i^T. Each row of blocks sums to zero,
    # which gives the diagonal ones without the cancellation in p - p^2.
    size, n_classes = block.shape[1] + 1, block.n_classes
    first, second = np.divmod(np.flatnonzero(np.tri(n_classes, k=-1, dtype=bool)), n_classes)
    grams = aligned_zeros((len(first), size, size), np.float64)
    centres = np.zeros((len(first), size - 1)) + (0 if model.centre is None else model.centre)
    for rows, p in predicted(block, Task.PROBABILITIES, model, len(first) + size + n_classes):
        masses, X = block.masses(rows), block.X.take(rows)
        weights = (p * (scale * masses))[first] * p[second]
        add_weighted_grams(Draw(X, np.arange(p.shape[1])[None], weights), centres, grams)
    result = np.zeros((size, n_classes, size, n_classes))
    assemble_hessian(grams, first, second, result)
    return result


def _work_each_way(samples: AnySamples, n_params: int) -> tuple[float, float]:
    """Multiply-adds for the whole Hessian, and for only that of so many parameters."""
    (n_samples, n_features), n_classes = samples.shape, samples.n_classes
    # Gathering a row costs about as much as 16 more features; gathering its entries, 100.
    whole = n_classes * (n_classes - 1) / 2 * (n_features + 16) ** 2
    return n_samples * whole / 2, n_samples * (n_params + 100) ** 2 / 2


def hessian_work(samples: AnySamples, n_params: int) -> float:
    """The multiply-adds of `hessian_among` that many parameters."""
    return min(_work_each_way(samples, n_params))


def hessian_among(samples: AnySamples, model: Linear, scale: float, free: NDArray) -> NDArray:
    """The rows and columns `free` of the Hessian as a matrix."""
    whole_work, partial_work = _work_each_way(samples, len(free))
    if partial_work < whole_work:
        return _partial_hessian(samples, model, scale, free)
    whole = hessian(samples, model, scale)
    square = whole.reshape(len(whole) * samples.n_classes, -1)
    return square if len(free) == len(square) else square[free][:, free]


@over_blocks(add)
def _partial_hessian(block: Samples, model: Linear, scale: float, free: NDArray) -> NDArray:
    """`-sum_i w_i (p_ik x_ij) (p_im x_il)`, with `p (1 - p)` for `-p p` within each class."""
    features, classes = np.divmod(free, block.n_classes)
    kept = np.isin(np.arange(block.shape[1]), features)
    columns = np.append(np.cumsum(kept) - 1, kept.sum())[features]
    members = {k: np.flatnonzero(classes == k) for k in np.unique(classes)}
    across, within = _Gram(len(free)), {k: _Gram(len(own)) for k, own in members.items()}
    for rows, p in predicted(block, Task.PROBABILITIES, model, len(free) + block.n_classes):
        masses, X = scale * block.masses(rows), _with_ones(block, rows, kept, model.centre)
        # Only a row's likeliest class can be near 1, and then the others' sum has more digits.
        others = np.where(p > 0.5, p.sum(axis=0, where=p <= 0.5), 1 - p)
        for k, own in members.items():
            within[k].add(X.take(columns[own], axis=1), masses * p[k] * others[k])
        across.add(X.take(columns, axis=1) * p.T.take(classes, axis=1), masses)
    result = -across.matrix()
    for k, own in members.items():
        result[np.ix_(own, own)] = within[k].matrix()
    return result


def _with_ones(block: Samples, rows: slice, kept: NDArray, centre: NDArray | None) -> NDArray:
    """The `kept` columns of those rows, centred, and then a column of ones."""
    part = block.X.slice(rows)
    X = np.ones((part.shape[0], kept.sum() + 1))
    if isinstance(part, Sparse):
        X[:, :-1] = part.narrowed(kept).take(slice(None))
    else:
        X[:, :-1] = part.take(slice(None))[:, kept]
    if centre is not None:
        X[:, :-1] -= centre[kept]
    return X


class _Gram:
    """The sum of `w x x^T`, without BLAS."""

    def __init__(self, size: int) -> None:
        self.size, self.sums = size, aligned_zeros((1, size + 1, size + 1), np.float64)

    def add(self, X: NDArray, weights: NDArray) -> None:
        every_row = Draw(X, np.arange(len(X))[None], weights[None])
        add_weighted_grams(every_row, np.zeros((1, self.size)), self.sums)

    def matrix(self) -> NDArray:
        upper = self.sums[0, : self.size, : self.size]
        return np.where(np.tri(self.size, dtype=bool), upper.T, upper)


@over_blocks(add)
def confusion(block: Samples, model: Linear) -> NDArray:
    """The sum of `w p_k p_m` for each pair of different classes."""
    gram = _Gram(block.n_classes)
    for rows, p in predicted(block, Task.PROBABILITIES, model, block.n_classes):
        gram.add(np.ascontiguousarray(p.T), block.masses(rows))
    total = gram.matrix()
    np.fill_diagonal(total, 0)
    return total


def draw(samples: AnySamples, model: Linear, groups: NDArray | None, rates: NDArray) -> Draw:
    """Draw rows for each group of classes, with chance `rate * h`, where `h = w p (1 - p)`.

    `p` is the group's probability, and a row's weight is `h` over its chance. Without
    `groups` there is one draw, by the sum of the classes' `h`.
    """
    if isinstance(samples, Samples):
        return _draw(samples, model, groups, rates)
    return samples.reduce(_compact_draw, _join_draws, model, groups, rates)


def _draw(block: Samples, model: Linear, groups: NDArray | None, rates: NDArray) -> Draw:
    assert isinstance(block.X, Dense)
    random = np.random.default_rng(block.X.first_row)
    chosen: list[list[tuple[NDArray, NDArray]]] = [[] for _ in rates]
    for rows, p in predicted(block, Task.PROBABILITIES, model, block.n_classes):
        masses = block.masses(rows)
        luck = random.random(len(masses))  # shared, so the groups draw many of the same rows
        for g, (picks, rate) in enumerate(zip(chosen, rates, strict=True)):
            inside = p if groups is None else p[groups[g] > 0].sum(axis=0, keepdims=True)
            h = masses * (inside * (1 - inside)).sum(axis=0)
            hits = np.flatnonzero(luck < rate * h)
            picks.append((rows.start + hits, np.maximum(rate * h[hits], 1) / rate))
    return Draw.of(block.X.array, chosen)


def _compact_draw(block: Samples, *args: Any) -> Draw:
    """A draw that holds its own rows of `X`, and no others."""
    whole = _draw(block, *args)
    used, rows = np.unique(whole.rows[whole.weights > 0], return_inverse=True)
    whole.rows[whole.weights > 0] = rows
    return whole._replace(X=whole.X[used])


def _join_draws(*parts: Draw) -> Draw:
    offsets = np.cumsum([0, *(len(part.X) for part in parts)])
    rows = np.hstack([part.rows + offset for part, offset in zip(parts, offsets, strict=False)])
    weights = np.hstack([part.weights for part in parts])
    return Draw.of(
        np.concatenate([part.X for part in parts]),
        [[(r[w > 0], w[w > 0])] for r, w in zip(rows, weights, strict=True)],
    )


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


def add_weighted_grams(draw: Draw, centres: NDArray, grams: NDArray) -> None:
    """Add each group's Gram matrix, about its centre and with a column of ones, to `grams`."""
    work = draw.weights.size * grams[:1].size / 2 / block_sizes.MULTIPLY_ADDS_PER_EXP
    n_shares = count_shares(work, len(grams))
    scratch = aligned_zeros((n_shares, block_sizes.GRAM_BLOCK, grams.shape[2]), grams.dtype)
    weights = np.ascontiguousarray(draw.weights)
    centres = np.ascontiguousarray(centres, grams.dtype)
    add_grams(n_shares, matrix(draw.X), draw.rows, weights, centres, scratch, grams)
