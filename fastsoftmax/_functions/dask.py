"""The array functions on Dask arrays, whose results are lazy.

Where rows span blocks, each block gives the statistics of its part of them, as a thread does. These
are merged in a tree, and then each block is finished.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input.dask_blocks import arrays_in_one_graph, check_same_shuffle, disk_shuffles
from .._input.dtypes import working_dtype
from .._kernels.formulas.softmax import Operation
from .._kernels.reductions.merging import merge_parts
from .._runtime.threads import single_threaded
from .axes import Layout, dense_form, kept_shape
from .in_memory import PYTHON_NUMBERS, apply, check_offset, read_offset
from .loops import Stream
from .plan import enlarged, joint_dtype

WIDE = np.float64(1)  # the statistics' dtype: it suits every temperature, and a tree of any depth
NO_ENTRIES = -math.inf, 0.0, 0.0  # their statistic


def lazily(
    operation: Operation,
    x: Any,
    axis: Any,
    temperature: float,
    *,
    second: Any,
    where: Any,
    offset: Any,
    keepdims: bool,
    return_sign: bool,
) -> Any:
    """What `apply` does, for softmax, log_softmax and logsumexp."""
    reduces, is_number = operation is Operation.LOGSUMEXP, type(second) in PYTHON_NUMBERS
    if offset is not None and not check.is_dask(offset):
        offset = read_offset(offset, _lazy_array(x, "x").dtype)
    given = {"a" if reduces else "x": x, "b": second, "where": where, "offset": offset}
    x, weights, mask, offset = _lazy_arrays(given)
    x = da.atleast_1d(x) if reduces else x
    if mask is not None:
        check.mask_array(np.zeros((), mask.dtype), ())
    dtype = x.dtype
    if offset is not None:
        check_offset(offset.dtype)
        if reduces:
            x, offset, _ = _chunked_alike(x, offset, None, "", b_name="offset")
        x, weights, offset = _chunked_alike(x, weights, offset, "offset")
        dtype = joint_dtype(dtype, offset.dtype, False)
        add = functools.partial(_add, working := working_dtype(dtype))
        x = _map_blocks(add, working, x.chunks, x, offset)
    dtype = joint_dtype(dtype, None if weights is None else weights.dtype, is_number)
    x, weights, mask = _chunked_alike(x, weights, mask, "where")
    axes = check.normalise_axes(axis, x.ndim)

    if not reduces and all(x.numblocks[i] == 1 for i in axes):
        whole = functools.partial(_whole_rows, operation, axes, temperature, dtype)
        return _map_blocks(whole, dtype, x.chunks, x, mask)

    options = operation, axes, 1 / temperature
    parts = [(1,) * len(sizes) if i in axes else sizes for i, sizes in enumerate(x.chunks)]
    measure = functools.partial(_measure, *options)
    statistics = _map_blocks(measure, float, ((3,), *parts), x, weights, mask, new_axis=0)
    merge = functools.partial(_merge, inverse_temperature=1 / temperature)
    statistics = da.reduction(
        statistics,
        _as_it_is,
        merge,
        tuple(i + 1 for i in axes),
        keepdims=True,
        dtype=float,
        meta=statistics._meta,
    )
    if not reduces:
        finish = functools.partial(_finish, *options, dtype)
        return _map_blocks(finish, dtype, x.chunks, x, mask, statistics, drop_axis=0)

    logarithms = functools.partial(_logarithms, 1 / temperature, dtype, return_sign)
    pairs = _map_blocks(logarithms, dtype, ((2,), *statistics.chunks[1:]), statistics)
    rows = [0 if i in axes and not keepdims else slice(None) for i in range(x.ndim)]
    return (pairs[(0, *rows)], pairs[(1, *rows)]) if return_sign else pairs[(0, *rows)]


def _lazy_arrays(given: dict[str, Any]) -> list[Any]:
    """The input and its operands, in one graph, so that the columns of a frame stay together."""
    joined = given | arrays_in_one_graph(given)
    arrays = {name: _lazy_array(value, name) for name, value in joined.items() if value is not None}
    x = next(iter(arrays.values()))
    by_row = {name: a for name, a in arrays.items() if a.ndim == x.ndim and a.shape[:1] != (1,)}
    if len(by_row) > 1:
        check_same_shuffle({name: disk_shuffles([array]) for name, array in by_row.items()})
    return [arrays.get(name) for name in given]


def _lazy_array(value: Any, name: str) -> da.Array:
    if hasattr(value, "to_dask_array"):
        value = value.to_dask_array()
    if not isinstance(value, da.Array):
        return da.from_array(check.real_array(value, name), name=False)
    check.real_array(value._meta, name)
    return value


def _chunked_alike(
    x: da.Array, b: Any, mask: Any, name: str, b_name: str = "b"
) -> tuple[da.Array, Any, Any]:
    """With blocks that broadcast against those of `x`, once that has been broadcast against `b`."""
    if not (_can_pair(x, b) and _can_pair(x, mask)):
        x, b, mask = map(_with_sizes, (x, b, mask))
    if b is not None:
        shape = enlarged(_known(x.shape), _known(b.shape), b_name)
        if shape != _known(x.shape):
            x, b, mask = map(_with_sizes, (x, b, mask))
            x = da.broadcast_to(x, enlarged(x.shape, b.shape, b_name))
    if mask is not None:
        check.broadcast(np.broadcast_to(0, _known(mask.shape)), _known(x.shape), name)
    return x, _chunked_like(b, x), _chunked_like(mask, x)


def _known(shape: tuple) -> tuple[int, ...]:
    """An unknown length is taken for 1, which broadcasts against any."""
    return tuple(1 if math.isnan(length) else length for length in shape)


def _can_pair(x: da.Array, other: da.Array | None) -> bool:
    """Along an axis of unknown length, `other` must be broadcast, or be cut into as many blocks."""
    if other is None:
        return True
    pairs = zip(x.chunks[::-1], other.chunks[::-1], strict=False)
    return other.ndim <= x.ndim and all(
        sum(theirs) == 1
        or (
            math.isnan(sum(ours)) == math.isnan(sum(theirs))
            and (len(ours) == len(theirs) or not math.isnan(sum(ours)))
        )
        for ours, theirs in pairs
    )


def _with_sizes(array: Any) -> Any:
    """If they are unknown, this is the one step that computes anything at once."""
    is_unknown = array is not None and math.isnan(array.size)
    return array.copy().compute_chunk_sizes() if is_unknown else array


def _chunked_like(array: da.Array | None, x: da.Array) -> da.Array | None:
    if array is None or array.ndim == 0:
        return array
    pairs = enumerate(zip(array.shape, x.chunks[-array.ndim :], strict=True))
    return array.rechunk(
        {i: 1 if n == 1 else sizes for i, (n, sizes) in pairs if not math.isnan(n)}
    )


def _map_blocks(function: Callable, dtype: Any, chunks: tuple, *arrays: Any, **axes: int) -> Any:
    meta = np.empty((0,) * len(chunks), dtype)
    return da.map_blocks(function, *arrays, dtype=dtype, chunks=chunks, meta=meta, **axes)


def _add(dtype: np.dtype, x: Any, offset: Any) -> NDArray:
    with np.errstate(all="ignore"):
        return np.add(x, offset, dtype=dtype, casting="unsafe")


def _whole_rows(
    operation: Operation, axes: tuple, temperature: float, dtype: Any, x: Any, mask: Any
) -> Any:
    with single_threaded():
        return np.asarray(
            apply(operation, check.real_array(x, "x"), axes, temperature, where=mask), dtype
        )


def _stream(
    operation: Operation,
    axes: tuple,
    inverse_temperature: float,
    operands: list,
    statistics: NDArray,
) -> None:
    """Measure a block if `operands` hold no result, and otherwise finish it."""
    x, b, mask, out, sign = operands
    x = check.real_array(x, "x")
    b = None if b is None else check.broadcast(check.real_array(b, "b"), x.shape, "b")
    arrays = x, b, check.mask_array(mask, x.shape), None, out, sign
    if x.size:
        line = dense_form(WIDE.dtype, kept_shape(x.shape, axes))
        stream = Stream(operation, Layout((*arrays, line), x.shape, axes, WIDE), may_keep=False)
        stream.launch(
            1,
            tuple(map(id, arrays)),
            statistics,
            1,
            out is None,
            out is not None,
            inverse_temperature,
        )


def _measure(
    operation: Operation, axes: tuple, inverse_temperature: float, x: Any, b: Any, mask: Any
) -> Any:
    statistics = np.empty((2, 3, *kept_shape(x.shape, axes)))
    statistics[1].T[...] = NO_ENTRIES
    _stream(operation, axes, inverse_temperature, [x, b, mask, None, None], statistics)
    return statistics[1]


def _as_it_is(parts: NDArray, axis: tuple, keepdims: bool) -> NDArray:
    return parts


def _merge(parts: NDArray, axis: tuple, keepdims: bool, inverse_temperature: float) -> NDArray:
    shape, n_parts = kept_shape(parts.shape, axis), math.prod(parts.shape[i] for i in axis)
    statistics = np.empty((1 + n_parts, 3, math.prod(shape[1:])))
    statistics[1:] = np.moveaxis(parts, axis, range(len(axis))).reshape(statistics[1:].shape)
    merge_parts(statistics, inverse_temperature)
    return statistics[0].reshape(shape).copy()


def _finish(
    operation: Operation,
    axes: tuple,
    inverse_temperature: float,
    dtype: Any,
    x: Any,
    mask: Any,
    merged: Any,
) -> NDArray:
    out = np.empty(x.shape, dtype)
    _stream(
        operation,
        axes,
        inverse_temperature,
        [x, None, mask, out, None],
        np.ascontiguousarray(merged),
    )
    return out


def _logarithms(
    inverse_temperature: float, dtype: Any, return_sign: bool, merged: NDArray
) -> NDArray:
    """The logsumexp of each row, and then its sign."""
    pairs = np.zeros((2, *merged.shape[1:]), dtype)
    operands = [merged[0], None, None, pairs[0], pairs[1] if return_sign else None]
    _stream(Operation.LOGSUMEXP, (), inverse_temperature, operands, np.ascontiguousarray(merged))
    return pairs
