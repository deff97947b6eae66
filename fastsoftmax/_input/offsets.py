"""The checks on `offset`, in which `-inf` marks a class that was not available to a row."""

from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from . import checks as check
from .design import Design
from .reading import Block
from .samples import Samples, over_blocks


def offset_design(
    block: Block, n_classes: int, order: list[int] | None, y: NDArray | None = None
) -> Design:
    """The block's `X` with its offset, if it has one, whose columns are taken in that `order`.

    `y` is checked labels or targets, whose classes have to be available.
    """
    X, offset = block.X, block.columns.get("offset")
    if offset is None:
        return X
    if offset.shape != (X.shape[0], n_classes):
        check.check_rows(len(offset), X.shape[0], "offset")
        raise ValueError(
            f"offset has {offset.shape[1]} columns, but must have shape (n, {n_classes}): "
            "a value for each row and class"
        )
    if offset.size and not -np.inf < float(offset.min()) <= float(offset.max()) < np.inf:
        rule = "offset must be finite, or -inf for a class that is not available"
        check.refuse_any(offset, lambda part: ~(part < np.inf), "offset", rule, X.first_row)
        for rows in check.row_chunks(*offset.shape):
            missing, first_row = offset[rows] == -np.inf, X.first_row + rows.start
            _check_some_available(missing, first_row)
            if y is not None:
                _check_own_available(missing, y[rows], order, first_row)
    return X.with_offset(offset if order is None else offset[:, order])


def _check_some_available(missing: NDArray, first_row: int) -> None:
    if (empty := missing.all(axis=1)).any():
        raise ValueError(
            f"offset[{first_row + empty.argmax()}] is -inf for every class, but each row needs a "
            "class that is available"
        )


def _check_own_available(
    missing: NDArray, y: NDArray, order: list[int] | None, first_row: int
) -> None:
    """Positions are reported as the caller's columns have them."""
    classes = np.arange(missing.shape[1]) if order is None else np.argsort(order)
    wrong = missing & (y[:, None] == classes if y.ndim == 1 else y[:, classes] > 0)
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        role = "the row's own label" if y.ndim == 1 else "a class that has a share of the row's y"
        raise ValueError(
            f"offset[{first_row + row}, {column}] is -inf, but that is {role}, "
            "which must have been available"
        )


@over_blocks(lambda *answers: any(answers))
def has_offset(block: Samples) -> bool:
    """Whether the offset does more than rule classes out."""
    offset = block.X.offset
    return offset is not None and bool(
        check.find_first(offset, lambda part: (part != 0) & (part != -np.inf))
    )


def refuse_missing_offset() -> NoReturn:
    raise ValueError(
        "the model was fitted with an offset, and its logits mean little without one: "
        "pass offset= for these rows, or offset=0 to leave it out"
    )
