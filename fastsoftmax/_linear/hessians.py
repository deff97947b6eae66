"""The loss's second derivatives: all of them, those of some parameters, or the intercepts'."""

import numpy as np
from numpy.typing import NDArray

from .._input.samples import AnySamples, Samples, add, over_blocks
from .._input.sparse import Sparse
from .._kernels import block_sizes
from .._kernels.linalg.gram import (
    CLASS_PADDING,
    add_parameter_grams,
    assemble_hessian,
    assemble_parameters,
)
from .._kernels.linear.formulas import Task
from .._kernels.memory.blocks import aligned_zeros, matrix
from .._runtime.threads import count_shares
from .draws import Draw, add_weighted_grams
from .engine import Linear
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
    order = np.argsort(free % block.n_classes, kind="stable")
    (features, classes), size = np.divmod(free[order], block.n_classes), len(free)
    starts = np.searchsorted(classes, np.arange(block.n_classes + 1))
    # Sparse rows are made dense, so only in the columns that are needed.
    kept = np.full(block.shape[1] + 1, not block.is_sparse)
    kept[features] = kept[-1] = True
    columns, kept = (np.cumsum(kept) - 1)[features], kept[:-1]
    centre = np.zeros(kept.sum()) if model.centre is None else model.centre[kept]

    work = len(block.y) * size**2 / 2 / block_sizes.MULTIPLY_ADDS_PER_EXP
    n_shares = count_shares(work, len(block.y) // (size + 1))  # each has sums of its own
    grams = aligned_zeros((n_shares, 2, size, size + CLASS_PADDING), np.float64)
    scratch = aligned_zeros((n_shares, 2, block_sizes.GRAM_BLOCK, grams.shape[3]), np.float64)
    row = np.empty((n_shares, len(centre) + CLASS_PADDING))
    for rows, p in predicted(block, Task.PROBABILITIES, model, size + block.n_classes):
        part = block.X.slice(rows)
        X = (part.narrowed(kept) if isinstance(part, Sparse) else part).take(slice(None))
        # Only a row's likeliest class can be near 1, and then the others' sum has more digits.
        others = np.where(p > 0.5, p.sum(axis=0, where=p <= 0.5), 1 - p)
        roots = np.stack([p, np.sqrt(p * others)]) * np.sqrt(scale * block.masses(rows))
        add_parameter_grams(
            n_shares, matrix(X), centre, roots, columns, starts, row, scratch, grams
        )
    result = np.empty((size, size))
    assemble_parameters(grams, classes, order, result)
    return result


@over_blocks(add)
def confusion(block: Samples, model: Linear) -> NDArray:
    """The sum of `w p_k p_m` for each pair of different classes."""
    size = block.n_classes
    gram = aligned_zeros((1, size + 1, size + 1), np.float64)
    for rows, p in predicted(block, Task.PROBABILITIES, model, size):
        every_row = np.arange(p.shape[1])[None]
        draw = Draw(np.ascontiguousarray(p.T), every_row, block.masses(rows)[None])
        add_weighted_grams(draw, np.zeros((1, size)), gram)
    upper = np.triu(gram[0, :size, :size], 1)
    return upper + upper.T
