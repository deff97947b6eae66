"""The fused kernels for CSR `X`, in float64.

Parameters and sums are feature-major, so a non-zero is a multiply-add along the classes. Entries
may be unsorted or repeated, since only sums of them are ever taken.
"""

from typing import NamedTuple

from numpy import finfo, float64, int32, int64
from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._runtime.threads import Threaded, share_of
from ..._simd.convert import SIZE_BITS
from ..._simd.pointer import (
    pointer,
    pointer_at,
    prefetch_soon,
    register_lanes,
    stack,
    to_address,
)
from ..._simd.strip import along
from ..._simd.target import CACHE_LINE, REGISTER_BYTES
from ..._simd.tile import add_multiples, add_rows, load_each, spaced, zero_tile
from ..._simd.vector import splat
from ..block_sizes import SAMPLE_BLOCK, SPARSE_PREFETCH
from ..formulas.outcomes import Outcomes
from ..formulas.penalty import add_penalty
from ..linalg.products import add_multiple, clear
from ..memory.blocks import Matrix, Rows, aligned, entry, padded, rows_from, transpose
from .samples import Sizes, Task, has_direction, predictions, residuals

GROUP = 6  # registers of classes, which stay there while a row's entries go by
LARGEST = finfo(float64).max  # squares are kept finite, to vanish in a row of zero weight


class Csr(NamedTuple):
    """The three arrays, each a single row. Their dtypes cost less to switch on than to compile."""

    data: Matrix
    indices: Matrix
    indptr: Matrix


@inline
def index_at(array: Matrix, i: int) -> int:
    if array.kind & SIZE_BITS == 4:
        return int(pointer_at(int32(0), array.address)[i])
    return int(pointer_at(int64(0), array.address)[i])


