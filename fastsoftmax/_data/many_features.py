"""The `Layer` for few classes and dense rows so long that `coef` is beyond the cache."""

import numpy as np
from numpy.typing import NDArray

from .._kernels import block_sizes
from .._kernels.linalg.blocked import TILE_BYTES
from .._kernels.memory.blocks import matrix, padded
from .._kernels.regression import many_features as kernels
from .._runtime.threads import count_shares
from .dense import Dense
from .design import Design, Linear, Sums
from .layers import GradientSum, Wanted, penalised, tile_rows


class ManyFeatures:
    def __init__(self, X: Design, model: Linear, wanted: Wanted, grad_coef: NDArray | None) -> None:
        (n_classes, n_features), dtype = model.coef.shape, model.dtype
        self.model, self.sum = model, GradientSum(model, wanted, grad_coef)
        fitting = block_sizes.WIDE_PIECE_BYTES // max(n_features * X.dtype.itemsize, 1)
        self.most_rows = rows = min(X.shape[0], max(fitting, block_sizes.FEW_PIECE_ROWS))

        products = (rows + block_sizes.STREAMED_ROWS) * max(n_classes, block_sizes.TILE_ROWS)
        unit = TILE_BYTES // dtype.itemsize * kernels.CHUNK_TILES
        height = n_classes + block_sizes.STREAMED_ROWS
        work = n_features * products / block_sizes.MULTIPLY_ADDS_PER_EXP
        self.n_shares = shares = count_shares(work, n_features // unit)
        most = max(block_sizes.CHUNK_BYTES // (height * dtype.itemsize), unit)
        n_chunks = padded(n_features // most + 1, shares)
        self.chunk = padded(n_features // n_chunks + 1, unit)

        self.rooms = tile_rows(dtype, shares, height, self.chunk)
        self.partial = tile_rows(dtype, shares, 2, n_classes, rows)
        self.logits, self.grad_intercept = self.partial[0, 1], np.zeros(n_classes)
        self.centre = None if model.centre is None else np.ascontiguousarray(model.centre, dtype)

    def _inputs(self, X: Design) -> tuple:
        assert isinstance(X, Dense)
        chunking = kernels.Chunking(*X.shape, len(self.model.coef), self.chunk)
        return chunking, matrix(X.array), matrix(self.centre), matrix(self.model.coef)

    def forward(self, X: Design) -> NDArray:
        kernels.forward(self.n_shares, *self._inputs(X), self.partial, self.rooms)
        logits = self.logits[:, : X.shape[0]].T
        with np.errstate(all="ignore"):
            logits[...] = self.partial[:, 0, :, : X.shape[0]].sum(axis=0).T
            logits += self.model.intercept.astype(logits.dtype)
            if X.offset is not None:
                logits += X.offset
        return logits

    def backward(self, X: Design, floors: NDArray | None, grad_X: NDArray | None) -> None:
        outputs = *self.sum.next_piece(), matrix(grad_X)
        kernels.backward(self.n_shares, *self._inputs(X), self.logits, *outputs, self.rooms)
        self.grad_intercept += self.logits[:, : X.shape[0]].sum(axis=1, dtype=np.float64)

    def finish(self, l2: float) -> Sums:
        grad_coef = self.sum.total()
        return Sums(penalised(self.model.coef, l2, grad_coef), grad_coef, self.grad_intercept)
