"""`skip_below`: what the sparse products leave out goes back as a rank-one matrix for each sign,
which has the same sums by row and by class.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._kernels.linear.call import Operands, Request, Shape
from .._kernels.linear.skipping import N_SIGNS, multiply_sparse_tiles


class Skipper:
    def __init__(self, shape: Shape, buffers: Any, request: Request) -> None:
        self.buffers, self.request, self.dtype = buffers, request, buffers.logits.dtype
        self.by_class = np.zeros((N_SIGNS, shape.n_classes), self.dtype)
        self.of_X = np.zeros((N_SIGNS, shape.n_features), self.dtype)  # the sums by row, times `X`
        self.totals = np.zeros((N_SIGNS, 1))

    def multiply(self, products: tuple, piece: Operands) -> None:
        """Those tiles of a piece that are sparse enough."""
        parts, listed, panels = self.buffers.parts, self.buffers.transposed, self.buffers.panels
        (n_rows, n_features), n_shares = (len(piece.X), self.of_X.shape[1]), len(panels)
        by_row = np.zeros((n_shares, N_SIGNS, n_rows), self.dtype)
        of_coef = np.zeros((n_shares, N_SIGNS, n_features), self.dtype)
        left_out = self.by_class, by_row, of_coef
        with np.errstate(all="ignore"):
            multiply_sparse_tiles(
                n_shares, *products, self._floors(piece), left_out, parts, listed, panels
            )
            if not by_row.any():
                return
            self.of_X += np.einsum("si,ij->sj", by_row.sum(axis=0), piece.X[:, :n_features])
            self.totals += by_row.sum(axis=(0, 2))[:, None]
            if piece.grad_X is not None:
                shares = _ratio(by_row, by_row.sum(axis=2, keepdims=True))
                parts[0, :n_rows, :n_features] += np.einsum("tsi,tsj->ij", shares, of_coef)

    def _floors(self, piece: Operands) -> NDArray:
        """The residuals are `p - target` times the weights."""
        floors = np.full(len(piece.X), self.request.scale * self.request.skip_below)
        if piece.weights is not None:
            floors *= piece.weights
        if not (piece.class_weight is None or piece.labels is None) and piece.terms is None:
            floors *= piece.class_weight[piece.labels.astype(np.intp)]
        return np.abs(floors).astype(self.dtype)

    def as_rows(self) -> tuple[NDArray, NDArray] | None:
        """Rows of `X` and their residuals, whose gradient of `coef` is all that was left out."""
        if not self.totals.any():
            return None
        return self.of_X, _ratio(self.by_class, self.totals)


def _ratio(sums: NDArray, totals: NDArray) -> NDArray:
    return np.divide(sums, totals, out=np.zeros_like(sums), where=totals != 0)
