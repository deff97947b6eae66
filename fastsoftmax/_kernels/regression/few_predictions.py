"""Predictions for a few rows, where setting the kernel up in Python would take most of the time."""

from math import inf

import numpy as np
from numpy.typing import NDArray

from ..._runtime.jit import allocating_kernel, inline
from ..._simd.convert import kind_of
from ..._simd.pointer import pointer, to_address
from ..._simd.target import CACHE_LINE
from ..memory.blocks import ABSENT, Matrix, aligned, padded, read_block
from ..memory.overlap import keep_alive
from . import dense

predict = dense.predict.serial
# An intercept this large is cancelling the features' offsets, which float32 would do badly.
LARGE_INTERCEPT = 100


@inline
def contiguous(array: NDArray, n_columns: int) -> Matrix:
    size = array.itemsize
    return Matrix(to_address(pointer(array)), kind_of(array), n_columns * size, size)


@allocating_kernel
def few_predictions(
    task: int, n_classes: int, X: NDArray, coef: NDArray, intercept: NDArray, out: NDArray
) -> bool:
    """The usual dense kernel, in the dtype of `X` and `out`, on contiguous arrays.

    Returns False if the shapes disagree, a score is not finite, or float32 is too coarse.
    """
    n_features, itemsize, like = X.shape[1], X.itemsize, X.dtype.type(0)
    if not 0 < n_classes == len(intercept) == len(coef) or coef.shape[1] != n_features:
        return False
    sizes, layout = dense.plan(task, len(X), n_features, n_classes, itemsize)
    converts = itemsize != coef.itemsize
    for k in range(n_classes):
        if not abs(intercept[k]) < (LARGE_INTERCEPT if converts else inf):
            return False
    model_bytes = padded((n_classes + converts * coef.size) * itemsize, CACHE_LINE)
    memory = np.empty(model_bytes + layout.size + CACHE_LINE, np.uint8)
    start, weights = aligned(like, memory), contiguous(coef, n_features)
    read_block(contiguous(intercept, n_classes), 1, n_classes, (start, 0))
    if converts:
        read_block(weights, n_classes, n_features, (start + n_classes, n_features))
        address = to_address(start + n_classes)
        weights = Matrix(address, kind_of(like), n_features * itemsize, itemsize)
    model, workspace = dense.Linear(weights, to_address(start), 0, ABSENT), to_address(start)
    rows, results = contiguous(X, n_features), contiguous(out, out.shape[1])
    finite = np.empty(1, np.bool_)
    finite[0] = True
    predict(0, 1, task, sizes, rows, model, results, finite, layout, workspace + model_bytes, like)
    keep_alive(memory)
    return bool(finite[0])
