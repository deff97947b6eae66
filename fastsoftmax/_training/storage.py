"""Which storage a fit computes in. That depends on the share of zeros, not on the container."""

from dataclasses import replace

import numpy as np

from .._input.dense import Dense
from .._input.samples import AnySamples, Samples
from .._input.sparse import Sparse
from .._runtime import routes
from .._solvers.costs import CSR_ENTRY

FEW_CELLS = 100_000  # in so small a table Python's overhead dominates, whatever the storage
MOST_BYTES = 256 << 20  # for a copy
SAMPLED_ROWS = 100  # from which a dense table's share of zeros is estimated


def in_cheapest_storage(samples: AnySamples) -> AnySamples:
    """Themselves, or a copy: CSR if that is quicker for a pass than dense rows are, else dense."""
    (n_rows, n_columns), itemsize = samples.shape, samples.dtype.itemsize
    n_cells = n_rows * n_columns
    if (
        not isinstance(samples, Samples)
        or n_cells <= FEW_CELLS
        or not routes.allows("other storage")
    ):
        return samples
    X = samples.X
    if isinstance(X, Sparse):
        is_dearer = CSR_ENTRY * X.n_entries > n_cells and n_cells * itemsize <= MOST_BYTES
        return (
            replace(samples, X=X.to_dense())
            if is_dearer and routes.takes("other storage")
            else samples
        )
    assert isinstance(X, Dense)
    most_entries, some = MOST_BYTES / (itemsize + 4), X.array[:: -(-n_rows // SAMPLED_ROWS)]
    expected = np.count_nonzero(some) * (n_rows / len(some))
    if CSR_ENTRY * expected > n_cells or expected > most_entries:
        return samples
    routes.record("other storage")
    # The sampled rows may have misled.
    return replace(samples, X=Sparse.from_dense(X, min(2 * n_cells / CSR_ENTRY, most_entries)) or X)
