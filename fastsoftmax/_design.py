"""The design matrix `X`, dense or CSR, behind one small interface."""

import copy
import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from . import _tuning
from . import _validation as check
from ._frames import column_names, frame_to_array, is_frame
from ._kernels import csr, dense
from ._kernels.blocks import aligned_empty, aligned_zeros, corner, matrix
from ._kernels.samples import CURVATURE, Outcomes, Sizes
from ._simd.pointer import data_address
from ._threads import count_shares

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def working_dtype(dtype: np.dtype, requested: Any = None) -> np.dtype:
    """What to compute in for `X` of this dtype: float32 if it is float32, float16 or 8-bit."""
    if requested is not None:
        if np.dtype(requested) not in (FLOAT32, FLOAT64):
            raise ValueError(f"dtype must be None, np.float32 or np.float64, not {requested!r}")
        return np.dtype(requested)
    return FLOAT32 if dtype.itemsize <= (4 if dtype.kind == "f" else 1) else FLOAT64


class Linear(NamedTuple):
    """The logits `coef @ (x - centre) + intercept`, and the dtype to compute them in."""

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

    def __init__(self) -> None:
        self._idle: list[NDArray] = []  # workspaces; each concurrent call holds its own

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_idle": []}

    def _workspace(self, size: int) -> NDArray:
        """At least that many bytes, from a cache line on. Hand it back to `_idle` after use."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            return aligned_empty(size)
        return workspace if len(workspace) >= size else aligned_empty(size)

    @abstractmethod
    def accumulate(
        self,
        task: int,
        model: Linear,
        outcomes: Outcomes,
        direction: Linear | None = None,
        l2: float = 0.0,
    ) -> Sums:
        """One fused pass. `l2` penalises `direction` if that is given, else `model`."""

    @abstractmethod
    def predict(self, task: int, model: Linear, out: NDArray) -> bool:
        """Fill `out` with a result for each row. Returns whether all the logits were finite."""

    @abstractmethod
    def slice(self, rows: slice) -> Self:
        """A view of consecutive rows."""

    @abstractmethod
    def take(self, rows: Any) -> NDArray:
        """A few rows, as a dense array."""

    @abstractmethod
    def bounds(self) -> NDArray:
        """Two rows: what no entry of each column is below, and above. NaN spreads to them."""

    @abstractmethod
    def _first_non_finite(self) -> tuple[int, int, float] | None: ...

    def check_finite(self) -> None:
        if self.dtype.kind == "f" and (found := self._first_non_finite()):
            row, column, value = found
            label = f" (column {self.feature_names[column]!r})" if self.feature_names else ""
            raise ValueError(
                f"X[{self.first_row + row}, {column}]{label} is {value}, but X must be finite: "
                "fill in or drop NaN, infinite and missing values"
            )


class Dense(Design):
    is_sparse = False

    def __init__(self, array: NDArray) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        super().__init__()

    def _prepare(self, task: int, model: Linear) -> tuple[int, Sizes, dense.Layout, NDArray]:
        (n, d), n_classes = self.shape, len(model.coef)
        work = (
            n * n_classes
            + n * (d + 1) * max(n_classes, _tuning.TILE_ROWS) / _tuning.MULTIPLY_ADDS_PER_EXP
        )
        n_shares = count_shares(work, n // _tuning.SAMPLES_PER_SHARE)
        sizes, layout = dense.plan(task, n, d, n_classes, model.dtype.itemsize)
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
        if direction or not usable or self.shape[0] >= _tuning.SAMPLES_PER_COPY:
            coef = aligned_zeros((len(intercept), self.shape[1]), dtype)[:, : self.shape[1]]
            coef[:n_classes] = model.coef
            if direction:
                coef[n_classes:] = direction.coef
        centre = None if model.centre is None else np.ascontiguousarray(model.centre, dtype)
        packed = dense.Linear(matrix(coef), data_address(intercept), matrix(centre).address)
        return packed, (coef, intercept, centre)

    def accumulate(
        self,
        task: int,
        model: Linear,
        outcomes: Outcomes,
        direction: Linear | None = None,
        l2: float = 0.0,
        grad_X: NDArray | None = None,
    ) -> Sums:
        n_shares, sizes, layout, workspace = self._prepare(task, model)
        packed, _alive = self._pack(model, direction)
        address, like = data_address(workspace), model.dtype.type(0)
        dense.accumulate(
            n_shares,
            task,
            sizes,
            matrix(self.array),
            outcomes,
            packed,
            matrix(grad_X),
            layout,
            address,
            like,
        )
        by_feature = np.empty((layout.n_sums, sizes.n_features), model.dtype)
        by_class = np.empty(sizes.n_classes)
        penalised = corner(packed.coef, sizes.n_classes if direction else 0, 0)
        loss = dense.collect(n_shares, sizes, penalised, l2, layout, address, by_feature, by_class)
        self._idle.append(workspace)
        return Sums(float(loss), by_feature, by_class)

    def predict(self, task: int, model: Linear, out: NDArray) -> bool:
        n_shares, sizes, layout, workspace = self._prepare(dense.NO_SUMS, model)
        packed, _alive = self._pack(model)
        finite, address, like = (
            np.ones(n_shares, bool),
            data_address(workspace),
            model.dtype.type(0),
        )
        dense.predict(
            n_shares,
            task,
            sizes,
            matrix(self.array),
            packed,
            matrix(out),
            finite,
            layout,
            address,
            like,
        )
        self._idle.append(workspace)
        return bool(finite.all())

    def slice(self, rows: slice) -> Self:
        part = copy.copy(self)
        part.array, part.first_row = self.array[rows], self.first_row + rows.start
        part.shape = part.array.shape
        return part

    def take(self, rows: Any) -> NDArray:
        return self.array[rows]

    def bounds(self) -> NDArray:
        low, high = bounds = np.repeat([[np.inf], [-np.inf]], self.shape[1], axis=1)
        for rows in check.row_chunks(*self.shape):
            np.minimum(low, self.array[rows].min(axis=0), out=low)
            np.maximum(high, self.array[rows].max(axis=0), out=high)
        return bounds

    def _first_non_finite(self) -> tuple[int, int, float] | None:
        found = check.find_first(self.array, lambda rows: ~np.isfinite(rows))
        return None if found is None else (found[0], found[1], self.array[found])


class Sparse(Design):
    """Always computed in float64, and never centred."""

    is_sparse = True

    def __init__(self, X: Any) -> None:
        super().__init__()
        X = X.tocsr()
        self.shape, self.data = X.shape, check.real_array(X.data, "X")
        self.dtype = self.data.dtype
        self.indices, self.indptr = check.csr_structure(X)

    def _prepare(self, model: Linear, partial_size: int) -> tuple[int, Sizes, csr.Csr, NDArray]:
        n_classes, count = len(model.coef), int(self.indptr[-1] - self.indptr[0]) + self.shape[0]
        # Each thread clears and hands in sums of its own, which its non-zeros have to pay for.
        n_shares = count_shares(
            count * n_classes / 2, min(self.shape[0], count // max(partial_size, 1))
        )
        sizes = Sizes(*self.shape, n_classes, _tuning.SAMPLE_BLOCK)
        arrays = csr.Csr(matrix(self.data), matrix(self.indices), matrix(self.indptr))
        return n_shares, sizes, arrays, np.empty((n_shares, csr.scratch_size(n_classes)))

    def accumulate(
        self,
        task: int,
        model: Linear,
        outcomes: Outcomes,
        direction: Linear | None = None,
        l2: float = 0.0,
    ) -> Sums:
        n_shares, sizes, arrays, scratch = self._prepare(model, self.shape[1])
        models = [model, direction] if direction else [model]
        coefs = [np.ascontiguousarray(one.coef.T, FLOAT64) for one in models]
        intercept = np.concatenate([one.intercept for one in models], dtype=FLOAT64)
        (n_features, n_classes), n_powers = coefs[0].shape, 2 if task == CURVATURE else 1
        shape = n_shares, n_powers, n_features, csr.class_step(n_classes)
        workspace = self._workspace(8 * math.prod(shape))
        sums, totals = np.ndarray(shape, FLOAT64, workspace), np.zeros((n_shares, n_classes + 1))
        addresses = data_address(coefs[0]), data_address(coefs[-1]), data_address(intercept)
        csr.accumulate(n_shares, task, sizes, arrays, outcomes, *addresses, scratch, sums, totals)
        by_feature, squares = np.empty((n_features, n_powers, n_classes)), np.empty(n_shares)
        csr.collect(n_shares, sums, addresses[1], l2, by_feature, squares)
        self._idle.append(workspace)
        by_class = totals.sum(axis=0)
        loss = float(by_class[-1] + (l2 / 2 * squares.sum() if l2 else 0))
        return Sums(loss, by_feature.reshape(n_features, n_powers * n_classes).T, by_class[:-1])

    def predict(self, task: int, model: Linear, out: NDArray) -> bool:
        n_shares, sizes, arrays, scratch = self._prepare(model, 0)
        coef, intercept = (
            np.ascontiguousarray(a, FLOAT64) for a in (model.coef.T, model.intercept)
        )
        finite, addresses = np.ones(n_shares, bool), (data_address(coef), data_address(intercept))
        csr.predict(n_shares, task, sizes, arrays, *addresses, matrix(out), finite, scratch)
        return bool(finite.all())

    def slice(self, rows: slice) -> Self:
        part = copy.copy(self)
        part.indptr = self.indptr[rows.start : rows.stop + 1]
        part.first_row = self.first_row + rows.start
        part.shape = len(part.indptr) - 1, self.shape[1]
        return part

    def take(self, rows: Any) -> NDArray:
        starts = self.indptr[:-1][rows]
        counts = self.indptr[1:][rows] - starts
        owners = np.repeat(np.arange(len(counts)), counts)
        entries = np.arange(len(owners)) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
        block = np.zeros((len(counts), self.shape[1]))
        np.add.at(block, (owners, self.indices[entries]), self.data[entries])
        return block

    def bounds(self) -> NDArray:
        low, high = bounds = np.zeros((2, self.shape[1]))
        entries = slice(self.indptr[0], self.indptr[-1])
        indices, data = self.indices[entries], self.data[entries]
        with np.errstate(invalid="ignore"):
            for part in check.row_chunks(len(data), 1):
                np.minimum.at(low, indices[part], data[part].astype(FLOAT64))
                np.maximum.at(high, indices[part], data[part].astype(FLOAT64))
        return bounds

    def _first_non_finite(self) -> tuple[int, int, float] | None:
        found = check.find_first(
            self.data[self.indptr[0] : self.indptr[-1]], lambda part: ~np.isfinite(part)
        )
        if found is None:
            return None
        entry = self.indptr[0] + found[0]
        return (
            int(np.searchsorted(self.indptr, entry, "right")) - 1,
            self.indices[entry],
            self.data[entry],
        )


def as_design(X: Any, first_row: int = 0) -> Design:
    """Wrap an array, frame or sparse matrix. Arrays and CSR matrices are not copied."""
    names = column_names(X) if is_frame(X) else None
    if not check.is_sparse(X):
        X = check.real_array(X if names is None else frame_to_array(X, first_row), "X")
    check.check_matrix(X.shape)
    design = Sparse(X) if check.is_sparse(X) else Dense(X)
    design.feature_names, design.first_row = names, first_row
    return design
