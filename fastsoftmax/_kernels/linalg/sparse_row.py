"""One sparse row against a dense table, which has a row for each feature.

The row's entries are `values`, and `places` says where each one's row of the table starts. Both
routines prefetch for the entry that is `ahead` of the one in hand, whose place must be readable.
"""

from ..._runtime.jit import inline
from ..._simd.pointer import Pointer, register_lanes
from ..._simd.product import GATHER_COLUMNS, gather_tile, scatter_tile


@inline
def gather_row(out: Pointer, n_columns: int, entries: tuple, table: Pointer, ahead: int) -> None:
    """`out += row @ table`, for the `entries` (values, places, count). `out` is whole registers."""
    (values, places, count), span = entries, GATHER_COLUMNS * register_lanes(out)
    for k in range(0, n_columns, span):
        gather_tile(out + k, values, places, table + k, (min(span, n_columns - k), count), ahead)


@inline
def scatter_row(table: Pointer, entries: tuple, x: Pointer, step: int, ahead: int) -> None:
    """`table += outer(row, x)`. `x` and the table's rows are `step` long: whole registers."""
    (values, places, count), span = entries, GATHER_COLUMNS * register_lanes(x)
    for k in range(0, step, span):
        scatter_tile(table + k, values, places, x + k, (min(span, step - k), count), ahead)
