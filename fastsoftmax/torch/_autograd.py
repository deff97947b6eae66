"""The one autograd base of the operators on a linear layer, which is given its loss.

For a mean or a sum, the forward operator also returns the gradients that are wanted, since the pass
that finds the loss has done most of their work. The first backward pass scales those in place and
gives them away. Any other calls the backward operator, which starts again from the inputs.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._gradients import Gradients
from ._tensors import operator, refuse_second_derivative, working_dtype

_IN_A_SCHEMA: dict[Any, str] = {kind: kind.__name__ for kind in (Tensor, float, int, str)}
_IN_A_SCHEMA |= {Tensor | None: "Tensor?", float | None: "float?"}


@dataclasses.dataclass
class LayerLoss(ABC):
    """Its fields are its operator's arguments, which end with the three gradients' `wanted`."""

    input: Tensor
    linear_weight: Tensor
    linear_bias: Tensor | None

    has_chunks = True  # `backward` can make the weights' gradient in their own dtype.

    @property
    def dtype(self) -> torch.dtype:
        return working_dtype(self.input, self.linear_weight)

    def counts(self) -> Tensor | None:
        """Which rows have a loss, if not all."""
        return None

    def empty_loss(self, reduction: str) -> Tensor:
        shape = self.input.shape[:1] if reduction == "none" else ()
        return self.input.new_empty(shape, dtype=self.dtype)

    def empty_table(self, width: int) -> Tensor:
        """In float64, which holds the rows' results whatever they were computed in."""
        return self.input.new_empty(len(self.input), width, dtype=torch.float64)

    @abstractmethod
    def empty(self) -> tuple[Tensor, Tensor]:
        """The result, and the table of what `backward` needs to know of each row."""

    @abstractmethod
    def forward(self, result: Tensor, table: Tensor, grads: Gradients) -> None:
        """Fill them. The gradients are those of the result's sum."""

    @abstractmethod
    def backward(self, upstream: Tensor, table: Tensor, grads: Gradients) -> None:
        """Fill the gradients."""


def layer_operator(name: str, kind: type[LayerLoss]) -> Any:
    """Register `torch.ops.fastsoftmax.<name>`. The first of what it returns is the result."""
    fields = [f"{_IN_A_SCHEMA[field.type]} {field.name}" for field in dataclasses.fields(kind)]
    arguments = ", ".join([*fields, "bool[] wanted"])

    def read(args: Sequence[Any], is_backward: bool) -> tuple[LayerLoss, Gradients]:
        *inputs, wanted = args
        loss = kind(*inputs)
        in_chunks = is_backward and loss.has_chunks
        return loss, Gradients.empty(loss.input, loss.linear_weight, loss.dtype, wanted, in_chunks)

    def empty_results(*args: Any) -> tuple[Tensor, ...]:
        loss, grads = read(args, is_backward=False)
        return *loss.empty(), *grads.tensors

    @operator(name, f"({arguments}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)")
    def forward(*args: Any) -> tuple[Tensor, ...]:
        loss, grads = read(args, is_backward=False)
        result, table = loss.empty()
        loss.forward(result, table, grads)
        return result, table, *grads.tensors

    @operator(
        f"{name}_backward",
        f"(Tensor upstream, Tensor table, {arguments}) -> (Tensor, Tensor, Tensor)",
    )
    def backward(upstream: Tensor, table: Tensor, *args: Any) -> tuple[Tensor, ...]:
        loss, grads = read(args, is_backward=True)
        loss.backward(upstream, table, grads)
        return grads.tensors

    def differentiate(ctx: Any, upstream: Tensor | None, *_: Any) -> tuple:
        (*inputs, wanted), (table, *grads) = _saved(ctx)
        needed, is_spent, ctx.is_spent = list(ctx.needs_input_grad[:3]), ctx.is_spent, True
        if upstream is None:
            return (None,) * len(ctx.constants)
        # With `create_graph=True` the result must depend on the inputs, if only to refuse.
        if needed == list(wanted) and not (upstream.dim() or is_spent or torch.is_grad_enabled()):
            found = Gradients(tuple(grads), wanted).scaled(upstream, kind(*inputs).counts())
        else:
            found = backward(upstream, table, *inputs, needed)
        for_layer = [
            grad if is_needed else None for grad, is_needed in zip(found, needed, strict=True)
        ]
        return *for_layer, *[None] * (len(ctx.constants) - 3)

    forward.register_fake(empty_results)
    forward.register_autograd(differentiate, setup_context=_save)
    backward.register_fake(lambda _upstream, _table, *args: read(args, is_backward=True)[1].tensors)
    backward.register_autograd(refuse_second_derivative)
    return forward


def _save(ctx: Any, inputs: tuple, output: tuple) -> None:
    """The table and gradients are saved like the inputs, so that `checkpoint` can drop them."""
    _, *others = output
    ctx.mark_non_differentiable(*others)
    ctx.save_for_backward(*(one if isinstance(one, Tensor) else None for one in inputs), *others)
    ctx.constants = [None if isinstance(one, Tensor) else one for one in inputs]
    ctx.is_spent = False
    ctx.set_materialize_grads(False)  # Otherwise autograd makes zeros the size of each gradient.


def _saved(ctx: Any) -> tuple[list[Any], list[Tensor]]:
    tensors = ctx.saved_tensors
    inputs = [c if t is None else t for t, c in zip(tensors, ctx.constants, strict=False)]
    return inputs, list(tensors[len(inputs) :])
