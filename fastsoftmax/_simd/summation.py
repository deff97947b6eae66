"""Sums of vectors whose error does not grow with the number of terms."""

from math import inf
from typing import Any, TypeAlias

from .._runtime.jit import inline
from .vector import Vector, splat, where

# Terms are added plainly in runs of this many, which costs 2 eps at most, and the runs are added
# with Kahan's compensation, which is too slow a chain to use on every term.
RUN = 8

Sum: TypeAlias = tuple[Vector, Vector, Vector]  # the current run, earlier runs, and their excess


@inline
def empty_sum(like: Any) -> Sum:
    nothing = splat(like, -0.0)  # the compiler may drop an addition of -0, but not one of +0
    return nothing, nothing, splat(like, 0.0)


@inline
def add_compensated(total: Vector, excess: Vector, term: Vector) -> tuple[Vector, Vector]:
    """Add `term` to a `total` that rounding has left too large by `excess`."""
    corrected = term - excess
    new_total = total + corrected
    excess = (new_total - total) - corrected
    return new_total, where(abs(excess) < inf, excess, 0.0)  # an infinite total stays infinite


@inline
def add(terms: Sum, j: int, term: Vector) -> Sum:
    """Add term number `j`."""
    run, total, excess = terms
    if (j + 1) % RUN:
        return run + term, total, excess
    total, excess = add_compensated(total, excess, run + term)
    return splat(term, 0.0), total, excess


@inline
def value(terms: Sum) -> Vector:
    run, total, excess = terms
    return total + (run - excess)
