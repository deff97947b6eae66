"""Moving a block of rows between the caller's array, of any dtype and layout, and scratch."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._simd.convert import KINDS, SIZE_BITS, kind_of, read_scalar, read_vector, write
from ..._simd.pointer import (
    Pointer,
    data_address,
    lanes,
    pointer,
    pointer_at,
    prefetch,
    register_lanes,
    stack,
    to_address,
)
from ..._simd.product import Rows
from ..._simd.target import CACHE_LINE, ROW_ALIGNMENT
from ..._simd.tile import load_square, store_rows, transposed
from ..._simd.vector import load, splat, store, store_first

BAND = 256  # numbers of each row that are converted at a time, on their way to being transposed
BANDS = 16 * BAND  # a register has at most 16 lanes


class Matrix(NamedTuple):
    """Where a 2-D array's elements are. Whoever makes one keeps the array alive."""

    address: int  # 0 for an absent operand
    kind: int
    row_stride: int  # in bytes, as is the next
    column_stride: int


ABSENT = Matrix(0, KINDS[np.dtype(np.float64)], 0, 0)


def matrix(array: NDArray | None) -> Matrix:
    """Describe a 2-D array, or a 1-D one as a single row."""
    if array is None:
        return ABSENT
    row_stride = array.strides[0] if array.ndim == 2 else 0
    return Matrix(data_address(array), KINDS[array.dtype], row_stride, array.strides[-1])


def aligned_empty(size: int) -> NDArray:
    """That many bytes, starting on a cache line."""
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return memory[-data_address(memory) % CACHE_LINE :][:size]


