"""softmax, log_softmax, logsumexp, and their derivatives."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arguments import checks as check
from .._arguments.dtypes import result_dtype, working_scalar
from .._arguments.out import deliver, destination
from .._kernels.formulas.softmax import (
    LOG_SOFTMAX,
    LOG_SOFTMAX_BACKWARD,
    LOGSUMEXP,
    SOFTMAX,
    SOFTMAX_BACKWARD,
)
from .._kernels.reductions.derivatives import few_backward, few_jacobians
from .plan import is_few_rows, reduce, reduce_contiguous

Axis = int | tuple[int, ...] | None
_COLD, _HOT = 1e-30, 1e30  # between these, float32 holds a temperature's inverse


def softmax(
    x: ArrayLike,
    axis: Axis = None,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    out: NDArray | None = None,
) -> Any:
    """Compute `exp(x) / sum(exp(x))` along `axis`, without overflow.

    Parameters
    ----------
    x : array_like
        Real numbers. Floating dtypes are kept; integers and booleans give float64.
    axis : int or tuple of int, optional
        The axes that sum to 1. By default the whole array does, as in SciPy.
    temperature : float
        `x` is divided by this positive number.
    where : array_like of bool, optional
        Entries where this is false take no part, and give 0.
    out : ndarray, optional
        Receives the result. It may be `x` itself.

    Returns
    -------
    ndarray
        The probabilities, in the shape of `x`.

    Examples
    --------
    >>> softmax([[0.0, 0.0], [1000.0, 1001.0]], axis=1).round(3)
    array([[0.5  , 0.5  ],
           [0.269, 0.731]])
    """
    if (
        type(x) is np.ndarray
        and where is None
        and type(temperature) is float
        and _COLD < temperature < _HOT
    ):
        result = reduce_contiguous(SOFTMAX, x, axis, 1 / temperature, out)
        if result is not None:
            return result
    if check.is_dask(x):
        return _lazily(softmax, x, axis, temperature, where, out)
    return _entrywise(SOFTMAX, check.real_array(x, "x"), None, axis, temperature, where, out)


def log_softmax(
    x: ArrayLike,
    axis: Axis = None,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    out: NDArray | None = None,
) -> Any:
    """Compute `log(softmax(x))`, accurately even where softmax rounds to 0 or 1.

    The parameters are those of `softmax`. Masked entries give `-inf`.

    Examples
    --------
    >>> log_softmax([0.0, -1000.0])
    array([    0., -1000.])
    """
    if (
        type(x) is np.ndarray
        and where is None
        and type(temperature) is float
        and _COLD < temperature < _HOT
    ):
        result = reduce_contiguous(LOG_SOFTMAX, x, axis, 1 / temperature, out)
        if result is not None:
            return result
    if check.is_dask(x):
        return _lazily(log_softmax, x, axis, temperature, where, out)
    return _entrywise(LOG_SOFTMAX, check.real_array(x, "x"), None, axis, temperature, where, out)


def logsumexp(
    a: ArrayLike,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    *,
    where: ArrayLike | None = None,
    out: NDArray | None = None,
) -> Any:
    """Compute `log(sum(b * exp(a)))` along `axis`, without overflow.

    Parameters
    ----------
    a : array_like
        Real numbers.
    axis : int or tuple of int, optional
        The axes to sum over; all of them by default.
    b : array_like, optional
        Weights that broadcast against `a`. They may be zero or negative.
    keepdims : bool
        Keep the summed axes, with length 1.
    return_sign : bool
        Return the log of the sum's magnitude, and its sign. Otherwise a negative sum gives NaN.
    where : array_like of bool, optional
        Entries where this is false are left out.
    out : ndarray, optional
        Receives the logarithm.

    Returns
    -------
    ndarray or scalar, or a pair of them with `return_sign`

    Examples
    --------
    >>> float(logsumexp([1000.0, 1000.0], b=0.5))
    1000.0
    """
    if type(a) is np.ndarray and b is where is out is None and not (keepdims or return_sign):
        result = reduce_contiguous(LOGSUMEXP, a, axis, 1.0, None)
        if result is not None:
            return result
    if check.is_dask(a):
        from . import dask

        return dask.logsumexp(logsumexp, a, axis, b, keepdims, return_sign, where, out)

    x, weights, dtype = _with_weights(np.atleast_1d(check.real_array(a, "a")), b)
    axes, mask = check.normalise_axes(axis, x.ndim), check.mask_array(where, x.shape)
    kept_shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape))
    shape = kept_shape if keepdims else tuple(n for i, n in enumerate(x.shape) if i not in axes)
    result = destination(out, shape, dtype, apart=(x, weights, mask))
    sign = np.zeros(shape, dtype) if return_sign else None
    if x.size:
        outputs = [None if one is None else one.reshape(kept_shape) for one in (result, sign)]
        reduce(LOGSUMEXP, (x, weights, mask, *outputs), x.shape, axes, working_scalar(dtype))
    else:
        result[...] = -np.inf
    return deliver(result, out) if sign is None else (deliver(result, out), sign[()])


def softmax_backward(
    p: ArrayLike,
    grad: ArrayLike,
    axis: Axis,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    out: NDArray | None = None,
) -> Any:
    """Carry a gradient back through `softmax`: `p * (grad - sum(p * grad)) / temperature`.

    Parameters
    ----------
    p : array_like
        What `softmax` returned.
    grad : array_like
        The gradient with respect to `p`.
    axis, temperature, where
        As they were given to `softmax`. A masked entry gives and gets no gradient.
    out : ndarray, optional
        Receives the result. It may be `p` or `grad`.

    Returns
    -------
    ndarray
        The gradient with respect to softmax's input.

    Examples
    --------
    >>> softmax_backward([0.5, 0.5], [1.0, 0.0], axis=0)
    array([ 0.25, -0.25])
    """
    x, second = check.real_array(p, "p"), check.real_array(grad, "grad")
    return _backward(SOFTMAX_BACKWARD, x, second, axis, temperature, where, out)


def log_softmax_backward(
    log_p: ArrayLike,
    grad: ArrayLike,
    axis: Axis,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    out: NDArray | None = None,
) -> Any:
    """Carry a gradient back through `log_softmax`: `(grad - exp(log_p) * sum(grad)) / temperature`.

    `log_p` is what `log_softmax` returned. The rest is as in `softmax_backward`.

    Examples
    --------
    >>> log_softmax_backward(log_softmax([0.0, 0.0]), [1.0, 0.0], axis=0)
    array([ 0.5, -0.5])
    """
    x, second = check.real_array(log_p, "log_p"), check.real_array(grad, "grad")
    return _backward(LOG_SOFTMAX_BACKWARD, x, second, axis, temperature, where, out)


def softmax_jacobian(p: ArrayLike, *, temperature: float = 1.0) -> NDArray:
    """Compute `dp_j / dx_k = p_j * (delta_jk - p_k) / temperature` for each row of `p`.

    Parameters
    ----------
    p : array_like of shape (..., K)
        What `softmax` returned for the last axis.
    temperature : float
        As it was given to `softmax`.

    Returns
    -------
    ndarray of shape (..., K, K)

    Examples
    --------
    >>> softmax_jacobian([0.5, 0.5])
    array([[ 0.25, -0.25],
           [-0.25,  0.25]])
    """
    p = check.real_array(p, "p")
    if p.ndim == 0:
        raise ValueError("p must have a class axis, but is a scalar")
    if _is_mild(temperature) and is_few_rows(p):
        out = np.empty((*p.shape, p.shape[-1]), p.dtype)
        few_jacobians(p.shape[-1], p.ravel(), out.ravel(), 1 / temperature)
        return out
    # Row j is the backward pass of the unit vector j. All K of them are windows on one array.
    n_classes, pulse = p.shape[-1], np.zeros(2 * p.shape[-1] + 1, result_dtype(p.dtype))
    pulse[n_classes] = 1
    identity = np.lib.stride_tricks.sliding_window_view(pulse, n_classes)[n_classes:0:-1]
    rows = np.broadcast_to(p[..., None, :], (*p.shape, n_classes))
    out = np.empty(rows.shape, pulse.dtype)
    return softmax_backward(rows, identity, -1, temperature=temperature, out=out)


def _is_mild(temperature: Any) -> bool:
    return type(temperature) is float and _COLD < temperature < _HOT


def _backward(
    operation: int, x: NDArray, grad: NDArray, axis: Axis, temperature: float, where: Any, out: Any
) -> Any:
    is_plain = where is out is None and type(axis) is int and axis in (-1, x.ndim - 1)
    alike = grad.shape == x.shape and grad.dtype == x.dtype and grad.flags.carray
    if not (is_plain and alike and _is_mild(temperature) and is_few_rows(x)):
        return _entrywise(operation, x, grad, axis, temperature, where, out)
    out = np.empty(x.shape, x.dtype)
    few_backward(operation, x.shape[-1], x.ravel(), grad.ravel(), out.ravel(), 1 / temperature)
    return out


def _lazily(function: Any, x: Any, axis: Axis, temperature: float, where: Any, out: Any) -> Any:
    from . import dask

    return dask.normalise(function, x, axis, temperature, where, out)


def _with_weights(a: NDArray, b: Any) -> tuple[NDArray, NDArray | None, np.dtype]:
    if b is None:
        return a, None, result_dtype(a.dtype)
    weights = check.real_array(b, "b")
    # A Python number takes the array's precision, as it does in NumPy's arithmetic.
    dtype = a.dtype if type(b) in (int, float, bool) else np.promote_types(a.dtype, weights.dtype)
    try:
        shape = np.broadcast_shapes(a.shape, weights.shape)
    except ValueError:
        raise ValueError(
            f"b has shape {weights.shape}, which does not broadcast with {a.shape}"
        ) from None
    return np.broadcast_to(a, shape), np.broadcast_to(weights, shape), result_dtype(dtype)


def _entrywise(
    operation: int,
    x: NDArray,
    grad: NDArray | None,
    axis: Axis,
    temperature: float,
    where: Any,
    out: NDArray | None,
) -> Any:
    """The functions whose result has the shape of `x`."""
    dtype = result_dtype(x.dtype if grad is None else np.promote_types(x.dtype, grad.dtype))
    coldness = working_scalar(dtype, 1 / check.check_temperature(temperature))
    axes, mask = check.normalise_axes(axis, x.ndim), check.mask_array(where, x.shape)
    grad = None if grad is None else check.broadcast(grad, x.shape, "grad")
    result = destination(out, x.shape, dtype, in_place=(x, grad), apart=(mask,))
    if x.size:
        reduce(operation, (x, grad, mask, result, None), x.shape, axes, coldness)
    return deliver(result, out)
