"""Hessian-vector products on CSR rows from stored probabilities.

They are in float32 and take no exponentials, so they cost a fraction of a gradient. Rows over the
classes are padded with zeros to whole vectors.
"""

from numpy.typing import NDArray

from ..._runtime.threads import Threaded, share_of
from ..._simd.pointer import pointer
from ..._simd.strip import along
from ..._simd.vector import fma, splat, sum_lanes
from ..block_sizes import SPARSE_PREFETCH
from ..linalg.products import clear
from ..linalg.sparse_row import gather_row, scatter_row


@Threaded
def multiply(
    share: int,
    n_shares: int,
    data: NDArray,
    places: NDArray,
    indptr: NDArray,
    masses: NDArray,
    p: NDArray,
    v: NDArray,
    scratch: NDArray,
    sums: NDArray,
) -> None:
    """`sums[share] = sum_i m_i outer(x_i, p_i * (z_i - p_i . z_i))`, where `z_i = x_i @ v`.

    `places` holds each entry's column times the length of a row of `v`, and more to prefetch.
    """
    step, z, out = v.shape[1], pointer(scratch[share]), pointer(sums[share])
    change = along(z, step, 0.0)
    clear(out, v.size)
    first, stop = share_of(len(masses), share, n_shares)
    for i in range(first, stop):
        if masses[i] == 0:
            continue
        entries = pointer(data) + indptr[i], pointer(places) + indptr[i], indptr[i + 1] - indptr[i]
        for k in range(len(change)):
            change[k] = splat(z, 0.0)
        gather_row(z, step, entries, pointer(v), SPARSE_PREFETCH)
        chances, total = along(pointer(p) + i * step, step, 0.0), splat(z, 0.0)
        for k in range(len(change)):
            total = fma(chances[k], change[k], total)
        mean = sum_lanes(total)
        for k in range(len(change)):
            change[k] = chances[k] * (change[k] - mean) * masses[i]
        scatter_row(out, entries, z, step, SPARSE_PREFETCH)
