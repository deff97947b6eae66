"""All that a call has to know of its values, once a plan has vouched for their forms."""

from math import inf

from ..._runtime.jit import kernel
from ..formulas.outcomes import Outcomes
from ..memory.blocks import ABSENT, Matrix, entry
from ..memory.panels import data_of
from ..reductions.weights import checked_sum, total_weight
from .call import Call, parts_of, unpack


@kernel
def weigh(call: Call) -> tuple[float, float]:
    """The `total_weight` of the rows, and the sum of the class weights or NaN if one is bad."""
    arrays, (n_rows, _, n_classes), request = unpack(call)
    outcomes = Outcomes(arrays.labels, arrays.targets, arrays.weights)
    by_class = arrays.class_weight
    total = total_weight(n_rows, n_classes, outcomes, by_class, request.options.ignore_index)
    return total, checked_sum(by_class, ABSENT, n_classes) if by_class.address else 0.0


@kernel
def largest_intercept(forms: Call, intercept: int) -> float:
    """In magnitude, given the array's `id`. NaN counts as `inf`."""
    arrays, shape, _ = parts_of(forms)
    values = Matrix(data_of(intercept), arrays.intercept.kind, 0, arrays.intercept.column_stride)
    largest = 0.0
    for k in range(shape.n_classes):
        size = abs(entry(values, 0, k, 0.0))
        largest = max(largest, size if size == size else inf)
    return largest
