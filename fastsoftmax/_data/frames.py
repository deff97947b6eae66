"""pandas and Polars frames as arrays. Neither library is imported."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_frame(value: object) -> bool:
    return hasattr(type(value), "columns") and hasattr(type(value), "dtypes")


def column_names(frame: Any) -> list[str]:
    return [str(name) for name in frame.columns]


def is_missing(item: Any) -> bool:
    """None, NaN, NaT, or pandas' NA, whose comparisons are neither true nor false."""
    same = item == item
    return item is None or not (isinstance(same, bool | np.bool_) and same)


def frame_to_array(frame: Any, first_row: int = 0) -> NDArray:
    """The frame's numbers. Missing values in numeric columns become NaN."""
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind in "biuf":
        return np.asarray(frame.to_numpy())  # usually a view
    series = frame.get_columns() if hasattr(frame, "get_columns") else [s for _, s in frame.items()]
    names = column_names(frame)
    columns = [
        _numbers(one.to_numpy(), name, first_row) for one, name in zip(series, names, strict=True)
    ]
    return np.array(columns).reshape(len(columns), len(frame)).T


def _numbers(column: NDArray, name: str, first_row: int) -> NDArray:
    if column.dtype.kind in "biuf":
        return column
    for row, item in enumerate(column, first_row):
        if is_missing(item):
            raise ValueError(
                f"column {name!r} of X has a missing value in row {row}: fill it in or drop the row"
            )
        if column.dtype.kind != "O" or isinstance(item, str) or not hasattr(item, "__float__"):
            raise TypeError(
                f"column {name!r} of X is not numeric (row {row} holds {item!r}): "
                "encode it as numbers or drop it"
            )
    return column.astype(np.float64)
