"""The array functions on Dask arrays, whose results are lazy."""

import functools
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from .._arguments import checks as check
from .._arguments.dtypes import result_dtype
from .._runtime.threads import single_threaded


def _lazy_array(value: Any, name: str) -> da.Array:
    if hasattr(value, "to_dask_array"):
        value = value.to_dask_array()
    if not isinstance(value, da.Array):
        return da.from_array(check.real_array(value, name), name=False)
    check.real_array(value._meta, name)
    return value


def _like(value: Any, x: da.Array, name: str) -> da.Array:
    """`value`, broadcast to `x` and chunked like it."""
    array = _lazy_array(value, name)
    if array.chunks == x.chunks or array.ndim == 0:
        return array
    check.broadcast(np.broadcast_to(0, array.shape), x.shape, name)
    return da.broadcast_to(array, x.shape).rechunk(x.chunks)


def _prepare(
    x: da.Array, axis: Any, where: Any, out: Any
) -> tuple[tuple[int, ...], da.Array | None]:
    if out is not None:
        raise TypeError("out cannot be used with a Dask array, whose result is lazy")
    mask = None if where is None else _like(where, x, "where")
    if mask is not None:
        check.mask_array(np.zeros((), mask.dtype), ())
    return check.normalise_axes(axis, x.ndim), mask


def _blockwise(function: Callable[..., Any], dtype: Any, *arrays: Any, **layout: Any) -> da.Array:
    def run(*blocks: Any) -> NDArray:
        with single_threaded(), np.errstate(all="ignore"):
            return np.asarray(function(*blocks), dtype)

    return da.map_blocks(
        run, *arrays, dtype=dtype, meta=np.empty((0,) * arrays[0].ndim, dtype), **layout
    )


def normalise(
    function: Callable[..., Any], x: Any, axis: Any, temperature: float, where: Any, out: Any
) -> da.Array:
    """`softmax` or `log_softmax`."""
    x, temperature = _lazy_array(x, "x"), check.check_temperature(temperature)
    (axes, mask), dtype = _prepare(x, axis, where, out), result_dtype(x.dtype)
    if all(x.numblocks[i] == 1 for i in axes):
        return _blockwise(
            lambda block, keep: function(block, axes, temperature=temperature, where=keep),
            dtype,
            x,
            mask,
        )

    # Rows span blocks, so the maximum and the sum are reductions of their own.
    values = x.astype(float) if mask is None else da.where(mask, x.astype(float), -np.inf)
    top = _reduce(values, functools.partial(np.max, initial=-np.inf), axes)
    shifted = _blockwise(
        lambda v, m: np.where(v == m, 0, (v - m) / temperature), float, values, top
    )
    rest = _reduce(
        _blockwise(lambda s: np.where(s == 0, 0, np.exp(s)), float, shifted), np.sum, axes
    )
    peak = _reduce(shifted == 0, np.sum, axes)
    is_log = function.__name__ == "log_softmax"

    def finish(shifted: NDArray, top: NDArray, peak: NDArray, rest: NDArray, keep: Any) -> NDArray:
        excess = np.where(
            (top == -np.inf) | ((top == np.inf) & (peak > 1)), np.nan, peak - 1 + rest
        )
        result = shifted - np.log1p(excess) if is_log else np.exp(shifted) / (1 + excess)
        return result if keep is None else np.where(keep, result, -np.inf if is_log else 0)

    return _blockwise(finish, dtype, shifted, top, peak, rest, mask)


def _reduce(x: da.Array, function: Callable[..., Any], axes: tuple[int, ...]) -> da.Array:
    return da.reduction(
        x, function, function, axis=axes, keepdims=True, dtype=float, meta=np.empty((0,) * x.ndim)
    )


def logsumexp(
    function: Callable[..., Any],
    a: Any,
    axis: Any,
    b: Any,
    keepdims: bool,
    return_sign: bool,
    where: Any,
    out: Any,
) -> Any:
    """Each block's logsumexp and sign, and then the logsumexp of those, weighted by the signs."""
    x, weights = da.atleast_1d(_lazy_array(a, "a")), None
    dtype = x.dtype
    if b is not None:
        weights = _lazy_array(b, "b")
        dtype = dtype if type(b) in (int, float, bool) else np.promote_types(dtype, weights.dtype)
        if weights.ndim and weights.chunks != x.chunks:
            x = da.broadcast_to(x, np.broadcast_shapes(x.shape, weights.shape))
        weights = _like(weights, x, "b")
    (axes, mask), dtype = _prepare(x, axis, where, out), result_dtype(dtype)

    def signed(block: NDArray, weight: Any, keep: Any) -> NDArray:
        block = block.astype(np.promote_types(dtype, np.float32), copy=False)
        return np.stack(function(block, axes, weight, True, True, where=keep), axis=-1)

    def reduced(*arrays: Any) -> da.Array:
        chunks = [
            (1,) * len(sizes) if i in axes else sizes for i, sizes in enumerate(arrays[0].chunks)
        ]
        return _blockwise(signed, float, *arrays, chunks=(*chunks, (2,)), new_axis=x.ndim)

    pairs = reduced(x, weights, mask)
    if any(x.numblocks[i] > 1 for i in axes):
        pairs = pairs.rechunk(dict.fromkeys(axes, -1))
        pairs = reduced(pairs[..., 0], pairs[..., 1], None)
    pairs = pairs[
        tuple(0 if i in axes and not keepdims else slice(None) for i in range(x.ndim))
    ].astype(dtype)
    result, sign = pairs[..., 0], pairs[..., 1]
    return (result, sign) if return_sign else da.where(sign < 0, dtype.type(np.nan), result)
