"""The rules for what a call computes in, and what it returns."""

from typing import Any

import numpy as np

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
# float32 can multiply by a number between these and keep every product that matters.
LEAST_SAFE, MOST_SAFE = 1e-12, 1e12
LARGEST_HALF = float(np.finfo(np.float16).max)


def is_float(dtype: np.dtype) -> bool:
    """True for bfloat16 too, whose `kind` is not "f" because NumPy does not define it."""
    return dtype.kind == "f" or dtype.type.__name__ == "bfloat16"


def working_dtype(dtype: np.dtype, requested: Any = None) -> np.dtype:
    """What to compute in for `X` of this dtype: float32 for floats up to that, and for bytes."""
    if requested is not None:
        if np.dtype(requested) not in (FLOAT32, FLOAT64):
            raise ValueError(f"dtype must be None, np.float32 or np.float64, not {requested!r}")
        return np.dtype(requested)
    return FLOAT32 if dtype.itemsize <= (4 if is_float(dtype) else 1) else FLOAT64


def gradient_dtype(of_X: np.dtype, of_coef: np.dtype, requested: Any = None) -> np.dtype:
    """What a linear layer is computed in. A float16 `coef` gives float32 only on request."""
    if requested is not None or of_coef.type is np.float32:
        return working_dtype(of_X, requested)
    return FLOAT32 if of_coef.type.__name__ == "bfloat16" else FLOAT64


def result_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(dtype.type if is_float(dtype) else np.float64)


def safe_in_float32(factor: float) -> bool:
    """Whether a factor suits float32. A call that has one which does not is computed in float64."""
    return not factor or LEAST_SAFE < abs(factor) < MOST_SAFE


def narrowed(loss: Any, dtype: np.dtype) -> Any:
    """A number or an array in `dtype`, unless a finite value would overflow there."""
    if type(loss) is float and abs(loss) < LARGEST_HALF:
        return dtype.type(loss)
    loss = np.asarray(loss)
    if loss.dtype == dtype:
        return loss[()]
    with np.errstate(over="ignore"):
        result = loss.astype(dtype)
    return (loss if (np.isinf(result) & np.isfinite(loss)).any() else result)[()]