@inline
def class_step(n_classes: int) -> int:
    """The padded length of a row of classes. Whole registers avoid masked stores, which stall."""
    return padded(n_classes, REGISTER_BYTES // 8)


def scratch_size(n_classes: int) -> int:
    """Elements for a block's logits, class-major and sample-major, and room to align them."""
    return SAMPLE_BLOCK * (3 * n_classes + class_step(n_classes)) + CACHE_LINE


@inline
def carve(memory: NDArray, n_classes: int) -> tuple[Rows, Rows]:
    start = aligned(float64(0), memory)
    by_sample = start + 3 * n_classes * SAMPLE_BLOCK, class_step(n_classes)
    return (start, SAMPLE_BLOCK), by_sample


@inline
def prefetch_feature(X: Csr, stored: int, address: int, step: int, k: int) -> None:
    """Start loading the group of classes from `k` on, in the row that a coming entry will need."""
    row = address + 8 * step * index_at(X.indices, stored)
    for offset in range(0, GROUP * REGISTER_BYTES, CACHE_LINE):
        prefetch_soon(row + min(8 * k + offset, 8 * step - 8))


@routine
def block_logits(
    X: Csr, start: int, count: int, coef: int, sizes: Sizes, by_sample: Rows, out: Rows
) -> None:
    """`out = (X[start : start + count] @ coef).T`, for `coef` of shape `(d, K)` at that address."""
    n_classes, step = sizes.n_classes, by_sample[1]
    rows, last = pointer_at(float64(0), coef), index_at(X.indptr, start + count) - 1
    x, width = (stack(rows, 1),), register_lanes(rows)
    # Whole registers run on into the next feature's row, which is harmless if there is one.
    last_safe = sizes.n_features * n_classes - step
    clear(by_sample[0], count * step)
    for i in range(count):
        z = rows_from(by_sample, i)[0]
        for k in range(0, step, GROUP * width):
            group = spaced(rows + k, width, GROUP, (step - k) // width)
            tile = zero_tile(x, group)
            for stored in range(index_at(X.indptr, start + i), index_at(X.indptr, start + i + 1)):
                place = index_at(X.indices, stored) * n_classes
                x[0][0] = entry(X.data, 0, stored, 0.0)
                prefetch_feature(X, min(stored + SPARSE_PREFETCH, last), coef, n_classes, k)
                if place <= last_safe:
                    tile = add_multiples(tile, x, 0, load_each(group, place))
                elif k == 0:
                    add_multiple(z, x[0][0], rows + place, n_classes)
            add_rows(z + k, width, (step - k) // width, 1, tile)
    transpose(by_sample, count, n_classes, out)


@routine
def add_block_sums(
    X: Csr, start: int, count: int, by_sample: Rows, squared: bool, sums: int
) -> None:
    """`sums += X[start : start + count].T @ residuals`, or the same with the entries squared."""
    rows, last = pointer_at(float64(0), sums), index_at(X.indptr, start + count) - 1
    x, width, step = (stack(rows, 1),), register_lanes(rows), by_sample[1]
    for i in range(count):
        for k in range(0, step, GROUP * width):
            n_vectors = (step - k) // width
            group = spaced(rows_from(by_sample, i)[0] + k, width, GROUP, n_vectors)
            residual = load_each(group, 0)
            for stored in range(index_at(X.indptr, start + i), index_at(X.indptr, start + i + 1)):
                prefetch_feature(X, min(stored + SPARSE_PREFETCH, last), sums, step, k)
                value = entry(X.data, 0, stored, 0.0)
                x[0][0] = min(value * value, LARGEST) if squared else value
                terms = add_multiples(zero_tile(x, group), x, 0, residual)
                add_rows(
                    rows + (index_at(X.indices, stored) * step + k), width, n_vectors, 1, terms
                )


@Threaded
def accumulate(
    share: int,
    n_shares: int,
    task: int,
    sizes: Sizes,
    X: Csr,
    outcomes: Outcomes,
    offsets: Matrix,
    coef: int,
    direction: int,
    intercept: int,
    memory: NDArray,
    sums: NDArray,
    totals: NDArray,
) -> None:
    """`sums[share, 0] = X.T @ residuals` over a share of the samples; for CURVATURE, `X**2` too."""
    n_classes, intercepts = sizes.n_classes, pointer_at(float64(0), intercept)
    logits, by_sample = carve(memory[share], n_classes)
    clear(pointer(sums[share]), sums[share].size)
    first, stop = share_of(sizes.n_samples, share, n_shares)
    for start in range(first, stop, SAMPLE_BLOCK):
        count = min(SAMPLE_BLOCK, stop - start)
        if task != Task.BACKWARD:
            block_logits(X, start, count, coef, sizes, by_sample, logits)
        if has_direction(task):
            below = rows_from(logits, n_classes)
            block_logits(X, start, count, direction, sizes, by_sample, below)
        residuals(
            task, sizes, outcomes, offsets, start, count, logits, intercepts, pointer(totals[share])
        )
        transpose(logits, n_classes, count, by_sample)
        for power in range(2 if task == Task.CURVATURE else 1):
            address = to_address(pointer(sums[share, power]))
            add_block_sums(X, start, count, by_sample, power == 1, address)


@Threaded
def collect(
    share: int, n_shares: int, sums: NDArray, coef: int, l2: float, out: NDArray, totals: NDArray
) -> None:
    """`out[j, power] = sums[:, power, j].sum(0)`, with the penalty. `totals` gets its value."""
    n_features, n_powers, n_classes = out.shape
    penalty, (first, stop) = 0.0, share_of(n_features, share, n_shares)
    for start in range(first, stop, SAMPLE_BLOCK):  # so that the penalty finds `out` in cache
        count = min(SAMPLE_BLOCK, stop - start)
        for j in range(start, start + count):
            for power in range(n_powers):
                result = along(pointer(out[j, power]), n_classes, 0.0)
                for k in range(len(result)):
                    value = splat(out, 0.0)
                    for part in range(len(sums)):
                        value = value + along(pointer(sums[part, power, j]), n_classes, 0.0)[k]
                    result[k] = value
        if l2:  # which never comes with a second power
            weights = pointer_at(out, coef) + start * n_classes
            penalty += add_penalty(l2, weights, count * n_classes, pointer(out[start]), True)
    totals[share] = penalty


@Threaded
def predict(
    share: int,
    n_shares: int,
    task: int,
    sizes: Sizes,
    X: Csr,
    offsets: Matrix,
    coef: int,
    intercept: int,
    out: Matrix,
    finite: NDArray,
    memory: NDArray,
) -> None:
    logits, by_sample = carve(memory[share], sizes.n_classes)
    first, stop = share_of(sizes.n_samples, share, n_shares)
    for start in range(first, stop, SAMPLE_BLOCK):
        count = min(SAMPLE_BLOCK, stop - start)
        block_logits(X, start, count, coef, sizes, by_sample, logits)
        if not predictions(
            task,
            sizes.n_classes,
            offsets,
            start,
            count,
            logits,
            pointer_at(float64(0), intercept),
            out,
        ):
            finite[share] = False
