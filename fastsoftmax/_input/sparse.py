"""A CSR design matrix, whose entries may be unsorted or repeated."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._kernels.linear import csr
from .._kernels.linear.survey import has_repeats
from .._kernels.memory.blocks import matrix
from . import checks as check
from .dense import Dense
from .design import Design
from .dtypes import FLOAT64
from .sparse_checks import csr_structure


class Sparse(Design):
    """Always computed in float64."""

    is_sparse = True
    _may_repeat = True
    _centred: "tuple[NDArray, NDArray, Sparse] | None" = None  # for which centre and which rows

    def __init__(self, X: Any) -> None:
        super().__init__()
        X = X.tocsr()
        self.shape, self.data = X.shape, check.real_array(X.data, "X")
        self.dtype = self.data.dtype
        self.indices, self.indptr = csr_structure(X)

    @classmethod
    def from_dense(cls, X: Dense, most_entries: float) -> Self | None:
        """A copy, unless it has more entries than that."""
        pieces, n_entries = [], 0
        for rows in check.row_chunks(*X.shape):
            block = X.array[rows]
            i, j = np.divmod(np.flatnonzero(block != 0), X.shape[1])
            if (n_entries := n_entries + len(i)) > most_entries:
                return None
            pieces.append((block[i, j], j.astype(np.int32), np.bincount(i, minlength=len(block))))
        sparse = X.retyped(cls)
        sparse.data, sparse.indices, counts = map(np.concatenate, zip(*pieces, strict=True))
        sparse.indptr = np.append(0, counts.cumsum())
        return sparse

    def to_dense(self) -> Dense:
        """A copy, of rows that repeat no entry."""
        dense = self.retyped(Dense)
        dense.array = np.zeros(self.shape, self.dtype)
        for rows in check.row_chunks(*self.shape):
            bounds = self.indptr[rows.start : rows.stop + 1]
            entries, starts = (
                slice(bounds[0], bounds[-1]),
                np.arange(len(bounds) - 1, dtype=np.intp),
            )
            places = np.repeat(starts * self.shape[1], np.diff(bounds)) + self.indices[entries]
            dense.array[rows].ravel()[places] = self.data[entries]
        return dense

    @property
    def n_entries(self) -> int:
        return int(self.indptr[-1] - self.indptr[0])

    def entry_by_entry(self) -> tuple[Self, NDArray]:
        """The same rows with a column for each entry, and which column each of those was."""
        part, entries = copy.copy(self), slice(self.indptr[0], self.indptr[-1])
        part.shape, part.data = (self.shape[0], self.n_entries), self.data[entries]
        part.indices, part.indptr = (
            np.arange(self.n_entries, dtype=np.intp),
            self.indptr - self.indptr[0],
        )
        return part, self.indices[entries]

    def arrays(self) -> csr.Csr:
        return csr.Csr(matrix(self.data), matrix(self.indices), matrix(self.indptr))

    def about(self, centre: NDArray) -> "Sparse":
        """A copy less `centre`, kept for the next call. Columns that have one are filled in."""
        known = self._centred
        if known is None or known[0] is not centre or known[1] is not self.indptr:
            filled, n_rows = np.flatnonzero(centre), self.shape[0]
            values = self.narrowed(centre != 0).take(slice(None)) - centre[filled]
            rest = self.narrowed(centre == 0)
            ends, columns = np.repeat(rest.indptr[1:], len(filled)), np.flatnonzero(centre == 0)
            rest.data = np.insert(rest.data.astype(FLOAT64), ends, values.ravel())
            rest.indices = np.insert(columns[rest.indices], ends, np.tile(filled, n_rows))
            rest.indptr, rest.shape = (
                rest.indptr + len(filled) * np.arange(n_rows + 1, dtype=np.intp),
                self.shape,
            )
            self._centred = known = centre, self.indptr, rest
        return known[2].with_offset(self.offset)

    def slice(self, rows: slice) -> Self:
        part = self._part(rows)
        part.indptr = self.indptr[rows.start : rows.stop + 1]
        part.shape = len(part.indptr) - 1, self.shape[1]
        return part

    def narrowed(self, kept: NDArray) -> Self:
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
        if self._may_repeat:
            seen = np.zeros(self.shape[1], np.int64)
            self._may_repeat = has_repeats(self.arrays(), self.shape[0], seen)
        if not self._may_repeat:
            return self
        from scipy.sparse import csr_array

        arrays = self.data.astype(FLOAT64), self.indices.copy(), self.indptr.copy()
        merged, part = csr_array(arrays, self.shape), copy.copy(self)
        merged.sum_duplicates()
        part._may_repeat = False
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

    def cells_beyond(self, origin: NDArray | None, limits: NDArray) -> tuple[NDArray, ...]:
        X = self if origin is None else self.about(origin)
        entries = slice(X.indptr[0], X.indptr[-1])
        columns, distances = X.indices[entries], np.abs(X.data[entries].astype(FLOAT64))
        far = np.flatnonzero(distances > limits[columns])
        rows = np.searchsorted(X.indptr, X.indptr[0] + far, "right") - 1
        return rows, columns[far], distances[far]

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
