"""The operators `torch.ops.fastsoftmax.*`. Their results are float32 unless an input is float64.

A forward operator also returns the gradients that are wanted, since the pass that finds the loss
has done most of their work. The first backward pass scales those in place and gives them away.
Any other calls a backward operator, which starts again from the inputs.
"""

import math
from typing import Any, NoReturn

import ml_dtypes
import numpy as np
import torch
from torch import Tensor

from .._functions import cross_entropy as unfused
from .._input import checks as check
from .._kernels.memory.blocks import aligned_empty
from .._linear import loss_grad as fused

FLOATS = torch.float64, torch.float32, torch.float16, torch.bfloat16
_LOSS = (
    "Tensor target, Tensor? weight, str reduction, int ignore_index, float label_smoothing, "
    "float? softcap, float z_loss"
)
_LINEAR = (
    f"Tensor input, Tensor linear_weight, Tensor? linear_bias, {_LOSS}, float skip_below, "
    "bool[] wanted"
)


def _operator(name: str, schema: str) -> Any:
    return torch.library.custom_op(f"fastsoftmax::{name}", mutates_args=(), schema=schema)


def _array(tensor: Tensor | None) -> Any:
    """The same memory."""
    if tensor is None:
        return None
    if tensor.dtype == torch.bfloat16:
        return _array(tensor.view(torch.uint16)).view(ml_dtypes.bfloat16)
    return tensor.numpy(force=True)


def _allocated(like: Tensor) -> Tensor:
    """In NumPy's memory, which asks for huge pages: a large gradient then faults far less often."""
    if not like.numel():
        return like
    flat = torch.from_numpy(aligned_empty(like.nbytes).view(_array(like).dtype))
    return torch.empty(0, dtype=like.dtype).set_(
        flat.untyped_storage(), 0, like.shape, like.stride()
    )


def _working_dtype(*tensors: Tensor) -> torch.dtype:
    return torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32


def _options(
    n_rows: int,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
    softcap: float | None,
    z_loss: float,
) -> dict[str, Any]:
    """PyTorch's options in this package's terms."""
    options: dict[str, Any] = {
        "y": _array(target),
        "class_weight": _array(weight),
        "reduction": reduction,
        "softcap": softcap,
        "z_loss": z_loss,
    }
    if not target.is_floating_point():
        return options | {"ignore_index": ignore_index, "label_smoothing": label_smoothing}
    # PyTorch takes each row of probabilities to add up to 1, where this package uses its total.
    if share := check.fraction(label_smoothing, "label_smoothing"):
        wide = target.to(_working_dtype(target))
        options["y"] = _array(wide * (1 - share) + share / target.shape[_class_axis(target)])
    if reduction == "mean" and n_rows:
        options |= {"reduction": "sum", "sample_weight": 1 / n_rows}
    return options


def _times(grad: Tensor, factor: Tensor) -> Tensor:
    """In place, except on a tracer's stand-in, which a backward pass may not change."""
    return grad.mul_(factor) if type(grad) is Tensor else grad * factor


def _save(ctx: Any, inputs: tuple, grads: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*(one if isinstance(one, Tensor) else None for one in inputs))
    ctx.constants = [None if isinstance(one, Tensor) else one for one in inputs]
    ctx.grads = grads
    ctx.mark_non_differentiable(*grads)
    ctx.set_materialize_grads(False)  # or autograd would make zeros the size of each of `grads`


def _saved(ctx: Any) -> tuple[list[Any], Any]:
    """The inputs, and the forward pass's gradients if they are still to be had."""
    grads, ctx.grads = ctx.grads, None
    pairs = zip(ctx.saved_tensors, ctx.constants, strict=True)
    # With `create_graph=True` the result must depend on the inputs, if only to refuse.
    return [c if t is None else t for t, c in pairs], None if torch.is_grad_enabled() else grads


def _refuse_second_derivative(ctx: Any, *grads: Any) -> NoReturn:
    raise RuntimeError(
        "fastsoftmax.torch has no second derivatives: use torch.nn.functional's loss for those"
    )


# The cross-entropy of logits.


def _class_axis(input: Tensor) -> int:
    return min(1, input.dim() - 1)


def rows_of(input: Tensor) -> tuple[int, ...]:
    """The shape without the classes."""
    return (*input.shape[: _class_axis(input)], *input.shape[_class_axis(input) + 1 :])


