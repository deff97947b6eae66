"""The `Layer` for dense rows and many classes, in a fixed amount of scratch."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._kernels import block_sizes
from .._kernels.linalg.blocked import TILE_BYTES
from .._kernels.memory.blocks import ABSENT, matrix, padded
from .._kernels.regression import many_classes as kernels
from .._kernels.regression.skipping import N_SIGNS, put_back, sparse_backward
from .._runtime.threads import count_shares
from .._simd.target import CACHE_LINE
from .dense import Dense
from .design import Design, Linear, Sums
from .layers import GradientSum, Wanted, penalised, tile_rows


class ManyClasses:
    def __init__(self, X: Design, model: Linear, wanted: Wanted, grad_coef: NDArray | None) -> None:
        self.model, self.coef = model, matrix(model.coef)
        self.intercept = matrix(model.intercept) if model.intercept.any() else ABSENT
        (n_classes, n_features), dtype = model.coef.shape, model.dtype
        self.tiling, self.n_shares = _plan(X.shape[0], model, wanted)
        rows, shares, side = self.tiling.n_samples, self.n_shares, self.tiling.side
        self.most_rows, self.logits = rows, tile_rows(dtype, rows, n_classes)
        self.x = tile_rows(dtype, rows, n_features)
        self.blocks = tile_rows(dtype, shares, side + kernels.STAGED_ROWS, side)
        self.blocks.fill(0)  # a product reads its padding, where a subnormal would slow it down
        self.staging = tile_rows(dtype, shares, block_sizes.TILE_COLUMNS, n_features)
        self.flipped = tile_rows(dtype, shares * any(wanted), side, rows)
        self.partial_X = tile_rows(dtype, shares * wanted.X, rows, n_features)
        self.partial_X.fill(0)

        self.sum = GradientSum(model, wanted, grad_coef)
        self.grad_intercept = np.zeros(n_classes * wanted.intercept)
        self.left_out: _LeftOut | None = None

    def forward(self, X: Design) -> NDArray:
        assert isinstance(X, Dense)
        self.tiling = tiling = self.tiling._replace(n_samples=X.shape[0])
        x = self.x[: tiling.n_samples, : tiling.n_features]
        logits = self.logits[: tiling.n_samples, : tiling.n_classes]
        with np.errstate(all="ignore"):
            x[...] = X.array
            if self.model.centre is not None:
                x -= self.model.centre.astype(x.dtype)
        layer = self.coef, self.intercept
        kernels.forward(
            self.n_shares, tiling, self.x, *layer, self.logits, self.blocks, self.staging
        )
        if X.offset is not None:
            with np.errstate(all="ignore"):
                logits += X.offset
        return logits

    def backward(self, X: Design, floors: NDArray | None, grad_X: NDArray | None) -> None:
        tiling, shares = self.tiling, self.n_shares
        is_done = np.zeros(-(-tiling.n_classes // tiling.tile), bool)
        inputs = tiling, self.x, self.coef, self.logits, is_done
        outputs = *self.sum.next_piece(), self.partial_X, self.blocks, self.flipped
        if floors is not None:
            self.left_out = self.left_out or _LeftOut(tiling, self.model.dtype)
            self.left_out.skip(shares, inputs, outputs, floors)
        kernels.backward(shares, *inputs, *outputs, self.grad_intercept)
        if grad_X is not None:
            kernels.collect_X(shares, *grad_X.shape, self.partial_X, matrix(grad_X))

    def finish(self, l2: float) -> Sums:
        grad_coef = self.sum.total()
        if self.left_out and len(grad_coef):
            self.left_out.add_to_grad_coef(self.n_shares, grad_coef)
        return Sums(penalised(self.model.coef, l2, grad_coef), grad_coef, self.grad_intercept)


def _plan(n_samples: int, model: Linear, wanted: Wanted) -> tuple[kernels.Tiling, int]:
    """The tiling of the largest piece that fits the scratch, and the number of shares."""
    (n_classes, n_features), size = model.coef.shape, model.dtype.itemsize
    room = wanted.scratch_bytes // size
    span, line = TILE_BYTES // size, CACHE_LINE // size
    side = math.isqrt(block_sizes.PRODUCT_BLOCK_BYTES // size) // span * span
    features = n_features + span + line  # with their padding, at most

    # Each share has a block, a few rows of `coef`, and for each row a tile and part of `grad_X`.
    for_share = (side + kernels.STAGED_ROWS) * (side + line) + block_sizes.TILE_COLUMNS * features
    for_share += any(wanted) * side * (span + line)
    for_share_row = any(wanted) * side + wanted.X * features
    least = for_share + min(n_samples, block_sizes.FEW_PIECE_ROWS) * for_share_row
    products = max(n_samples, block_sizes.TALL_TILE_ROWS) * n_features
    work = n_classes * (n_samples + products / block_sizes.MULTIPLY_ADDS_PER_EXP)
    n_shares = count_shares(work, min(n_classes // span, room // 3 // least))

    for_row = n_classes + 4 * features + n_shares * for_share_row  # rows of X may be gathered
    rows = min(n_samples, block_sizes.PIECE_ROWS, (room - n_shares * for_share) // for_row)
    n_tiles = padded(-(-n_classes // side), n_shares)
    tile = padded(-(-n_classes // n_tiles), line)
    return kernels.Tiling(max(rows, 1), n_features, n_classes, tile, side), n_shares


class _LeftOut:
    """The sums of the residuals that were skipped, with a row for each sign."""

    def __init__(self, tiling: kernels.Tiling, dtype: np.dtype) -> None:
        self.by_class = np.zeros((N_SIGNS, tiling.n_classes), dtype)
        self.X_sums = np.zeros((N_SIGNS, tiling.n_features))  # `by_row @ X`

    def skip(self, n_shares: int, inputs: tuple, outputs: tuple, floors: NDArray) -> None:
        """Take one piece's sparse products, and put back what they leave out of `grad_X`."""
        (tiling, x), partial_X = inputs[:2], outputs[2]
        n_samples, n_features = tiling[:2]
        by_row = np.zeros((n_shares, N_SIGNS, n_samples), x.dtype)
        coef_sums = np.zeros((n_shares, N_SIGNS, n_features), x.dtype)
        by_class = np.zeros_like(self.by_class)
        sparse_backward(n_shares, *inputs, *outputs, floors, by_row, by_class, coef_sums)
        by_row = by_row.sum(axis=0)
        self.by_class += by_class
        self.X_sums += np.einsum("si,ij->sj", by_row, x[:n_samples, :n_features])
        if partial_X.size:
            _put_back(n_shares, partial_X[0, :n_samples], by_row, coef_sums.sum(axis=0))

    def add_to_grad_coef(self, n_shares: int, grad_coef: NDArray) -> None:
        _put_back(n_shares, grad_coef, self.by_class, self.X_sums)


def _put_back(n_shares: int, out: NDArray, masses: NDArray, sums: Any) -> None:
    totals = masses.sum(axis=1, dtype=np.float64, keepdims=True)
    means = (sums / np.where(totals == 0, 1, totals)).astype(out.dtype)
    put_back(n_shares, len(out), means.shape[1], matrix(out), masses, means)
