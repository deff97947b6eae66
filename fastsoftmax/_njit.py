"""The public functions inside `@njit`: the same kernels, serial, and with fewer options."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from ._arguments.dtypes import gradient_dtype
from ._functions import cross_entropy, softmax
from ._kernels.formulas.outcomes import Outcomes
from ._kernels.formulas.softmax import LOG_SOFTMAX, LOGSUMEXP, SOFTMAX
from ._kernels.memory.blocks import ABSENT, Matrix, flipped, matrix
from ._kernels.reductions import embedded
from ._kernels.reductions.embedded import keep_alive, may_overlap, mean_cross_entropy, total_weight
from ._kernels.regression.one_call import mean_loss_grad
from ._regression.loss_grad import LossGrad, loss_grad
from ._runtime.jit import OPTIONS
from ._runtime.numba_internals import TypingError, as_dtype
from ._simd.convert import KINDS
from ._simd.pointer import pointer, stack_scalar, to_address

Implementation = Callable[..., Any]
_helper = register_jitable(**OPTIONS)


def _compiles(function: Any) -> Callable[[Implementation], Any]:
    """Decorates a function from the arguments' Numba types to an implementation for them."""
    return overload(function, jit_options=OPTIONS, strict=False)


def _is_absent(argument: Any) -> bool:
    return argument is None or isinstance(argument, types.NoneType | types.Omitted)


def _is_array(argument: Any, ndims: tuple[int, ...], *families: type) -> bool:
    is_array = isinstance(argument, types.Array) and argument.aligned and argument.ndim in ndims
    return is_array and isinstance(
        argument.dtype, families or (types.Float, types.Integer, types.Boolean)
    )


def _is_out(out: Any, ndim: int, like: Any) -> bool:
    return _is_absent(out) or (_is_array(out, (ndim,)) and out.dtype == like.dtype and out.mutable)


def _require(supported: bool, usage: str) -> None:
    if not supported:
        raise TypingError(f"Inside @njit, the supported form is fastsoftmax.{usage}")


@_compiles(matrix)
def _matrix(array: Any) -> Implementation:
    if _is_absent(array):
        return lambda array: ABSENT
    kind = KINDS[as_dtype(array.dtype)]

    def implementation(array: Any) -> Matrix:
        row_stride, column_stride = ((np.intp(0), np.intp(0)) + array.strides)[-2:]  # noqa: RUF005
        return Matrix(to_address(pointer(array)), kind, row_stride, column_stride)

    return implementation


@_helper
def _shape(array: Any) -> tuple[int, int]:
    """The shape that goes with `matrix(array)`."""
    return ((np.intp(1), np.intp(1)) + array.shape)[-2:]  # noqa: RUF005


@_helper
def _destination(out: Any, shape: tuple[int, ...], like: Any) -> Any:
    if out is None:
        return np.empty(shape, like.dtype)
    if out.shape != shape:
        raise ValueError("out does not have the shape of the result")
    return out


@_helper
def _unspoilt(x: Any, result: Any, in_place: bool) -> Any:
    """`x`, or a copy of it if writing `result` could spoil it."""
    a, b = matrix(x), matrix(result)
    if not (in_place and a == b) and may_overlap(a, _shape(x), b, _shape(result)):
        return x.copy()
    return x


def _reducer(name: str, x: Any, axis: Any, out: Any, unsupported: Any) -> Implementation:
    """A compiled `reduce(operation, x, axis, result)` for arguments of these types."""
    usage = (
        f"{name}(x, axis, out=...), where x is a 1-D or 2-D array of float32 or float64, axis is "
        "None or an integer, and out is a writable array with the result's dtype and shape"
    )
    whole, reduces = _is_absent(axis), name == "logsumexp"
    _require(
        not unsupported
        and _is_array(x, (1, 2), types.Float)
        and (whole or isinstance(axis, types.Integer)),
        usage,
    )
    _require(_is_out(out, (0 if whole else x.ndim - 1) if reduces else x.ndim, x), usage)
    if x.ndim == 2 and whole:
        return _reduce_whole
    contiguous = x.layout == "C" and (reduces or _is_absent(out) or out.layout == "C")
    return _reduce_contiguous if contiguous and x.ndim == 1 else _reduce_rows


