"""The divergence of one linear layer's softmax from another's, which is its teacher."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input.dense import Dense
from .._input.design import RowIndex
from .._kernels.linear.call import Operands, Request, Task
from .engine import Linear, run
from .sums import predict


class TeacherLogits:
    """Stands for an `(n, K)` operand. The engine asks for the rows of one piece at a time."""

    def __init__(self, X: NDArray, model: Linear) -> None:
        self.X, self.model = X, model
        self.buffer = np.empty((0, len(model.coef)), model.dtype)
        self.dtype, self.strides = self.buffer.dtype, self.buffer.strides

    def __getitem__(self, rows: RowIndex) -> NDArray:
        X = self.X[rows]
        if len(X) > len(self.buffer):  # pieces differ by a row at most
            self.buffer = np.empty((len(X) + 1, self.buffer.shape[1]), self.dtype)
        predict(Dense(X), Task.SCORES, self.model, self.buffer[: len(X)])
        return self.buffer[: len(X)]


class Distillation(NamedTuple):
    """Checked arguments. Rows whose weight is 0 are never read, and weights may be negative."""

    X: NDArray
    student: Linear
    teacher_X: NDArray
    teacher: Linear
    weights: NDArray
    request: Request
    terms: NDArray | None = None  # an earlier pass's results, without which all classes are needed
    results: NDArray | None = None

    def run(self, classes: slice, outputs: Operands) -> float:
        """Write the `outputs` of those classes, and return the weighted sum of the divergences."""
        targets = TeacherLogits(self.teacher_X, self.teacher.of_classes(classes))
        operands = outputs._replace(
            targets=targets, weights=self.weights, terms=self.terms, results=self.results
        )
        return run(Dense(self.X), self.student.of_classes(classes), operands, self.request)[0]
