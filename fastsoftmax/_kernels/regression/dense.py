"""The fused kernels for dense `X`: each block of samples is read from memory once."""

from typing import Any, NamedTuple

from numpy import finfo, float32, float64
from numpy.typing import NDArray

from ..._runtime.jit import inline, kernel, routine
from ..._runtime.threads import Threaded, share_of
from ..._simd.convert import SIZE_BITS
from ..._simd.pointer import Pointer, pointer, pointer_at, register_lanes, to_address
from ..._simd.strip import along
from ..._simd.target import CACHE_LINE, REGISTER_BYTES, ROW_ALIGNMENT
from ..._simd.vector import by_precision
from ..block_sizes import (
    CACHED_COEF_BYTES,
    FLUSH_SAMPLES,
    LANE_SUM_COST,
    LARGEST_SAMPLE_BLOCK,
    NARROW_ROW_BYTES,
    SAMPLE_BLOCK,
    SMALL_BLOCK_BYTES,
    TILE_COLUMNS,
    TILE_ROWS,
)
from ..formulas.outcomes import Outcomes
from ..formulas.penalty import add_penalty
from ..linalg.products import add_multiple, add_product, clear, dot_rows
from ..memory.blocks import (
    Matrix,
    Rows,
    corner,
    direct_rows,
    fetch,
    odd_lines,
    padded,
    rows_from,
    transpose,
    write_block,
)
from .samples import Sizes, Task, has_direction, predictions, residuals

# Squares are kept finite, so that they vanish in a row of zero weight.
LARGEST_32, LARGEST_64 = finfo(float32).max, finfo(float64).max


class Linear(NamedTuple):
    """The model `z = coef @ (x - centre) + intercept + offsets`, in the computation's dtype."""

    coef: Matrix  # direct; for a Hessian product, the direction's rows follow
    intercept: int  # an address, as is the next
    centre: int  # 0 for none
    offsets: Matrix  # of any dtype, or absent


class Layout(NamedTuple):
    """Where the parts of a share's workspace start, in bytes, and the strides of their rows."""

    logits: int
    columns: int  # a block of narrow rows, transposed; 0 if they are not
    staged: int  # a block of X, if it has to be converted
    partial: int  # the latest samples' sums
    flushed: int  # the earlier samples' sums, in float64
    totals: int  # per class, then the loss, in float64
    size: int
    logit_step: int
    feature_step: int
    n_sums: int  # rows of sums


