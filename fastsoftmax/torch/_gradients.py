"""What the operators on a linear layer share: how their gradients are made, kept and scaled.

For a mean or a sum, a forward operator also returns the gradients that are wanted, since the pass
that finds the loss has done most of their work. The first backward pass scales those in place and
gives them away. Any other calls a backward operator, which starts again from the inputs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._linear.engine import Operands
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


def empty_gradients(
    input: Tensor, linear_weight: Tensor, dtype: torch.dtype, wanted: Sequence[bool]
) -> list[Tensor]:
    """Of the input, the weights and the bias. Those that are not wanted have no entries."""
    shapes = input.shape, linear_weight.shape, linear_weight.shape[:1]
    return [
        input.new_empty(s if w else 0, dtype=dtype) for s, w in zip(shapes, wanted, strict=True)
    ]


def empty_chunked_gradients(
    input: Tensor, linear_weight: Tensor, dtype: torch.dtype, wanted: Sequence[bool]
) -> list[Tensor]:
    """The same, but the weights' gradient has their dtype."""
    grads = empty_gradients(input, linear_weight, dtype, (wanted[0], False, wanted[2]))
    return [grads[0], linear_weight.new_empty(linear_weight.shape if wanted[1] else 0), grads[2]]


def as_operands(grads: Sequence[Tensor], wanted: Sequence[bool]) -> Operands:
    arrays = [
        array(grad) if is_wanted else None for grad, is_wanted in zip(grads, wanted, strict=True)
    ]
    return Operands(grad_X=arrays[0], grad_coef=arrays[1], grad_intercept=arrays[2])


def fill_gradients(
    one_pass: Callable[[slice, Operands], Any],
    input: Tensor,
    grads: Sequence[Tensor],
    wanted: Sequence[bool],
    n_classes: int,
    dtype: torch.dtype,
) -> None:
    """`one_pass(classes, outputs)` writes the gradients that those classes make, in `dtype`."""
    grad_input, grad_weight, grad_bias = grads
    if not wanted[1] or grad_weight.dtype == dtype:
        one_pass(slice(0, n_classes), as_operands(grads, wanted))
        return
    step = min(_chunk_classes(input, grad_weight), n_classes)
    sums, part = (
        grad_weight.new_empty(step, input.shape[1], dtype=dtype),
        torch.empty_like(grad_input),
    )
    grad_input.zero_()
    for first in range(0, n_classes, step):
        classes = slice(first, min(first + step, n_classes))
        chunk = sums[: classes.stop - first]
        one_pass(classes, as_operands((part, chunk, grad_bias[classes]), wanted))
        grad_weight[classes] = chunk
        grad_input += part


def save(ctx: Any, inputs: tuple, others: tuple[Tensor, ...]) -> None:
    """The `others` are saved like the inputs, so that `checkpoint` can drop them."""
    ctx.save_for_backward(*(one if isinstance(one, Tensor) else None for one in inputs), *others)
    ctx.constants = [None if isinstance(one, Tensor) else one for one in inputs]
    ctx.is_spent = False
    ctx.set_materialize_grads(False)  # or autograd would make zeros the size of each gradient


def set_up_loss(ctx: Any, inputs: tuple, output: tuple) -> None:
    """For an operator that returns a loss, and then what its backward pass needs."""
    ctx.mark_non_differentiable(*output[1:])
    save(ctx, inputs, output[1:])


def saved(ctx: Any) -> tuple[list[Any], list[Tensor]]:
    tensors = ctx.saved_tensors
    inputs = [c if t is None else t for t, c in zip(tensors, ctx.constants, strict=False)]
    return inputs, list(tensors[len(inputs) :])


def takes_forward_gradients(ctx: Any, upstream: Tensor, wanted: Sequence[bool]) -> bool:
    """With `create_graph=True` the result must depend on the inputs, if only to refuse."""
    is_spent, ctx.is_spent = ctx.is_spent, True
    suits = list(ctx.needs_input_grad[:3]) == list(wanted) and not upstream.dim()
    return suits and not is_spent and not torch.is_grad_enabled()


def _times(grad: Tensor, factor: Tensor) -> Tensor:
    """In place, and unseen by autograd, unless either is a stand-in of a tracer or of `vmap`."""
    try:
        return grad.data.mul_(factor) if type(grad) is Tensor else grad * factor
    except RuntimeError:
        return grad * factor


def scaled(grads: Sequence[Tensor], upstream: Tensor, counts: Tensor | None) -> list[Tensor]:
    """Times a scalar, which never reaches the rows that do not count: it may not be finite."""
    by_row = of_layer = upstream
    if counts is not None:
        by_row, of_layer = (torch.where(c, upstream, 0) for c in (counts[:, None], counts.any()))
    factors = by_row if grads[0].dim() == 2 else of_layer, of_layer, of_layer
    return [_times(grad, factor) for grad, factor in zip(grads, factors, strict=True)]


def for_inputs(ctx: Any, grads: Sequence[Tensor] | None) -> tuple:
    """What a backward function returns. The layer's three tensors are the first inputs."""
    needs = ctx.needs_input_grad[:3]
    given = [grads[i] if grads and need else None for i, need in enumerate(needs)]
    return *given, *[None] * (len(ctx.constants) - 3)
