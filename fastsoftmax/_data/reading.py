"""One block of the caller's data, checked and wrapped. Code below here trusts it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments import checks as check
from .dense import Dense
from .design import Design
from .frames import column_names, frame_to_array, is_frame
from .samples import Samples
from .sparse import Sparse


def as_design(X: Any, first_row: int = 0) -> Design:
    """Wrap an array, frame or sparse matrix. Arrays and CSR matrices are not copied."""
    names = column_names(X) if is_frame(X) else None
    if not check.is_sparse(X):
        X = check.real_array(X if names is None else frame_to_array(X, first_row), "X")
    check.check_matrix(X.shape)
    design = Sparse(X) if check.is_sparse(X) else Dense(X)
    design.feature_names, design.first_row = names, first_row
    return design


def as_samples(
    X: Design, y: Any, sample_weight: Any, n_classes: int, offset: Any = None
) -> Samples:
    """For labels in `0..K-1`, or targets."""
    y, n_samples = check.real_array(y, "y"), X.shape[0]
    if y.ndim == 2 and y.shape[1] == 1 != n_classes:
        y = y[:, 0]
    if y.ndim not in (1, 2):
        raise ValueError(f"y must be labels or an (n, K) array of targets, but has shape {y.shape}")
    check.check_rows(len(y), n_samples, "y")
    if y.ndim == 1:
        check.check_labels(y, n_classes, first_row=X.first_row)
    else:
        check.check_shape(y, (n_samples, n_classes), "y", "one target for each class")
        check.check_non_negative(y, "y", X.first_row)
    weights = check.weight_array(sample_weight, (n_samples,), "sample_weight", X.first_row)
    if offset is not None:
        X = X.with_offset(check.real_array(offset, "offset"))
        check.check_shape(X.offset, (n_samples, n_classes), "offset", "one for each row and class")
    return Samples(X, y, weights, n_classes)


def count_classes(y: NDArray) -> int:
    """The number of classes that integer labels, or an array of targets, imply."""
    if y.ndim == 2 and y.shape[1] > 1:
        return y.shape[1]
    return int(y.max(where=np.isfinite(y), initial=0)) + 1
