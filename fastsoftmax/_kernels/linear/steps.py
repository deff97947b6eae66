"""The steps that both loops, and dense and CSR rows, have in common."""

from typing import Any

from ..._runtime.jit import inline, routine
from ..._simd.pointer import Pointer, stack
from ..._simd.product import Rows
from ..._simd.strip import along
from ..._simd.vector import first_lane, splat, sum_lanes
from ..formulas.penalty import add_penalty
from ..linalg.products import add_multiple, clear
from ..memory.blocks import Matrix, corner, direct_rows, fetch, rows_from
from ..reductions.block import Block, read_strip, strip_at, strip_starts, sum_of_rows

CHUNK = 1024  # numbers on the stack


@inline
def as_stored(block: Block) -> tuple[int, int]:
    """The number of contiguous rows that a block's logits take, and their length."""
    return (block.n_rows, block.n_classes) if block.along else (block.n_classes, block.n_rows)


@routine
def add_intercept(block: Block, logits: Rows, intercept: Matrix) -> bool:
    """`intercept` may be absent. Returns whether the logits were all finite without it."""
    (height, length), buffer = as_stored(block), stack(logits[0], CHUNK)
    poison = splat(buffer, 0.0)  # It turns NaN at a logit that is not finite.
    for first in range(0, block.n_classes, CHUNK):
        count = min(CHUNK, block.n_classes - first)
        if not intercept.address:
            clear(buffer, count)
        bias = fetch(corner(intercept, 0, first), 1, count, (buffer, 0))[0]
        for i in range(height if block.along else count):
            if block.along:
                z = along(rows_from(logits, i)[0] + first, count, 0.0)
            else:
                z = along(rows_from(logits, first + i)[0], length, 0.0)
            own = splat(buffer, 0.0)
            for j in range(len(z)):
                own = own + z[j] * 0.0
                z[j] = z[j] + (along(bias, count, 0.0)[j] if block.along else splat(z, bias[i]))
            poison = poison + own
    return first_lane(sum_lanes(poison)) == 0


@routine
def add_offset(block: Block, offset: Matrix) -> None:
    for i in strip_starts(block):
        z, terms = strip_at(block, block.logits, i, 0.0), read_strip(block, offset, 0, i, 0.0)
        for j in range(len(z)):
            z[j] = z[j] + terms[j]


@routine
def add_class_sums(
    residuals: Rows, n_rows: int, n_classes: int, is_along: bool, sums: Pointer
) -> None:
    """`sums += residuals.sum(axis=0)`, in float64."""
    if not is_along:
        for k in range(n_classes):
            sums[k] += sum_of_rows(rows_from(residuals, k)[0], n_rows)
        return
    columns = stack(residuals[0], CHUNK)
    for left in range(0, n_classes, CHUNK):
        width = min(CHUNK, n_classes - left)
        clear(columns, width)
        for i in range(n_rows):
            add_multiple(columns, 1.0, rows_from(residuals, i)[0] + left, width)
        for k in range(width):
            sums[left + k] += columns[k]


@routine
def penalise(l2: float, coef: Matrix, grad: Matrix, shape: tuple[int, int], like: Any) -> float:
    """The L2 penalty of a table. Its gradient is added to `grad`, which is direct or absent."""
    (n_rows, n_columns), buffer, total = shape, stack(like, CHUNK), 0.0
    if coef.row_stride == n_columns * coef.column_stride and (
        grad.row_stride == n_columns * grad.column_stride
    ):
        n_rows, n_columns = 1, n_rows * n_columns
    for i in range(n_rows):
        for left in range(0, n_columns, CHUNK):
            width = min(CHUNK, n_columns - left)
            weights = fetch(corner(coef, i, left), 1, width, (buffer, 0))[0]
            slopes = direct_rows(corner(grad, i, left), like)[0]
            total += add_penalty(l2, weights, width, slopes, grad.address != 0)
    return total
