"""The Gram matrices of CSR rows, one for each pair of classes: the blocks of a Hessian."""

from numpy.typing import NDArray

from ..._runtime.threads import Threaded, share_of
from ..._simd.pointer import pointer
from ..linalg.products import clear
from ..linalg.sparse_row import scatter_row
from ..memory.blocks import entry
from .csr import Csr, index_at


@Threaded
def add_pair_grams(
    share: int,
    n_shares: int,
    X: Csr,
    columns: NDArray,
    roots: NDArray,
    values: NDArray,
    places: NDArray,
    weights: NDArray,
    grams: NDArray,
) -> None:
    """Add a triangle of `sum_i roots[k, i] roots[m, i] v v^T` for each `m < k`, with `v = [x, 1]`.

    The rest is its transpose. Feature `j` is entry `columns[j]` of `v`, or is left out if that is
    negative. No row may repeat an entry. The pairs are the last axis of `grams[share]`, padded to
    whole registers. `weights[share]` has one such line, then one for each entry at `places[-1]`.
    """
    size, step, out = grams.shape[1], grams.shape[3], pointer(grams[share])
    x, place, by_pair = pointer(values[share]), pointer(places[share]), pointer(weights[share])
    scaled, own_place = by_pair + step, pointer(places[-1])
    first, stop = share_of(roots.shape[1], share, n_shares)
    for i in range(first, stop):
        pair, total = 0, 0.0
        for k in range(len(roots)):
            for m in range(k):
                by_pair[pair] = roots[k, i] * roots[m, i]
                pair, total = pair + 1, total + by_pair[pair]
        if total == 0:
            continue
        count = 0
        for position in range(index_at(X.indptr, i), index_at(X.indptr, i + 1)):
            column = pointer(columns)[index_at(X.indices, position)]
            x[count], place[count] = entry(X.data, 0, position, 0.0), column * step
            count += column >= 0
        x[count], place[count] = 1.0, (size - 1) * step
        clear(scaled, (count + 1) * step)
        scatter_row(scaled, (x, own_place, count + 1), by_pair, step, 0)
        for a in range(count + 1):
            entries = x + a, place + a, count + 1 - a
            scatter_row(out + place[a] * size, entries, scaled + a * step, step, 0)
