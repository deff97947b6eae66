"""Labelled, weighted samples, and every sum over them that an objective or a solver needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from . import _tuning
from . import _validation as check
from ._design import Dense, Design, Linear, Sparse, Sums
from ._kernels.blocks import ABSENT, aligned_zeros, matrix
from ._kernels.gram import add_grams, assemble_hessian
from ._kernels.samples import PROBABILITIES, SCORES, Outcomes
from ._threads import count_shares


class Draw(NamedTuple):
    """For each of some groups, rows of `X` and their weights. Zero weights pad the groups."""

    X: NDArray
    rows: NDArray
    weights: NDArray

    @classmethod
    def of(cls, X: NDArray, pieces: list[list[tuple[NDArray, NDArray]]]) -> "Draw":
        """Join each group's pieces of `(rows, weights)`."""
        width = max(sum(len(rows) for rows, _ in group) for group in pieces)
        draw = cls(X, np.zeros((len(pieces), width), np.intp), np.zeros((len(pieces), width)))
        for g, group in enumerate(pieces):
            rows, weights = map(np.concatenate, zip(*group, strict=True))
            draw.rows[g, : len(rows)], draw.weights[g, : len(rows)] = rows, weights
        return draw


class AnySamples(Protocol):
    """What `Samples` has in common with samples spread over a cluster."""

    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def dtype(self) -> np.dtype: ...
    @property
    def is_sparse(self) -> bool: ...
    @property
    def n_classes(self) -> int: ...
    def check_finite(self) -> None: ...
    def bounds(self) -> NDArray: ...
    def total_weight(self) -> float: ...
    def class_totals(self) -> NDArray: ...
    def reweighted(self, class_weight: NDArray, kept: NDArray) -> "AnySamples": ...
    def narrowed(self, kept: NDArray) -> "AnySamples | None": ...
    def evenly_spaced_rows(self, count: int) -> NDArray: ...
    def accumulate(
        self,
        task: int,
        model: Linear,
        scale: float,
        direction: Linear | None = None,
        l2: float = 0.0,
    ) -> Sums: ...
    def hessian(self, model: Linear, scale: float) -> NDArray: ...
    def confusion(self, model: Linear) -> NDArray: ...
    def draw(self, model: Linear, groups: NDArray | None, rates: NDArray) -> Draw: ...
    def widest_logits(self, model: Linear) -> float: ...


