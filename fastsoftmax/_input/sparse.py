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
        dense = self.retyped(Dense)
        dense.array = self.to_scipy().toarray()
        return dense

    def to_scipy(self, dtype: Any = None) -> Any:
        """It shares this matrix's arrays, unless their dtype changes."""
        from scipy.sparse import csr_array

        entries = slice(self.indptr[0], self.indptr[-1])
        data, indptr = np.asarray(self.data[entries], dtype), self.indptr - self.indptr[0]
        return csr_array((data, self.indices[entries], indptr), self.shape)

    def _with_entries_of(self, X: Any) -> Self:
        other = copy.copy(self)
        other._centred = None
        other.shape, other.data, other.indices, other.indptr = X.shape, X.data, X.indices, X.indptr
        return other

    @property
    def n_entries(self) -> int:
        return int(self.indptr[-1] - self.indptr[0])

    def entry_by_entry(self) -> tuple[Self, NDArray]:
        """The same rows with a column for each entry, and which column each of those was."""
        part, entries = copy.copy(self), slice(self.indptr[0], self.indptr[-1])
        part.shape, part.data = (self.shape[0], self.n_entries), self.data[entries]
        part.indices = np.arange(self.n_entries, dtype=np.intp)
        part.indptr = self.indptr - self.indptr[0]
        return part, self.indices[entries]

    def arrays(self) -> csr.Csr:
        return csr.Csr(matrix(self.data), matrix(self.indices), matrix(self.indptr))

    def about(self, centre: NDArray) -> "Sparse":
        """A copy less `centre`, kept for the next call. Columns that have one are filled in."""
        known = self._centred
        if known is None or known[0] is not centre or known[1] is not self.indptr:
            from scipy.sparse import csr_array

            shifts = csr_array(np.ones((self.shape[0], 1))) @ csr_array(centre[None])
            centred = self._with_entries_of(self.to_scipy(FLOAT64) - shifts)
            self._centred = known = centre, self.indptr, centred
        return known[2].with_offset(self.offset)

    def slice(self, rows: slice) -> Self:
        part = self._part(rows)
        part.indptr = self.indptr[rows.start : rows.stop + 1]
        part.shape = len(part.indptr) - 1, self.shape[1]
        return part

    def narrowed(self, kept: NDArray) -> Self:
        return self if kept.all() else self._with_entries_of(self.to_scipy()[:, kept])

    def without_repeats(self) -> Self:
        """Itself, or a copy with repeated entries added up, so that entries can be squared."""
        if self._may_repeat:
            seen = np.zeros(self.shape[1], np.int64)
            self._may_repeat = has_repeats(self.arrays(), self.shape[0], seen)
        if not self._may_repeat:
            return self
        merged = self.to_scipy(FLOAT64).copy()
        merged.sum_duplicates()
        part = self._with_entries_of(merged)
        part._may_repeat = False
        return part

    def take(self, rows: Any) -> NDArray:
        return self._with_entries_of(self.to_scipy()[rows]).to_scipy(FLOAT64).toarray()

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
