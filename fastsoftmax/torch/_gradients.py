"""The gradients of a linear layer's three tensors: how they are made, and scaled."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._kernels.linear.call import Operands
from ._tensors import array

# Of a 16-bit layer's gradient, that are held in float32 at a time. Between these it is a byte for
# each logit, which is less than any layer that forms them takes.
LEAST_CHUNK_BYTES, MOST_CHUNK_BYTES = 4 << 20, 32 << 20


def _chunk_classes(input: Tensor, linear_weight: Tensor) -> int:
    n_classes, n_features = linear_weight.shape
    n_bytes = min(max(len(input) * n_classes, LEAST_CHUNK_BYTES), MOST_CHUNK_BYTES)
    return max(n_bytes // (4 * max(n_features, 1)), 1)


def is_chunked(input: Tensor, linear_weight: Tensor) -> bool:
    """Whether the weights' gradient is made a chunk of classes at a time, and rounded as it goes.

    That needs each row's normaliser first, so it takes a pass of its own.
    """
    return linear_weight.itemsize == 2 and _chunk_classes(input, linear_weight) < len(linear_weight)


class Gradients(NamedTuple):
    """Of the input, the weights and the bias. Those that are not wanted have no entries."""

    tensors: tuple[Tensor, ...]
    wanted: Sequence[bool]

    @classmethod
    def empty(
        cls,
        input: Tensor,
        weight: Tensor,
        dtype: torch.dtype,
        wanted: Sequence[bool],
        in_chunks: bool,
    ) -> "Gradients":
        """`in_chunks`, the weights' gradient has their dtype."""
        shapes = input.shape, weight.shape, weight.shape[:1]
        dtypes = dtype, weight.dtype if in_chunks else dtype, dtype
        each = zip(shapes, dtypes, wanted, strict=True)
        return cls(tuple(input.new_empty(s if w else 0, dtype=d) for s, d, w in each), wanted)

    def operands(self) -> Operands:
        X, coef, bias = (array(t) if w else None for t, w in zip(*self, strict=True))
        return Operands(grad_X=X, grad_coef=coef, grad_intercept=bias)

    def zero(self) -> None:
        for tensor in self.tensors:
            tensor.zero_()

    def fill(
        self,
        one_pass: Callable[[slice, Operands], Any],
        input: Tensor,
        n_classes: int,
        working: np.dtype,
    ) -> None:
        """`one_pass(classes, outputs)` writes the gradients that those classes make."""
        grad_input, grad_weight, grad_bias = self.tensors
        dtype = torch.float64 if working == np.float64 else torch.float32
        if not self.wanted[1] or grad_weight.dtype == dtype:
            one_pass(slice(0, n_classes), self.operands())
            return
        step = min(_chunk_classes(input, grad_weight), n_classes)
        sums = grad_weight.new_empty(step, input.shape[1], dtype=dtype)
        part = torch.empty_like(grad_input)
        grad_input.zero_()
        for first in range(0, n_classes, step):
            classes = slice(first, min(first + step, n_classes))
            chunk = sums[: classes.stop - first]
            one_pass(classes, Gradients((part, chunk, grad_bias[classes]), self.wanted).operands())
            grad_weight[classes] = chunk
            grad_input += part

    def scaled(self, upstream: Tensor, counts: Tensor | None) -> list[Tensor]:
        """Times a scalar, which never reaches the rows that do not count: it may not be finite."""
        by_row = of_layer = upstream
        if counts is not None:
            by_row, of_layer = (
                torch.where(c, upstream, 0) for c in (counts[:, None], counts.any())
            )
        factors = by_row if self.tensors[0].dim() == 2 else of_layer, of_layer, of_layer
        return list(map(_times, self.tensors, factors))


def _times(grad: Tensor, factor: Tensor) -> Tensor:
    """In place, and unseen by autograd, unless either is a stand-in of a tracer or of `vmap`."""
    try:
        return grad.data.mul_(factor) if type(grad) is Tensor else grad * factor
    except RuntimeError:
        return grad * factor
