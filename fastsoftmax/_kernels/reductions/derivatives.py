"""Softmax's derivatives for small calls, whose arrays are contiguous and flattened."""

from numpy.typing import NDArray

from ..._runtime.jit import kernel
from ..._simd.pointer import pointer, stack
from ..._simd.strip import along
from .streaming import STATISTICS_SIZE, forget, sum_chunk, write_chunk


@kernel
def few_backward(
    operation: int, n_entries: int, x: NDArray, grad: NDArray, out: NDArray, coldness: float
) -> None:
    statistics = stack(pointer(x), STATISTICS_SIZE)
    for start in range(0, len(x), n_entries):
        row = along(pointer(x) + start, n_entries, 0.0)
        incoming = along(pointer(grad) + start, n_entries, 0.0)
        result = along(pointer(out) + start, n_entries, 0.0)
        forget(statistics, 1)
        sum_chunk(operation, row, incoming, True, coldness, statistics)
        write_chunk(operation, row, incoming, coldness, statistics, result)


@kernel
def few_jacobians(n_classes: int, p: NDArray, out: NDArray, coldness: float) -> None:
    """`out[j, k] = p[k] * (delta_jk - p[j]) / temperature`, for each row of `p`."""
    for start in range(0, len(p), n_classes):
        row = along(pointer(p) + start, n_classes, 0.0)
        for j in range(n_classes):
            first, chosen = pointer(out) + (start + j) * n_classes, p[start + j]
            result = along(first, n_classes, 0.0)
            for k in range(len(row)):
                result[k] = row[k] * (0.0 - chosen) * coldness
            first[j] = chosen * (1.0 - chosen) * coldness
