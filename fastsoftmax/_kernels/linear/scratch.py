"""How the fused loop cuts its rows into blocks, and where each of its buffers lies."""

from math import isnan
from typing import Any, NamedTuple

from numpy import float64, intp
from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._simd.convert import SIZE_BITS, kind_of
from ..._simd.pointer import Pointer, lanes, pointer, pointer_at, stack, to_address
from ..._simd.product import TILE_BYTES, Rows
from ..._simd.target import CACHE_LINE, REGISTER_BYTES
from ..block_sizes import (
    ALIGNED_ROWS,
    CACHED_COEF_BYTES,
    CLASS_TILE,
    FLUSH_SAMPLES,
    LANE_SUM_STEPS_32,
    LANE_SUM_STEPS_64,
    LARGEST_SAMPLE_BLOCK,
    PACKED_BYTES,
    PREDICTED_ROWS,
    SAMPLE_BLOCK,
    SAMPLE_BLOCK_BYTES,
    SHARES_APART,
    SHORT_ROW,
    TRANSPOSE_STEPS,
)
from ..linalg.products import CURSOR
from ..memory.blocks import Matrix, direct_rows, flipped, is_direct, odd_lines, padded
from .call import Operands, Request, Shape, Task


class Scratch(NamedTuple):
    """A *table* is in the shape of `coef` for dense rows, and of its transpose for CSR rows."""

    along: bool  # If so a sample's logits are contiguous, and if not a class's are.
    packs: bool  # If not, the logits of dense rows are dot products.
    packs_backward: bool  # whether the gradients' products pack `X` and `coef`
    block_rows: int
    table_shape: tuple[int, int]
    # All the shares read these two tables. They are the caller's own if those need no conversion.
    coef: Rows
    second_coef: Rows
    # Each share has the rest to itself.
    staged: Rows  # a converted block of dense rows
    by_sample: Rows  # a block's logits with the classes contiguous, for CSR rows
    logits: Rows
    second_logits: Rows
    spare: Rows
    panels: Pointer
    cursor: int  # the address of what the tiles prefetch by
    grad_X: Rows
    sums: Rows  # the table of the gradient
    earlier_sums: Rows  # the same in float64, for more rows than `FLUSH_SAMPLES`
    class_sums: Pointer  # in float64
    shared_bytes: int
    own_bytes: int


