"""The rules for what a call computes in, and what it returns."""

from typing import Any

import numpy as np

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def working_dtype(dtype: np.dtype, requested: Any = None) -> np.dtype:
    """What to compute in for `X` of this dtype: float32 if it is float32, float16 or 8-bit."""
    if requested is not None:
        if np.dtype(requested) not in (FLOAT32, FLOAT64):
            raise ValueError(f"dtype must be None, np.float32 or np.float64, not {requested!r}")
        return np.dtype(requested)
    return FLOAT32 if dtype.itemsize <= (4 if dtype.kind == "f" else 1) else FLOAT64


def gradient_dtype(of_X: np.dtype, of_coef: np.dtype) -> np.dtype:
    return working_dtype(of_X) if of_coef.type is np.float32 else FLOAT64


def result_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(dtype.type if dtype.kind == "f" else np.float64)


def working_scalar(result: np.dtype, value: float = 1.0) -> np.floating:
    """`value` in the dtype that such a result is computed in, kept finite and above 0."""
    limits = np.finfo(np.float64 if result.itemsize == 8 else np.float32)
    return limits.dtype.type(min(max(value, float(limits.tiny)), float(limits.max)))
