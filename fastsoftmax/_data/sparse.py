"""A CSR design matrix, whose entries may be unsorted or repeated."""

import copy
import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._arguments import checks as check
from .._arguments.dtypes import FLOAT64
from .._kernels import block_sizes
from .._kernels.formulas.outcomes import Outcomes
from .._kernels.memory.blocks import matrix
from .._kernels.regression import csr
from .._kernels.regression.samples import Sizes, Task
from .._kernels.regression.survey import has_repeats
from .._runtime.threads import count_shares
from .._simd.pointer import data_address
from .design import Design, Linear, Sums
from .structure import csr_structure


class Sparse(Design):
    """Always computed in float64."""

    is_sparse = True
    _centred: "tuple[NDArray, NDArray, Sparse] | None" = None  # for which centre and which rows

    def __init__(self, X: Any) -> None:
        super().__init__()
        X = X.tocsr()
        self.shape, self.data = X.shape, check.real_array(X.data, "X")
        self.dtype = self.data.dtype
        self.indices, self.indptr = csr_structure(X)

    def _prepare(self, model: Linear, partial_size: int) -> tuple[int, Sizes, csr.Csr, NDArray]:
        n_classes, count = len(model.coef), int(self.indptr[-1] - self.indptr[0]) + self.shape[0]
        # Each thread clears and hands in sums of its own, which its non-zeros have to pay for.
        n_shares = count_shares(
            count * n_classes / 2, min(self.shape[0], count // max(partial_size, 1))
        )
        sizes = Sizes(*self.shape, n_classes, block_sizes.SAMPLE_BLOCK)
        return n_shares, sizes, self.arrays(), np.empty((n_shares, csr.scratch_size(n_classes)))

    def arrays(self) -> csr.Csr:
        return csr.Csr(matrix(self.data), matrix(self.indices), matrix(self.indptr))

    def _about(self, centre: NDArray) -> "Sparse":
        """A copy less `centre`, kept for the next call. Columns that have one are filled in."""
        known = self._centred
        if known is None or known[0] is not centre or known[1] is not self.indptr:
            filled, n_rows = np.flatnonzero(centre), self.shape[0]
            values = self.narrowed(centre != 0).take(slice(None)) - centre[filled]
            rest = self.narrowed(centre == 0)
            ends, columns = np.repeat(rest.indptr[1:], len(filled)), np.flatnonzero(centre == 0)
            rest.data = np.insert(rest.data.astype(FLOAT64), ends, values.ravel())
            rest.indices = np.insert(columns[rest.indices], ends, np.tile(filled, n_rows))
            rest.indptr, rest.shape = rest.indptr + len(filled) * np.arange(n_rows + 1), self.shape
            self._centred = known = centre, self.indptr, rest
        return known[2].with_offset(self.offset)

    def accumulate(
        self,
        task: Task,
        model: Linear,
        outcomes: Outcomes,
        direction: Linear | None = None,
        l2: float = 0.0,
    ) -> Sums:
        if model.centre is not None:
            plain = model._replace(centre=None)
            return self._about(model.centre).accumulate(task, plain, outcomes, direction, l2)
        n_shares, sizes, arrays, scratch = self._prepare(model, self.shape[1])
        models = [model, direction] if direction else [model]
        coefs = [np.ascontiguousarray(one.coef.T, FLOAT64) for one in models]
        intercept = np.concatenate([one.intercept for one in models], dtype=FLOAT64)
        (n_features, n_classes), n_powers = coefs[0].shape, 2 if task == Task.CURVATURE else 1
        shape = n_shares, n_powers, n_features, csr.class_step(n_classes)
        workspace = self._workspace(8 * math.prod(shape))
        sums, totals = np.ndarray(shape, FLOAT64, workspace), np.zeros((n_shares, n_classes + 1))
        addresses = data_address(coefs[0]), data_address(coefs[-1]), data_address(intercept)
        csr.accumulate(
            n_shares,
            task.value,
            sizes,
            arrays,
            outcomes,
            matrix(self.offset),
            *addresses,
            scratch,
            sums,
            totals,
        )
        by_feature, penalty = np.empty((n_features, n_powers, n_classes)), np.empty(n_shares)
        csr.collect(n_shares, sums, addresses[1], l2, by_feature, penalty)
        self._release(workspace, task)
        by_class = totals.sum(axis=0)
        loss = float(by_class[-1] + penalty.sum())
        return Sums(loss, by_feature.reshape(n_features, n_powers * n_classes).T, by_class[:-1])

    def predict(self, task: Task, model: Linear, out: NDArray) -> bool:
        if model.centre is not None:
            return self._about(model.centre).predict(task, model._replace(centre=None), out)
        n_shares, sizes, arrays, scratch = self._prepare(model, 0)
        coef, intercept = (
            np.ascontiguousarray(a, FLOAT64) for a in (model.coef.T, model.intercept)
        )
        finite, addresses = np.ones(n_shares, bool), (data_address(coef), data_address(intercept))
        csr.predict(
            n_shares,
            task.value,
            sizes,
            arrays,
            matrix(self.offset),
            *addresses,
            matrix(out),
            finite,
            scratch,
        )
        return bool(finite.all())

    def slice(self, rows: slice) -> Self:
        part = self._part(rows)
        part.indptr = self.indptr[rows.start : rows.stop + 1]
        part.shape = len(part.indptr) - 1, self.shape[1]
        return part

    def narrowed(self, kept: NDArray) -> Self:
        """A copy of only the `kept` columns."""
        first, stop = self.indptr[0], self.indptr[-1]
        entries = first + np.flatnonzero(kept[self.indices[first:stop]])
        part = copy.copy(self)
        part._centred = None
        part.shape, part.data = (self.shape[0], int(kept.sum())), self.data[entries]
        part.indices = (np.cumsum(kept) - 1).astype(self.indices.dtype)[self.indices[entries]]
        part.indptr = np.searchsorted(entries, self.indptr).astype(self.indptr.dtype)
        return part

    def without_repeats(self) -> Self:
        """Itself, or a copy with repeated entries added up, so that entries can be squared."""
        if not has_repeats(self.arrays(), self.shape[0], np.zeros(self.shape[1], np.int64)):
            return self
        from scipy.sparse import csr_array

        arrays = self.data.astype(FLOAT64), self.indices.copy(), self.indptr.copy()
        merged, part = csr_array(arrays, self.shape), copy.copy(self)
        merged.sum_duplicates()
        part.data, (part.indices, part.indptr) = merged.data, csr_structure(merged)
        return part

    def take(self, rows: Any) -> NDArray:
        starts = self.indptr[:-1][rows]
        counts = self.indptr[1:][rows] - starts
        owners = np.repeat(np.arange(len(counts)), counts)
        entries = np.arange(len(owners)) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
        block = np.zeros((len(counts), self.shape[1]))
        np.add.at(block, (owners, self.indices[entries]), self.data[entries])
        return block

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
