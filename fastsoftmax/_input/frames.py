"""pandas, Polars and Arrow frames as arrays. None of those libraries is imported."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import checks as check

# A stored entry takes half as much again as a dense one, and is slower to work on.
_DENSEST_SPARSE = 0.5


def is_frame(value: object) -> bool:
    kind = value.__class__  # unlike `type`, this sees through proxies such as formulaic's
    if kind is np.ndarray or not hasattr(kind, "columns"):
        return False
    if hasattr(kind, "to_frame") or hasattr(kind, "collect"):  # a Dask series, or a query
        return False
    return hasattr(kind, "dtypes") or hasattr(kind, "column_names")


def stored_index(frame: Any) -> list[str]:
    """The columns of an Arrow table that its metadata lists as a pandas index."""
    is_arrow = hasattr(frame.__class__, "column_names")
    listed = (frame.schema.pandas_metadata or {}).get("index_columns", ()) if is_arrow else ()
    return [name for name in listed if name in frame.column_names]


def _without_index(table: Any) -> Any:
    return table.drop_columns(stored_index(table))


def column_labels(frame: Any) -> list[Any]:
    """The names as the frame has them, which in pandas need not be text."""
    is_arrow = hasattr(frame.__class__, "column_names")
    return list(_without_index(frame).column_names if is_arrow else frame.columns)


def column_names(frame: Any) -> list[str]:
    return list(map(str, column_labels(frame)))


def columns_of(frame: Any) -> list[Any]:
    if hasattr(frame.__class__, "column_names"):  # Arrow
        return list(_without_index(frame).columns)
    if hasattr(frame.__class__, "get_columns"):  # Polars
        return list(frame.get_columns())
    return [column for _, column in frame.items()]


def take_columns(frame: Any, positions: list[int]) -> Any:
    if hasattr(frame.__class__, "column_names"):  # Arrow
        return _without_index(frame).select(positions)
    return getattr(frame, "iloc", frame)[:, positions]


def selection(frame: Any, names: str) -> str:
    """How to take the columns of a frame `X` like this one, given the code for their `names`."""
    labels = column_labels(frame)
    if hasattr(frame.__class__, "column_names"):
        return f"X.select({names})"
    if any(isinstance(label, tuple) for label in labels):
        return f"X.set_axis(X.columns.map(str), axis=1)[{names}]"
    is_text = all(isinstance(label, str) for label in labels)
    return f"X[{names}]" if is_text else f"X.rename(columns=str)[{names}]"


def is_missing(item: Any) -> bool:
    """None, NaN, NaT, or pandas' NA, whose comparisons are neither true nor false."""
    same = item == item
    return item is None or not (isinstance(same, bool | np.bool_) and same)


def read_features(frame: Any, first_row: int) -> tuple[Any, list[str]]:
    """The frame as an array, or as CSR if it is mostly sparse, and a name for each feature."""
    names = column_names(frame)
    if _is_one_array(frame):
        return np.asarray(frame.to_numpy()), names
    columns, features = [], []
    for column, name in zip(columns_of(frame), names, strict=True):
        values = _read_column(column, name, first_row, "X")
        if values.ndim == 1:
            columns.append(values)
            features.append(name)
        else:  # an embedding
            values = values.reshape(len(values), math.prod(values.shape[1:]))
            columns.extend(values.T)
            features.extend(f"{name}[{j}]" for j in range(values.shape[1]))
    shape = len(frame), len(columns)
    if not all(isinstance(column, np.ndarray) for column in columns):
        matrix = _as_csr(columns, shape)
        if len(matrix.data) <= _DENSEST_SPARSE * shape[0] * shape[1]:
            return matrix, features
    return _side_by_side(columns, len(frame)), features


def frame_to_array(frame: Any, first_row: int, argument: str) -> NDArray:
    """The numbers of a frame that is not `X`. Missing values in numeric columns become NaN."""
    check.refuse_dask(frame, argument)
    if _is_one_array(frame):
        return np.asarray(frame.to_numpy())
    named = zip(columns_of(frame), column_names(frame), strict=True)
    columns = [_read_column(column, name, first_row, argument) for column, name in named]
    return columns[0] if len(columns) == 1 < columns[0].ndim else _side_by_side(columns, len(frame))


def _is_one_array(frame: Any) -> bool:
    """Whether it is pandas', with one NumPy dtype, so that `to_numpy` is usually a view."""
    dtypes = set(getattr(frame, "dtypes", ()))
    return len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind in "biuf"


def _side_by_side(columns: list[Any], n_rows: int) -> NDArray:
    return np.array([np.asarray(column) for column in columns]).reshape(len(columns), n_rows).T


def _read_column(column: Any, name: str, first_row: int, argument: str) -> Any:
    """Numbers: a vector, a matrix for an embedding, or pandas' sparse array if it omits zeros."""
    dtype: Any = getattr(column, "dtype", None)
    if hasattr(dtype, "fill_value") and dtype.subtype.kind in "biuf":
        if is_missing(dtype.fill_value) and column.array.sp_index.npoints < len(column):
            raise ValueError(
                f"column {name!r} of {argument} is sparse, and what it omits are missing values: "
                f"if they stand for zeros, pass {argument}.fillna(0)"
            )
        if not is_missing(dtype.fill_value) and dtype.fill_value == 0:
            return column.array
    label = f"column {name!r} of {argument}"
    values = stacked(check.as_array(column, label), label, first_row)
    if values.dtype.kind in "biuf":
        return values
    for (row, *_), item in np.ndenumerate(values):
        if is_missing(item):
            raise ValueError(
                f"{label} has a missing value in row {first_row + row}: fill it in or drop the row"
            )
        if not check.is_real(item):
            raise TypeError(
                f"{label} is not numeric (row {first_row + row} holds {item!r}): "
                "encode it as numbers or drop it"
            )
    return values.astype(np.float64)


def stacked(column: NDArray, label: str, first_row: int) -> NDArray:
    """A column of equally long vectors as a matrix. Any other array is left as it is."""
    if column.dtype.kind != "O" or column.ndim != 1:
        return column
    first = next((item for item in column if item is not None), None)
    if not isinstance(first, list | np.ndarray):
        return column
    for row, item in enumerate(column, first_row):
        if np.shape(item) != (len(first),):
            raise ValueError(
                f"{label} must hold {len(first)} numbers in every row, but row {row} holds "
                + (repr(item) if np.ndim(item) == 0 else f"an array of shape {np.shape(item)}")
            )
    return np.stack(list(column))


def _as_csr(columns: list[Any], shape: tuple[int, int]) -> Any:
    from scipy.sparse import csc_array

    entries = [
        (np.flatnonzero(column), column[column != 0])
        if isinstance(column, np.ndarray)
        else (column.sp_index.to_int_index().indices, column.sp_values)
        for column in columns
    ]
    rows, values = map(np.concatenate, zip(*entries, strict=True))
    starts = np.cumsum([0, *(len(own) for own, _ in entries)])
    return csc_array(
        (values.astype(np.promote_types(values.dtype, "f4")), rows, starts), shape
    ).tocsr()
