"""How far each column's entries lie from a typical one, in the rows that have weight."""

from math import frexp, log

from numpy.typing import NDArray

from ..._runtime.jit import kernel
from ..._runtime.threads import Threaded, share_of
from ..._simd import elementary
from ..._simd.pointer import pointer
from ..._simd.strip import along
from ..._simd.vector import fma, maximum, where
from ..block_sizes import SAMPLE_BLOCK
from ..memory.blocks import Matrix, corner, entry, fetch, rows_from
from .csr import Csr, index_at

# The rows of a survey. With `r` an entry's distance and `w` its row's weight, they hold the largest
# `r`, and the sums of `w`, `w log r` and `w r^2` over the entries that have a distance. The last
# sum is NaN if the column holds anything that is not finite, in a row of any weight.
REACH, MASS, LOGS, SQUARES = range(4)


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
        for i in range(count):
            x, weight = along(rows_from(block, i)[0], n_features, 0.0), masses[start + i]
            for j in range(len(x)):
                distance = abs(x[j] - middle[j]) if weight else x[j] * 0.0
                squares[j] = fma(distance * weight, distance, squares[j] + x[j] * 0.0)
                reach[j] = maximum(reach[j], distance)
                mass[j] = where(distance > 0.0, mass[j] + weight, mass[j])
                logs[j] = fma(elementary.log(where(distance > 0.0, distance, 1.0)), weight, logs[j])


@kernel
def survey_csr(X: Csr, masses: NDArray, typical: NDArray, stored: NDArray, out: NDArray) -> None:
    """Of the stored entries alone. `stored` gains the weight of the rows that they are in."""
    for i in range(len(masses)):
        weight = masses[i]
        for position in range(index_at(X.indptr, i), index_at(X.indptr, i + 1)):
            j, x = index_at(X.indices, position), entry(X.data, 0, position, 0.0)
            distance = abs(x - typical[j]) if weight else 0.0
            stored[j] += weight
            out[SQUARES, j] += weight * distance * distance + x * 0.0
            if distance > 0:
                out[REACH, j] = max(out[REACH, j], distance)
                out[MASS, j] += weight
                # The exponent is as good a logarithm as a scale needs, and five times as quick.
                out[LOGS, j] += weight * (frexp(distance)[1] - 0.5) * log(2.0)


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
