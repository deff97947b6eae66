"""Running the linear layer on one block of rows, in any storage."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input.dense import Dense, as_rows
from .._input.design import Design
from .._input.sparse import Sparse
from .._kernels.linear.call import Operands, Request, Shape
from .._kernels.linear.fused import Tally
from .plan import plan_for


class Linear(NamedTuple):
    """The logits `coef @ (x - centre) + intercept + offset`, and the dtype to compute them in."""

    coef: NDArray  # (K, d), in any layout
    intercept: NDArray | None
    dtype: np.dtype
    centre: NDArray | None = None

    def of_classes(self, classes: slice) -> "Linear":
        intercept = None if self.intercept is None else self.intercept[classes]
        return self._replace(coef=self.coef[classes], intercept=intercept)


class Wanted(NamedTuple):
    """Which gradients to compute."""

    coef: bool = False
    intercept: bool = False
    X: bool = False


def run(
    X: Design, model: Linear, operands: Operands, request: Request, alias: Hashable = None
) -> Tally:
    """One pass over the rows. It fills those of the `operands` that are results."""
    operands, shape = _with_layer(X, model, operands), Shape(*X.shape, len(model.coef))
    plan = plan_for(shape, model.dtype, operands, request, alias)
    with X.workspace() as allocate:
        return plan.run(operands, request.scale, request.l2, allocate)


def _with_layer(X: Design, model: Linear, others: Operands) -> Operands:
    centre, own = model.centre, others._asdict()
    if isinstance(X, Sparse):
        X = X if centre is None else X.about(centre)
        own["X"], own["indices"], own["indptr"] = X.data, X.indices, X.indptr
    else:
        assert isinstance(X, Dense)
        own["X"] = X.array
        own["centre"] = None if centre is None else np.ascontiguousarray(centre, model.dtype)
        own["grad_X"] = None if others.grad_X is None else as_rows(others.grad_X)
    own["coef"], own["intercept"], own["offset"] = model.coef, model.intercept, X.offset
    return Operands._make(own.values())
