"""A linear layer in two steps, a piece of the rows at a time: the logits, and back from them."""

import math
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .._arguments.dtypes import FLOAT64
from .._kernels import block_sizes
from .._kernels.formulas.outcomes import Outcomes
from .._kernels.linalg.blocked import TILE_BYTES
from .._kernels.memory.blocks import ABSENT, Matrix, aligned_empty, matrix, odd_lines, padded
from .._kernels.regression.many_classes import penalise
from .._kernels.regression.samples import Task
from .._runtime.threads import count_shares
from .dense import Dense
from .design import Design, Linear, Sums


class Wanted(NamedTuple):
    """Which gradients to compute."""

    coef: bool
    intercept: bool
    X: bool

    @property
    def scratch_bytes(self) -> int:
        return block_sizes.GRADIENT_SCRATCH if any(self) else block_sizes.LOSS_SCRATCH


class Layer(Protocol):
    most_rows: int  # in a piece

    def forward(self, X: Design) -> NDArray:
        """A piece's `(rows, K)` logits, for the caller to overwrite with their residuals."""

    def backward(self, X: Design, floors: NDArray | None, grad_X: NDArray | None) -> None:
        """Add to the gradients. Residuals below their row's floor may be left out."""

    def finish(self, l2: float) -> Sums:
        """The penalty, and the gradients with the penalty's added. Unwanted ones are empty."""


def tile_rows(dtype: np.dtype, *shape: int) -> NDArray:
    """Scratch whose rows start on a cache line, and are padded to whole register tiles."""
    length = odd_lines(padded(shape[-1], TILE_BYTES // dtype.itemsize), dtype.itemsize)
    memory = aligned_empty(math.prod(shape[:-1]) * length * dtype.itemsize)
    return np.ndarray((*shape[:-1], length), dtype, memory)


class GradientSum:
    """The gradient of `coef`, which kernels add to in place. `out` has contiguous rows."""

    def __init__(self, model: Linear, wanted: Wanted, out: NDArray | None) -> None:
        shape = len(model.coef) * wanted.coef, model.coef.shape[1]
        self.latest = np.empty(shape, model.dtype) if out is None else out
        self.n_pieces = 0  # in `latest`
        self.earlier: NDArray | None = None

    def next_piece(self) -> tuple[bool, Matrix]:
        """Whether to add to the sum, rather than overwrite it, and where it is."""
        has_room = 8 * self.latest.size <= block_sizes.GRADIENT_SCRATCH // block_sizes.SPARE_PARTS
        if self.n_pieces == block_sizes.FLUSH_PIECES and has_room:
            if self.earlier is None:  # in float64, so that the error does not grow with the rows
                self.earlier = np.zeros(self.latest.shape)
            self.earlier += self.latest
            self.n_pieces = 0
        self.n_pieces += 1
        return self.n_pieces > 1, matrix(self.latest) if len(self.latest) else ABSENT

    def total(self) -> NDArray:
        if not self.n_pieces:
            self.latest.fill(0)
        if self.earlier is not None:
            self.latest += self.earlier
        return self.latest


def penalised(coef: NDArray, l2: float, grad: NDArray) -> float:
    """The L2 penalty. Its gradient is added to the contiguous rows of `grad`, if it has any."""
    if not l2:
        return 0.0
    n_shares = count_shares(coef.size, len(coef))
    staging, totals = np.empty((n_shares, 1, coef.shape[1]), grad.dtype), np.empty(n_shares)
    target = matrix(grad) if len(grad) else ABSENT
    penalise(n_shares, *coef.shape, matrix(coef), l2, target, staging, totals)
    return sum(totals.tolist())


class FewClasses:
    """The `Layer` of any storage, on the fused kernels' own products."""

    def __init__(self, X: Design, model: Linear, wanted: Wanted, grad_coef: NDArray | None) -> None:
        n_classes, n_features = model.coef.shape
        if X.is_sparse:  # laid out once as the sparse kernels read it
            model = model._replace(coef=np.asfortranarray(model.coef, FLOAT64))
        self.model, self.wanted, dtype = model, wanted, model.dtype
        row_bytes = n_classes * dtype.itemsize + (not X.is_sparse) * n_features * X.dtype.itemsize
        self.most_rows = max(1, min(X.shape[0], block_sizes.PIECE_BYTES // row_bytes))
        # Short rows lie side by side, so that neither step has to transpose them.
        if n_classes <= block_sizes.SHORT_ROW:
            self.room = np.empty((n_classes, odd_lines(self.most_rows, dtype.itemsize)), dtype).T
        else:
            self.room = np.empty((self.most_rows, n_classes), dtype)
        self.by_feature = np.zeros((n_classes * wanted.coef, n_features))
        self.by_class = np.zeros(n_classes)

    def forward(self, X: Design) -> NDArray:
        logits = self.room[: X.shape[0]]
        X.predict(Task.SCORES, self.model, logits)
        return logits

    def backward(self, X: Design, floors: NDArray | None, grad_X: NDArray | None) -> None:
        given, wants_coef = Outcomes(ABSENT, matrix(self.room), ABSENT, 1.0), self.wanted.coef
        if isinstance(X, Dense):
            sums = X.accumulate(Task.BACKWARD, self.model, given, None, 0.0, grad_X, wants_coef)
        else:
            sums = X.accumulate(Task.BACKWARD, self.model, given)
        self.by_class += sums.by_class
        if wants_coef:
            self.by_feature += sums.by_feature

    def finish(self, l2: float) -> Sums:
        penalty = penalised(self.model.coef, l2, self.by_feature)
        return Sums(penalty, self.by_feature, self.by_class)
