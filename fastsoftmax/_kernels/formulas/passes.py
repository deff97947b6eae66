"""Each array function as two passes, for rows that arrive a chunk at a time.

The first adds up the row's statistic, and the second writes its result. Both are given strips of
the input, of the second operand (`b` or `grad`) and of the result. The first is told whether its
logarithm will be taken.
"""

from collections.abc import Callable
from math import inf
from typing import NamedTuple, TypeAlias

from ..._runtime.jit import inline
from ..._simd.elementary import log1p
from ..._simd.strip import Strip
from ..._simd.vector import Vector, splat
from . import softmax as formula
from .softmax import Operation, Statistic

Strips: TypeAlias = tuple[Strip, Strip, Strip]
Normaliser: TypeAlias = tuple[Vector, Vector]  # peak and rest


class Passes(NamedTuple):
    name: str
    sums: Callable[[Strips, Vector, float, bool], Normaliser]
    store: Callable[[Strips, Statistic, float], None] | None  # logsumexp has no second pass
    masked: float = 0.0  # the result where the mask is false
    nothing: float = -inf  # an entry that has no effect
    shifts: bool = True  # the sums need the row's maximum
    keeps: bool = False  # the first pass leaves exponentials in the result, to be scaled


@inline
def sum_exp(strips: Strips, top: Vector, inverse_temperature: float, for_log: bool) -> Normaliser:
    return formula.sum_exp(strips[0], top, inverse_temperature, strips[2], False)


@inline
def sum_all_exp(
    strips: Strips, top: Vector, inverse_temperature: float, for_log: bool
) -> Normaliser:
    return formula.sum_all_exp(strips[0], top, inverse_temperature, strips[2], False, for_log)


@inline
def sum_and_keep_exp(
    strips: Strips, top: Vector, inverse_temperature: float, for_log: bool
) -> Normaliser:
    return formula.sum_all_exp(strips[0], top, inverse_temperature, strips[2], True, for_log)


@inline
def sum_weighted_exp(
    strips: Strips, top: Vector, inverse_temperature: float, for_log: bool
) -> Normaliser:
    return formula.sum_weighted_exp(strips[0], strips[1], top, inverse_temperature)


@inline
def sum_p_grad(
    strips: Strips, top: Vector, inverse_temperature: float, for_log: bool
) -> Normaliser:
    return splat(top, 0.0), formula.sum_grad(strips[0], strips[1], True)


@inline
def sum_grad(strips: Strips, top: Vector, inverse_temperature: float, for_log: bool) -> Normaliser:
    return splat(top, 0.0), formula.sum_grad(strips[0], strips[1], False)


@inline
def store_softmax(strips: Strips, statistic: Statistic, inverse_temperature: float) -> None:
    total = 1.0 + formula.excess_over_top(*statistic)
    formula.store_softmax(strips[0], statistic[0], inverse_temperature, total, strips[2])


@inline
def store_log_softmax(strips: Strips, statistic: Statistic, inverse_temperature: float) -> None:
    log_total = log1p(formula.excess_over_top(*statistic))
    formula.store_log_softmax(strips[0], statistic[0], inverse_temperature, log_total, strips[2])


@inline
def store_softmax_backward(
    strips: Strips, statistic: Statistic, inverse_temperature: float
) -> None:
    formula.softmax_backward(strips[0], strips[1], statistic[2], inverse_temperature, strips[2])


@inline
def store_log_softmax_backward(
    strips: Strips, statistic: Statistic, inverse_temperature: float
) -> None:
    formula.log_softmax_backward(strips[0], strips[1], statistic[2], inverse_temperature, strips[2])


SOFTMAX = Passes("softmax", sum_all_exp, store_softmax)
KEPT_SOFTMAX = Passes("kept_softmax", sum_and_keep_exp, None, keeps=True)
LOG_SOFTMAX = Passes("log_softmax", sum_exp, store_log_softmax, masked=-inf)
LOGSUMEXP = Passes("logsumexp", sum_exp, None)
WEIGHTED_LOGSUMEXP = Passes("weighted_logsumexp", sum_weighted_exp, None)
SOFTMAX_BACKWARD = Passes(
    "softmax_backward", sum_p_grad, store_softmax_backward, nothing=0.0, shifts=False
)
LOG_SOFTMAX_BACKWARD = Passes(
    "log_softmax_backward", sum_grad, store_log_softmax_backward, shifts=False
)
OF_OPERATION = {
    Operation.SOFTMAX: SOFTMAX,
    Operation.LOG_SOFTMAX: LOG_SOFTMAX,
    Operation.LOGSUMEXP: LOGSUMEXP,
    Operation.SOFTMAX_BACKWARD: SOFTMAX_BACKWARD,
    Operation.LOG_SOFTMAX_BACKWARD: LOG_SOFTMAX_BACKWARD,
}
ALL = *OF_OPERATION.values(), KEPT_SOFTMAX, WEIGHTED_LOGSUMEXP
