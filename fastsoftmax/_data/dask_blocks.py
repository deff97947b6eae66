"""Dask collections as blocks of whole rows, and computing over such blocks."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed
from numpy.typing import NDArray

from .._arguments import checks as check
from .._runtime.threads import single_threaded
from .frames import column_names, frame_to_array, is_frame
from .labels import as_outcomes

Result = TypeVar("Result")
REDUCTION_WIDTH = 8  # results that one task adds up, and the most that reach the driver


def _serially(function: Callable[..., Result], *args: Any) -> Result:
    with single_threaded():
        return function(*args)


def task(function: Callable[..., Any], *bound: Any) -> Callable[..., Delayed]:
    """`function` as a lazy call, with leading arguments that Dask need not look into."""
    return dask.delayed(
        functools.partial(_serially, function, *bound), name=function.__name__, pure=False
    )


def tree_reduce(parts: Sequence[Delayed], combine: Callable[..., Result]) -> Result:
    """Combine neighbours, level by level, so that the order never depends on the scheduling."""
    lazy, width = task(combine), REDUCTION_WIDTH
    while len(parts) > width:
        parts = [lazy(*parts[i : i + width]) for i in range(0, len(parts), width)]
    # Fusing would hide persisted blocks inside new tasks, and there is nothing else to optimise.
    return combine(*dask.compute(*parts, optimize_graph=False, traverse=False))


def persist_on_cluster(blocks: Sequence[Delayed]) -> list[Delayed]:
    """Workers can spill to disk and recompute. A local scheduler would only fill the memory."""
    on_cluster = hasattr(getattr(get_scheduler(), "__self__", None), "scheduler_info")
    return list(dask.persist(*blocks, optimize_graph=False) if on_cluster else blocks)


def _side_by_side(*parts: Any) -> Any:
    if check.is_sparse(parts[0]):
        import scipy.sparse

        return scipy.sparse.hstack(parts, format="csr")
    return np.hstack(parts)


def row_blocks(collection: Any, name: str) -> tuple[list[Delayed], list[float]]:
    """Blocks of whole rows, and their lengths, which are NaN where Dask does not know them."""
    if not isinstance(collection, da.Array):
        if not hasattr(collection, "to_dask_array"):
            raise TypeError(
                f"{name} must be a Dask array, frame or series, not {type(collection).__name__}"
            )
        return list(collection.to_delayed()), [math.nan] * collection.npartitions
    if collection.ndim not in (1, 2):
        raise ValueError(
            f"{name} must have one or two dimensions, but has shape {collection.shape}"
        )
    grid = collection.to_delayed().reshape(collection.numblocks[0], -1)
    return [row[0] if len(row) == 1 else task(_side_by_side)(*row) for row in grid], list(
        collection.chunks[0]
    )


def shapes_of(blocks: Sequence[Delayed]) -> list[tuple[int, ...]]:
    return list(dask.compute(*(block.shape for block in blocks)))


def starts_of(lengths: Sequence[int]) -> list[int]:
    """Where each block starts, and then the total."""
    return [0, *itertools.accumulate(lengths)]


def _join_rows(
    convert: Callable[[Any, int], Any], pieces: list[tuple[int, slice]], *blocks: Any
) -> Any:
    parts = [
        convert(block, start)[rows] for (start, rows), block in zip(pieces, blocks, strict=True)
    ]
    return np.concatenate(parts)


def _as_weights(value: Any, first_row: int) -> Any:
    return check.real_array(value, "sample_weight")


def aligned(value: Any, name: str, starts: list[int]) -> list[Any]:
    """`y` or `sample_weight`, from Dask or from memory, cut at the same rows as `X`."""
    convert = as_outcomes if name == "y" else _as_weights
    spans = list(itertools.pairwise(starts))
    if value is None and name != "y":
        return [None] * len(spans)
    if not check.is_dask(value):
        array = convert(value, 0)
        array = np.broadcast_to(array, starts[-1]) if array.ndim == 0 else array
        check.check_rows(len(array), starts[-1], name)
        return [
            dask.delayed(array[start:stop], traverse=False, pure=False) for start, stop in spans
        ]
    blocks, lengths = row_blocks(value, name)
    own = starts_of(
        [shape[0] for shape in shapes_of(blocks)]
        if np.isnan(lengths).any()
        else list(map(int, lengths))
    )
    check.check_rows(own[-1], starts[-1], name)
    result = []
    for start, stop in spans:
        touched = [
            i
            for i in range(bisect.bisect_right(own, start) - 1, bisect.bisect_left(own, stop))
            if own[i] < own[i + 1]
        ]
        pieces = [(own[i], slice(max(start - own[i], 0), stop - own[i])) for i in touched]
        result.append(task(_join_rows, convert, pieces)(*(blocks[i] for i in touched)))
    return result


class Features:
    """`X` as non-empty blocks of rows, each an array or a CSR matrix, with everything measured."""

    def __init__(self, X: Any) -> None:
        self.names = column_names(X) if is_frame(X) else None
        check.check_matrix(X.shape if self.names is None else (0, 0))
        blocks, lengths = row_blocks(X, "X")
        blocks = persist_on_cluster(blocks)
        known = self.names is None and not np.isnan(X.shape).any()
        shapes = [(int(n), X.shape[1]) for n in lengths] if known else shapes_of(blocks)
        blocks = [block for block, shape in zip(blocks, shapes, strict=True) if shape[0]]
        self.starts = starts_of([shape[0] for shape in shapes if shape[0]])
        self.shape = self.starts[-1], shapes[0][1]
        check.check_has_rows(self.shape[0])
        if self.names is not None:
            converted = (
                task(frame_to_array)(block, start)
                for block, start in zip(blocks, self.starts, strict=False)
            )
            blocks = persist_on_cluster(list(converted))
        self.blocks = blocks


def map_rows(function: Callable[[Any, int], NDArray], X: Any, n_features: int) -> da.Array:
    """`function(block, first_row)` for each block of whole rows, as one lazy array."""
    blocks, lengths = row_blocks(X, "X")
    if isinstance(X, da.Array):
        check.check_matrix(X.shape)
        width = n_features if np.isnan(X.shape[1]) else X.shape[1]
    meta = function(np.empty((0, width), X.dtype) if isinstance(X, da.Array) else X._meta, 0)
    # Errors count rows from the start of the array, or of the block where Dask cannot tell.
    starts = np.nan_to_num(np.cumsum([0, *lengths])).astype(int).tolist()
    lazy = task(function)
    parts = [
        da.from_delayed(lazy(block, start), (length, *meta.shape[1:]), meta=meta)
        for block, start, length in zip(blocks, starts, lengths, strict=False)
    ]
    return da.concatenate(parts, allow_unknown_chunksizes=True)


def sum_over_blocks(function: Callable[[Any, Any, int], NDArray], X: Any, y: Any) -> NDArray:
    """The sum of `function(X_block, y_block, first_row)`."""
    features = Features(X)
    parts = map(task(function), features.blocks, aligned(y, "y", features.starts), features.starts)
    return tree_reduce(list(parts), lambda *totals: np.sum(totals, axis=0))
