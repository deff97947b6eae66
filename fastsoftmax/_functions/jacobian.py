"""The plan of `softmax_jacobian`."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._input.dtypes import FLOAT32, FLOAT64, result_dtype
from .._input.memory import check_memory
from .._kernels.reductions.jacobian import jacobians
from .._runtime.threads import count_shares
from .._simd.convert import KINDS
from .plan import MOST_PLANS


@functools.lru_cache(MOST_PLANS)
def jacobian_plan(p_dtype: np.dtype, p_shape: tuple[int, ...], safe_in_float32: bool) -> Callable:
    """What takes `p` and the inverse_temperature, and returns the Jacobian."""
    if not p_shape:
        raise ValueError("p must have a class axis, but is a scalar")
    dtype, n_rows, n_classes = result_dtype(p_dtype), math.prod(p_shape), p_shape[-1]
    shape, size, kind = (*p_shape, n_classes), n_rows * n_classes, KINDS[dtype]
    check_memory(size * dtype.itemsize, f"a Jacobian of shape {shape}")
    working = FLOAT32 if dtype.itemsize < 8 and safe_in_float32 else FLOAT64

    def run(p: NDArray, inverse_temperature: float) -> NDArray:
        p, out = np.ascontiguousarray(p, working), np.empty(shape, dtype)
        if size:
            n_shares = count_shares(size, n_rows)
            memory = np.empty((n_shares, n_classes), working)
            jacobians(n_shares, n_rows, id(p), id(out), kind, inverse_temperature, memory)
        return out

    return run
