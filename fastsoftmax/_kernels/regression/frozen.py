"""Hessian products on CSR `X` from stored probabilities, with the lanes along the classes.

They are in float32 and take no exponentials, so they cost a fraction of a gradient. Rows over the
classes are padded with zeros to whole registers.
"""

from numpy.typing import NDArray

from ..._runtime.threads import Threaded, share_of
from ..._simd.pointer import pointer, register_lanes
from ..._simd.strip import along
from ..._simd.tile import add_multiples, add_rows, load_each, put_rows, spaced, zero_tile
from ..._simd.vector import fma, splat, sum_lanes
from ..linalg.products import clear

GROUP = 4  # registers of classes, whose sums over a row's entries stay in those registers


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

    `places` holds each entry's column times the length of a row of `v`.
    """
    step, width = v.shape[1], register_lanes(pointer(v))
    values, z, out = (pointer(data),), pointer(scratch[share]), pointer(sums[share])
    change, place = along(z, step, 0.0), pointer(places)
    clear(out, v.size)
    first, stop = share_of(len(masses), share, n_shares)
    for i in range(first, stop):
        if masses[i] == 0:
            continue
        entries = range(indptr[i], indptr[i + 1])
        for k in range(0, step, GROUP * width):
            rows = spaced(pointer(v) + k, width, GROUP, (step - k) // width)
            tile = zero_tile(values, rows)
            for stored in entries:
                tile = add_multiples(tile, values, stored, load_each(rows, place[stored]))
            put_rows(z + k, 0, 1, GROUP, tile)

        chances, total = along(pointer(p) + i * step, step, 0.0), splat(z, 0.0)
        for k in range(len(change)):
            total = fma(chances[k], change[k], total)
        mean = sum_lanes(total)
        for k in range(len(change)):
            change[k] = chances[k] * (change[k] - mean) * masses[i]

        for k in range(0, step, GROUP * width):
            residuals = load_each(spaced(z + k, width, GROUP, GROUP), 0)
            zeros = zero_tile(values, spaced(z, 0, GROUP, GROUP))
            for stored in entries:
                terms = add_multiples(zeros, values, stored, residuals)
                add_rows(out + (place[stored] + k), width, (step - k) // width, 1, terms)
