"""cross_entropy, cross_entropy_grad and loss_grad inside `@njit`."""

from functools import cache
from math import inf
from typing import Any

import numpy as np
from numba import types

from .._functions import cross_entropy as public
from .._input.dtypes import gradient_dtype
from .._kernels.embedded import pairs
from .._kernels.embedded.cross_entropy import cross_entropy, denominator, one_label_loss
from .._kernels.embedded.linear_layer import mean_loss_grad
from .._kernels.embedded.one_row import DECLINED, line
from .._kernels.formulas.outcomes import Outcomes
from .._kernels.memory.blocks import Matrix, matrix
from .._linear.loss_grad import LossGrad, loss_grad
from .._runtime.jit import step
from .arguments import (
    FLOATS,
    REALS,
    WHOLE_NUMBERS,
    check_array,
    check_number,
    check_optional,
    check_out,
    ndim_of,
    numpy_dtype,
    shape_of,
)
from .calls import Unsupported, compiles, constant, is_none

_BAD_REDUCTION = 'reduction must be "mean" or "sum"'


@step
def _compare(reduction: str) -> bool:
    if reduction != "mean" and reduction != "sum":
        raise ValueError(_BAD_REDUCTION)
    return reduction == "mean"


# Comparing strings takes a second to compile, which a constant need not pay.
_IS_MEAN = {"mean": step(lambda reduction: True), "sum": step(lambda reduction: False)}


def _is_mean(reduction: Any) -> Any:
    if isinstance(reduction, types.UnicodeType):
        return _compare
    if constant(reduction) not in _IS_MEAN:
        raise Unsupported(_BAD_REDUCTION)
    return _IS_MEAN[constant(reduction)]


@cache
def _reader(soft: bool, weighs_each: bool) -> Any:
    @step
    def outcomes(shape: tuple, y: Matrix, y_shape: tuple, weights: Matrix, n_weights: int) -> Any:
        if y_shape != (shape if soft else (1, shape[0])):
            raise ValueError("y must have one label, or one row of targets, for each sample")
        if weighs_each and n_weights != shape[0]:
            raise ValueError("sample_weight must have one weight for each sample")
        absent = matrix(None)
        return Outcomes(absent if soft else y, y if soft else absent, weights)

    return outcomes


@cache
def _loss(dtype: np.dtype, soft: bool, weights_ndim: int, is_one_label: bool, is_mean: Any) -> Any:
    read = _reader(soft, weights_ndim == 1)

    @step
    def loss(logits: Any, y: Any, sample_weight: Any, reduction: Any, grad: Any) -> Any:
        shape, like, mean = shape_of(logits), dtype.type(0), is_mean(reduction)
        if grad is not None and shape_of(grad) != shape:
            raise ValueError("out does not have the shape of the result")
        if is_one_label:
            row, result = line(matrix(logits), like), line(matrix(grad), like)
            label, with_grad = int(np.intp(y)), grad is not None
            if shape[1] == 2 and 0 <= label < 2:
                value = pairs.label_loss(row, label, result, with_grad)
            else:
                value = one_label_loss(shape[1], row, label, result, with_grad)
            if value != DECLINED:
                return dtype.type(value)
        weights, n_weights = matrix(sample_weight), shape_of(sample_weight)[1]
        outcomes = read(shape, matrix(y), shape_of(y), weights, n_weights)
        return dtype.type(cross_entropy(shape, matrix(logits), outcomes, mean, matrix(grad), like))

    return loss


def _choose_loss(logits: Any, y: Any, sample_weight: Any, reduction: Any) -> Any:
    check_array("logits", logits, (1, 2), FLOATS)
    soft = ndim_of(y) == logits.ndim
    if not soft:
        check_array("y", y, (logits.ndim - 1,), WHOLE_NUMBERS)
    elif not (isinstance(y, types.Array) and y.aligned and y.dtype == logits.dtype):
        raise Unsupported(f"y must be labels, or targets of the dtype of logits, not {y}")
    check_optional("sample_weight", sample_weight, range(logits.ndim))
    is_one_label = isinstance(y, types.Integer) and is_none(sample_weight)
    dtype = numpy_dtype(logits)
    return _loss(dtype, soft, ndim_of(sample_weight), is_one_label, _is_mean(reduction))


@cache
def _alone(loss: Any) -> Any:
    return step(lambda logits, y, weights, reduction: loss(logits, y, weights, reduction, None))


@cache
def _with_grad(loss: Any, allocates: bool) -> Any:
    def with_grad(logits: Any, y: Any, sample_weight: Any, reduction: Any, out: Any) -> Any:
        grad = np.empty(logits.shape, logits.dtype) if allocates else out
        return loss(logits, y, sample_weight, reduction, grad), grad

    return step(with_grad, allocates)


@compiles(public.cross_entropy)
def _cross_entropy(logits: Any, y: Any, sample_weight: Any, reduction: Any) -> Any:
    return _alone(_choose_loss(logits, y, sample_weight, reduction))


@compiles(public.cross_entropy_grad)
def _cross_entropy_grad(logits: Any, y: Any, sample_weight: Any, reduction: Any, out: Any) -> Any:
    loss = _choose_loss(logits, y, sample_weight, reduction)
    check_out(out, logits.ndim, numpy_dtype(logits))
    return _with_grad(loss, is_none(out))


@cache
def _linear_layer(dtype: np.dtype, read: Any, is_mean: Any, has_intercept: bool) -> Any:
    def linear_layer(
        X: Any, y: Any, coef: Any, intercept: Any, sample_weight: Any, l2: Any, reduction: Any
    ) -> LossGrad:
        shape = n_samples, n_classes = X.shape[0], coef.shape[0]
        if n_classes == 0 or coef.shape[1] != X.shape[1]:
            raise ValueError("coef must have a row for each class, and a column for each of X")
        if has_intercept and shape_of(intercept)[1] != n_classes:
            raise ValueError("intercept must have an entry for each row of coef")
        if not 0 <= l2 < inf:
            raise ValueError("l2 must be non-negative and finite")
        weights, n_weights = matrix(sample_weight), shape_of(sample_weight)[1]
        outcomes = read(shape, matrix(y), shape_of(y), weights, n_weights)
        total = denominator(shape, outcomes, is_mean(reduction))
        model = matrix(coef), matrix(intercept)
        grad_coef, sums = np.empty(coef.shape, dtype), np.empty(n_classes)
        loss = mean_loss_grad(
            n_samples,
            matrix(X),
            outcomes,
            total,
            model[0],
            model[1],
            np.float64(l2),
            grad_coef,
            sums,
        )
        if not has_intercept:
            return LossGrad(loss, grad_coef, None)
        grad_intercept = np.empty(n_classes, dtype)
        for k in range(n_classes):
            grad_intercept[k] = sums[k]
        return LossGrad(loss, grad_coef, grad_intercept)

    return step(linear_layer, allocates=True)


@compiles(loss_grad)
def _loss_grad(
    X: Any, y: Any, coef: Any, intercept: Any, sample_weight: Any, l2: Any, reduction: Any
) -> Any:
    check_array("X", X, (2,))
    check_array("y", y, (1, 2), WHOLE_NUMBERS if ndim_of(y) == 1 else REALS)
    check_array("coef", coef, (2,))
    check_optional("intercept", intercept, (1,))
    check_optional("sample_weight", sample_weight, (0, 1))
    check_number("l2", l2)
    dtype = gradient_dtype(numpy_dtype(X), numpy_dtype(coef))
    read = _reader(y.ndim == 2, ndim_of(sample_weight) == 1)
    return _linear_layer(dtype, read, _is_mean(reduction), not is_none(intercept))
