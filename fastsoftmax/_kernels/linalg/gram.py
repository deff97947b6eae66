"""Weighted Gram matrices of chosen samples: the blocks of Hessians and preconditioners."""

from math import sqrt

from numpy.typing import NDArray

from ..._runtime.jit import inline, kernel
from ..._runtime.threads import Threaded, share_of
from ..._simd.pointer import pointer, register_lanes
from ..._simd.product import TILE_COLUMNS
from ..._simd.strip import along
from ..block_sizes import GRAM_BLOCK
from ..memory.blocks import Matrix, Rows, corner, fetch, padded, rows_from
from .products import NO_CURSOR, multiply


@inline
def add_triangle(out: Rows, block: Rows, size: int, count: int) -> None:
    """Add the upper triangle of `block.T @ block`, in bands of columns a tile wide."""
    (start, step), width = block, register_lanes(block[0])
    # From the right, so that the one narrow band is where the triangle is thinnest.
    for end in range(padded(size, width), 0, -TILE_COLUMNS * width):
        j = max(end - TILE_COLUMNS * width, 0)
        band, columns = (out[0] + j, out[1]), (start + j, step)
        multiply(band, True, (start, 1), step, columns, (min(end, size), end - j, count), NO_CURSOR)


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
                add_triangle((pointer(grams[g]), step), block, n_features + 1, count)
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
