"""The loss's second derivatives: all of them, those of some parameters, or the intercepts'."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .._input.samples import AnySamples, Samples, add, over_blocks
from .._input.sparse import Sparse
from .._kernels import block_sizes
from .._kernels.linalg.gram import (
    assemble_hessian,
)
from .._kernels.linear.call import Task
from .._kernels.linear.scratch import class_step
from .._kernels.linear.sparse_gram import add_pair_grams
from .._kernels.memory.blocks import aligned_zeros
from .._runtime import routes
from .._runtime.threads import count_shares
from .draws import Draw, add_weighted_grams
from .engine import Linear
from .sums import predicted

MATRIX_ENTRY = 100  # multiply-adds take as long as it does to assemble and copy one
SCATTERED = 3  # multiply-adds of a tile take as long as one that goes to a scattered place
MOST_SPARSE_ENTRIES = 1 << 24  # of a Hessian that is made from CSR rows, for each thread to hold


@over_blocks(add)
def hessian(block: Samples, model: Linear, scale: float, kept: NDArray | None = None) -> NDArray:
    """The loss's second derivatives, of shape `(d + 1, K, d + 1, K)`, the intercept last.

    With a mask of the `kept` features, `d` counts only those.
    """
    # For k != l the block is -sum_i w_i p_ik p_il x_i x_i^T. Each row of blocks sums to zero,
    # which gives the diagonal ones without the cancellation in p - p^2.
    n_classes, n_features = block.n_classes, block.shape[1]
    if n_classes == 1:  # whose probability is always 1
        return np.zeros((n_features + 1, 1) * 2)
    first, second = np.divmod(np.flatnonzero(np.tri(n_classes, k=-1, dtype=bool)), n_classes)
    kept = np.ones(n_features, bool) if kept is None else kept
    if _whole_work(block, int(kept.sum())) <= _sparse_work(block, int(kept.sum())):
        grams = _dense_grams(block, model, scale, kept, first, second)
    else:
        grams = _sparse_grams(block, model, scale, kept)
    result = np.zeros((grams.shape[1], n_classes) * 2)
    assemble_hessian(grams, first, second, result)
    return result


def _dense_grams(
    block: Samples, model: Linear, scale: float, kept: NDArray, first: NDArray, second: NDArray
) -> NDArray:
    size = int(kept.sum()) + 1
    grams = aligned_zeros((len(first), size, size), np.float64)
    centres = np.zeros((len(first), size - 1)) + (0 if model.centre is None else model.centre[kept])
    for rows, p in predicted(block, Task.PROBABILITIES, model, len(first) + size + block.n_classes):
        masses, X = block.masses(rows), block.X.slice(rows).narrowed(kept).take(slice(None))
        weights = p[first]
        weights *= scale * masses
        weights *= p[second]
        add_weighted_grams(
            Draw(X, np.arange(p.shape[1], dtype=np.intp)[None], weights), centres, grams
        )
    return grams


def _sparse_grams(block: Samples, model: Linear, scale: float, kept: NDArray) -> NDArray:
    X, size, n_pairs = block.X, int(kept.sum()) + 1, math.comb(block.n_classes, 2)
    assert isinstance(X, Sparse)
    routes.record("sparse hessian")
    X = X.without_repeats()
    if model.centre is not None:
        X, model = X.about(model.centre), model._replace(centre=None)
    step, longest = class_step(n_pairs), min(int(np.diff(X.indptr).max(initial=0)), size)
    work = _sparse_work(block, size - 1)
    n_shares = count_shares(
        work / block_sizes.MULTIPLY_ADDS_PER_EXP, int(work / step) // (100 * size**2)
    )
    grams = np.zeros((n_shares, size, size, step))
    apart = block_sizes.SHARES_APART // 8
    values = aligned_zeros((n_shares, longest + apart), np.float64)
    places = np.tile(step * np.arange(values.shape[1], dtype=np.intp), (n_shares + 1, 1))
    scratch = values, places, aligned_zeros((n_shares, (longest + 16) * step + apart), np.float64)
    columns = np.cumsum(kept, dtype=np.intp) * kept - 1
    for rows, p in predicted(replace(block, X=X), Task.PROBABILITIES, model, block.n_classes):
        p *= np.sqrt(scale * block.masses(rows))
        add_pair_grams(n_shares, X.slice(rows).arrays(), columns, p, *scratch, grams)
    half = grams[..., :n_pairs].sum(axis=0)
    np.einsum("jjp->jp", half)[:] /= 2
    return np.ascontiguousarray((half + half.swapaxes(0, 1)).transpose(2, 0, 1))


def _whole_work(samples: AnySamples, n_features: int) -> float:
    """In multiply-adds, like the next. Gathering a row costs about 16 more features."""
    return samples.shape[0] * math.comb(samples.n_classes, 2) * (n_features + 16) ** 2 / 2


def _sparse_work(samples: AnySamples, n_features: int) -> float:
    """For so many of the features. It is `inf` unless the rows are CSR, and here."""
    X, n_entries = getattr(samples, "X", None), ((n_features + 1) * samples.n_classes) ** 2
    if (
        not isinstance(X, Sparse)
        or n_entries > MOST_SPARSE_ENTRIES
        or not routes.allows("sparse hessian")
    ):
        return math.inf
    lengths = np.diff(X.indptr) + 2.0
    n_products = float(np.einsum("i,i->", lengths, lengths)) / 2
    return SCATTERED * (
        n_products * (class_step(math.comb(samples.n_classes, 2)) + 4) + 20 * n_entries
    )


def _whole_and_assembly_work(samples: AnySamples, n_features: int) -> float:
    grams = min(_whole_work(samples, n_features), _sparse_work(samples, n_features))
    return grams + MATRIX_ENTRY * ((n_features + 1) * samples.n_classes) ** 2


def _scattered_work(samples: AnySamples, n_params: int) -> float:
    """Gathering a row's entries costs about 200 more parameters."""
    is_allowed = routes.allows("partial hessian")
    return samples.shape[0] * (n_params + 200) ** 2 if is_allowed else math.inf