def _calling(kernel: Any) -> Implementation:
    def reduce(operation: int, x: Any, axis: int | None, result: Any) -> None:
        source = _unspoilt(x, result, operation != LOGSUMEXP)
        (n_rows, n_entries), a, b = _shape(source), matrix(source), matrix(result)
        if axis is not None:
            if not -x.ndim <= axis < x.ndim:
                raise ValueError("axis is out of bounds")
            if x.ndim == 2 and axis % 2 == 0:
                n_rows, n_entries, a, b = n_entries, n_rows, flipped(a), flipped(b)
            elif operation == LOGSUMEXP:
                b = flipped(b)
        kernel(operation, n_rows, n_entries, a, b, x.dtype.type(1))
        keep_alive(source)

    reduce.__qualname__ = f"call_{kernel.__name__}"  # Numba names its symbols after this
    return _helper(reduce)


_reduce_contiguous = _calling(embedded.reduce_contiguous)
_reduce_rows = _calling(embedded.reduce_rows)
_reduce_whole = _calling(embedded.reduce_whole)


def _compile_entrywise(function: Any, operation: int) -> None:
    @_compiles(function)
    def typer(
        x: Any, axis: Any = None, *others: Any, out: Any = None, **options: Any
    ) -> Implementation:
        reduce = _reducer(function.__name__, x, axis, out, others or options)

        def implementation(x: Any, axis: Any = None, out: Any = None) -> Any:
            result = _destination(out, x.shape, x)
            reduce(operation, x, axis, result)
            return result

        implementation.__qualname__ = function.__name__
        return implementation


_compile_entrywise(softmax.softmax, SOFTMAX)
_compile_entrywise(softmax.log_softmax, LOG_SOFTMAX)


@_compiles(softmax.logsumexp)
def _logsumexp(
    a: Any, axis: Any = None, *others: Any, out: Any = None, **options: Any
) -> Implementation:
    reduce = _reducer("logsumexp", a, axis, out, others or options)

    def by_row(a: Any, axis: Any = None, out: Any = None) -> Any:
        result = _destination(out, (a.shape[(axis + 1) % 2],), a)
        reduce(LOGSUMEXP, a, axis, result)
        return result

    def into_out(a: Any, axis: Any = None, out: Any = None) -> Any:
        reduce(LOGSUMEXP, a, axis, out)
        return out

    def as_scalar(a: Any, axis: Any = None, out: Any = None) -> Any:
        result = stack_scalar(a)
        reduce(LOGSUMEXP, a, axis, result)
        return result[()]

    return (
        by_row
        if a.ndim == 2 and not _is_absent(axis)
        else as_scalar
        if _is_absent(out)
        else into_out
    )


@_helper
def _outcomes(y: Any, soft: bool, n_rows: int, n_classes: int) -> Outcomes:
    if _shape(y) != ((n_rows, n_classes) if soft else (np.intp(1), n_rows)):
        raise ValueError("y must have one label, or one row of targets, for each sample")
    return (
        Outcomes(ABSENT, matrix(y), ABSENT, 1.0)
        if soft
        else Outcomes(matrix(y), ABSENT, ABSENT, 1.0)
    )


@_helper
def _mean_loss(logits: Any, y: Any, grad: Matrix) -> Any:
    n_rows, n_classes = _shape(logits)
    outcomes, like = _outcomes(y, y.ndim == logits.ndim, n_rows, n_classes), logits.dtype.type(1)
    total = total_weight(n_rows, n_classes, outcomes)
    return logits.dtype.type(
        mean_cross_entropy(n_rows, n_classes, matrix(logits), outcomes, total, grad, like)
    )


