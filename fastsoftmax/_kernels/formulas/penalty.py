"""The L2 penalty `l2 / 2 * |coef|^2`, and its gradient."""

from numpy import float64

from ..._runtime.jit import inline
from ..._simd.pointer import Pointer
from ..._simd.strip import along
from ..._simd.vector import first_lane, fma, splat, sum_lanes


@inline
def add_penalty(l2: float, coef: Pointer, length: int, grad: Pointer, with_grad: bool) -> float:
    """The penalty of some coefficients. `with_grad`, its gradient is added to `grad`."""
    weights, slopes, squares = along(coef, length, 0.0), along(grad, length, 0.0), splat(coef, 0.0)
    for j in range(len(weights)):
        weight = weights[j]
        squares = fma(weight, weight, squares)
        if with_grad:
            slopes[j] = fma(weight, l2, slopes[j])
    return 0.5 * l2 * float64(first_lane(sum_lanes(squares)))
