"""Coordinate descent on a quadratic with an L1 penalty."""

from numpy.typing import NDArray

from ..._runtime.jit import kernel
from ..._simd.pointer import pointer
from .products import add_multiple


@kernel
def descend(hessian: NDArray, penalties: NDArray, x: NDArray, slope: NDArray, sweeps: int) -> None:
    """Minimise over one `x[j]` after another. `slope` stays the quadratic's gradient at `x`."""
    for _ in range(sweeps):
        for j in range(len(x)):
            curvature = hessian[j, j]
            if curvature > 0:
                pull = curvature * x[j] - slope[j]
                new = (pull - min(max(pull, -penalties[j]), penalties[j])) / curvature
                if new != x[j]:
                    add_multiple(pointer(slope), new - x[j], pointer(hessian[j]), len(x))
                    x[j] = new
