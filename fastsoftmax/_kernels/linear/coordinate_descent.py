"""Coordinate descent on a two-class loss's quadratic model plus the L1 penalty, for CSR rows.

If a step `v` moves the log-odds by `X v`, the model's quadratic term is `|r|^2 / 2`, where
`r = J v` and `J` is `X` with each row times `sqrt(w p (1 - p))`. So it is a least-squares lasso.
"""

from typing import NamedTuple

from numpy.typing import NDArray

from ..._runtime.jit import inline, kernel
from ..._simd.pointer import Pointer, pointer
from ..memory.blocks import entry
from .csr import Csr, index_at


class Jacobian(NamedTuple):
    """`J` in CSC form, with a column for each parameter."""

    starts: NDArray
    rows: NDArray
    values: NDArray
    squares: NDArray  # summed over each column


class Coordinates(NamedTuple):
    """The terms of the model that belong to one parameter alone."""

    start: NDArray
    gradient: NDArray
    ridge: NDArray
    l1s: NDArray


@kernel
def transpose_rows(X: Csr, roots: NDArray, columns: NDArray, J: Jacobian, ends: NDArray) -> None:
    """Advance `ends` past each column's entries, and write those if `J` has room for them.

    `columns` has the column of each feature and then of the intercept, or -1 if it has none.
    """
    for i in range(len(roots)):
        first, stop = index_at(X.indptr, i), index_at(X.indptr, i + 1)
        for position in range(first, stop + 1 if roots[i] else first):
            a = columns[index_at(X.indices, position) if position < stop else -1]
            if a < 0:
                continue
            if len(J.values):
                value = roots[i] * (entry(X.data, 0, position, 0.0) if position < stop else 1.0)
                J.rows[ends[a]], J.values[ends[a]] = i, value
                J.squares[a] += value * value
            ends[a] += 1


@inline
def minimise_along(J: Jacobian, terms: Coordinates, a: int, x: NDArray, r: Pointer) -> float:
    """Move `x[a]` to the minimum. Returns the slope that it had, over its penalty."""
    first, count = J.starts[a], J.starts[a + 1] - J.starts[a]
    rows, values = pointer(J.rows) + first, pointer(J.values) + first
    slope = terms.gradient[a] + terms.ridge[a] * (x[a] - terms.start[a])
    for e in range(0, count - 3, 4):  # in fours, so that the additions need not wait in line
        slope += (values[e] * r[rows[e]] + values[e + 1] * r[rows[e + 1]]) + (
            values[e + 2] * r[rows[e + 2]] + values[e + 3] * r[rows[e + 3]]
        )
    for e in range(count - count % 4, count):
        slope += values[e] * r[rows[e]]
    curvature, l1 = J.squares[a] + terms.ridge[a], terms.l1s[a]
    pull = curvature * x[a] - slope
    new = (pull - min(max(pull, -l1), l1)) / curvature if curvature > 0 else x[a]
    change, x[a] = new - x[a], new
    if change:
        for e in range(count):
            r[rows[e]] += change * values[e]
    return abs(change) * curvature / l1 if l1 else 0.0


@kernel
def sweep(J: Jacobian, terms: Coordinates, x: NDArray, r: NDArray, is_forward: bool) -> float:
    """Over the parameters. Returns the steepest slope that it met, as a share of the penalty."""
    steepest = 0.0
    for turn in range(len(x)):
        a = turn if is_forward else len(x) - 1 - turn
        steepest = max(steepest, minimise_along(J, terms, a, x, pointer(r)))
    return steepest