def _empty_results(input: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    _target, _weight, reduction, *_, wanted = args
    dtype = _working_dtype(input)
    loss = input.new_empty(rows_of(input) if reduction == "none" else (), dtype=dtype)
    return loss, torch.empty_like(input, dtype=dtype) if wanted else loss.new_empty(0)


@_operator("cross_entropy", f"(Tensor input, {_LOSS}, bool wanted) -> (Tensor, Tensor)")
def cross_entropy(input: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    loss, grad = map(_allocated, _empty_results(input, *args))
    options = _options(math.prod(rows_of(input)), *args[:-1])
    options["axis"] = _class_axis(input)
    if args[-1]:
        value, _ = unfused.cross_entropy_grad(_array(input), out=_array(grad), **options)
    else:
        value = unfused.cross_entropy(_array(input), **options)
    _array(loss)[...] = value
    return loss, grad


def _scale_rows(grad: Tensor, grad_loss: Tensor) -> Tensor:
    return _times(grad, grad_loss.unsqueeze(_class_axis(grad)) if grad_loss.dim() else grad_loss)


@_operator("cross_entropy_backward", f"(Tensor grad_loss, Tensor input, {_LOSS}) -> Tensor")
def cross_entropy_backward(grad_loss: Tensor, *args: Any) -> Tensor:
    return _scale_rows(cross_entropy(*args, True)[1], grad_loss)


def _backward(ctx: Any, grad_loss: Tensor | None, _: Any) -> tuple:
    (*inputs, wanted), grads = _saved(ctx)
    if grad_loss is None:
        grad = None
    elif grads and wanted:
        grad = _scale_rows(grads[0], grad_loss)
    else:
        grad = cross_entropy_backward(grad_loss, *inputs)
    return grad, *[None] * len(inputs)


def _set_up(ctx: Any, inputs: tuple, output: tuple) -> None:
    _save(ctx, inputs, output[1:])


cross_entropy.register_fake(_empty_results)
cross_entropy.register_autograd(_backward, setup_context=_set_up)
cross_entropy_backward.register_fake(lambda _, *args: _empty_results(*args, True)[1])
cross_entropy_backward.register_autograd(_refuse_second_derivative)


# The same with the layer that makes the logits.


def _empty_linear_results(input: Tensor, linear_weight: Tensor, *args: Any) -> tuple[Tensor, ...]:
    _bias, _target, _weight, reduction, *_, wanted = args
    dtype = _working_dtype(input, linear_weight)
    loss = input.new_empty(input.shape[:1] if reduction == "none" else (), dtype=dtype)
    shapes = input.shape, linear_weight.shape, linear_weight.shape[:1]
    return loss, *(loss.new_empty(s if w else 0) for s, w in zip(shapes, wanted, strict=True))


def _linear(
    input: Tensor, linear_weight: Tensor, linear_bias: Tensor | None, *args: Any, **changes: Any
) -> tuple[Tensor, ...]:
    *loss_args, skip_below, wanted = args
    results = tuple(
        map(_allocated, _empty_linear_results(input, linear_weight, linear_bias, *args))
    )
    loss, grad_input, grad_weight, grad_bias = map(_array, results)
    if not len(input):  # the package refuses an empty X, and PyTorch does not
        results[0].fill_(math.nan if loss_args[2] == "mean" else 0)
        return results[0], *(grad.zero_() for grad in results[1:])
    layer = {"X": _array(input), "coef": _array(linear_weight), "intercept": _array(linear_bias)}
    options = layer | _options(len(input), *loss_args) | {"dtype": loss.dtype} | changes
    if not any(wanted):
        loss[...] = fused.linear_cross_entropy(**options)
        return results
    loss[...], _, grad_intercept = fused.loss_grad(
        grad_X=grad_input if wanted[0] else None,
        grad_coef=grad_weight if wanted[1] else False,
        skip_below=skip_below,
        **options,
    )
    if wanted[2]:
        grad_bias[...] = grad_intercept
    return results


@_operator("linear_cross_entropy", f"({_LINEAR}) -> (Tensor, Tensor, Tensor, Tensor)")
def linear_cross_entropy(*args: Any) -> tuple[Tensor, ...]:
    return _linear(*args)


@_operator(
    "linear_cross_entropy_backward", f"(Tensor grad_loss, {_LINEAR}) -> (Tensor, Tensor, Tensor)"
)
def linear_cross_entropy_backward(grad_loss: Tensor, *args: Any) -> tuple[Tensor, ...]:
    factors = _array(grad_loss)
    if not grad_loss.dim() or not np.isfinite(factors).all():  # an overflow spreads to them all
        return tuple(grad.mul_(grad_loss.sum()) for grad in _linear(*args)[1:])
    # The factors are the rows' weights, which cannot be negative. A weight of 0 costs nothing.
    grads = _linear(*args, reduction="sum", sample_weight=np.maximum(factors, 0))[1:]
    if (factors < 0).any():
        others = _linear(*args, reduction="sum", sample_weight=np.maximum(-factors, 0))[1:]
        for grad, other in zip(grads, others, strict=True):
            grad.sub_(other)
    return grads


def _linear_backward(ctx: Any, grad_loss: Tensor | None, *_: Any) -> tuple:
    (*inputs, wanted), grads = _saved(ctx)
    needed, others = list(ctx.needs_input_grad[:3]), [None] * (len(inputs) - 2)
    if grad_loss is None:
        return None, None, None, *others
    if grads and needed == list(wanted) and not grad_loss.dim():
        grads = [_times(grad, grad_loss) for grad in grads]
    else:
        grads = linear_cross_entropy_backward(grad_loss, *inputs, needed)
    return *(grad if need else None for grad, need in zip(grads, needed, strict=True)), *others


linear_cross_entropy.register_fake(_empty_linear_results)
linear_cross_entropy.register_autograd(_linear_backward, setup_context=_set_up)
linear_cross_entropy_backward.register_fake(lambda _, *args: _empty_linear_results(*args)[1:])
linear_cross_entropy_backward.register_autograd(_refuse_second_derivative)
