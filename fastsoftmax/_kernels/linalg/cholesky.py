"""Cholesky factors of semi-definite matrices.

Not LAPACK's, because a solver that alternates BLAS threads with Numba's loses the cores to
whichever is spinning: on two cores, fits took up to twice as long. Limiting BLAS would change the
whole process. And a dependent variable should be left out rather than fail.
"""

from math import sqrt

from numpy.typing import NDArray

from ..._runtime.threads import Threaded, share_of
from ..._simd.pointer import lanes, pointer
from ..block_sizes import CHOLESKY_BLOCK
from .products import NO_CURSOR, add_multiple, dot, multiply


@Threaded
def factorise(
    share: int, n_shares: int, matrices: NDArray, floors: NDArray, scratch: NDArray
) -> None:
    """Overwrite the upper triangle of each `A` with `U`, where `A = U^T U`.

    The diagonal holds `1 / U[j, j]`. A variable whose pivot is not above its floor is left out,
    and its row is zero. Rows are padded to whole vectors.
    """
    size, step = floors.shape[1], matrices.shape[2]
    updates = pointer(scratch[share])
    first, stop = share_of(len(matrices), share, n_shares)
    for m in range(first, stop):
        start = pointer(matrices[m])
        for top in range(0, size, CHOLESKY_BLOCK):
            height, left = min(CHOLESKY_BLOCK, size - top), top - top % lanes(start)
            finished, shape = (start + left, step), (height, size - left, top)
            multiply(
                (updates + left, step), False, (start + top, 1), step, finished, shape, NO_CURSOR
            )
            for j in range(top, top + height):
                row = start + (j * step + j)
                add_multiple(row, -1.0, updates + ((j - top) * step + j), size - j)
                for k in range(top, j):
                    above = start + (k * step + j)
                    add_multiple(row, -above[0], above, size - j)
                inverse = 1 / sqrt(row[0]) if row[0] > floors[m, j] else 0.0
                for i in range(size - j):
                    row[i] *= inverse
                row[0] = inverse


@Threaded
def solve(share: int, n_shares: int, factors: NDArray, vectors: NDArray) -> None:
    """Overwrite each `b` with the `x` of `U^T U x = b`. One factor may serve every vector."""
    size, step = vectors.shape[1], factors.shape[2]
    first, stop = share_of(len(vectors), share, n_shares)
    for m in range(first, stop):
        start, x = pointer(factors[m % len(factors)]), pointer(vectors[m])
        for j in range(size):
            row = start + (j * step + j)
            x[j] *= row[0]
            add_multiple(x + (j + 1), -x[j], row + 1, size - j - 1)
        for j in range(size - 1, -1, -1):
            row = start + (j * step + j)
            x[j] = (x[j] - dot(row + 1, x + (j + 1), size - j - 1)) * row[0]
