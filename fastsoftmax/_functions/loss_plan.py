"""The cached plan of the cross-entropy kernel, which every loss with options goes through."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input.loss import are_targets, class_axis, ignored_label, refuse_binary_labels
from .._kernels.formulas.options import Options, needs_blending
from .._kernels.reductions import loss_panels as losses
from .._runtime.threads import count_shares
from .axes import Form, Layout, dense_form
from .plan import MOST_PLANS


class LossPlan:
    """How to run the kernel on any arrays of these forms, whose shapes it checks.

    The methods take `arrays`: the `id` of the logits, `y`, the two weights and the gradient.
    """

    def __init__(
        self,
        dtype: np.dtype,
        axis: int,
        ignore_index: int | None,
        logits: Form,
        y: Form,
        sample_weight: Form | None,
        class_weight: Form | None,
        grad: Form | None,
    ) -> None:
        shape = logits.shape
        axis = class_axis(shape, axis)
        self.dtype, self.work, self.n_classes = dtype, math.prod(shape), shape[axis]
        self.row_shape = shape[:axis] + shape[axis + 1 :]
        self.soft = are_targets(y.shape, shape, axis, ignore_index)
        if self.soft and (len(shape) == 1 or self.n_classes == 1):
            refuse_binary_labels(y.dtype)
        kept = [other for other in range(len(shape)) if other != axis]
        by_row = _spread(sample_weight, "sample_weight", shape, kept)
        by_class = _spread(class_weight, "class_weight", shape, [axis])
        if not self.work:
            return

        labels = y if len(y.shape) == len(shape) else y.expanded([axis])
        loss = dense_form(dtype, self.row_shape).expanded([axis])
        targets, by_label = (y, None) if self.soft else (None, labels)
        operands = logits, grad, targets, by_class, by_label, by_row, loss
        layout = Layout(operands, shape, (axis,), dtype.type(1))
        panels = layout.panels(whole_rows=True)
        self.table, self.cuts, self.n_panels = layout.table(), tuple(panels), panels.n_panels
        converted = [losses.LOGITS, losses.GRAD] if grad else [losses.LOGITS]
        in_place = all(layout.is_direct(operand, panels) for operand in converted)
        self.least_scratch = layout.scratch_size(panels, 0 if in_place else 1)
        self.most_scratch = layout.scratch_size(panels, losses.N_BUFFERS)

    def _operands(self, arrays: tuple[int, ...], loss: int) -> tuple[int, ...]:
        logits, y, by_row, by_class, grad = arrays
        if self.soft:
            return logits, grad, y, by_class, 0, by_row, loss
        return logits, grad, 0, by_class, y, by_row, loss

    def _scratch_size(self, options: Options) -> int:
        needs_buffers = self.soft or options.softcap or needs_blending(options, False, False)
        return self.most_scratch if needs_buffers else self.least_scratch

    def weigh(self, arrays: tuple[int, ...], options: Options) -> tuple[float, float]:
        """The total weight, or a negative number for bad input; and the class weights' sum."""
        operands = self._operands(arrays, 0)
        return losses.weigh(self.table.copy(), operands, self.cuts, options.ignore_index)

    def run(
        self,
        arrays: tuple[int, ...],
        options: Options,
        scale: float,
        out: NDArray | None = None,
    ) -> float:
        """The sum of the losses. `out`, contiguous and of the plan's dtype, receives each row's."""
        size = self._scratch_size(options)
        n_shares = count_shares(self.work, self.n_panels)
        operands = self._operands(arrays, 0 if out is None else id(out))
        memory, totals = np.empty((n_shares, size), self.dtype), np.empty(n_shares)
        planned = self.table.copy(), operands, self.cuts
        losses.losses(n_shares, *planned, tuple(options), scale, memory, totals)
        return sum(totals.tolist())


def _spread(form: Form | None, name: str, shape: tuple[int, ...], axes: list[int]) -> Form | None:
    """An operand that has those axes of `shape`, or none, with the others put in."""
    if form is None:
        return None
    expected = tuple(shape[axis] for axis in axes)
    if form.shape not in ((), (*expected, 1)):
        reason = "one weight for each " + name.removesuffix("_weight")
        check.check_shape(form, expected, name, reason)
    if not form.shape:
        return form
    others = [axis for axis in range(len(shape)) if axis not in axes]
    return Form(form.dtype, expected, form.strides[: len(axes)]).expanded(others)


@functools.lru_cache(MOST_PLANS)
def _cached(dtype: np.dtype, axis: int, ignore_index: int | None, *forms: Any) -> LossPlan:
    return LossPlan(dtype, axis, ignore_index, *(form and Form(*form) for form in forms))


def plan_losses(
    dtype: np.dtype, axis: int, options: Options, *arrays: NDArray | None
) -> tuple[LossPlan, tuple[int, ...]]:
    """The plan for the logits, `y`, the two weights and the gradient, and the `arrays` it takes.

    The caller keeps them alive.
    """
    forms = [None if a is None else (a.dtype, a.shape, a.strides) for a in arrays]
    plan = _cached(dtype, axis, ignored_label(options), *forms)
    return plan, tuple(map(id, arrays))