def hessian_work(samples: AnySamples, n_features: int, n_params: int) -> float:
    """The multiply-adds of `hessian_among` so many parameters, of so many features."""
    return min(_whole_and_assembly_work(samples, n_features), _scattered_work(samples, n_params))


def hessian_among(samples: AnySamples, model: Linear, scale: float, free: NDArray) -> NDArray:
    """The rows and columns `free` of the Hessian as a matrix."""
    features, classes = np.divmod(free, samples.n_classes)
    kept = np.zeros(samples.shape[1] + 1, bool)
    kept[features] = kept[-1] = True
    columns = (np.cumsum(kept, dtype=np.intp) - 1)[features]
    if _scattered_work(samples, len(free)) < _whole_and_assembly_work(samples, kept.sum() - 1):
        routes.record("partial hessian")
        return _scattered_hessian(samples, model, scale, kept[:-1], columns, classes)
    whole, places = hessian(samples, model, scale, kept[:-1]), columns * samples.n_classes + classes
    square = whole.reshape(len(whole) * samples.n_classes, -1)
    return square if len(free) == len(square) else square[places].take(places, axis=1)


@over_blocks(add)
def _scattered_hessian(
    block: Samples, model: Linear, scale: float, kept: NDArray, columns: NDArray, classes: NDArray
) -> NDArray:
    """For a few classes of each feature: `-sum_i w_i (p_ik x_ij) (p_im x_il)`, or within a class
    the same with `p (1 - p)` for `-p p`.
    """
    size, centre = len(columns), 0.0 if model.centre is None else model.centre[kept]
    grams = aligned_zeros((2, size + 1, size + 1), np.float64)
    for rows, p in predicted(block, Task.PROBABILITIES, model, size + block.n_classes):
        X = block.X.slice(rows).narrowed(kept).take(slice(None))
        X = np.column_stack([np.subtract(X, centre, dtype=float), np.ones(len(X))])[:, columns]
        # Only a row's likeliest class can be near 1, and then the others' sum has more digits.
        others = np.where(p > 0.5, p.sum(axis=0, where=p <= 0.5), 1 - p)
        every_row, masses = np.arange(len(X), dtype=np.intp)[None], scale * block.masses(rows)[None]
        for gram, factors in zip(grams, (p, np.sqrt(p * others)), strict=True):
            draw = Draw(X * factors[classes].T, every_row, masses)
            add_weighted_grams(draw, np.zeros((1, size)), gram[None])
    upper = np.triu(
        np.where(classes[:, None] == classes, grams[1, :size, :size], -grams[0, :size, :size])
    )
    return upper + np.triu(upper, 1).T


@over_blocks(add)
def confusion(block: Samples, model: Linear) -> NDArray:
    """The sum of `w p_k p_m` for each pair of different classes."""
    size = block.n_classes
    gram = aligned_zeros((1, size + 1, size + 1), np.float64)
    for rows, p in predicted(block, Task.PROBABILITIES, model, size):
        every_row = np.arange(p.shape[1], dtype=np.intp)[None]
        draw = Draw(np.ascontiguousarray(p.T), every_row, block.masses(rows)[None])
        add_weighted_grams(draw, np.zeros((1, size)), gram)
    upper = np.triu(gram[0, :size, :size], 1)
    return upper + upper.T