@inline
def plan(
    task: int, n_samples: int, n_features: int, n_classes: int, itemsize: int
) -> tuple[Sizes, Layout]:
    """Choose the block size, and lay out a share's workspace."""
    line, row_bytes = CACHE_LINE // itemsize, max(n_features, 1) * itemsize
    block = max(
        SAMPLE_BLOCK,
        SMALL_BLOCK_BYTES // (row_bytes + n_classes * itemsize) // SAMPLE_BLOCK * SAMPLE_BLOCK,
    )
    if n_classes * row_bytes > CACHED_COEF_BYTES:
        block = max(block, padded(2 * n_classes, SAMPLE_BLOCK))
    span = TILE_COLUMNS * REGISTER_BYTES // itemsize
    narrow = min(NARROW_ROW_BYTES // itemsize, n_classes * span // LANE_SUM_COST)
    # Not for predictions, whose bits must not depend on how many rows there are.
    is_narrow = task < Task.SCORES and n_samples >= span and n_features <= narrow
    block = LARGEST_SAMPLE_BLOCK if is_narrow else block  # whole tiles of samples
    block = min(block, LARGEST_SAMPLE_BLOCK, padded(max(n_samples, 1), line))
    logit_step = odd_lines(block, itemsize)
    feature_step = padded(n_features, ROW_ALIGNMENT // itemsize)
    n_sums = 0 if task >= Task.SCORES else 2 * n_classes if task == Task.CURVATURE else n_classes
    columns = 3 * n_classes * logit_step * itemsize
    staged = columns + is_narrow * n_features * logit_step * itemsize
    partial = staged + min(block, n_samples) * feature_step * itemsize
    flushed = partial + n_sums * feature_step * itemsize
    totals = flushed + (n_sums * feature_step * 8 if n_samples > FLUSH_SAMPLES else 0)
    size = totals + padded(8 * (n_classes + 1), CACHE_LINE)
    parts = 0, is_narrow * columns, staged, partial, flushed, totals, size
    layout = Layout(*parts, logit_step, feature_step, n_sums)
    return Sizes(n_samples, n_features, n_classes, block), layout


@inline
def part(like: Any, workspace: int, layout: Layout, share: int, offset: int) -> Pointer:
    return pointer_at(like, workspace + share * layout.size + offset)


@routine
def load_block(
    X: Matrix, start: int, count: int, n_features: int, centre: int, staged: Rows
) -> Rows:
    block = fetch(corner(X, start, 0), count, n_features, staged)
    if centre == 0:
        return block
    middle = along(pointer_at(staged[0], centre), n_features, 0.0)
    for i in range(count):
        row = along(rows_from(block, i)[0], n_features, 0.0)
        centred = along(rows_from(staged, i)[0], n_features, 0.0)
        for j in range(len(row)):
            centred[j] = row[j] - middle[j]
    return staged


@inline
def block_logits(
    logits: Rows, coef: Rows, x: Rows, shape: tuple, layout: Layout, upcoming: int, pace: int
) -> int:
    """`logits = coef @ x.T`, for the `shape` (classes, samples, features). It prefetches."""
    n_logits, count, n_features = shape
    if not (layout.columns and n_logits):
        return dot_rows(logits, coef, x, n_logits, count, n_features, upcoming, pace)
    columns = pointer_at(x[0], to_address(logits[0]) + layout.columns), layout.logit_step
    transpose(x, count, n_features, columns)
    clear(logits[0], n_logits * layout.logit_step)
    return add_product(logits, coef, 1, columns, n_logits, count, n_features, upcoming, pace)


@inline
def prefetch_pace(X: Matrix, n_logits: int, n_products: int, width: int) -> int:
    """Bytes of the next block to ask for at each step of a tile, to have it all by the last."""
    size = X.kind & SIZE_BITS
    passes = n_products * ((n_logits + TILE_ROWS - 1) // TILE_ROWS)
    return (
        min(TILE_COLUMNS * width * size // passes, 2 * CACHE_LINE) if X.column_stride == size else 0
    )


@inline
def flush(partial: Pointer, flushed: Pointer, length: int) -> None:
    for j in range(length):
        flushed[j] += partial[j]
        partial[j] = 0.0


@Threaded
def accumulate(
    share: int,
    n_shares: int,
    task: int,
    sizes: Sizes,
    X: Matrix,
    outcomes: Outcomes,
    model: Linear,
    grad_X: Matrix,
    layout: Layout,
    workspace: int,
    like: float,
) -> None:
    """Sum `residuals.T @ X` over a share of the samples, and for CURVATURE `residuals.T @ X**2`."""
    n_samples, n_features, n_classes, block = sizes
    logits = part(like, workspace, layout, share, layout.logits), layout.logit_step
    staged = part(like, workspace, layout, share, layout.staged), layout.feature_step
    partial = part(like, workspace, layout, share, layout.partial), layout.feature_step
    flushed = part(float64(0), workspace, layout, share, layout.flushed)
    totals = part(float64(0), workspace, layout, share, layout.totals)
    clear(partial[0], layout.n_sums * layout.feature_step)
    clear(flushed, (layout.size - layout.flushed) // 8)

    coef, intercept = direct_rows(model.coef, like), pointer_at(like, model.intercept)
    n_logits = 2 * n_classes if has_direction(task) else 0 if task == Task.BACKWARD else n_classes
    n_sums = min(n_classes, layout.n_sums)
    pace = prefetch_pace(X, max(n_logits, n_classes), 2, register_lanes(like))
    first, stop = share_of(n_samples, share, n_shares)
    for start in range(first, stop, block):
        count = min(block, stop - start)
        x = load_block(X, start, count, n_features, model.centre, staged)
        upcoming = corner(X, start + count, 0).address

        shape = n_logits, count, n_features
        upcoming = block_logits(logits, coef, x, shape, layout, upcoming, pace)
        residuals(task, sizes, outcomes, model.offsets, start, count, logits, intercept, totals)
        add_product(partial, logits, 1, x, n_sums, n_features, count, upcoming, pace)

        if task == Task.CURVATURE:
            largest: Any = by_precision(like, LARGEST_32, LARGEST_64)
            for i in range(count):
                for j in range(n_features):
                    staged[0][i * staged[1] + j] = min(x[0][i * x[1] + j] ** 2, largest)
            squares = rows_from(partial, n_classes)
            add_product(squares, logits, 1, staged, n_classes, n_features, count, upcoming, 0)
        if grad_X.address:
            clear(staged[0], count * staged[1])
            add_product(
                staged, (logits[0], 1), logits[1], coef, count, n_features, n_classes, upcoming, 0
            )
            write_block(corner(grad_X, start, 0), count, n_features, staged)
        if n_samples > FLUSH_SAMPLES and (start - first + block) % FLUSH_SAMPLES < block:
            flush(partial[0], flushed, layout.n_sums * layout.feature_step)


@kernel
def collect(
    n_shares: int,
    sizes: Sizes,
    coef: Matrix,
    l2: float,
    layout: Layout,
    workspace: int,
    sums: NDArray,
    totals: NDArray,
) -> float:
    """Add up the shares in order, and add the penalty `l2 / 2 * |coef|^2`. Returns the loss."""
    n_features, n_classes = sizes.n_features, sizes.n_classes
    like, loss = pointer(sums), 0.0
    clear(pointer(totals), n_classes)
    for share in range(n_shares):
        share_totals = part(float64(0), workspace, layout, share, layout.totals)
        for k in range(n_classes):
            totals[k] += share_totals[k]
        loss += share_totals[n_classes]
    for k in range(layout.n_sums):
        out, row = like + k * n_features, k * layout.feature_step
        if sizes.n_samples > FLUSH_SAMPLES:
            total = part(float64(0), workspace, layout, 0, layout.flushed) + row
            for share in range(n_shares):
                flush(part(like, workspace, layout, share, layout.partial) + row, total, n_features)
            for share in range(1, n_shares):
                earlier = part(total, workspace, layout, share, layout.flushed) + row
                add_multiple(total, 1.0, earlier, n_features)
            for j in range(n_features):
                out[j] = total[j]
        else:
            clear(out, n_features)
            for share in range(n_shares):
                latest = part(like, workspace, layout, share, layout.partial) + row
                add_multiple(out, 1.0, latest, n_features)
        if l2:
            loss += add_penalty(l2, rows_from(direct_rows(coef, like), k)[0], n_features, out, True)
    return loss


@Threaded
def predict(
    share: int,
    n_shares: int,
    task: int,
    sizes: Sizes,
    X: Matrix,
    model: Linear,
    out: Matrix,
    finite: NDArray,
    layout: Layout,
    workspace: int,
    like: float,
) -> None:
    n_samples, n_features, n_classes, block = sizes
    logits = part(like, workspace, layout, share, layout.logits), layout.logit_step
    staged = part(like, workspace, layout, share, layout.staged), layout.feature_step
    coef, intercept = direct_rows(model.coef, like), pointer_at(like, model.intercept)
    pace = prefetch_pace(X, n_classes, 1, register_lanes(like))
    first, stop = share_of(n_samples, share, n_shares)
    for start in range(first, stop, block):
        count = min(block, stop - start)
        x = load_block(X, start, count, n_features, model.centre, staged)
        upcoming = corner(X, start + count, 0).address
        block_logits(logits, coef, x, (n_classes, count, n_features), layout, upcoming, pace)
        if not predictions(task, n_classes, model.offsets, start, count, logits, intercept, out):
            finite[share] = False
