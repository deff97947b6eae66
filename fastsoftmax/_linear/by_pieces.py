"""The linear layer for many classes: threaded products and formulas, on each piece of rows.

All of a piece's logits are in memory at once, so that one pass over `coef` serves many rows.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._kernels import block_sizes
from .._kernels.linear import pieces as kernels
from .._kernels.linear.call import Call, Operands, Request, Shape, describe, pack
from .._kernels.linear.formulas import FORMULAS
from .._kernels.linear.fused import Tally
from .._kernels.memory.blocks import carve
from .._runtime.threads import count_shares
from .pieces import Buffers, Pieces, deliver_piece, piece_of, rows_that_count
from .skipping import Skipper

MOST_FLUSHED = 1_400_000  # A float64 copy of so large a gradient takes an eighth of the scratch.


def run_by_pieces(
    pieces: Pieces,
    shape: Shape,
    dtype: np.dtype,
    operands: Operands,
    request: Request,
    allocate: Callable[[int], NDArray],
) -> Tally:
    n_shares, piece_rows, tile, packs, buffer_shapes = pieces
    buffers = Buffers(*carve(buffer_shapes, dtype, allocate))
    formula = kernels.formula_kernel(FORMULAS[request.task])
    gradients = (
        Gradients(shape, operands, request, buffers, tile) if buffers.transposed.size else None
    )
    tallies = np.zeros((n_shares, 2))

    def call_for(piece: Operands) -> Call:
        return _call(piece, Shape(len(piece.X), *shape[1:]), request)

    for rows in rows_that_count(shape.n_rows, piece_rows, operands, request):
        piece = given = piece_of(operands, rows)
        row_shares = min(n_shares, len(piece.X))
        if buffers.staged.size:
            kernels.stage_rows(row_shares, call_for(piece), buffers.staged)
            piece = piece._replace(X=buffers.staged[: len(piece.X)])
        call = call_for(piece)
        kernels.multiply_logits(n_shares, call, tile, packs, buffers.logits, buffers.panels)
        if piece.second_coef is not None:
            second = call_for(piece._replace(coef=piece.second_coef))
            kernels.multiply_logits(
                n_shares, second, tile, packs, buffers.second_logits, buffers.panels
            )
        logits = buffers.logits, buffers.second_logits
        formula(min(row_shares, len(buffers.spare)), call, *logits, buffers.spare, tallies)
        if request.screens and tallies[:, 1].any():
            for bad in np.flatnonzero(~np.isfinite(given.X).all(axis=1))[:1]:
                return math.nan, np.r_[rows][bad], False
        if gradients:
            gradients.add(call, piece)
        deliver_piece(operands, rows, piece)

    if gradients:
        gradients.finish()
    if request.l2:
        whole = operands._replace(X=buffers.staged, targets=None, grad_X=None)
        coef_shares = count_shares(shape.n_classes * shape.n_features / 2, n_shares)
        kernels.add_penalty(coef_shares, call_for(whole), buffers.logits, tallies)
    loss, n_not_finite = map(sum, tallies.T.tolist())
    return loss, -1, not n_not_finite


def _call(operands: Operands, shape: Shape, request: Request) -> Call:
    return pack(describe(operands, shape, request), operands, request.scale, request.l2)


class Gradients:
    """The sums of the pieces' gradients."""

    def __init__(
        self,
        shape: Shape,
        operands: Operands,
        request: Request,
        buffers: Buffers,
        tile: int,
    ) -> None:
        self.operands, self.request, self.buffers, self.tile = operands, request, buffers, tile
        self.class_sums = np.zeros(shape.n_classes)
        self.is_done = np.zeros(-(-shape.n_classes // tile), bool)
        self.n_summed, self.earlier = 0, None
        buffers.parts.fill(0)
        is_long = shape.n_rows > block_sizes.FLUSH_SAMPLES and operands.grad_coef is not None
        if is_long and operands.grad_coef.size <= MOST_FLUSHED:
            self.earlier = np.zeros(operands.grad_coef.shape)
        skips = request.skip_below and (operands.grad_coef is not None or buffers.parts.size)
        self.skipper = Skipper(shape, buffers, request) if skips else None

    def add(self, call: Call, piece: Operands) -> None:
        if self.earlier is not None and self.n_summed >= block_sizes.FLUSH_SAMPLES:
            with np.errstate(all="ignore"):
                self.earlier += piece.grad_coef
            self.n_summed = 0
        if self.request.squares:
            kernels.square_rows(self.buffers.staged, len(piece.X), piece.coef.shape[1])
        products = call, self.tile, self.n_summed > 0, self.buffers.logits, self.is_done
        if self.skipper:
            self.skipper.multiply(products, piece)
        self._multiply(*products)
        self.n_summed += len(piece.X)
        if piece.grad_X is not None:
            kernels.write_grad_X(
                min(len(self.buffers.parts), len(piece.X)), call, self.buffers.parts
            )

    def _multiply(self, *products: object) -> None:
        _, _, _, _, parts, transposed, panels = self.buffers
        kernels.multiply_gradients(
            len(panels), *products, self.class_sums, parts, transposed, panels
        )

    def finish(self) -> None:
        grad_coef, grad_intercept = self.operands.grad_coef, self.operands.grad_intercept
        if grad_intercept is not None:
            with np.errstate(over="ignore"):
                grad_intercept[:] = self.class_sums
        if grad_coef is None:
            return
        if not self.n_summed:
            grad_coef.fill(0)
        if self.skipper and (left_out := self.skipper.as_rows()):
            X, residuals = left_out
            shape = Shape(len(X), X.shape[1], len(grad_coef))
            call = _call(Operands(X, grad_coef=grad_coef), shape, self.request)
            self._multiply(call, self.tile, True, residuals, np.zeros_like(self.is_done))
        if self.earlier is not None:
            with np.errstate(all="ignore"):
                grad_coef += self.earlier
