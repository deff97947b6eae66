"""The kernels as C function pointers. `fastsoftmax.h`, in `get_include()`, declares their types."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from ._kernels.embedded.cross_entropy import SCRATCH, denominator, sum_losses
from ._kernels.embedded.linear_layer import mean_loss_grad
from ._kernels.embedded.matrices import STREAMED, Operands, row_by_row
from ._kernels.formulas import passes
from ._kernels.formulas.outcomes import Outcomes
from ._kernels.formulas.passes import Passes
from ._kernels.memory.blocks import ABSENT, Matrix
from ._kernels.memory.overlap import may_overlap, overlaps
from ._kernels.reductions.weights import BAD_LABEL as NO_TOTAL_FOR_A_LABEL
from ._runtime.jit import c_function, inline, step
from ._simd.convert import SIZE_BITS, kind_of
from ._simd.pointer import stack, to_address

__all__ = ["NAMES", "function"]

OK, BAD_SIZE, BAD_STRIDE, NULL_POINTER, BAD_LABEL, BAD_WEIGHT, OVERLAP, NO_MEMORY = range(8)
Implementation = Callable[..., int]


@inline
def _matrix(start: Any, stride: int) -> Matrix:
    kind, address = kind_of(start), to_address(start)
    size = kind & SIZE_BITS if address else 0
    return Matrix(address, kind, stride * size, size)


@inline
def _status(start: Any, rows: int, columns: int, stride: int) -> int:
    if min(rows, columns) < 0:
        return BAD_SIZE
    if stride < columns:
        return BAD_STRIDE
    return NULL_POINTER if rows and columns and to_address(start) == 0 else OK


@inline
def _check_outcomes(
    rows: int, classes: int, labels: Any, weights: Any, loss: Any
) -> tuple[int, Outcomes, float]:
    outcomes = Outcomes(_matrix(labels, 0), ABSENT, _matrix(weights, 0))
    if classes == 0:
        return BAD_SIZE, outcomes, 0.0
    if to_address(loss) == 0 or _status(labels, rows, 1, 1):
        return NULL_POINTER, outcomes, 0.0
    total = denominator((rows, classes), outcomes, True)
    return (
        OK if total >= 0 else BAD_LABEL if total == NO_TOTAL_FOR_A_LABEL else BAD_WEIGHT,
        outcomes,
        total,
    )


def _reducer(function: Passes, real: Any) -> Implementation:
    one_by_one, streamed = row_by_row(function, is_matrix=True), STREAMED[function]
    reduces = function.store is None

    def reduce(rows: int, columns: int, x: Any, ldx: int, out: Any, ldout: int) -> int:
        shape, width, like = (rows, columns), 1 if reduces else columns, real(1)
        status = _status(x, rows, columns, ldx) or _status(out, rows, width, ldout)
        source, result = _matrix(x, ldx), _matrix(out, ldout)
        if status:
            return status
        if source != result and may_overlap(source, shape, result, (rows, width)):
            return OVERLAP
        operands = Operands(source, ABSENT, ABSENT, ABSENT, result, ABSENT)
        if not one_by_one(shape, False, operands, 1.0, like):
            streamed(shape, False, operands, 1.0, like)
        return OK

    return reduce


def _softmax(real: Any, function: Passes) -> tuple[Implementation, str]:
    return _reducer(function, real), "nn rn rn"


def _logsumexp(real: Any) -> tuple[Implementation, str]:
    reduce = step(_reducer(passes.LOGSUMEXP, real))

    def logsumexp(rows: int, columns: int, x: Any, ldx: int, out: Any) -> int:
        return reduce(rows, columns, x, ldx, out, 1)

    return logsumexp, "nn rn r"


def _cross_entropy_grad(real: Any) -> tuple[Implementation, str]:
    def cross_entropy_grad(
        rows: int,
        classes: int,
        logits: Any,
        ld: int,
        labels: Any,
        weights: Any,
        loss: Any,
        grad: Any,
        ldgrad: int,
    ) -> int:
        status = _status(logits, rows, classes, ld) or _status(grad, rows, classes, ldgrad)
        if status:
            return status
        status, outcomes, total = _check_outcomes(rows, classes, labels, weights, loss)
        if status:
            return status
        source, result, shape = _matrix(logits, ld), _matrix(grad, ldgrad), (rows, classes)
        if overlaps(result, shape, source, shape):
            return OVERLAP
        for by_row in (outcomes.labels, outcomes.weights):
            if may_overlap(by_row, (1, rows), result, shape):
                return OVERLAP
        loss[0] = sum_losses(shape, source, outcomes, total, result, stack(real(1), SCRATCH))
        return OK

    return cross_entropy_grad, "nn rn l r d rn"


def _loss_grad(real: Any) -> tuple[Implementation, str]:
    def loss_grad(
        rows: int,
        features: int,
        classes: int,
        x: Any,
        ldx: int,
        labels: Any,
        coef: Any,
        ldcoef: int,
        intercept: Any,
        weights: Any,
        loss: Any,
        grad_coef: Any,
        ldgrad: int,
        grad_intercept: Any,
    ) -> int:
        status = _status(x, rows, features, ldx) or _status(coef, classes, features, ldcoef)
        status = status or _status(grad_coef, classes, features, ldgrad)
        if status:
            return status
        status, outcomes, total = _check_outcomes(rows, classes, labels, weights, loss)
        if status:
            return status
        try:
            by_feature, by_class = np.empty((classes, features), real), np.empty(classes)
            model = _matrix(coef, ldcoef), _matrix(intercept, 0)
            loss[0] = mean_loss_grad(
                rows,
                _matrix(x, ldx),
                outcomes,
                total,
                model[0],
                model[1],
                0.0,
                by_feature,
                by_class,
            )
        except Exception:  # compiled code cannot name MemoryError, and nothing else is raised
            return NO_MEMORY
        for k in range(classes):
            for j in range(features):
                grad_coef[k * ldgrad + j] = by_feature[k, j]
            if to_address(grad_intercept):
                grad_intercept[k] = by_class[k]
        return OK

    return loss_grad, "nnn rn l rn r r d rn r"


# Each gives an implementation for a dtype, and its arguments: n for int64_t, and for pointers,
# r to that dtype, l to int64_t and d to double.
_FAMILIES: dict[str, Callable[[Any], tuple[Implementation, str]]] = {
    "softmax": functools.partial(_softmax, function=passes.SOFTMAX),
    "log_softmax": functools.partial(_softmax, function=passes.LOG_SOFTMAX),
    "logsumexp": _logsumexp,
    "cross_entropy_grad": _cross_entropy_grad,
    "loss_grad": _loss_grad,
}
_DTYPES = {"f32": np.float32, "f64": np.float64}
NAMES = tuple(f"{family}_{suffix}" for family in _FAMILIES for suffix in _DTYPES)


@functools.cache  # which also keeps the code alive for whoever holds its address
def function(name: str) -> Any:
    """The Numba `cfunc` of that name, with its `.address` and `.ctypes`.

    Examples
    --------
    >>> import ctypes
    >>> row = (ctypes.c_double * 2)(7.0, 7.0)
    >>> function("softmax_f64").ctypes(1, 2, row, 2, row, 2), list(row)
    (0, [0.5, 0.5])
    """
    if name not in NAMES:
        raise ValueError(f"there is no C function named {name!r}: the names are {', '.join(NAMES)}")
    if numba.config.DISABLE_JIT:
        raise RuntimeError("C function pointers need compiled code: unset NUMBA_DISABLE_JIT")
    family, _, suffix = name.rpartition("_")
    implementation, letters = _FAMILIES[family](_DTYPES[suffix])
    pointees = {"r": numba.from_dtype(_DTYPES[suffix]), "l": types.int64, "d": types.float64}
    arguments = [
        types.int64 if c == "n" else types.CPointer(pointees[c]) for c in letters.replace(" ", "")
    ]
    implementation.__qualname__ = name
    return c_function(implementation, types.int32(*arguments))
