"""The operators for token scores, and for the cross-entropy as a function of them.

From the table of scores, a backward pass can make the gradient of any range of classes. So a large
16-bit layer's gradient never exists whole in float32.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .._input import checks as check
from .._input.loss import REDUCTIONS, loss_options, mean_scale
from .._kernels.linear import token_formulas as column
from .._linear.layer_problem import LayerProblem
from .._linear.scores import ScoreGradients, score_table
from ._autograd import LayerLoss, layer_operator
from ._gradients import Gradients
from ._linear_loss import CrossEntropy
from ._tensors import array, pytorchs_names, strict


@dataclass
class TokenScores(LayerLoss):
    target: Tensor
    weight: Tensor | None  # of each class, in the score `WEIGHTED_LOG_P`
    temperature: float
    softcap: float | None
    ignore_index: int
    skip_below: float

    def empty(self) -> tuple[Tensor, Tensor]:
        return self.empty_table(column.N_SCORES), self.empty_table(column.N_SCORES)

    def forward(self, result: Tensor, table: Tensor, grads: Gradients) -> None:
        if len(table):
            array(result)[...] = array(table)[...] = score_table(self._problem())

    def backward(self, upstream: Tensor, table: Tensor, grads: Gradients) -> None:
        if not len(table):
            grads.zero()
            return
        problem = self._problem()
        one_pass = ScoreGradients(problem, array(table), array(upstream), self.skip_below)
        grads.fill(one_pass, self.input, len(self.linear_weight), problem.model.dtype)

    def _problem(self) -> LayerProblem:
        tensors = self.input, self.target, self.linear_weight, self.linear_bias, None, self.weight
        options = strict(loss_options(0.0, self.softcap, 0.0, self.ignore_index))
        dtype = np.float64 if self.dtype == torch.float64 else np.float32
        with pytorchs_names(self.target, self.weight, len(self.linear_weight), self.ignore_index):
            return LayerProblem(
                tuple(map(array, tensors)), options, 0.0, "none", dtype, False, self.temperature
            )


class CrossEntropyByScores(CrossEntropy):
    """For labels. Its table has the scores, and then the loss's slope in each."""

    has_chunks = True

    def empty(self) -> tuple[Tensor, Tensor]:
        return self.empty_loss(self.reduction), self.empty_table(2 * column.N_SCORES)

    def forward(self, result: Tensor, table: Tensor, grads: Gradients) -> None:
        n_classes, smoothing = len(self.linear_weight), self.label_smoothing
        check.check_choice(self.reduction, "reduction", REDUCTIONS)
        check.fraction(self.skip_below, "skip_below")
        loss_options(smoothing, self.softcap, self.z_loss, self.ignore_index)
        with pytorchs_names(self.target, self.weight, n_classes, self.ignore_index):
            check.weight_array(array(self.weight), (n_classes,), "class_weight")
        scores, slopes = table.split(column.N_SCORES, dim=1)
        self._scores().forward(scores, scores, grads)

        counts = scores[:, column.RANK] != 0
        masses = counts.double()
        if self.weight is not None:
            masses *= self.weight[self.target.long() * counts]
        factors = {column.LOG_P: (smoothing - 1) * masses} if smoothing < 1 else {}
        if smoothing:
            factors[column.WEIGHTED_LOG_P] = counts.double() * (-smoothing / n_classes)
        if self.z_loss:
            factors[column.LOGSUMEXP] = self.z_loss * masses * scores[:, column.LOGSUMEXP]
        total, losses = float(masses.sum()), torch.zeros_like(masses)
        scale = mean_scale(total) if self.reduction == "mean" else 1.0
        slopes.zero_()
        for k, factor in factors.items():
            losses += torch.where(factor == 0, 0, factor * scores[:, k])
            slopes[:, k] = factor * (2 * scale if k == column.LOGSUMEXP else scale)
        if self.reduction == "mean" and not total:
            result.fill_(math.nan)
        else:
            result.copy_(losses if self.reduction == "none" else losses.sum() * scale)

    def backward(self, upstream: Tensor, table: Tensor, grads: Gradients) -> None:
        scores, slopes = table.split(column.N_SCORES, dim=1)
        self._scores().backward(slopes * upstream.unsqueeze(-1), scores, grads)

    def _scores(self) -> TokenScores:
        weight = None
        if self.label_smoothing:
            weight = (
                self.input.new_ones(len(self.linear_weight)) if self.weight is None else self.weight
            )
        layer = self.input, self.linear_weight, self.linear_bias
        return TokenScores(
            *layer, self.target, weight, 1.0, self.softcap, self.ignore_index, self.skip_below
        )


operation = layer_operator("linear_scores", TokenScores)
loss_operation = layer_operator("linear_cross_entropy_by_scores", CrossEntropyByScores)
