"""The cross-entropy of an array of any shape, on panels that hold whole rows."""

from numpy.typing import NDArray

from ..._runtime.jit import inline, kernel, routine
from ..._runtime.threads import Threaded, share_of
from ..formulas.options import Options
from ..formulas.outcomes import Outcomes
from ..memory.blocks import ABSENT, Matrix, aligned, flipped
from ..memory.panels import ADDRESS, Panels, bind, block_of, count_rows
from .block import Given
from .losses import logits_loss
from .weights import BAD_WEIGHT, checked_sum, total_weight

LOGITS, GRAD, SOFT_TARGETS, CLASS_WEIGHT, LABELS, WEIGHT, LOSS = range(7)  # operands
N_BUFFERS = 3  # at most, each of a panel's size


@routine
def by_rows(table: NDArray, panels: Panels, operand: int, panel: int) -> Matrix:
    """An operand's block as `(rows, classes)`, whichever way the lanes run."""
    block = block_of(table, panels, operand, panel, 0)
    return block if panels.along else flipped(block)


@inline
def outcomes_of(table: NDArray, panels: Panels, panel: int) -> Outcomes:
    return Outcomes(
        flipped(by_rows(table, panels, LABELS, panel)),
        by_rows(table, panels, SOFT_TARGETS, panel),
        flipped(by_rows(table, panels, WEIGHT, panel)),
    )


@kernel
def weigh(table: NDArray, arrays: tuple, cuts: tuple, ignore_index: float) -> tuple[float, float]:
    """The `total_weight` of all the panels, and the sum of the class weights."""
    bind(table, arrays)
    panels, total = Panels(*cuts), 0.0
    class_weight, n_classes = by_rows(table, panels, CLASS_WEIGHT, 0), panels.n_entries
    class_total = checked_sum(class_weight, ABSENT, n_classes) if class_weight.address else 0.0
    if not class_total >= 0:
        return BAD_WEIGHT, class_total
    for panel in range(panels.n_panels):
        n_rows, outcomes = count_rows(panels, panel), outcomes_of(table, panels, panel)
        part = total_weight(n_rows, n_classes, outcomes, class_weight, ignore_index)
        if part < 0:
            return part, class_total
        total += part
    return total, class_total


@Threaded
def losses(
    share: int,
    n_shares: int,
    table: NDArray,
    arrays: tuple,
    cuts: tuple,
    settings: tuple,
    scale: float,
    memory: NDArray,
    totals: NDArray,
) -> None:
    """`cuts` and `settings` are the fields of `Panels` and `Options`: plain tuples pass faster."""
    bind(table, arrays)
    panels, options = Panels(*cuts), Options(*settings)
    start, stop = share_of(panels.n_panels, share, n_shares)
    scratch, total = aligned(memory, memory[share]), 0.0
    for panel in range(start, stop):
        labels, targets, weights = outcomes_of(table, panels, panel)
        by_class = by_rows(table, panels, CLASS_WEIGHT, panel)
        results = by_rows(table, panels, LOSS, panel) if table[LOSS, ADDRESS] else ABSENT
        total += logits_loss(
            (count_rows(panels, panel), panels.n_entries),
            panels.along,
            by_rows(table, panels, LOGITS, panel),
            by_rows(table, panels, GRAD, panel),
            Given(labels, weights, by_class, targets, ABSENT, results),
            scale,
            options,
            scratch,
        )
    totals[share] = total
