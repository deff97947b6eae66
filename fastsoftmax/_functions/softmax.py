"""softmax, log_softmax, logsumexp, and their derivatives."""

from typing import Any

from numpy.typing import ArrayLike, NDArray

from .._input import checks as check
from .._input.dtypes import safe_in_float32
from .._kernels.formulas.softmax import Operation
from .dispatch import read_temperature, with_options, without_options
from .jacobian import jacobian_plan

Axis = int | tuple[int, ...] | None

# Bound once, because looking up a member of an enum takes a tenth of a small call.
_SOFTMAX, _LOG_SOFTMAX, _LOGSUMEXP, _SOFTMAX_BACKWARD, _LOG_SOFTMAX_BACKWARD = Operation


def softmax(
    x: ArrayLike,
    axis: Axis = None,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    out: NDArray | None = None,
    offset: ArrayLike | None = None,
    logsumexp_out: NDArray | None = None,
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
    offset : array_like, optional
        Broadcasts to `x`, and is added to it before the temperature divides. The sum is not formed.
    logsumexp_out : ndarray of floats, optional
        In the shape of `x` without `axis`. Receives the logarithm of each row's normaliser.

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
    if where is out is offset is logsumexp_out is None:
        return without_options(_SOFTMAX, x, axis, temperature)
    return with_options(
        _SOFTMAX,
        x,
        axis,
        temperature,
        where=where,
        out=out,
        offset=offset,
        logsumexp_out=logsumexp_out,
    )


def log_softmax(
    x: ArrayLike,
    axis: Axis = None,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    out: NDArray | None = None,
    offset: ArrayLike | None = None,
    logsumexp_out: NDArray | None = None,
) -> Any:
    """Compute `log(softmax(x))`, accurately even where softmax rounds to 0 or 1.

    The parameters are those of `softmax`. Masked entries give `-inf`.

    Examples
    --------
    >>> log_softmax([0.0, -1000.0])
    array([    0., -1000.])
    """
    if where is out is offset is logsumexp_out is None:
        return without_options(_LOG_SOFTMAX, x, axis, temperature)
    return with_options(
        _LOG_SOFTMAX,
        x,
        axis,
        temperature,
        where=where,
        out=out,
        offset=offset,
        logsumexp_out=logsumexp_out,
    )


def logsumexp(
    a: ArrayLike,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    *,
    where: ArrayLike | None = None,
    out: NDArray | None = None,
    offset: ArrayLike | None = None,
    temperature: float = 1.0,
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
    offset : array_like, optional
        Broadcasts against `a`, and is added to it. The sum is not formed.
    temperature : float
        `a + offset` is divided by this positive number.

    Returns
    -------
    ndarray or scalar, or a pair of them with `return_sign`

    Examples
    --------
    >>> float(logsumexp([1000.0, 1000.0], b=0.5))
    1000.0
    """
    if b is where is out is offset is None and not (keepdims or return_sign):
        return without_options(_LOGSUMEXP, a, axis, temperature)
    return with_options(
        _LOGSUMEXP,
        a,
        axis,
        temperature,
        second=b,
        where=where,
        out=out,
        offset=offset,
        keepdims=bool(keepdims),
        return_sign=bool(return_sign),
    )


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
    return with_options(_SOFTMAX_BACKWARD, p, axis, temperature, second=grad, where=where, out=out)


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
    return with_options(
        _LOG_SOFTMAX_BACKWARD, log_p, axis, temperature, second=grad, where=where, out=out
    )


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
    temperature = read_temperature(temperature)
    return jacobian_plan(p.dtype, p.shape, safe_in_float32(temperature))(p, 1 / temperature)
