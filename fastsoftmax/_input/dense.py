"""A dense design matrix, of any real dtype and layout."""

import copy
import itertools
import math
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from . import checks as check
from .design import Design, RowIndex


def as_rows(array: NDArray) -> NDArray:
    """A 2-D view of an array of shape `(..., d)` if there is one, else the array itself."""
    if array.ndim == 2:
        return array
    axes = [axis for axis in zip(array.shape[:-1], array.strides, strict=False) if axis[0] > 1]
    if all(outer == length * step for (_, outer), (length, step) in itertools.pairwise(axes)):
        return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
    return array


def row_index(array: NDArray, rows: RowIndex) -> Any:
    """What picks those rows from the result of `as_rows`."""
    if array.ndim == 2:
        return rows
    listed = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
    return np.unravel_index(listed, array.shape[:-1])


class Dense(Design):
    is_sparse = False

    def __init__(self, array: NDArray) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        super().__init__()

    def slice(self, rows: slice) -> Self:
        part = self._part(rows)
        part.array = self.array[rows]
        part.shape = part.array.shape
        return part

    def take(self, rows: Any) -> NDArray:
        return self.array[rows]

    def narrowed(self, kept: NDArray) -> Self:
        if kept.all():
            return self
        part = copy.copy(self)
        part.array = self.array.compress(kept, axis=1)
        part.shape = part.array.shape
        return part

    def cells_beyond(self, origin: NDArray | None, limits: NDArray) -> tuple[NDArray, ...]:
        columns = np.flatnonzero(limits < np.inf)
        middle = np.zeros(len(columns)) if origin is None else origin[columns]
        distances = np.abs(self.array[:, columns] - middle)
        rows, places = np.nonzero(distances > limits[columns])
        return rows, columns[places], distances[rows, places]

    def refuse_row(self, row: int) -> NoReturn:
        """For a row that is known not to be finite."""
        values = self.array[row_index(self.array, np.array([row]))][0]
        column = int(np.isfinite(values).argmin())
        self.refuse(row, column, values[column])

    def _first_non_finite(self) -> tuple[int, int, float] | None:
        found = check.find_first(self.array, lambda rows: ~np.isfinite(rows))
        return None if found is None else (found[0], found[1], self.array[found])


class Batches(Dense):
    """An array of shape `(..., d)`. Rows that are not evenly spaced are gathered in each pass."""

    def __init__(self, array: NDArray) -> None:
        super().__init__(as_rows(array))
        self.row_shape = array.shape[:-1]
        self.shape = math.prod(self.row_shape), array.shape[-1]

    def _row_name(self, row: int) -> str:
        return "".join(f"{index}, " for index in np.unravel_index(row, self.row_shape))
