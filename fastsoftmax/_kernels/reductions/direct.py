"""The way in from Python to the loops that work where their input and result lie."""

from collections.abc import Callable

from ..._runtime.threads import Threaded, share_of
from ..._simd.pointer import pointer_at
from ..memory.panels import data_of
from ..variants import variant
from .columns import ACROSS, SHORT
from .rows import ALONG


def _shared(loop: Callable, side_by_side: bool) -> Threaded:
    @Threaded
    @variant(loop.__name__)
    def share_of_rows(
        share: int, n_shares: int, sizes: tuple, like: float, x: int, out: int, coldness: float
    ) -> None:
        """The arrays are given by `id`, and have the dtype of `like`."""
        n_rows, n_entries, x_step, out_step = sizes
        start, stop = share_of(n_rows, share, n_shares)
        rows = pointer_at(like, data_of(x)) + start * (1 if side_by_side else x_step)
        results = pointer_at(like, data_of(out)) + start * (1 if side_by_side else out_step)
        loop(stop - start, n_entries, (rows, x_step), (results, out_step), coldness)

    return share_of_rows


LONG_ROWS = {operation: _shared(loop, False) for operation, loop in ALONG.items()}
SHORT_ROWS = {operation: _shared(loop, False) for operation, loop in SHORT.items()}
COLUMNS = {operation: _shared(loop, True) for operation, loop in ACROSS.items()}