def carve(shapes: list[tuple[int, ...]], dtype: np.dtype, allocate: Callable) -> list[NDArray]:
    """Arrays that each start on a cache line, in one piece of `allocate(n_bytes)`."""
    sizes = [padded(math.prod(shape) * dtype.itemsize, CACHE_LINE) for shape in shapes]
    memory = allocate(sum(sizes) + CACHE_LINE)
    starts = itertools.accumulate(sizes, initial=-data_address(memory) % CACHE_LINE)
    return [np.ndarray(shape, dtype, memory, next(starts)) for shape in shapes]


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> NDArray:
    """Zeros whose rows are padded to whole vectors, and start on a cache line."""
    itemsize = np.dtype(dtype).itemsize
    shape = *shape[:-1], padded(shape[-1], ROW_ALIGNMENT // itemsize)
    memory = aligned_empty(math.prod(shape) * itemsize)
    memory.fill(0)
    return np.ndarray(shape, dtype, memory)


@inline
def padded(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@inline
def odd_lines(count: int, itemsize: int) -> int:
    """A row stride of an odd number of cache lines, so that a column does not crowd a few sets."""
    line = CACHE_LINE // itemsize
    return ((count + line - 1) // line | 1) * line


@inline
def corner(source: Matrix, row: int, column: int) -> Matrix:
    """`source[row:, column:]`. An absent matrix has no strides, so it stays absent."""
    address, kind, row_stride, column_stride = source
    return Matrix(
        address + row * row_stride + column * column_stride, kind, row_stride, column_stride
    )


@inline
def entry(source: Matrix, row: int, column: int, default: float) -> float:
    """`source[row, column]` in float64, or the `default` if it is absent."""
    if source.address == 0:
        return default
    return read_scalar(np.float64(0), source.kind, corner(source, row, column).address)


@inline
def flipped(source: Matrix) -> Matrix:
    """`source.T`."""
    return Matrix(source.address, source.kind, source.column_stride, source.row_stride)


@inline
def is_direct(source: Matrix, like: Any) -> bool:
    """Whether vectors of the dtype of `like` can be loaded straight from the rows."""
    size = source.kind & SIZE_BITS
    contiguous = source.column_stride == size and source.row_stride & (size - 1) == 0
    return source.kind == kind_of(like) and contiguous


@inline
def direct_rows(source: Matrix, like: Any) -> Rows:
    return pointer_at(like, source.address), source.row_stride // (kind_of(like) & SIZE_BITS)


@inline
def as_matrix(rows: Rows) -> Matrix:
    size = kind_of(rows[0]) & SIZE_BITS
    return Matrix(to_address(rows[0]), kind_of(rows[0]), rows[1] * size, size)


@inline
def rows_of(array: NDArray) -> Rows:
    """Of a contiguous 2-D array."""
    return pointer(array), array.shape[1]


@inline
def rows_from(rows: Rows, first: int) -> Rows:
    return rows[0] + first * rows[1], rows[1]


@inline
def from_corner(rows: Rows, row: int, column: int) -> Rows:
    return rows[0] + (row * rows[1] + column), rows[1]


@routine
def transpose(source: Rows, n_rows: int, n_columns: int, target: Rows) -> None:
    """`target[j, i] = source[i, j]`, a square tile at a time."""
    start, step = source
    width = register_lanes(start)
    for i in range(0, n_rows, width):
        for j in range(0, n_columns, width):
            origin, first = start + (i * step + j), target[0] + (j * target[1] + i)
            height, length = min(width, n_rows - i), min(width, n_columns - j)
            if height == length == width:  # as constants, they need no masks or branches
                square = transposed(load_square(origin, step, width, width))
                store_rows(first, target[1], width, width, square)
            else:
                square = transposed(load_square(origin, step, height, length))
                store_rows(first, target[1], length, height, square)


@inline
def prefetch_rows(source: Matrix, first: int, stop: int) -> None:
    """Start loading all that lies between those rows' starts, if the rows are close together."""
    if source.row_stride <= 8 * CACHE_LINE:
        for offset in range(first * source.row_stride, stop * source.row_stride, CACHE_LINE):
            prefetch(source.address + offset)


@routine
def convert_rows(source: Matrix, n_rows: int, n_columns: int, buffer: Rows) -> None:
    address, kind, row_stride, column_stride = source
    start, step = buffer
    width, contiguous = lanes(start), column_stride == kind & SIZE_BITS
    in_vectors = n_columns - n_columns % width if contiguous else 0
    for i in range(n_rows):
        row, target = address + i * row_stride, start + i * step
        for j in range(0, in_vectors, width):
            store(target + j, read_vector(start, kind, row + j * column_stride))
        for j in range(in_vectors, n_columns if column_stride else min(n_columns, 1)):
            target[j] = read_scalar(start, kind, row + j * column_stride)
        if column_stride == 0:
            value = splat(start, target[0])
            for j in range(0, n_columns, width):
                store_first(target + j, n_columns - j, value)


@routine
def read_block(source: Matrix, n_rows: int, n_columns: int, buffer: Rows) -> None:
    """Copy and convert into `buffer`."""
    size, like, columns = source.kind & SIZE_BITS, buffer[0], flipped(source)
    if source.column_stride == size or source.row_stride != size:
        convert_rows(source, n_rows, n_columns, buffer)
    elif is_direct(columns, like):
        transpose(direct_rows(columns, like), n_columns, n_rows, buffer)
    else:  # converting and transposing are each vectorised, so they are done one after the other
        band = stack(like, BANDS), BAND
        for j in range(0, n_columns, register_lanes(like)):
            for i in range(0, n_rows, BAND):
                height, length = min(register_lanes(like), n_columns - j), min(BAND, n_rows - i)
                convert_rows(corner(columns, j, i), height, length, band)
                transpose(band, height, length, from_corner(buffer, i, j))


@routine
def write_block(target: Matrix, n_rows: int, n_columns: int, buffer: Rows) -> None:
    """The reverse of `read_block`, for floating-point targets."""
    address, kind, row_stride, column_stride = target
    start, step = buffer
    width, contiguous = lanes(start), column_stride == kind & SIZE_BITS
    if not contiguous and is_direct(flipped(target), start):
        transpose(buffer, n_rows, n_columns, direct_rows(flipped(target), start))
        return
    in_vectors = n_columns - n_columns % width if contiguous else 0
    for i in range(n_rows):
        row, source = address + i * row_stride, start + i * step
        for j in range(0, in_vectors, width):
            write(kind, row + j * column_stride, load(source + j))
        for j in range(in_vectors, n_columns):
            write(kind, row + j * column_stride, source[j])


@inline
def fetch(source: Matrix, n_rows: int, n_columns: int, buffer: Rows) -> Rows:
    """The block where it lies if it is direct, else `buffer`, with a copy unless it is absent."""
    if is_direct(source, buffer[0]):
        return direct_rows(source, buffer[0])
    if source.address:
        read_block(source, n_rows, n_columns, buffer)
    return buffer


@inline
def aligned(like: Any, memory: NDArray) -> Pointer:
    """The first cache line of `memory`, which was made a line too long for the purpose."""
    return pointer_at(like, padded(to_address(pointer(memory)), CACHE_LINE))
