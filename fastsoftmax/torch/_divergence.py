"""The operator for distillation."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .._input import checks as check
from .._input.dtypes import FLOAT32, FLOAT64, safe_in_float32
from .._input.loss import REDUCTIONS, SMALLEST
from .._input.memory import check_class_count
from .._kernels.linear.call import Request, Task
from .._kernels.linear.token_formulas import DIVERGENCE, N_DIVERGENCE
from .._linear.distillation import Distillation
from .._linear.engine import Linear
from ._autograd import LayerLoss, layer_operator
from ._gradients import Gradients
from ._tensors import array, working_dtype


@dataclass
class Divergence(LayerLoss):
    teacher_input: Tensor
    teacher_weight: Tensor
    teacher_bias: Tensor | None
    where: Tensor
    temperature: float
    beta: float
    reduction: str

    @property
    def dtype(self) -> torch.dtype:
        return working_dtype(
            self.input, self.linear_weight, self.teacher_input, self.teacher_weight
        )

    def counts(self) -> Tensor:
        return self.where

    def empty(self) -> tuple[Tensor, Tensor]:
        return self.empty_loss(self.reduction), self.empty_table(N_DIVERGENCE)

    def forward(self, result: Tensor, table: Tensor, grads: Gradients) -> None:
        distillation = self._distillation(1.0)._replace(results=array(table))
        # A pass over all the classes at once needs its gradient in the dtype that it computes in.
        is_wide = distillation.student.dtype == FLOAT64
        wide = grads._replace(tensors=tuple(g.double() if is_wide else g for g in grads.tensors))
        wide.fill(distillation.run, self.input, len(self.linear_weight), distillation.student.dtype)
        for grad, computed in zip(grads.tensors, wide.tensors, strict=True):
            grad.copy_(computed)
        losses = table[:, DIVERGENCE]
        result.copy_(
            losses if self.reduction == "none" else losses.sum() * distillation.request.scale
        )
        if self.reduction == "mean" and not self.where.any():
            result.fill_(math.nan)

    def backward(self, upstream: Tensor, table: Tensor, grads: Gradients) -> None:
        distillation = self._distillation(array(upstream))._replace(terms=array(table))
        grads.fill(
            distillation.run, self.input, len(self.linear_weight), distillation.student.dtype
        )

    def _distillation(self, upstream: np.ndarray | float) -> Distillation:
        temperature = max(check.check_temperature(self.temperature), SMALLEST)
        beta, counts = check.fraction(self.beta, "beta"), array(self.where)
        check.check_choice(self.reduction, "reduction", REDUCTIONS)
        check_class_count(len(self.linear_weight))
        is_single = self.dtype == torch.float32 and all(map(safe_in_float32, (temperature, beta)))
        dtype = FLOAT32 if is_single else FLOAT64
        scale = 1 / max(int(counts.sum()), 1) if self.reduction == "mean" else 1.0
        return Distillation(
            array(self.input),
            Linear(array(self.linear_weight), array(self.linear_bias), dtype),
            array(self.teacher_input),
            Linear(array(self.teacher_weight), array(self.teacher_bias), dtype),
            np.where(counts, upstream, 0.0),
            Request(Task.DIVERGENCE, scale=scale, temperature=temperature, beta=beta),
        )


operation = layer_operator("linear_kl_div", Divergence)
