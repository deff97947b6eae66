"""The operator for the cross-entropy of a linear layer."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .._linear.engine import Wanted
from .._linear.loss_grad import evaluate
from ._autograd import LayerLoss, layer_operator
from ._gradients import Gradients
from ._tensors import array, pytorchs_names, read_loss, rows_that_count


@dataclass
class CrossEntropy(LayerLoss):
    target: Tensor
    weight: Tensor | None
    reduction: str
    ignore_index: int
    label_smoothing: float
    softcap: float | None
    z_loss: float
    skip_below: float

    has_chunks = False

    def counts(self) -> Tensor | None:
        if self.target.is_floating_point():
            return None
        return rows_that_count(self.target, self.ignore_index)

    def empty(self) -> tuple[Tensor, Tensor]:
        return self.empty_loss(self.reduction), self.empty_table(0)

    def forward(self, result: Tensor, table: Tensor, grads: Gradients) -> None:
        self._evaluate(result, grads, None)

    def backward(self, upstream: Tensor, table: Tensor, grads: Gradients) -> None:
        self._evaluate(
            torch.empty_like(upstream, dtype=self.dtype),
            grads,
            upstream if upstream.dim() else None,
        )
        if not upstream.dim():
            grads.scaled(upstream, self.counts())

    def _evaluate(self, loss: Tensor, grads: Gradients, factors: Tensor | None) -> None:
        """With `factors`, the gradients are those of the rows' losses times them."""
        settings = (
            self.reduction,
            self.ignore_index,
            self.label_smoothing,
            self.softcap,
            self.z_loss,
        )
        y, by_row, by_class, options, reduction = read_loss(
            len(self.input), self.target, self.weight, *settings
        )
        if not len(self.input):  # The package refuses an empty X, and PyTorch does not.
            loss.fill_(math.nan if reduction == "mean" else 0)
            grads.zero()
            return
        wants_X, wants_coef, wants_intercept = grads.wanted
        out = grads.operands()
        result = array(loss)
        layer = array(self.linear_weight), array(self.linear_bias)
        with pytorchs_names(self.target, self.weight, len(self.linear_weight), self.ignore_index):
            result[...], _, grad_intercept = evaluate(
                (array(self.input), y, *layer, by_row, by_class, out.grad_X),
                options,
                0.0,
                reduction,
                result.dtype,
                Wanted(wants_coef, wants_intercept, wants_X),
                out.grad_coef,
                self.skip_below * any(grads.wanted),
                array(factors),
            )
        if wants_intercept:
            out.grad_intercept[...] = grad_intercept


operation = layer_operator("linear_cross_entropy", CrossEntropy)
