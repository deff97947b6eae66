"""Dask collections as blocks of whole rows, and computing over such blocks."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed

from .._runtime.threads import single_threaded
from . import checks as check
from .matching import check_indexes
from .sparse_checks import check_convertible, csr_structure

Result = TypeVar("Result")
REDUCTION_WIDTH = 8  # results that one task adds up, and the most that reach the driver


def _serially(function: Callable[..., Result], *args: Any) -> Result:
    with single_threaded():
        return function(*args)


def task(function: Callable[..., Any], *bound: Any) -> Callable[..., Delayed]:
    """`function` as a lazy call, with leading arguments that Dask need not look into."""
    name = dask.utils.funcname(function)
    return dask.delayed(functools.partial(_serially, function, *bound), name=name, pure=False)


def constant(value: Any) -> Delayed:
    return dask.delayed(value, traverse=False, pure=False)


def compute(parts: Sequence[Delayed]) -> tuple[Any, ...]:
    # Fusing would hide persisted blocks inside new tasks, and there is nothing else to optimise.
    return tuple(dask.compute(*parts, optimize_graph=False, traverse=False))


def persist(parts: Sequence[Delayed]) -> list[Delayed]:
    return list(dask.persist(*parts, optimize_graph=False, traverse=False))


def tree_reduce(parts: Sequence[Delayed], combine: Callable[..., Result]) -> Result:
    """Combine neighbours, level by level, so that the order never depends on the scheduling."""
    lazy, width = task(combine), REDUCTION_WIDTH
    while len(parts) > width:
        parts = [lazy(*parts[i : i + width]) for i in range(0, len(parts), width)]
    return combine(*compute(parts))


def current_client() -> Any:
    """The `distributed` client that computes, or None for a local scheduler."""
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "scheduler_info") else None


def _side_by_side(name: str, *parts: Any) -> Any:
    if not check.is_sparse(parts[0]):
        return np.hstack([check.as_array(part, name) for part in parts])
    import scipy.sparse

    for part in parts:
        check_convertible(part)
        csr_structure(part.tocsr())
    return scipy.sparse.hstack(parts, format="csr")


def row_blocks(collection: Any, name: str, is_alone: bool) -> tuple[list[Delayed], list[float]]:
    """Blocks of whole rows, and their lengths, which are NaN where Dask does not know them.

    Dask's optimiser rewrites each collection for its own needs, so that two which shared a
    shuffle, or a random step, get one each. Only a collection that `is_alone` can afford that.
    """
    if not isinstance(collection, da.Array):
        if not hasattr(collection, "to_dask_array") or not collection.ndim:
            raise TypeError(
                f"{name} must be a Dask array, frame or series, not {type(collection).__name__}"
            )
        blocks = list(collection.to_delayed(optimize_graph=is_alone))
        return blocks, [math.nan] * len(blocks)
    if collection.ndim not in (1, 2):
        raise ValueError(
            f"{name} must have one or two dimensions, but has shape {collection.shape}"
        )
    grid = collection.to_delayed(optimize_graph=is_alone).reshape(collection.numblocks[0], -1)
    blocks = [row[0] if len(row) == 1 else task(_side_by_side, name)(*row) for row in grid]
    return blocks, list(collection.chunks[0])


def disk_shuffles(blocks: Sequence[Any]) -> set[str]:
    """The shuffles behind these blocks that order rows by chance. The other methods never do."""
    keys = blocks[0].__dask_graph__() if blocks else ()
    names = {key[0] for key in keys if isinstance(key, tuple)}
    return {name for name in names if str(name).startswith("diskshuffle-")}


def check_same_shuffle(shuffles: Mapping[str, set[str]]) -> None:
    """Given the `disk_shuffles` of each argument that has an entry for every row."""
    (first, expected), *others = shuffles.items()
    for name, found in others:
        if found != expected:
            raise ValueError(
                f"{first} and {name} do not come from the same shuffle, whose order changes from "
                "run to run, but rows are paired by position. Call persist() on the shuffled "
                "frame first, and take both from that"
            )


def arrays_in_one_graph(given: Mapping[str, Any]) -> dict[str, da.Array]:
    """Those that are Dask frames or series, if there are several. See `row_blocks`."""
    frames = {name: value for name, value in given.items() if hasattr(value, "to_dask_array")}
    if len(frames) < 2:
        return {}
    blocks = {name: row_blocks(frame, name, is_alone=False)[0] for name, frame in frames.items()}
    first, arrays = next(iter(blocks)), {}
    for name, frame in frames.items():
        is_cut_alike = len(blocks[name]) == len(blocks[first])
        pairs = zip(blocks[name], blocks[first if is_cut_alike else name], strict=True)
        values, meta = task(_values, name, first), frame._meta.to_numpy()
        shape = math.nan, *meta.shape[1:]
        parts = [da.from_delayed(values(*pair), shape, meta=meta) for pair in pairs]
        arrays[name] = da.concatenate(parts, allow_unknown_chunksizes=True)
    return arrays


def _values(name: str, other: str, block: Any, others_block: Any) -> Any:
    check_indexes(**{other: others_block, name: block})
    return block.to_numpy()
