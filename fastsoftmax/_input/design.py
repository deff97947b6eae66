"""A design matrix as it is stored, whatever container it came in."""

import builtins
import contextlib
import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from .dtypes import is_float

Storage = TypeVar("Storage", bound="Design")
RowIndex = slice | NDArray  # consecutive, or listed


class Design(ABC):
    """Rows of features. `first_row` is where they start in a larger whole, for error messages."""

    shape: tuple[int, int]
    dtype: np.dtype
    is_sparse: bool
    feature_names: list[str] | None = None
    first_row = 0
    offset: NDArray | None = None  # (n, K), added to the logits

    def __init__(self) -> None:
        self._idle: list[NDArray] = []  # workspaces; each concurrent call holds its own

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_idle": []}

    def with_offset(self, offset: NDArray | None) -> Self:
        """The same rows, with this checked offset in place of their own."""
        result = copy.copy(self)
        result.offset = offset
        return result

    def retyped(self, storage: type[Storage]) -> Storage:
        """What a copy in another storage starts from: all but the entries."""
        other = object.__new__(storage)
        other.shape, other.dtype, other._idle = self.shape, self.dtype, []
        other.feature_names, other.offset = self.feature_names, self.offset
        return other

    def _part(self, rows: builtins.slice) -> Self:
        """What a `slice` of any storage starts from."""
        part = self.with_offset(None if self.offset is None else self.offset[rows])
        part.first_row = self.first_row + rows.start
        return part

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Callable[[int], NDArray]]:
        """Gives what allocates at least so many bytes, which are then kept for the next pass."""
        held = []
        with contextlib.suppress(IndexError):
            held.append(self._idle.pop())

        def allocate(size: int) -> NDArray:
            if not held or len(held[0]) < size:
                held.clear()  # so that two are never in memory at once
                held.append(np.empty(size, np.uint8))
            return held[0]

        yield allocate
        self._idle += held

    @abstractmethod
    def slice(self, rows: slice) -> Self:
        """A view of consecutive rows."""

    @abstractmethod
    def take(self, rows: Any) -> NDArray:
        """A few rows, as a dense array."""

    @abstractmethod
    def narrowed(self, kept: NDArray) -> Self:
        """A copy of only the `kept` columns."""

    @abstractmethod
    def cells_beyond(self, origin: NDArray | None, limits: NDArray) -> tuple[NDArray, ...]:
        """The rows, columns and distances of the cells that are further than that from `origin`."""

    @abstractmethod
    def _first_non_finite(self) -> tuple[int, int, float] | None: ...

    def _row_name(self, row: int) -> str:
        """The indices that come before the column's."""
        return f"{self.first_row + row}, "

    def check_finite(self) -> None:
        if is_float(self.dtype) and (found := self._first_non_finite()):
            self.refuse(*found)

    def refuse(self, row: int, column: int, value: float) -> NoReturn:
        label = f" (column {self.feature_names[column]!r})" if self.feature_names else ""
        raise ValueError(
            f"X[{self._row_name(row)}{column}]{label} is {value}, but X must be finite: "
            "fill in or drop NaN, infinite and missing values"
        )
