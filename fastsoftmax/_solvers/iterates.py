"""The terms in which steppers and the loop report.

Parameters are a `(d + 1, K)` array, `theta`: one row for each feature, then the intercepts.
"""

import enum
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Point(NamedTuple):
    """With only `theta`, it has yet to be evaluated."""

    theta: NDArray
    value: float = math.nan  # with both penalties
    gradient: NDArray = np.empty(0)  # of all but the L1 penalty
    dtype: np.dtype | None = None  # that those were computed in


class Proof(NamedTuple):
    gap: float = math.inf  # a bound on the relative distance from the optimal objective
    divergence: float = math.inf  # of the dual probabilities that show it, from the model's


class Step(NamedTuple):
    """What a stepper did."""

    reached: Point | None  # None if no step helps
    decrease: float  # that it predicted: half the squared Newton decrement, as far as it can tell
    passes: float  # over the data, that it cost
    newton: tuple[Point, NDArray] | None = None  # the start and direction of an exact Newton step
    proof: Proof | None = None  # if the stepper has dual probabilities of its own


class Status(enum.Enum):
    CONVERGED = enum.auto()
    STALLED = enum.auto()  # rounding errors hide any further progress
    SEPARABLE = enum.auto()  # the optimum is at infinity
    STOPPED = enum.auto()  # by the callback
    OFF_CENTRE = enum.auto()  # at the optimum, whose intercepts float64 cannot hold closely enough


class Iterate(NamedTuple):
    """What the loop reports. Only the last has a status, and `theta` may change once it goes on."""

    theta: NDArray
    value: float
    status: Status | None = None
    proof: Proof = Proof()
    separating: NDArray | None = None  # the direction that separates the classes
