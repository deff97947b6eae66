"""What every design matrix offers, whatever its storage."""

import builtins
import copy
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .._arguments.dtypes import is_float
from .._kernels.formulas.outcomes import Outcomes
from .._kernels.memory.blocks import aligned_empty
from .._kernels.regression.samples import Task

Rows = slice | NDArray  # consecutive, or listed


class Linear(NamedTuple):
    """The logits `coef @ (x - centre) + intercept + offset`, and the dtype to compute them in."""

    coef: NDArray  # (K, d), in any layout
    intercept: NDArray
    dtype: np.dtype
    centre: NDArray | None = None


class Sums(NamedTuple):
    loss: float
    by_feature: NDArray  # residuals.T @ X, and for CURVATURE residuals.T @ X**2 below it
    by_class: NDArray  # residuals.sum(axis=0)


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

    def _part(self, rows: builtins.slice) -> Self:
        """What a `slice` of any storage starts from."""
        part = self.with_offset(None if self.offset is None else self.offset[rows])
        part.first_row = self.first_row + rows.start
        return part

    def _workspace(self, size: int) -> NDArray:
        """At least that many bytes, from a cache line on. `_release` it after use."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            return aligned_empty(size)
        if len(workspace) >= size:
            return workspace
        del workspace  # so that two are never in memory at once
        return aligned_empty(size)

    def _release(self, workspace: NDArray, task: Task) -> None:
        """Keep it for the next pass, unless it is the rare one of twice the usual size."""
        if task != Task.CURVATURE:
            self._idle.append(workspace)

    @abstractmethod
    def accumulate(
        self,
        task: Task,
        model: Linear,
        outcomes: Outcomes,
        direction: Linear | None = None,
        l2: float = 0.0,
    ) -> Sums:
        """One fused pass. `l2` penalises `direction` if that is given, else `model`."""

    @abstractmethod
    def predict(self, task: Task, model: Linear, out: NDArray) -> bool:
        """Fill `out` with a result for each row. Returns whether all the logits were finite."""

    @abstractmethod
    def slice(self, rows: slice) -> Self:
        """A view of consecutive rows."""

    def select(self, rows: Rows) -> "Design":
        """Those rows, to compute with. Only dense storage takes listed ones, which it copies."""
        assert isinstance(rows, slice)
        return self.slice(rows)

    @abstractmethod
    def take(self, rows: Any) -> NDArray:
        """A few rows, as a dense array."""

    @abstractmethod
    def _first_non_finite(self) -> tuple[int, int, float] | None: ...

    def check_finite(self) -> None:
        self.check_part_finite(self, slice(0, self.shape[0]))

    def _row_name(self, row: int) -> str:
        """The indices that come before the column's."""
        return f"{self.first_row + row}, "

    def check_part_finite(self, part: "Design", rows: Rows) -> None:
        """For `part = self.select(rows)`."""
        if is_float(self.dtype) and (found := part._first_non_finite()):
            position, column, value = found
            row = rows.start + position if isinstance(rows, slice) else rows[position]
            label = f" (column {self.feature_names[column]!r})" if self.feature_names else ""
            raise ValueError(
                f"X[{self._row_name(row)}{column}]{label} is {value}, but X must be finite: "
                "fill in or drop NaN, infinite and missing values"
            )
