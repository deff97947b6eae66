"""One draw from a short row without filters: a softmax and a scan."""

from typing import Any

from numpy import float64, uint8, uint64

from ..._runtime.jit import inline
from ..._simd.pointer import pointer_at, stack
from ..formulas import passes
from ..memory.blocks import Matrix
from ..reductions.sampling import CHUNK, UNDEFINED, uniform
from .one_row import ROW, Row, line
from .pairs import softmax as softmax_of_pair

softmax = ROW[passes.SOFTMAX]


@inline
def draw_one(
    n: int, x: Matrix, mask: Matrix, inverse_temperature: float, seed: float, like: Any
) -> int:
    """It takes the same number of the seed's stream as `row_sample` does for a row of one chunk."""
    p, absent = stack(like, CHUNK), (pointer_at(like, 0), 0)
    row = Row(line(x, like), absent, line(mask, uint8(0)), absent, (p, 1))
    if not (n == 2 and softmax_of_pair(row, inverse_temperature)):
        softmax(n, row, inverse_temperature)
    luck, total, drawn = uniform(float64(seed).view(uint64), 1), 0.0, 0
    for j in range(n):
        total += p[j]
        drawn += total <= luck
    if not total > 0:
        return UNDEFINED
    while drawn == n or p[drawn] == 0:  # Rounding has left the total below `luck`.
        drawn -= 1
    return drawn
