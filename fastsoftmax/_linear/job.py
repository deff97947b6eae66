"""What a plan of the linear layer may depend on."""

from typing import NamedTuple

import numpy as np

from .._kernels import block_sizes
from .._kernels.linear.formulas import Task

# In bytes. With the rows that are gathered and the results for each, they stay under 128 and 32 MB.
GRADIENT_SCRATCH, LOSS_SCRATCH = 92_000_000, 26_000_000


class Wanted(NamedTuple):
    """Which gradients to compute."""

    coef: bool = False
    intercept: bool = False
    X: bool = False


class Job(NamedTuple):
    """The task, the sizes and the forms of the operands, but nothing of their values."""

    task: Task
    dtype: np.dtype  # to compute in
    n_rows: int
    n_features: int
    n_classes: int
    n_entries: int | None  # of a CSR matrix
    wanted: Wanted
    stages_X: bool  # it cannot be used where it lies, which goes for the next too
    converts_coef: bool
    has_second_layer: bool
    needs_strips: bool  # for soft targets, an offset, or options of the loss
    penalises: bool
    squares: bool  # the gradient's product takes `X**2`
    screens: bool  # `X` may not be finite
    blanks_unused_rows: bool
    skips: bool  # tiny residuals may be left out
    in_pairs: bool  # the products may be bfloat16's
    gathered_bytes: int  # for each row, if the rows that count may have to be copied together

    @property
    def is_sparse(self) -> bool:
        return self.n_entries is not None

    @property
    def is_prediction(self) -> bool:
        return self.task >= Task.SCORES

    @property
    def n_products(self) -> int:
        return 1 + self.has_second_layer + self.wanted.coef + self.wanted.X

    @property
    def scratch_bytes(self) -> int:
        return GRADIENT_SCRATCH if any(self.wanted) else LOSS_SCRATCH

    @property
    def work(self) -> float:
        """In exponentials. A product with few rows takes as long as reading `coef` does."""
        if self.n_entries is not None:
            return (self.n_entries + self.n_rows) * max(self.n_classes, 8) / 2
        products = max(self.n_rows, 16) * max(self.n_classes, 5) * (self.n_features + 1)
        return self.n_rows * self.n_classes + products / block_sizes.MULTIPLY_ADDS_PER_EXP