@_helper
def _loss_of_arrays(logits: Any, y: Any, grad: Any) -> Any:
    if grad is None:
        return _mean_loss(logits, y, ABSENT)
    return _mean_loss(_unspoilt(logits, grad, True), _unspoilt(y, grad, False), matrix(grad))


@_helper
def _loss_of_one_row(logits: Any, y: int, grad: Any) -> Any:
    label = stack_scalar(np.int64(0))
    label[()] = y
    return _loss_of_arrays(logits, label, grad)


def _loss(call: str, logits: Any, y: Any, out: Any, unsupported: Any) -> Implementation:
    usage = (
        f"{call}, where logits is a 1-D or 2-D array of float32 or float64, and y is integer "
        "labels or an array of targets. Targets and out have the dtype and shape of logits"
    )
    _require(
        not unsupported
        and _is_array(logits, (1, 2), types.Float)
        and _is_out(out, logits.ndim, logits),
        usage,
    )
    if logits.ndim == 1 and isinstance(y, types.Integer):
        return _loss_of_one_row
    soft = _is_array(y, (logits.ndim,)) and y.dtype == logits.dtype
    _require(soft or _is_array(y, (logits.ndim - 1,), types.Integer, types.Boolean), usage)
    return _loss_of_arrays


@_compiles(cross_entropy.cross_entropy)
def _cross_entropy(logits: Any, y: Any, **options: Any) -> Implementation:
    loss = _loss("cross_entropy(logits, y)", logits, y, None, options)
    return lambda logits, y: loss(logits, y, None)


@_compiles(cross_entropy.cross_entropy_grad)
def _cross_entropy_grad(logits: Any, y: Any, *, out: Any = None, **options: Any) -> Implementation:
    loss = _loss("cross_entropy_grad(logits, y, out=...)", logits, y, out, options)

    def implementation(logits: Any, y: Any, out: Any = None) -> Any:
        grad = _destination(out, logits.shape, logits)
        return loss(logits, y, grad), grad

    return implementation


@_compiles(loss_grad)
def _loss_grad(X: Any, y: Any, coef: Any, intercept: Any = None, **options: Any) -> Implementation:
    arrays = (
        _is_array(X, (2,))
        and _is_array(coef, (2,))
        and (_is_array(y, (1,), types.Integer, types.Boolean) or _is_array(y, (2,)))
    )
    _require(
        not options and arrays and (_is_absent(intercept) or _is_array(intercept, (1,))),
        "loss_grad(X, y, coef, intercept), where X and coef are dense 2-D arrays, y is integer "
        "labels or a 2-D array of targets, and intercept is a 1-D array or None",
    )
    dtype = gradient_dtype(as_dtype(X.dtype), as_dtype(coef.dtype)).type
    grad_intercept = _helper(
        (lambda sums: None) if _is_absent(intercept) else (lambda sums: sums.astype(dtype))
    )

    def implementation(X: Any, y: Any, coef: Any, intercept: Any = None) -> LossGrad:
        n_classes = len(coef)
        if n_classes == 0 or coef.shape[1] != X.shape[1]:
            raise ValueError(
                "coef must have a row for each class, and a column for each column of X"
            )
        if intercept is not None and len(intercept) != n_classes:
            raise ValueError("intercept must have an entry for each row of coef")
        outcomes = _outcomes(y, y.ndim == 2, len(X), n_classes)
        total = total_weight(len(X), n_classes, outcomes)
        grad_coef = np.empty(coef.shape, dtype)
        sums = np.empty(n_classes)
        loss = mean_loss_grad(
            len(X),
            matrix(X),
            outcomes,
            total,
            matrix(coef),
            matrix(intercept),
            0.0,
            grad_coef,
            sums,
        )
        return LossGrad(loss, grad_coef, grad_intercept(sums))

    return implementation
