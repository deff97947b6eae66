"""The statistics of rows from those of their parts, whether threads or Dask's tasks found them."""

from math import inf

from numpy.typing import NDArray

from ..._runtime.jit import inline, kernel
from ..._simd.pointer import lanes, pointer
from ..._simd.strip import Strip, across
from ..._simd.summation import add, empty_sum, value
from ..._simd.vector import maximum, splat
from ..formulas.softmax import rebased


@inline
def lines_from(statistics: NDArray, row: int) -> Strip:
    """Top, peak and rest of each part in turn, for a vector's worth of rows."""
    count, _, n_rows = statistics.shape
    return across(pointer(statistics) + row, n_rows, 3 * count, n_rows - row, 0.0)


@kernel
def merge_parts(statistics: NDArray, inverse_temperature: float) -> None:
    """`statistics` is contiguous, of shape (1 + parts, 3, rows). Fill in the first of them."""
    for row in range(0, statistics.shape[2], lanes(statistics)):
        lines = lines_from(statistics, row)
        top, peaks, rests = splat(lines, -inf), empty_sum(lines), empty_sum(lines)
        for j in range(3, len(lines), 3):
            top = maximum(top, lines[j])
        for j in range(3, len(lines), 3):
            peak, rest = rebased((lines[j], lines[j + 1], lines[j + 2]), top, inverse_temperature)
            peaks, rests = add(peaks, j // 3, peak), add(rests, j // 3, rest)
        lines[0], lines[1], lines[2] = top, value(peaks), value(rests)
