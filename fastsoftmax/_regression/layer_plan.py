"""The cached plan of a small linear layer, with any option.

It raises nothing. It declines whatever is wrong or unusual, which is then for `LayerProblem`.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments.dtypes import MOST_MILD, gradient_dtype
from .._arguments.loss import ignored_label
from .._arguments.out import check_out, spoils
from .._data.layers import Wanted
from .._functions.axes import Form, dense_form
from .._functions.losses import LossPlan
from .._functions.plan import MOST_PLANS
from .._kernels import block_sizes
from .._kernels.formulas.options import Options
from .._kernels.linalg.blocked import TILE_BYTES
from .._kernels.memory.blocks import ABSENT, padded
from .._kernels.regression.many_features import CHUNK_TILES
from .._kernels.regression.small_layer import small_layer
from .._simd.convert import KINDS


class _Plan:
    """For arrays of these forms. Making it fails if they do not suit."""

    def __init__(self, requested: Any, ignore_index: int | None, backward: bool, *forms: Any):
        X, y, coef, intercept, sample_weight, class_weight, grad_X = forms
        (n_samples, n_features), (n_classes, width) = X.shape, coef.shape
        work = (n_samples + 4) * (n_features + block_sizes.CLASS_OVERHEAD) * (n_classes + 2)
        if not (
            n_samples * n_features > 0
            and work < block_sizes.SMALL_LAYER
            and n_classes * n_features <= block_sizes.SMALL_COEF
            and width == n_features
            and (intercept is None or intercept.shape == (n_classes,))
            and all(form.dtype in KINDS for form in forms if form)
        ):
            raise ValueError("not a small layer")
        self.dtype = dtype = gradient_dtype(X.dtype, coef.dtype, requested)
        if grad_X:
            check_out(grad_X, X.shape, dtype)

        span = TILE_BYTES // dtype.itemsize
        step = padded(n_samples, block_sizes.TILE_COLUMNS)
        logits = Form(dtype, (n_samples, n_classes), (dtype.itemsize, step * dtype.itemsize))
        weights, grad = (sample_weight, class_weight), logits if backward else None
        self.losses = LossPlan(dtype, 1, ignore_index, logits, y, *weights, grad)
        self.sizes = n_samples, n_features, n_classes, padded(n_features, CHUNK_TILES * span)
        self.logits_shape = 1, 2, n_classes, step
        self.rooms_shape = 1, n_classes + block_sizes.STREAMED_ROWS, padded(n_features, span)
        gradients = dense_form(dtype, coef.shape), dense_form(dtype, (n_classes,)), grad_X
        self.table = np.array([_line(form) for form in (X, coef, intercept, *gradients)], np.intp)


def _line(form: Form | None) -> tuple[int, ...]:
    """A `Matrix` whose address is yet to be bound."""
    return ABSENT if form is None else (1, KINDS[form.dtype], *(0, *form.strides)[-2:])


@functools.lru_cache(MOST_PLANS)
def plan_for(requested: Any, ignore_index: int | None, backward: bool, *keys: Any) -> _Plan | None:
    try:
        return _Plan(requested, ignore_index, backward, *(key and Form(*key) for key in keys))
    except (ValueError, TypeError):
        return None


def run_if_small(
    arrays: tuple, options: Options, l2: float, reduction: str, dtype: Any, wanted: Wanted
) -> tuple[Any, NDArray | None, NDArray | None] | None:
    """For `X`, `y`, `coef`, `intercept`, the two weights and `grad_X`: what `loss_grad` returns."""
    X, y, coef, intercept, sample_weight, class_weight, grad_X = arrays
    keys: list[tuple | None] = []
    for array in arrays:
        if array is not None and type(array) is not np.ndarray:
            return None
        keys.append(None if array is None else (array.dtype, array.shape, array.strides))
    if not (keys[0] and keys[1] and keys[2]) or l2 > MOST_MILD:
        return None
    plan = plan_for(dtype and np.dtype(dtype), ignored_label(options), any(wanted), *keys)
    if plan is None:
        return None
    if grad_X is not None and (not grad_X.flags.writeable or spoils(grad_X, (), arrays[:-1])):
        return None

    logits, rooms = np.empty(plan.logits_shape, plan.dtype), np.empty(plan.rooms_shape, plan.dtype)
    grad_coef = np.empty(coef.shape, plan.dtype) if wanted.coef else None
    grad_intercept = np.empty(len(coef), plan.dtype) if wanted.intercept else None
    losses = np.empty(len(y), plan.dtype) if reduction == "none" else None
    outputs = wanted.coef and id(grad_coef), wanted.intercept and id(grad_intercept)
    operands = id(X), id(coef), id(intercept), int(outputs[0]), int(outputs[1]), id(grad_X)
    rows = id(logits), id(y), id(sample_weight), id(class_weight), id(logits)
    for_loss = plan.losses.mild_arguments(rows, options, reduction == "mean", losses)
    loss = small_layer(plan.table.copy(), operands, plan.sizes, l2, logits, rooms, for_loss)
    if math.isnan(loss):
        return None
    return float(loss) if losses is None else losses, grad_coef, grad_intercept
