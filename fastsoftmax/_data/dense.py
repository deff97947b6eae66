"""A dense design matrix, of any real dtype and layout."""

import functools
import itertools
import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._arguments import checks as check
from .._kernels import block_sizes
from .._kernels.formulas.outcomes import Outcomes
from .._kernels.memory.blocks import aligned_zeros, corner, matrix
from .._kernels.regression import dense
from .._kernels.regression.samples import Sizes, Task
from .._runtime.threads import count_shares
from .._simd.pointer import data_address
from .design import Design, Linear, Rows, Sums

_plan = functools.lru_cache(dense.plan)


def as_rows(array: NDArray) -> NDArray:
    """A 2-D view of an array of shape `(..., d)` if there is one, else the array itself."""
    if array.ndim == 2:
        return array
    axes = [axis for axis in zip(array.shape[:-1], array.strides, strict=False) if axis[0] > 1]
    if all(outer == length * step for (_, outer), (length, step) in itertools.pairwise(axes)):
        return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
    return array


def row_index(array: NDArray, rows: Rows) -> Any:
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

    def _prepare(self, task: Task, model: Linear) -> tuple[int, Sizes, dense.Layout, NDArray]:
        (n, d), n_classes = self.shape, len(model.coef)
        work = (
            n * n_classes
            + n
            * (d + 1)
            * max(n_classes, block_sizes.TILE_ROWS)
            / block_sizes.MULTIPLY_ADDS_PER_EXP
        )
        n_shares = count_shares(work, n // block_sizes.SAMPLES_PER_SHARE)
        sizes, layout = _plan(task.value, n, d, n_classes, model.dtype.itemsize)
        return n_shares, sizes, layout, self._workspace(n_shares * layout.size)

    def _pack(self, model: Linear, direction: Linear | None = None) -> tuple[dense.Linear, object]:
        """The model as the kernels take it, and the arrays that must outlive their call."""
        coef, dtype, n_classes = model.coef, model.dtype, len(model.coef)
        intercept = (
            np.concatenate([model.intercept, direction.intercept], dtype=dtype)
            if direction
            else np.ascontiguousarray(model.intercept, dtype)
        )
        usable = coef.dtype == dtype and coef.flags.c_contiguous
        if direction or not usable or self.shape[0] >= block_sizes.SAMPLES_PER_COPY:
            coef = aligned_zeros((len(intercept), self.shape[1]), dtype)[:, : self.shape[1]]
            coef[:n_classes] = model.coef
            if direction:
                coef[n_classes:] = direction.coef
        centre = None if model.centre is None else np.ascontiguousarray(model.centre, dtype)
        packed = dense.Linear(
            matrix(coef), data_address(intercept), matrix(centre).address, matrix(self.offset)
        )
        return packed, (coef, intercept, centre)

    def accumulate(
        self,
        task: Task,
        model: Linear,
        outcomes: Outcomes,
        direction: Linear | None = None,
        l2: float = 0.0,
        grad_X: NDArray | None = None,
        by_feature: bool = True,
    ) -> Sums:
        n_shares, sizes, layout, workspace = self._prepare(task, model)
        layout = layout if by_feature else layout._replace(n_sums=0)
        packed, _alive = self._pack(model, direction)
        address, like = data_address(workspace), model.dtype.type(0)
        dense.accumulate(
            n_shares,
            task.value,
            sizes,
            matrix(self.array),
            outcomes,
            packed,
            matrix(grad_X),
            layout,
            address,
            like,
        )
        sums = np.empty((layout.n_sums, sizes.n_features), model.dtype)
        by_class = np.empty(sizes.n_classes)
        penalised = corner(packed.coef, sizes.n_classes if direction else 0, 0)
        loss = dense.collect(n_shares, sizes, penalised, l2, layout, address, sums, by_class)
        self._release(workspace, task)
        return Sums(float(loss), sums, by_class)

    def predict(self, task: Task, model: Linear, out: NDArray) -> bool:
        n_shares, sizes, layout, workspace = self._prepare(task, model)
        packed, _alive = self._pack(model)
        address, like = data_address(workspace), model.dtype.type(0)
        finite = np.ones(n_shares, bool)
        dense.predict(
            n_shares,
            task.value,
            sizes,
            matrix(self.array),
            packed,
            matrix(out),
            finite,
            layout,
            address,
            like,
        )
        self._release(workspace, task)
        return bool(finite.all())

    def slice(self, rows: slice) -> Self:
        part = self._part(rows)
        part.array = self.array[rows]
        part.shape = part.array.shape
        return part

    def select(self, rows: Rows) -> "Dense":
        part = Dense(self.array[row_index(self.array, rows)])
        part.offset, part._idle = None if self.offset is None else self.offset[rows], self._idle
        return part

    def take(self, rows: Any) -> NDArray:
        return self.array[rows]

    def _first_non_finite(self) -> tuple[int, int, float] | None:
        found = check.find_first(self.array, lambda rows: ~np.isfinite(rows))
        return None if found is None else (found[0], found[1], self.array[found])


class Batches(Dense):
    """An array of shape `(..., d)`. If its rows are not evenly spaced, it can only `select`."""

    def __init__(self, array: NDArray) -> None:
        super().__init__(as_rows(array))
        self.row_shape = array.shape[:-1]
        self.shape = math.prod(self.row_shape), array.shape[-1]

    def _row_name(self, row: int) -> str:
        return "".join(f"{index}, " for index in np.unravel_index(row, self.row_shape))
