"""All that a call has to know of its values, once a plan has vouched for their forms."""

from math import inf

from numpy.typing import NDArray

from ..._runtime.jit import kernel
from ..formulas.outcomes import Outcomes
from ..memory.blocks import ABSENT, Matrix, entry
from ..memory.panels import data_of
from ..reductions.weights import checked_sum, total_weight
from .call import Call, Operands, unpack

INTERCEPT = Operands._fields.index("intercept")


@kernel
def weigh(call: Call) -> tuple[float, float]:
    """The `total_weight` of the rows, and the sum of the class weights or NaN if one is bad."""
    arrays, (n_rows, _, n_classes), request = unpack(call)
    outcomes, by_class = (
        Outcomes(arrays.labels, arrays.targets, arrays.weights),
        arrays.class_weight,
    )
    class_total = checked_sum(by_class, ABSENT, n_classes) if by_class.address else 0.0
    return total_weight(
        n_rows, n_classes, outcomes, by_class, request.options.ignore_index
    ), class_total


@kernel
def largest_intercept(forms: NDArray, intercept: int, n_classes: int) -> float:
    """In magnitude, given the array's `id`. NaN counts as `inf`."""
    values, largest = Matrix(data_of(intercept), forms[INTERCEPT, 1], 0, forms[INTERCEPT, 3]), 0.0
    for k in range(n_classes):
        size = abs(entry(values, 0, k, 0.0))
        largest = max(largest, size if size == size else inf)
    return largest
