"""The indices of sparse matrices, which SciPy's compiled code and the kernels follow blindly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import checks as check


def csr_structure(X: Any) -> tuple[NDArray, NDArray]:
    """`indices` and `indptr`, as contiguous int32 or int64, once they are safe to follow."""
    return _compressed(X, X.shape[0], X.shape[1], (), "a malformed CSR matrix")


def check_convertible(X: Any) -> None:
    """Refuse a sparse matrix that `tocsr` would crash on, or misread."""
    check.check_matrix(X.shape, X)
    form, (n_rows, n_columns) = getattr(X, "format", ""), X.shape
    malformed = f"a malformed {form.upper()} matrix"
    reason = f"or X is {malformed}"
    if form == "csc":
        _compressed(X, n_columns, n_rows, (), malformed)
    elif form == "bsr":
        height, width = X.blocksize
        if n_rows % height or n_columns % width:
            raise ValueError(f"X is {malformed}: blocks of {X.blocksize} do not tile {X.shape}")
        _compressed(X, n_rows // height, n_columns // width, X.blocksize, malformed)
    elif form == "coo":
        coords = X.coords if hasattr(X, "coords") else (X.row, X.col)
        for name, indices, count in zip(("X.row", "X.col"), coords, X.shape, strict=True):
            check.check_shape(indices, X.data.shape, name, f"like X.data, {reason}")
            _check_range(indices, count, name, malformed)
    elif form == "dia":
        check.check_shape(X.offsets, X.data.shape[:1], "X.offsets", f"like X.data's rows, {reason}")
    elif form == "lil":
        check.check_shape(X.rows, (n_rows,), "X.rows", reason)
        if list(map(len, X.rows)) != list(map(len, X.data)):
            raise ValueError(f"X is {malformed}: the lengths in X.rows and X.data differ")


def _compressed(
    X: Any, n_major: int, n_minor: int, block: tuple[int, ...], malformed: str
) -> tuple[NDArray, NDArray]:
    indices, indptr = _index_array(X.indices), _index_array(X.indptr)
    check.check_shape(indptr, (n_major + 1,), "X.indptr", f"or X is {malformed}")
    reason = f"like X.indices, or X is {malformed}"
    check.check_shape(X.data, (len(indices), *block), "X.data", reason)
    out_of_order = np.r_[indptr[0] != 0, indptr[1:] < indptr[:-1]] | (indptr > len(indices))
    if out_of_order.any():
        raise ValueError(
            f"X.indptr[{out_of_order.argmax()}] is {indptr[out_of_order.argmax()]}, but that "
            f"makes X {malformed}: indptr must rise from 0 to at most {len(indices)}"
        )
    _check_range(indices[: indptr[-1]], n_minor, "X.indices", malformed)
    return indices, indptr


def _index_array(array: NDArray) -> NDArray:
    return np.ascontiguousarray(array, np.int32 if array.dtype == np.int32 else np.int64)


def _check_range(indices: NDArray, count: int, name: str, malformed: str) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < count:
        rule = f"that makes X {malformed}: indices must be from 0 to {count - 1}"
        check.refuse_any(indices, lambda part: (part < 0) | (part >= count), name, rule)
