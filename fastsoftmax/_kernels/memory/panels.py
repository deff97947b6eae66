"""Walking arrays of any shape and strides as 2-D blocks.

The axes that a function keeps are its *rows* and those it reduces are its *entries*. One axis of
each sort spans a block, and the outer ones are counted through. A *panel* is the rows of a block,
and a *chunk* its entries.
"""

from typing import NamedTuple

from numpy import intp
from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._simd.pointer import HEADER_BYTES, Pointer, lanes, pointer_at
from ..block_sizes import PANEL_STRIPS, SHORT_ROW
from .blocks import Matrix, Rows, corner, flipped, padded

# A table has a line per operand: address, kind, then a stride for each axis. Its last line has the
# axes' lengths. The axes are the block's rows, its entries, the outer rows, the outer entries.
ADDRESS, KIND, ROW_AXIS, ENTRY_AXIS, OUTER_AXES = range(5)


class Panels(NamedTuple):
    """How the operands of a table are cut into blocks."""

    along: bool  # lanes run along a row's entries, else across rows
    n_rows: int  # of the block's own axis, as is the next
    n_entries: int
    panel_rows: int
    chunk_entries: int
    n_panels: int
    n_chunks: int  # in one panel
    first_outer_entry_axis: int
    all_rows: int  # in all the panels


@inline
def runs_along(n_rows: int, n_entries: int, rows_are_closer: bool, width: int) -> bool:
    """Whether the lanes should run along a block's rows, given the vector width."""
    if n_rows < width:
        return n_entries >= n_rows
    return n_entries > SHORT_ROW and not rows_are_closer


@inline
def block_size(
    is_along: bool, n_rows: int, n_entries: int, rows_are_closer: bool, width: int, capacity: int
) -> tuple[int, int]:
    """The rows of a panel and the entries of a chunk. Padding may double the `capacity`."""
    if is_along:
        # Rows that share cache lines share a block, so that one transpose fetches them all.
        together = min(n_rows, PANEL_STRIPS) if rows_are_closer else 1
        chunk = min(n_entries, capacity // together)
        return min(n_rows, min(capacity // chunk, PANEL_STRIPS)), chunk
    panel = min(n_rows, capacity // PANEL_STRIPS)
    return panel, min(n_entries, capacity // max(panel, width))


@inline
def data_of(array: int) -> int:
    """The address of an array's data, given its `id`.

    Python finds an `id` in a tenth of the time that an address takes. And unlike the array itself,
    it does not have the kernel compiled again for each dtype, dimension and layout.
    """
    return pointer_at(intp(0), array + HEADER_BYTES)[0]


@inline
def bind(table: NDArray, arrays: tuple) -> None:
    """Fill in the addresses, given the `id` of each operand in use. Each share writes the same."""
    for operand in range(len(arrays)):
        is_used = table[operand, ADDRESS] != 0 and arrays[operand] != 0
        table[operand, ADDRESS] = data_of(arrays[operand]) if is_used else 0


@routine
def outer_offset(table: NDArray, operand: int, index: int, first_axis: int, stop_axis: int) -> int:
    offset = 0
    for axis in range(first_axis, stop_axis):
        index, position = divmod(index, table[-1, axis])
        offset += position * table[operand, axis]
    return offset


@inline
def locate(index: int, length: int, size: int) -> tuple[int, int, int]:
    """Piece `index` of an axis cut into pieces of `size`: its outer index, start and length."""
    if index * size < length:  # as is usual, and divisions would be most of a small call
        return 0, index * size, min(size, length - index * size)
    outer, piece = divmod(index, (length + size - 1) // size)
    return outer, piece * size, min(size, length - piece * size)


@routine
def block_of(table: NDArray, panels: Panels, operand: int, panel: int, chunk: int) -> Matrix:
    """One operand's block, turned so that the lanes run along its rows."""
    outer_row, row, _ = locate(panel, panels.n_rows, panels.panel_rows)
    outer_entry, entry, _ = locate(chunk, panels.n_entries, panels.chunk_entries)
    line, middle = table[operand], panels.first_outer_entry_axis
    address = line[ADDRESS] + outer_offset(table, operand, outer_row, OUTER_AXES, middle)
    address += outer_offset(table, operand, outer_entry, middle, len(line))
    block = corner(Matrix(address, line[KIND], line[ROW_AXIS], line[ENTRY_AXIS]), row, entry)
    return block if panels.along else flipped(block)


@inline
def count_rows(panels: Panels, panel: int) -> int:
    return locate(panel, panels.n_rows, panels.panel_rows)[2]


@routine
def block_shape(panels: Panels, panel: int, chunk: int) -> tuple[int, int]:
    """Turned as `block_of` turns it."""
    rows = count_rows(panels, panel)
    entries = locate(chunk, panels.n_entries, panels.chunk_entries)[2]
    return (rows, entries) if panels.along else (entries, rows)


@inline
def buffer_shape(panels: Panels, width: int) -> tuple[int, int]:
    """The height and row stride of a buffer for the largest block, given the vector width."""
    if panels.along:
        return panels.panel_rows, padded(panels.chunk_entries, width)
    return panels.chunk_entries, padded(panels.panel_rows, width)


@inline
def buffer(panels: Panels, scratch: Pointer, number: int) -> Rows:
    height, step = buffer_shape(panels, lanes(scratch))
    return scratch + number * height * step, step