@dataclass(frozen=True)
class Samples:
    X: Design
    y: NDArray  # labels in 0..K-1, or (n, K) targets
    weights: NDArray | None
    n_classes: int

    @classmethod
    def checked(cls, X: Design, y: Any, sample_weight: Any, n_classes: int) -> "Samples":
        y, n_samples = check.real_array(y, "y"), X.shape[0]
        if y.ndim == 2 and y.shape[1] == 1 != n_classes:
            y = y[:, 0]
        if y.ndim not in (1, 2):
            raise ValueError(
                f"y must be labels or an (n, K) array of targets, but has shape {y.shape}"
            )
        check.check_rows(len(y), n_samples, "y")
        if y.ndim == 1:
            check.check_labels(y, n_classes, first_row=X.first_row)
        else:
            check.check_shape(y, (n_samples, n_classes), "y", "one target for each class")
            check.check_non_negative(y, "y", X.first_row)
        return cls(
            X,
            y,
            check.weight_array(sample_weight, (n_samples,), "sample_weight", X.first_row),
            n_classes,
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape

    @property
    def dtype(self) -> np.dtype:
        return self.X.dtype

    @property
    def is_sparse(self) -> bool:
        return self.X.is_sparse

    def check_finite(self) -> None:
        self.X.check_finite()

    def bounds(self) -> NDArray:
        return self.X.bounds()

    def _masses(self, rows: slice) -> NDArray:
        """Each row's weight times the sum of its targets."""
        masses = (
            self.y[rows].sum(axis=1, dtype=np.float64)
            if self.y.ndim == 2
            else np.ones(rows.stop - rows.start)
        )
        return masses if self.weights is None else masses * self.weights[rows]

    def total_weight(self) -> float:
        if self.weights is None and self.y.ndim == 1:
            return len(self.y)
        return sum(float(self._masses(rows).sum()) for rows in check.row_chunks(len(self.y), 1))

    def class_totals(self) -> NDArray:
        totals = np.zeros(self.n_classes)
        for rows in check.row_chunks(len(self.y), 1):
            y, weights = self.y[rows], None if self.weights is None else self.weights[rows]
            if y.ndim == 1:
                totals += np.bincount(y.astype(np.intp), weights, self.n_classes)
            else:
                totals += np.einsum(
                    "i,ik->k", np.ones(len(y)) if weights is None else weights, y, dtype=np.float64
                )
        return totals

    def reweighted(self, class_weight: NDArray, kept: NDArray) -> "Samples":
        """With class weights applied, and only the `kept` classes. The rest must weigh nothing."""
        n_kept = int(kept.sum())
        if self.y.ndim == 2:
            return Samples(self.X, (self.y * class_weight)[:, kept], self.weights, n_kept)
        weights = (
            class_weight[self.y] if self.weights is None else class_weight[self.y] * self.weights
        )
        labels = np.where(kept, np.cumsum(kept) - 1, 0).astype(self.y.dtype)
        return Samples(self.X, labels[self.y], weights, n_kept)

    def narrowed(self, kept: NDArray) -> "Samples | None":
        """With only the `kept` features. None if `X` is dense: it may be too large to copy."""
        return replace(self, X=self.X.narrowed(kept)) if isinstance(self.X, Sparse) else None

    def evenly_spaced_rows(self, count: int) -> NDArray:
        """About `count` of the rows that have weight, or fewer if they are very wide."""
        chunks = list(check.row_chunks(len(self.y), 1))
        count = max(
            2, min(count, _tuning.CHUNK_ELEMENTS // (self.shape[1] + 1)) // max(len(chunks), 1)
        )
        chosen = [np.empty(0, np.intp)]
        for rows in chunks:
            weighty = np.flatnonzero(self._masses(rows))
            chosen.append(rows.start + weighty[:: max(1, len(weighty) // count)])
        return self.X.take(np.concatenate(chosen))

    def outcomes(self, scale: float) -> Outcomes:
        y, weights = matrix(self.y), matrix(self.weights)
        return (
            Outcomes(y, ABSENT, weights, scale)
            if self.y.ndim == 1
            else Outcomes(ABSENT, y, weights, scale)
        )

    def accumulate(
        self,
        task: int,
        model: Linear,
        scale: float,
        direction: Linear | None = None,
        l2: float = 0.0,
    ) -> Sums:
        return self.X.accumulate(task, model, self.outcomes(scale), direction, l2)

    def _predicted(
        self, task: int, model: Linear, row_size: int
    ) -> Iterator[tuple[slice, NDArray]]:
        """Class-major results for one chunk of rows after another."""
        for rows in check.row_chunks(len(self.y), row_size):
            out = np.empty((self.n_classes, rows.stop - rows.start))
            self.X.slice(rows).predict(task, model, out.T)
            yield rows, out

    def hessian(self, model: Linear, scale: float) -> NDArray:
        """The loss's second derivatives, of shape `(d + 1, K, d + 1, K)`, the intercept last."""
        # For k != l the block is -sum_i w_i p_ik p_il x_i x_i^T. Each row of blocks sums to zero,
        # which gives the diagonal ones without the cancellation in p - p^2.
        size, n_classes = self.shape[1] + 1, self.n_classes
        first, second = np.divmod(np.flatnonzero(np.tri(n_classes, k=-1, dtype=bool)), n_classes)
        grams = aligned_zeros((len(first), size, size), np.float64)
        centres = np.zeros((len(first), size - 1)) + (0 if model.centre is None else model.centre)
        for rows, p in self._predicted(PROBABILITIES, model, len(first) + size + n_classes):
            weights = (p * (scale * self._masses(rows)))[first] * p[second]
            add_weighted_grams(
                Draw(self.X.take(rows), np.arange(p.shape[1])[None], weights), centres, grams
            )
        hessian = np.zeros((size, n_classes, size, n_classes))
        assemble_hessian(grams, first, second, hessian)
        return hessian

    def confusion(self, model: Linear) -> NDArray:
        """The sum of `w p_k p_m` for each pair of different classes."""
        total = np.zeros((self.n_classes, self.n_classes))
        for rows, p in self._predicted(PROBABILITIES, model, self.n_classes):
            total += np.einsum("ki,mi->km", p * self._masses(rows), p)
        np.fill_diagonal(total, 0)
        return total

    def draw(self, model: Linear, groups: NDArray | None, rates: NDArray) -> Draw:
        """Draw rows for each group of classes, with chance `rate * h`, where `h = w p (1 - p)`.

        `p` is the group's probability, and a row's weight is `h` over its chance. Without
        `groups` there is one draw, by the sum of the classes' `h`.
        """
        assert isinstance(self.X, Dense)
        random = np.random.default_rng(self.X.first_row)
        chosen: list[list[tuple[NDArray, NDArray]]] = [[] for _ in rates]
        for rows, p in self._predicted(PROBABILITIES, model, self.n_classes):
            masses = self._masses(rows)
            luck = random.random(len(masses))  # shared, so the groups draw many of the same rows
            for g, (picks, rate) in enumerate(zip(chosen, rates, strict=True)):
                inside = p if groups is None else p[groups[g] > 0].sum(axis=0, keepdims=True)
                h = masses * (inside * (1 - inside)).sum(axis=0)
                hits = np.flatnonzero(luck < rate * h)
                picks.append((rows.start + hits, np.maximum(rate * h[hits], 1) / rate))
        return Draw.of(self.X.array, chosen)

    def widest_logits(self, model: Linear) -> float:
        """The largest difference between two logits of one sample that has weight."""
        chunks = self._predicted(SCORES, model, self.n_classes)
        return max(
            float(np.ptp(z, axis=0).max(where=self._masses(rows) > 0, initial=0))
            for rows, z in chunks
        )


def count_classes(y: NDArray) -> int:
    """The number of classes that integer labels, or an array of targets, imply."""
    if y.ndim == 2 and y.shape[1] > 1:
        return y.shape[1]
    return int(y.max(where=np.isfinite(y), initial=0)) + 1


def add_weighted_grams(draw: Draw, centres: NDArray, grams: NDArray) -> None:
    """Add each group's Gram matrix, about its centre and with a column of ones, to `grams`."""
    work = draw.weights.size * grams[:1].size / 2 / _tuning.MULTIPLY_ADDS_PER_EXP
    n_shares = count_shares(work, len(grams))
    scratch = aligned_zeros((n_shares, _tuning.GRAM_BLOCK, grams.shape[2]), grams.dtype)
    weights = np.ascontiguousarray(draw.weights)
    centres = np.ascontiguousarray(centres, grams.dtype)
    add_grams(n_shares, matrix(draw.X), draw.rows, weights, centres, scratch, grams)
