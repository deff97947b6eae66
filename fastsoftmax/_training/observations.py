"""The rows that have weight, with a model's probabilities, a chunk at a time and in NumPy."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input.dtypes import FLOAT64
from .._input.samples import Samples, add
from .._kernels.linear.call import Task
from .._linear import sums
from .._linear.engine import Linear


class Chunk(NamedTuple):
    X: NDArray  # dense float64
    log_p: NDArray
    targets: NDArray  # times the weights
    rows: NDArray  # their places in the block

    @property
    def masses(self) -> NDArray:
        return np.einsum("ik->i", self.targets)

    def curvatures(self) -> NDArray:
        """Each row's weight times the sum of `p (1 - p)`."""
        return self.masses * np.abs(np.einsum("ik,ik->i", np.exp(self.log_p), np.expm1(self.log_p)))

    def residuals(self) -> NDArray:
        return self.targets - self.masses[:, None] * np.exp(self.log_p)


def chunks(block: Samples, model: Linear, row_size: int) -> Iterator[Chunk]:
    """`row_size` is how many numbers the caller will make for each row."""
    for span, log_p in sums.predicted(block, Task.LOG_PROBABILITIES, model, row_size):
        rows, targets = weighted_targets(block, span)
        if len(rows):
            X = block.X.take(rows).astype(FLOAT64, copy=False)
            yield Chunk(X, log_p.T[rows - span.start], targets, rows)


def weighted_targets(block: Samples, span: slice) -> tuple[NDArray, NDArray]:
    """Those of the rows that have weight, and how much of it each gives to each class."""
    rows = span.start + np.flatnonzero(block.masses(span))
    y = block.y[rows]
    targets = (y if y.ndim == 2 else y[:, None] == np.arange(block.n_classes)).astype(FLOAT64)
    return rows, targets if block.weights is None else targets * block.weights[rows, None]


def log_likelihood(targets: NDArray, log_p: NDArray) -> float:
    """A class that a row could not have has no target there, and a `log_p` of `-inf`."""
    return float((targets * np.where(targets > 0, log_p, 0)).sum())


def add_each(*parts: tuple) -> tuple[Any, ...]:
    """How blocks' tuples of sums combine."""
    return tuple(add(*each) for each in zip(*parts, strict=True))
