"""The ways in from Python. `operands` has the fields of each `Matrix`: `x`, `grad`, `out`, and then
`indptr` or `index`.
"""

import functools
from typing import Any

from numpy.typing import NDArray

from ..._runtime.jit import inline
from ..._runtime.threads import Threaded
from ..formulas.passes import Passes
from ..memory.blocks import Matrix
from ..variants import variant
from .consecutive import consecutive_loop
from .indexed import indexed_step
from .lines import Segmented


@inline
def unpack(operands: tuple, n_columns: int, inverse_temperature: float) -> tuple[Segmented, Matrix]:
    x, grad, out, segments = operands
    arrays = Segmented(Matrix(*x), Matrix(*grad), Matrix(*out), n_columns, inverse_temperature)
    return arrays, Matrix(*segments)


@functools.cache
def consecutive_kernel(function: Passes) -> Threaded:
    consecutive = consecutive_loop(function)

    @Threaded
    @variant(function.name)
    def share_of_segments(share: int, n_shares: int, call: tuple, cuts: NDArray, like: Any) -> None:
        arrays, indptr = unpack(*call)
        consecutive(arrays, indptr, cuts[share], cuts[share + 1], like)

    return share_of_segments


@functools.cache
def indexed_kernel(function: Passes) -> Threaded:
    indexed = indexed_step(function)

    @Threaded
    @variant(function.name)
    def share_of_step(
        share: int, n_shares: int, call: tuple, step: int, n_entries: int, states: NDArray
    ) -> None:
        arrays, index = unpack(*call)
        indexed(step, arrays, index, n_entries, states, share, n_shares)

    return share_of_step
