"""Weighted Gram matrices of chosen samples: the blocks of Hessians and preconditioners."""

from math import sqrt

from numpy.typing import NDArray

from .._jit import kernel
from .._simd.pointer import pointer, register_lanes
from .._simd.strip import along
from .._threads import Threaded, share_of
from .._tuning import GRAM_BLOCK, TILE_COLUMNS
from .blocks import Matrix, corner, fetch, rows_from
from .products import add_product


@Threaded
def add_grams(
    share: int,
    n_shares: int,
    X: Matrix,
    rows: NDArray,
    weights: NDArray,
    centres: NDArray,
    scratch: NDArray,
    grams: NDArray,
) -> None:
    """`grams[g] += sum_i weights[g, i] v v^T`, with `v = [X[rows[g, i]] - centres[g], 1]`.

    Only the upper triangle is complete. `rows` may have a single line that serves every `g`.
    """
    n_features, step = centres.shape[1], grams.shape[2]
    block = pointer(scratch[share]), step
    band = TILE_COLUMNS * register_lanes(grams)
    first, stop = share_of(len(grams), share, n_shares)
    for g in range(first, stop):
        centre, count = along(pointer(centres[g]), n_features, 0.0), 0
        chosen = rows[g % len(rows)]
        for i in range(len(chosen)):
            if weights[g, i] > 0:
                root, target = sqrt(weights[g, i]), rows_from(block, count)
                x = along(fetch(corner(X, chosen[i], 0), 1, n_features, target)[0], n_features, 0.0)
                v = along(target[0], n_features, 0.0)
                for j in range(len(x)):
                    v[j] = (x[j] - centre[j]) * root
                target[0][n_features] = root
                count += 1
            if count == GRAM_BLOCK or i == len(chosen) - 1:
                for j in range(0, n_features + 1, band):
                    end = min(j + band, n_features + 1)
                    out, columns = (pointer(grams[g]) + j, step), (block[0] + j, step)
                    add_product(
                        out, (block[0], 1), step, columns, end, end - j, count, X.address, 0
                    )
                count = 0


@kernel
def assemble_hessian(grams: NDArray, first: NDArray, second: NDArray, hessian: NDArray) -> None:
    """Add `(e_k - e_m) (e_k - e_m)^T` times each pair of classes' Gram matrix to `hessian`."""
    size = len(hessian)
    for i in range(size):
        for j in range(size):
            for pair in range(len(grams)):
                k, m, entry = first[pair], second[pair], grams[pair, min(i, j), max(i, j)]
                hessian[i, k, j, m] = hessian[i, m, j, k] = -entry
                hessian[i, k, j, k] += entry
                hessian[i, m, j, m] += entry
