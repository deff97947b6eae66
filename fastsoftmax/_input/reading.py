"""One block of the caller's data, checked and wrapped. Code below here trusts it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import checks as check
from .dense import Dense
from .design import Design
from .features import check_features
from .frames import frame_to_array, is_frame, read_features, stacked
from .loss import refuse_binary_labels
from .matching import check_indexes
from .memory import check_class_count
from .samples import Samples
from .sparse import Sparse
from .sparse_checks import check_convertible


class Column(NamedTuple):
    """An argument that has an entry for each row of `X`."""

    value: Any
    read: Callable[[Any, int, str], NDArray]  # of some of its rows, the first's number, its name


class Block(NamedTuple):
    """Consecutive rows of `X`, and of each `Column` as it was read."""

    X: Design
    columns: Mapping[str, NDArray]


def screen(X: Any, **columns: Any) -> None:
    """What can be told of data in memory only before something else converts it."""
    check.refuse_query(X, "X")
    if check.is_sparse(X):
        check_convertible(X)
    elif is_frame(X):
        check_features(X)
    check_indexes(X=X, **columns)


def as_design(X: Any, first_row: int = 0) -> Design:
    """Wrap an array, frame or sparse matrix. Arrays and CSR matrices are not copied."""
    names = None
    if is_frame(X):
        X, names = read_features(X, first_row)
    if type(X) is not np.ndarray and check.is_sparse(X):
        check_convertible(X)
        design: Design = Sparse(X)
    else:
        array = as_numbers(X, first_row, "X")
        check.check_matrix(array.shape, X)
        design = Dense(array)
    design.feature_names, design.first_row = names, first_row
    return design


def as_numbers(value: Any, first_row: int, name: str) -> NDArray:
    if is_frame(value):
        return check.real_array(frame_to_array(value, first_row, name), name)
    return check.real_array(stacked(check.as_array(value, name), name, first_row), name)


def as_offset(value: Any, first_row: int, name: str) -> NDArray:
    offset = as_numbers(value, first_row, name)
    if offset.ndim != 2:
        raise ValueError(
            f"offset has shape {offset.shape}, but must have shape (n, K): "
            "a value for each row and class"
        )
    if offset.dtype == bool:
        raise TypeError(
            "offset is boolean, but is added to the logits: if it marks the classes that are "
            "available, pass np.where(offset, 0, -np.inf)"
        )
    return offset


def as_samples(
    X: Design, y: NDArray, sample_weight: Any, n_classes: int, ignore_index: int | None = None
) -> Samples:
    """For labels in `0..K-1`, or targets."""
    check_class_count(n_classes)
    n_samples = X.shape[0]
    if y.ndim == 2 and y.shape[1] == 1 != n_classes:
        y = y[:, 0]
    if y.ndim not in (1, 2):
        raise ValueError(f"y must be labels or an (n, K) array of targets, but has shape {y.shape}")
    check.check_rows(len(y), n_samples, "y")
    if y.ndim == 1:
        check.check_labels(y, n_classes, ignore_index, X.first_row)
    else:
        check.check_shape(y, (n_samples, n_classes), "y", "one target for each class")
        if n_classes == 1:
            refuse_binary_labels(y.dtype)
        check.check_non_negative(y, "y", X.first_row)
    weights = check.weight_array(sample_weight, (n_samples,), "sample_weight", X.first_row)
    return Samples(X, y, weights, n_classes)


def count_classes(y: NDArray) -> int:
    """The number of classes that integer labels, or an array of targets, imply."""
    if y.ndim == 2 and y.shape[1] > 1:
        return y.shape[1]
    return int(y.max(where=np.isfinite(y), initial=0)) + 1
