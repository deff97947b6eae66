"""Whether writing one matrix could spoil another, for compiled callers, which cannot ask NumPy."""

from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._simd.convert import SIZE_BITS, kind_of
from ..._simd.pointer import pointer, to_address
from .blocks import Matrix, write_block

NEVER = 1 << 62  # a period that no stride is a multiple of


@inline
def extent(source: Matrix, shape: tuple[int, int], period: int) -> tuple[int, int]:
    """The lowest address and the bytes spanned, leaving out strides that are whole `period`s."""
    down = (shape[0] - 1) * source.row_stride if source.row_stride % period else 0
    across = (shape[1] - 1) * source.column_stride if source.column_stride % period else 0
    lowest = source.address + min(down, 0) + min(across, 0)
    return lowest, abs(down) + abs(across) + (source.kind & SIZE_BITS)


@routine
def interleave(a: Matrix, a_shape: tuple[int, int], b: Matrix, b_shape: tuple[int, int]) -> bool:
    """Whether they take turns without meeting, as slices of one array may."""
    for period in (abs(a.row_stride), abs(a.column_stride)):
        if period:
            (a_low, a_size) = extent(a, a_shape, period)
            (b_low, b_size) = extent(b, b_shape, period)
            if a_size <= (b_low - a_low) % period <= period - b_size:
                return True
    return False


@inline
def may_overlap(a: Matrix, a_shape: tuple[int, int], b: Matrix, b_shape: tuple[int, int]) -> bool:
    """False if either is absent or empty, or if they lie apart or interleave."""
    if a.address == 0 or b.address == 0 or min(a_shape[0], a_shape[1], b_shape[0], b_shape[1]) == 0:
        return False
    (a_low, a_size), (b_low, b_size) = extent(a, a_shape, NEVER), extent(b, b_shape, NEVER)
    if a_low + a_size <= b_low or b_low + b_size <= a_low:
        return False
    return not interleave(a, a_shape, b, b_shape)


@inline
def overlaps(
    out: Matrix, out_shape: tuple[int, int], source: Matrix, shape: tuple[int, int]
) -> bool:
    """Overwriting an input entry for entry does no harm."""
    return not (source == out and shape == out_shape) and may_overlap(source, shape, out, out_shape)


@inline
def draft_of(memory: NDArray, out: Matrix) -> Matrix:
    """A contiguous array as a stand-in for `out`, and so without a stride where that has none."""
    row_stride, column_stride = memory.strides
    return Matrix(
        to_address(pointer(memory)),
        kind_of(memory),
        row_stride if out.row_stride else 0,
        column_stride if out.column_stride else 0,
    )


@routine
def deliver(memory: NDArray, out: Matrix) -> None:
    """Copy a draft. Like `keep_alive`, this also keeps it from being freed until now."""
    n_rows, n_columns = memory.shape
    write_block(out, n_rows, n_columns, (pointer(memory), n_columns))


@routine
def keep_alive(array: NDArray) -> None:
    """Numba frees an array after its last mention, even if its address is still in use."""
