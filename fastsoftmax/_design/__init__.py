"""The design matrix `X`, dense or CSR, behind one small interface."""

from typing import Any

from .. import _validation as check
from .._frames import column_names, frame_to_array, is_frame
from .base import FLOAT32, FLOAT64, Design, Linear, Sums, working_dtype
from .dense import Dense
from .sparse import Sparse

__all__ = [
    "FLOAT32",
    "FLOAT64",
    "Dense",
    "Design",
    "Linear",
    "Sparse",
    "Sums",
    "as_design",
    "working_dtype",
]


def as_design(X: Any, first_row: int = 0) -> Design:
    """Wrap an array, frame or sparse matrix. Arrays and CSR matrices are not copied."""
    names = column_names(X) if is_frame(X) else None
    if not check.is_sparse(X):
        X = check.real_array(X if names is None else frame_to_array(X, first_row), "X")
    check.check_matrix(X.shape)
    design = Sparse(X) if check.is_sparse(X) else Dense(X)
    design.feature_names, design.first_row = names, first_row
    return design