@inline
def pays_to_pack(n_left: int, n_right: int, length: int, itemsize: int) -> bool:
    """Whether `left @ right.T` takes fewer multiply-adds' time packed than as dot products."""
    width = REGISTER_BYTES // itemsize
    # A step of dot products loads more, and takes an eighth longer.
    lane_sum = LANE_SUM_STEPS_32 if itemsize == 4 else LANE_SUM_STEPS_64
    as_dots = n_left * n_right * (-(-length // width) * 9 / 8 + lane_sum)
    return (n_left + TRANSPOSE_STEPS) * -(-n_right // width) * length < as_dots


@inline
def class_step(n_classes: int) -> int:
    """The length of a row of classes in float64, padded to whole registers."""
    return padded(n_classes, REGISTER_BYTES // 8)


@inline
def choose_blocks(
    shape: Shape, task: int, is_dense: bool, itemsize: int
) -> tuple[bool, bool, bool, int]:
    """The first four fields of `Scratch`."""
    n_rows, n_features, n_classes = shape
    n_rows = PREDICTED_ROWS if task >= Task.SCORES else min(n_rows, LARGEST_SAMPLE_BLOCK)
    # Lanes along a row spare CSR rows and predictions a transpose, and few rows would waste most.
    is_along = n_classes > CLASS_TILE and (not is_dense or n_rows < SAMPLE_BLOCK)
    n_left, n_right = (n_rows, n_classes) if is_along else (n_classes, n_rows)
    packs = is_dense and pays_to_pack(n_left, n_right, n_features, itemsize)
    is_large = is_dense and n_classes * n_features * itemsize > CACHED_COEF_BYTES
    # A block stays in cache from its logits to its gradient, and has to pay for a pass over `coef`.
    block = SAMPLE_BLOCK_BYTES // ((n_features * is_dense + n_classes) * itemsize)
    if is_large:
        block = max(block, 4 * n_classes)
    block = padded(max(block, 1), max(SAMPLE_BLOCK, TILE_BYTES // itemsize * packs))
    return is_along, packs, is_large and n_classes > SHORT_ROW, min(block, LARGEST_SAMPLE_BLOCK)


@inline
def _take(like: Any, place: Pointer, n_rows: int, length: int, is_needed: bool) -> Rows:
    """The next buffer, which starts at the address in `place` and moves that on."""
    start = place[0]
    if is_needed:
        place[0] = start + padded(n_rows * length * (kind_of(like) & SIZE_BITS), CACHE_LINE)
    return pointer_at(like, start), length


@inline
def as_table(coef: Matrix, is_dense: bool) -> Matrix:
    return coef if is_dense else flipped(coef)


@inline
def _table(like: Any, place: Pointer, table: Matrix, size: tuple[int, int], aligns: bool) -> Rows:
    if is_direct(table, like) and not aligns:
        return direct_rows(table, like)
    return _take(like, place, size[0], size[1], table.address != 0)


@routine
def lay_out(
    arrays: Operands,
    shape: Shape,
    request: Request,
    like: Any,
    shared: int,
    own: int,
    is_alone: bool,
) -> Scratch:
    """From the addresses of the `shared` memory and this share's `own`. Use 0 to find the sizes."""
    (n_rows, n_features, n_classes), itemsize = shape, kind_of(like) & SIZE_BITS
    is_dense, is_long = arrays.indptr.address == 0, n_rows >= ALIGNED_ROWS
    is_along, packs, packs_backward, block_rows = choose_blocks(
        shape, request.task, is_dense, itemsize
    )
    rows, features = min(block_rows, n_rows), padded(n_features, lanes(like))
    place = stack(intp(0), 1)

    place[0] = padded(shared, CACHE_LINE)
    table_shape = (n_classes, n_features) if is_dense else (n_features, n_classes)
    size, aligns = (n_classes, features) if is_dense else table_shape, is_dense and is_long
    coef = _table(like, place, as_table(arrays.coef, is_dense), size, aligns)
    second_coef = _table(like, place, as_table(arrays.second_coef, is_dense), size, aligns)
    shared_bytes = place[0] - shared + CACHE_LINE

    place[0] = padded(own, CACHE_LINE)
    has_unused = arrays.weights.address != 0 or not isnan(request.options.ignore_index)
    may_stage = is_dense and (has_unused or needs_staging(arrays, request, like))
    staged = _take(like, place, rows, features, may_stage)
    by_sample = _take(like, place, rows, class_step(n_classes), not (is_dense or is_along))
    height, width = (rows, n_classes) if is_along else (n_classes, rows)
    logits = _take(like, place, height, odd_lines(width, itemsize), True)
    second_logits = _take(like, place, height, logits[1], arrays.second_coef.address != 0)
    spare = _take(like, place, 2, n_classes * (1 if is_along else lanes(like)), True)
    span = TILE_BYTES // itemsize
    n_packed = padded(max(rows, n_classes), span) * padded(n_features, span)
    panels = _take(
        like, place, 1, min(n_packed, PACKED_BYTES // itemsize), packs or packs_backward
    )[0]
    grad_X = _take(like, place, rows, features, arrays.grad_X.address != 0)
    wants_coef, flushes = arrays.grad_coef.address != 0, is_dense and n_rows > FLUSH_SAMPLES
    if is_dense and is_alone and n_rows > 0 and not is_long:
        sums = direct_rows(arrays.grad_coef, like)
    else:
        step = features if is_dense else class_step(n_classes)
        sums = _take(like, place, table_shape[0], step, wants_coef)
    earlier_sums = _take(float64(0), place, n_classes, n_features, wants_coef and flushes)
    class_sums = _take(float64(0), place, 1, n_classes, True)[0]
    return Scratch(
        is_along,
        packs,
        packs_backward,
        block_rows,
        table_shape,
        coef,
        second_coef,
        staged,
        by_sample,
        logits,
        second_logits,
        spare,
        panels,
        to_address(_take(intp(0), place, 1, CURSOR, True)[0]),
        grad_X,
        sums,
        earlier_sums,
        class_sums,
        shared_bytes,
        place[0] - own + SHARES_APART,
    )


@inline
def needs_staging(arrays: Operands, request: Request, like: Any) -> bool:
    """Whether dense rows cannot be used where they lie."""
    return not is_direct(arrays.X, like) or arrays.centre.address != 0 or request.squares != 0


@inline
def scratch_of(
    arrays: Operands,
    shape: Shape,
    request: Request,
    like: Any,
    memory: NDArray,
    own_bytes: int,
    share: int,
    n_shares: int,
) -> Scratch:
    """`memory` has each share's own bytes, and then the shared ones."""
    start = to_address(pointer(memory))
    shared, own = start + n_shares * own_bytes, start + share * own_bytes
    return lay_out(arrays, shape, request, like, shared, own, n_shares == 1)
