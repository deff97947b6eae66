"""Coordinate descent on a two-class loss's quadratic model plus the L1 penalty.

A step `v` moves the log-odds by `X v`. The model's quadratic term is half the sum of those moves'
squares, each times its row's curvature `h = w p (1 - p)`. So it is a weighted least-squares lasso.
As in glmnet, the intercept follows every move, which is to centre the columns without filling them.
"""

from typing import NamedTuple

from numpy.typing import NDArray

from ..._runtime.jit import inline, kernel
from ..._simd.pointer import Pointer, pointer


class Columns(NamedTuple):
    """`X` in CSC form."""

    starts: NDArray
    rows: NDArray
    values: NDArray


class Model(NamedTuple):
    """All but the `curvatures` have an entry for each parameter."""

    features: NDArray  # its column
    curvatures: NDArray  # of each row
    start: NDArray
    gradient: NDArray  # along the centred column
    ridge: NDArray
    l1s: NDArray
    sums: NDArray  # of the column times the curvatures
    means: NDArray  # those over the total curvature, or zero without an intercept
    diagonal: NDArray  # of the Hessian


@kernel
def column_moments(X: Columns, features: NDArray, h: NDArray, moments: NDArray) -> None:
    """The sums of `h x` and of `h x^2`."""
    for a in range(len(features)):
        first = second = 0.0
        for e in range(X.starts[features[a]], X.starts[features[a] + 1]):
            term = pointer(X.values)[e] * pointer(h)[pointer(X.rows)[e]]
            first, second = first + term, second + term * pointer(X.values)[e]
        moments[0, a], moments[1, a] = first, second


@inline
def column_dot(X: Columns, j: int, vector: Pointer) -> float:
    """In fours, so that the additions need not wait in line."""
    first, count = X.starts[j], X.starts[j + 1] - X.starts[j]
    rows, values, total = pointer(X.rows) + first, pointer(X.values) + first, 0.0
    for e in range(0, count - 3, 4):
        total += (values[e] * vector[rows[e]] + values[e + 1] * vector[rows[e + 1]]) + (
            values[e + 2] * vector[rows[e + 2]] + values[e + 3] * vector[rows[e + 3]]
        )
    for e in range(count - count % 4, count):
        total += values[e] * vector[rows[e]]
    return total


@kernel
def sweep(X: Columns, model: Model, x: NDArray, pulls: NDArray, is_forward: bool) -> float:
    """Move each `x[a]` to its minimum. Returns the steepest gradient met, over its penalty.

    `pulls` has each row's curvature times its move, and last the sum of those.
    """
    steepest, h, r = 0.0, pointer(model.curvatures), pointer(pulls)
    total = pulls[-1]
    for turn in range(len(x)):
        a = turn if is_forward else len(x) - 1 - turn
        j, l1, curvature = model.features[a], model.l1s[a], model.diagonal[a]
        gradient = model.gradient[a] + model.ridge[a] * (x[a] - model.start[a])
        pull = curvature * x[a] - (gradient + column_dot(X, j, r) - model.means[a] * total)
        new = (pull - min(max(pull, -l1), l1)) / curvature if curvature > 0 else x[a]
        change, x[a] = new - x[a], new
        if change:
            for e in range(X.starts[j], X.starts[j + 1]):
                i = pointer(X.rows)[e]
                r[i] += change * pointer(X.values)[e] * h[i]
            total += change * model.sums[a]
            steepest = max(steepest, abs(change) * curvature / l1)
    pulls[-1] = total
    return steepest
