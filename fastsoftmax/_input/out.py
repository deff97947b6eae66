"""Where a result is written: a new array, or the caller's `out` when that is safe."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .checks import check_shape
from .memory import check_result

# Deciding exactly whether two views overlap can take exponential time. Past this, assume they do.
_OVERLAP_EFFORT = 100_000


def destination(
    out: NDArray | None,
    shape: tuple[int, ...],
    dtype: np.dtype,
    in_place: Sequence[Any] = (),
    apart: Sequence[NDArray | None] = (),
    name: str = "out",
) -> NDArray:
    """`out`, unless it is None or overlaps an input; then a new array, laid out like the first.

    `out` may be the very same elements as an `in_place` input, but must avoid those `apart`.
    """
    if out is not None:
        check_writable(out, name)
        check_out(out, shape, dtype, name)
        if not overlaps(out, in_place, apart):
            return out
    check_result(shape, dtype.itemsize)
    return np.empty_like(in_place[0], dtype) if in_place else np.empty(shape, dtype)


def deliver(result: NDArray, out: NDArray | None) -> Any:
    """What to return once the `destination` has been filled."""
    if out is None:
        return result if result.ndim else result[()]
    if result is not out:
        out[...] = result
    return out


def check_writable(out: Any, name: str = "out") -> None:
    if not isinstance(out, np.ndarray) or (
        type(out) is not np.ndarray and isinstance(out, np.ma.MaskedArray)
    ):
        raise TypeError(f"{name} must be a NumPy array, not {type(out).__name__}")
    if not out.flags.writeable:
        raise ValueError(f"{name} is read-only")


def check_out(out: Any, shape: tuple[int, ...], dtype: np.dtype, name: str = "out") -> None:
    """What depends only on the dtype, shape and strides of `out`, so that a plan can check it."""
    check_shape(out, shape, name, "that of the result")
    if out.dtype.type is not dtype.type:
        raise TypeError(f"{name} has dtype {out.dtype}, but the result has dtype {dtype}")
    repeats = any(n > 1 and step == 0 for n, step in zip(shape, out.strides, strict=True))
    if repeats and 0 not in shape:
        raise ValueError(f"{name} is a broadcast view, whose elements share memory")


def overlaps(out: NDArray, in_place: Sequence[Any], apart: Sequence[Any]) -> bool:
    """Whether writing `out` could change an input before it has been read."""
    is_own = out.flags.owndata  # two arrays that own their memory are apart: the quickest test
    for array in in_place:
        may_overlap = array is not None and array is not out
        if (
            may_overlap
            and not (is_own and array.flags.owndata)
            and _shares_memory(array, out, True)
        ):
            return True
    for array in apart:
        may_overlap = array is not None and (array is out or not (is_own and array.flags.owndata))
        if may_overlap and _shares_memory(array, out, False):
            return True
    return False


def _shares_memory(array: NDArray, out: NDArray, in_place: bool) -> bool:
    if not np.may_share_memory(array, out):
        return False
    if in_place and _elements(array) == _elements(out):
        return False
    try:
        return bool(np.shares_memory(array, out, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type,unused-ignore]
    except np.exceptions.TooHardError:
        return True


def _elements(array: NDArray) -> tuple:
    steps = [step for n, step in zip(array.shape, array.strides, strict=True) if n > 1]
    return array.ctypes.data, array.itemsize, array.shape, steps
