"""Where each buffer lies in a call's scratch. Plans and compiled callers both lay it out here."""

from numpy import float32, float64

from ..._runtime.jit import inline, routine
from ..._simd.convert import KINDS
from ..._simd.pointer import Pointer
from ..._simd.product import TILE_BYTES, TILE_COLUMNS, TILE_ROWS
from ..._simd.target import CACHE_LINE, REGISTER_BYTES, ROW_ALIGNMENT, VECTOR_BYTES
from ..block_sizes import (
    CACHED_COEF_BYTES,
    CLASS_TILE,
    DOT_DEPTH,
    LANE_SUM_STEPS_32,
    LANE_SUM_STEPS_64,
    LARGEST_SAMPLE_BLOCK,
    PACKED_BYTES,
    SAMPLE_BLOCK,
    SAMPLE_BLOCK_BYTES,
    SHARES_APART,
    SHORT_ROW,
    TRANSPOSE_STEPS,
)
from ..memory.blocks import odd_lines, padded
from . import call as at

KIND_32, KIND_64 = KINDS[float32().dtype], KINDS[float64().dtype]
N_SIGNS = 2


@inline
def pays_to_pack(n_left: int, n_right: int, length: int, itemsize: int) -> bool:
    """Whether `left @ right.T` takes fewer multiply-adds' time packed than as dot products."""
    width = REGISTER_BYTES // itemsize
    # A step of dot products loads more, and takes an eighth longer.
    lane_sum = LANE_SUM_STEPS_32 if itemsize == 4 else LANE_SUM_STEPS_64
    as_dots = n_left * n_right * (-(-length // width) * 9 / 8 + lane_sum)
    return (n_left + TRANSPOSE_STEPS) * -(-n_right // width) * length < as_dots


@routine
def choose_blocks(call: Pointer, n_samples: int, itemsize: int) -> int:
    """Choose how to multiply, for the nest and direction in `call`. Returns the rows of a block."""
    n_features, n_classes, span = call[at.N_FEATURES], call[at.N_CLASSES], TILE_BYTES // itemsize
    is_dense, n_rows = not call[at.IS_SPARSE], min(n_samples, LARGEST_SAMPLE_BLOCK)
    n_left, n_right = (n_rows, n_classes) if call[at.ALONG] else (n_classes, n_rows)
    call[at.PACKS_FORWARD] = is_dense and pays_to_pack(n_left, n_right, n_features, itemsize)
    is_cached = n_classes * n_features * itemsize <= CACHED_COEF_BYTES
    call[at.PACKS_BACKWARD] = is_dense and (
        call[at.ALONG] or (n_classes > SHORT_ROW and not is_cached)
    )

    # A block stays in cache from its logits to its gradient, and has to pay for a pass over `coef`.
    block = SAMPLE_BLOCK_BYTES // ((n_features * is_dense + n_classes) * itemsize)
    if is_dense and not is_cached:
        block = max(block, 4 * n_classes)
    block = padded(max(block, 1), max(SAMPLE_BLOCK, span * call[at.PACKS_FORWARD]))
    call[at.BLOCK_ROWS] = min(block, LARGEST_SAMPLE_BLOCK)

    n_shares = call[at.N_SHARES_PLANNED] if call[at.NEST] == at.OWNS_CLASSES else 1
    n_tiles = padded(-(-n_classes // CLASS_TILE), n_shares)
    unit = CACHE_LINE // itemsize if call[at.PACKS_FORWARD] else TILE_COLUMNS
    call[at.CLASS_TILE] = padded(-(-n_classes // n_tiles), unit)
    return call[at.BLOCK_ROWS]


@inline
def class_step(n_classes: int) -> int:
    """The length of a row of classes in float64, padded to whole registers."""
    return padded(n_classes, REGISTER_BYTES // 8)


@inline
def buffer_shape(call: Pointer, line: int, n_rows: int, itemsize: int) -> tuple[int, int, int]:
    """The rows, their length and the item size of a buffer, for so many samples at a time."""
    n_features, n_classes, tile = call[at.N_FEATURES], call[at.N_CLASSES], call[at.CLASS_TILE]
    features, samples = padded(n_features, ROW_ALIGNMENT // itemsize), odd_lines(n_rows, itemsize)
    if line == at.CLASS_SUMS:
        return 1, n_classes, 8
    if line == at.EARLIER_SUMS:
        return n_classes, n_features, 8
    if line in (at.STAGED_X, at.PARTIAL_GRAD_X):
        return n_rows, features, itemsize
    if line == at.SUMS and call[at.IS_SPARSE]:
        return n_features, class_step(n_classes), 8
    if line in (at.SUMS, at.PACKED_COEF, at.PACKED_SECOND_COEF):
        return (n_features, n_classes, 8) if call[at.IS_SPARSE] else (n_classes, features, itemsize)
    if line in (at.LOGITS, at.SECOND_LOGITS):
        if call[at.ALONG]:
            return n_rows, odd_lines(n_classes, itemsize), itemsize
        return n_classes, samples, itemsize
    if line == at.STRIPS:
        return 2, n_classes * (1 if call[at.ALONG] else VECTOR_BYTES // itemsize), itemsize
    if line == at.TRANSPOSED:
        if call[at.IS_SPARSE]:
            return min(n_rows, call[at.BLOCK_ROWS]), class_step(n_classes), 8
        return (tile, samples, itemsize) if call[at.ALONG] else (n_rows, tile, itemsize)
    if line == at.SKIPPED:
        return 4 * N_SIGNS, max(features, n_rows), itemsize
    if line == at.SKIPPED_TILES:
        return N_SIGNS + 1, n_classes, itemsize
    # The panels: of the largest packed block, or the rows of one tile of dot products.
    span, length = TILE_BYTES // itemsize, TILE_COLUMNS * min(n_features, DOT_DEPTH)
    packs_backward = call[at.PACKS_BACKWARD] and call[at.WANTS_RESIDUALS]
    if call[at.PACKS_FORWARD] or packs_backward or (call[at.ALONG] and n_rows > TILE_ROWS):
        block = padded(max(n_rows, tile), span) * padded(n_features, span)
        length = max(length, min(block, PACKED_BYTES // itemsize))
    return 1, length, itemsize


@routine
def lay_out(call: Pointer, n_rows: int, itemsize: int) -> int:
    """Place the buffers whose lines start with 1, and return the bytes that they need."""
    nest, n_shares, size = call[at.NEST], call[at.N_SHARES_PLANNED], 0
    for line in range(at.CLASS_SUMS, at.N_ROWS, at.LINE):
        if line == at.SUMS:  # what comes before it starts as zeros, and so do a CSR matrix's sums
            call[at.ZEROED_BYTES] = size
        if not call[line]:
            continue
        copies = n_shares if nest == at.OWNS_ROWS else 1
        if line in (at.PACKED_COEF, at.PACKED_SECOND_COEF):
            copies = 1
        elif line in (at.PANELS, at.TRANSPOSED, at.SKIPPED):
            copies = n_shares
        elif line == at.STRIPS:
            copies = n_shares if nest == at.OWNS_ROWS else min(n_shares, n_rows)
        elif line == at.PARTIAL_GRAD_X and nest == at.OWNS_CLASSES:
            copies = n_shares
        height, length, width = buffer_shape(call, line, n_rows, itemsize)
        each = padded(height * length * width, CACHE_LINE) + SHARES_APART * (n_shares > 1)
        call[line], call[line + 1] = size + 1, KIND_32 if width == 4 else KIND_64
        call[line + 2], call[line + 3], call[line + 4] = length * width, width, each * (copies > 1)
        size += copies * each
        if line == at.SUMS and call[at.IS_SPARSE]:
            call[at.ZEROED_BYTES] = size
    return size + CACHE_LINE
