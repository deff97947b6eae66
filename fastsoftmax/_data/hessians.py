"""The loss's second derivatives: all of them, those of some parameters, or the intercepts'."""

import numpy as np
from numpy.typing import NDArray

from .._kernels.linalg.gram import assemble_hessian
from .._kernels.memory.blocks import aligned_zeros
from .._kernels.regression.samples import Task
from .design import Linear
from .draws import Draw, add_weighted_grams
from .samples import AnySamples, Samples, add, over_blocks
from .sparse import Sparse
from .sums import predicted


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
