"""The fused kernels for CSR `X`, in float64.

Parameters and sums are feature-major, so a non-zero is a multiply-add along the classes. Entries
may be unsorted or repeated, since only sums of them are ever taken.
"""

from typing import NamedTuple

from numpy import float64, int32, int64, intp
from numpy.typing import NDArray

from .._jit import inline, routine
from .._simd.convert import SIZE_BITS, read_scalar
from .._simd.pointer import pointer, pointer_at, prefetch
from .._simd.target import CACHE_LINE
from .._threads import Threaded, share_of
from .._tuning import SAMPLE_BLOCK, SPARSE_PREFETCH
from .blocks import Matrix, Rows, aligned, padded, rows_from, transpose
from .products import add_multiple, clear
from .samples import CURVATURE, HESSIAN_PRODUCT, Outcomes, Sizes, predictions, residuals


class Csr(NamedTuple):
    """The three arrays, each a single row. Their dtypes cost less to switch on than to compile."""

    data: Matrix
    indices: Matrix
    indptr: Matrix


@inline
def value_at(array: Matrix, i: int) -> float:
    return read_scalar(float64(0), array.kind, array.address + i * array.column_stride)


@inline
def index_at(array: Matrix, i: int) -> int:
    if array.kind & SIZE_BITS == 4:
        return int(pointer_at(int32(0), array.address)[i])
    return int(pointer_at(int64(0), array.address)[i])


@inline
def prefetch_row(address: int, row: int, n_classes: int) -> None:
    for offset in range(0, 8 * n_classes + CACHE_LINE - 8, CACHE_LINE):
        prefetch(address + 8 * row * n_classes + offset)


@inline
def scratch_size(n_classes: int) -> int:
    """Elements for a block's logits, class-major and sample-major, and room to align them."""
    line = CACHE_LINE // 8
    return SAMPLE_BLOCK * (3 * n_classes + padded(n_classes, line)) + line


@inline
def carve(memory: NDArray, n_classes: int) -> tuple[Rows, Rows]:
    start = aligned(float64(0), memory)
    return (start, SAMPLE_BLOCK), (
        start + 3 * n_classes * SAMPLE_BLOCK,
        padded(n_classes, CACHE_LINE // 8),
    )


@routine
def block_logits(
    X: Csr, start: int, count: int, coef: int, n_classes: int, by_sample: Rows, out: Rows
) -> None:
    """`out = (X[start : start + count] @ coef).T`, for `coef` of shape `(d, K)` at that address."""
    clear(by_sample[0], count * by_sample[1])
    rows, last = pointer_at(float64(0), coef), index_at(X.indptr, start + count) - 1
    for i in range(count):
        z = rows_from(by_sample, i)[0]
        for entry in range(index_at(X.indptr, start + i), index_at(X.indptr, start + i + 1)):
            prefetch_row(coef, index_at(X.indices, min(entry + SPARSE_PREFETCH, last)), n_classes)
            add_multiple(
                z, value_at(X.data, entry), rows + index_at(X.indices, entry) * n_classes, n_classes
            )
    transpose(by_sample, count, n_classes, out)


@routine
def add_block_sums(
    X: Csr, start: int, count: int, by_sample: Rows, n_classes: int, squared: bool, sums: int
) -> None:
    """`sums += X[start : start + count].T @ residuals`, or the same with the entries squared."""
    rows, last = pointer_at(float64(0), sums), index_at(X.indptr, start + count) - 1
    for i in range(count):
        residual = rows_from(by_sample, i)[0]
        for entry in range(index_at(X.indptr, start + i), index_at(X.indptr, start + i + 1)):
            prefetch_row(sums, index_at(X.indices, min(entry + SPARSE_PREFETCH, last)), n_classes)
            x = value_at(X.data, entry)
            add_multiple(
                rows + index_at(X.indices, entry) * n_classes,
                x * x if squared else x,
                residual,
                n_classes,
            )


@Threaded
def accumulate(
    share: int,
    n_shares: int,
    task: int,
    sizes: Sizes,
    X: Csr,
    outcomes: Outcomes,
    coef: int,
    direction: int,
    intercept: int,
    memory: NDArray,
    sums: NDArray,
    totals: NDArray,
) -> None:
    """`sums[share, 0] = X.T @ residuals` over a share of the samples; for CURVATURE, `X**2` too."""
    n_classes = sizes.n_classes
    logits, by_sample = carve(memory[share], n_classes)
    clear(pointer(sums[share]), sums[share].size)
    first, stop = share_of(sizes.n_samples, share, n_shares)
    for start in range(first, stop, SAMPLE_BLOCK):
        count = min(SAMPLE_BLOCK, stop - start)
        block_logits(X, start, count, coef, n_classes, by_sample, logits)
        if task == HESSIAN_PRODUCT:
            block_logits(
                X, start, count, direction, n_classes, by_sample, rows_from(logits, n_classes)
            )
        residuals(
            task,
            sizes,
            outcomes,
            start,
            count,
            logits,
            pointer_at(float64(0), intercept),
            pointer(totals[share]),
        )
        transpose(logits, n_classes, count, by_sample)
        for power in range(2 if task == CURVATURE else 1):
            add_block_sums(
                X,
                start,
                count,
                by_sample,
                n_classes,
                power == 1,
                intp(sums[share, power].ctypes.data),
            )


@Threaded
def predict(
    share: int,
    n_shares: int,
    task: int,
    sizes: Sizes,
    X: Csr,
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
        block_logits(X, start, count, coef, sizes.n_classes, by_sample, logits)
        if not predictions(
            task, sizes.n_classes, start, count, logits, pointer_at(float64(0), intercept), out
        ):
            finite[share] = False
