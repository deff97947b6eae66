"""How far each column's entries lie from a typical one, in the rows that have weight."""

from math import frexp, log

from numpy.typing import NDArray

from ..._runtime.jit import inline, kernel
from ..._runtime.threads import Threaded, share_of
from ..._simd.elementary import floor_log2, significand
from ..._simd.pointer import pointer
from ..._simd.strip import along
from ..._simd.vector import Vector, fma, maximum, where
from ..block_sizes import SAMPLE_BLOCK
from ..memory.blocks import Matrix, corner, entry, fetch, rows_from
from .csr import Csr, index_at

# The rows of a survey. With `r` an entry's distance and `w` its row's weight, they hold the largest
# `r`, and the sums of `w`, `w log r` and `w r^2` over the entries that have a distance. The last
# sum is NaN if the column holds anything that is not finite, in a row of any weight.
REACH, MASS, LOGS, SQUARES = range(4)
STORED, TYPICAL = 4, 5  # for CSR rows: the weight of those that store the column, and the origin


@inline
def rough_log(x: Vector) -> Vector:
    """A straight line between the powers of two, which is as good a logarithm as a scale needs."""
    return (floor_log2(x) + significand(x) - 1.0) * log(2.0)


@Threaded
def survey_dense(
    share: int,
    n_shares: int,
    X: Matrix,
    masses: NDArray,
    typical: NDArray,
    scratch: NDArray,
    surveys: NDArray,
) -> None:
    n_features, out = len(typical), surveys[share]
    middle, buffer = along(pointer(typical), n_features, 0.0), (pointer(scratch[share]), n_features)
    reach = along(pointer(out[REACH]), n_features, 0.0)
    mass = along(pointer(out[MASS]), n_features, 0.0)
    logs = along(pointer(out[LOGS]), n_features, 0.0)
    squares = along(pointer(out[SQUARES]), n_features, 0.0)
    first, stop = share_of(len(masses), share, n_shares)
    for start in range(first, stop, SAMPLE_BLOCK):
        count = min(SAMPLE_BLOCK, stop - start)
        block = fetch(corner(X, start, 0), count, n_features, buffer)
        for j in range(len(middle)):
            sums = reach[j], mass[j], logs[j], squares[j]
            for i in range(count):
                x, weight = along(rows_from(block, i)[0], n_features, 0.0)[j], masses[start + i]
                distance = abs(x - middle[j]) if weight else x * 0.0
                sums = (
                    maximum(sums[REACH], distance),
                    where(distance > 0.0, sums[MASS] + weight, sums[MASS]),
                    fma(rough_log(where(distance > 0.0, distance, 1.0)), weight, sums[LOGS]),
                    fma(distance * weight, distance, sums[SQUARES] + x * 0.0),
                )
            reach[j], mass[j], logs[j], squares[j] = sums


@kernel
def survey_csr(X: Csr, masses: NDArray, by_column: NDArray) -> None:
    """Of the stored entries alone. A column's numbers lie together, for the cache's sake."""
    for i in range(len(masses)):
        weight = masses[i]
        for position in range(index_at(X.indptr, i), index_at(X.indptr, i + 1)):
            out, x = by_column[index_at(X.indices, position)], entry(X.data, 0, position, 0.0)
            distance = abs(x - out[TYPICAL]) if weight else 0.0
            out[STORED] += weight
            out[SQUARES] += weight * distance * distance + x * 0.0
            if distance > 0:
                out[REACH] = max(out[REACH], distance)
                out[MASS] += weight
                # The exponent alone will do, and is five times as quick as a logarithm.
                out[LOGS] += weight * (frexp(distance)[1] - 0.5) * log(2.0)


@kernel
def has_repeats(X: Csr, n_rows: int, last_row: NDArray) -> bool:
    """Whether some row stores a column twice. `last_row` counts from 1, and starts as zeros."""
    for i in range(n_rows):
        for position in range(index_at(X.indptr, i), index_at(X.indptr, i + 1)):
            j = index_at(X.indices, position)
            if last_row[j] == i + 1:
                return True
            last_row[j] = i + 1
    return False
