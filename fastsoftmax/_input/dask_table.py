"""A `Table` on Dask, whose columns are computed together and cut at the same rows."""

import bisect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.sizeof import sizeof
from numpy.typing import NDArray

from .._runtime.lazy import cached_property
from . import checks as check
from .dask_blocks import (
    check_same_shuffle,
    compute,
    constant,
    current_client,
    disk_shuffles,
    persist,
    row_blocks,
    task,
    tree_reduce,
)
from .distributed import Distributed
from .features import check_features
from .frames import column_names, is_frame
from .labels import joined
from .matching import IndexDigest, check_digests, has_index
from .memory import memory_limit
from .reading import Block, Column, as_design
from .samples import Samples

# Of the memory, what a local scheduler's blocks may take. Converting a frame doubles it.
_KEPT_SHARE = 0.125


class DaskTable:
    """Nothing is computed until it is needed, so that predictions stay lazy."""

    def __init__(self, X: Any, columns: Mapping[str, Column]) -> None:
        self.X, self.columns = X, columns
        self.feature_names = column_names(X) if is_frame(X) else None
        if is_frame(X):
            check_features(X)
        elif isinstance(X, da.Array) or hasattr(X, "to_frame"):
            check.check_matrix(X.shape if isinstance(X, da.Array) else (math.nan,), X)
        given = {"X": X} | {name: column.value for name, column in columns.items()}
        lazy = {name: value for name, value in given.items() if check.is_dask(value)}
        self.blocks, self.lengths = {}, {}
        for name, collection in lazy.items():
            self.blocks[name], self.lengths[name] = row_blocks(collection, name, len(lazy) == 1)
        by_row = [name for name, value in given.items() if not np.isscalar(value)]
        shuffles = {name: disk_shuffles(self.blocks.get(name, [])) for name in by_row}
        check_same_shuffle(shuffles)
        self.is_shuffled = bool(shuffles["X"])
        self.is_measured = self.is_kept = False

    @property
    def n_rows(self) -> int:
        self._measure(keep=True)
        return int(sum(self.lengths["X"]))

    def _measure(self, keep: bool) -> None:
        """Compute everything in one graph, for its lengths, and `keep` it if there is room."""
        if self.is_measured:
            return
        blocks, allowance = [block for each in self.blocks.values() for block in each], 0.0
        if keep and current_client():  # workers can spill to disk, and recompute
            blocks, self.is_kept = persist(blocks), True
        elif keep:
            allowance = _KEPT_SHARE * memory_limit() / len(self.blocks["X"])
        facts = compute(list(map(task(_examine, allowance), blocks)))
        if all(fact.block is not None for fact in facts):
            blocks, self.is_kept = [constant(fact.block) for fact in facts], True
        elif keep and not self.is_kept and self.is_shuffled:
            raise ValueError(
                "X is too large to keep in memory, so its shuffle runs again in every pass, and "
                "leaves the rows in another order: call persist() on the shuffled frame, or write "
                "it to disk first"
            )
        digests, stops = {}, itertools.accumulate(map(len, self.blocks.values()), initial=0)
        for name, (start, stop) in zip(list(self.blocks), itertools.pairwise(stops), strict=True):
            self.blocks[name] = blocks[start:stop]
            self.lengths[name] = [fact.length for fact in facts[start:stop]]
            if all(fact.digest is not None for fact in facts[start:stop]):
                digests[name] = IndexDigest.joined([fact.digest for fact in facts[start:stop]])
        for name, column in self.columns.items():
            if has_index(column.value):
                digests[name] = IndexDigest.of(column.value.index)
        check_digests(digests)
        self.is_measured = True

    @cached_property
    def _spans(self) -> dict[int, tuple[int, int]]:
        """Where the blocks of `X` start and stop, by their numbers. Empty ones are left out."""
        spans = enumerate(itertools.pairwise(_starts(self.lengths["X"])))
        return {i: (start, stop) for i, (start, stop) in spans if start < stop}

    @cached_property
    def _aligned(self) -> dict[str, list[Delayed]]:
        return {name: self._cut_like_X(name) for name in self.columns}

    def _cut_like_X(self, name: str) -> list[Delayed]:
        (value, read), n_rows = self.columns[name], int(sum(self.lengths["X"]))
        if name not in self.blocks:
            array = read(value, 0, name)
            array = np.broadcast_to(array, n_rows) if array.ndim == 0 else array
            check.check_rows(len(array), n_rows, name)
            return [constant(array[start:stop]) for start, stop in self._spans.values()]
        own, result = _starts(self.lengths[name]), []
        check.check_rows(own[-1], n_rows, name)
        for start, stop in self._spans.values():
            near = range(bisect.bisect_right(own, start) - 1, bisect.bisect_left(own, stop))
            touched = [i for i in near if own[i] < own[i + 1]]
            pieces = [(own[i], slice(max(start - own[i], 0), stop - own[i])) for i in touched]
            join = task(_join_rows, read, name, pieces)
            result.append(join(*(self.blocks[name][i] for i in touched)))
        return result

    def _map(self, function: Callable[[Block], Any]) -> list[Delayed]:
        lazy = task(_on_block, function, list(self.columns))
        rows = zip(self._spans.items(), *self._aligned.values(), strict=True)
        return [lazy(start, self.blocks["X"][i], *columns) for (i, (start, _)), *columns in rows]

    def reduce_column(
        self, name: str, function: Callable[[NDArray], Any], combine: Callable[..., Any]
    ) -> Any:
        self._measure(keep=True)
        return tree_reduce(list(map(task(function), self._aligned[name])), combine)

    def reduce(self, function: Callable[[Block], Any], combine: Callable[..., Any]) -> Any:
        self._measure(keep=True)
        return tree_reduce(self._map(function), combine)

    def samples(
        self, function: Callable[[Block], Samples], group_labels: NDArray | None = None
    ) -> Distributed:
        self._measure(keep=True)
        # A block's rows and labels become one object, so they are lost and recomputed as one.
        blocks = self._map(function)
        return Distributed(persist(blocks) if self.is_kept else blocks, group_labels)

    def map_rows(self, function: Callable[[Block], Any], n_features: int) -> Any:
        if self.is_shuffled:
            raise ValueError(
                "X comes from a shuffle whose order changes from run to run, so predictions could "
                "not be paired with its rows: call persist() on the shuffled frame first"
            )
        if self.columns and any(np.isnan(lengths).any() for lengths in self.lengths.values()):
            self._measure(keep=False)
        if self.columns and self._spans:
            parts = self._map(function)
            lengths: Sequence[float] = [stop - start for start, stop in self._spans.values()]
        else:
            lengths = self.lengths["X"]
            # Errors count rows from the start of the array, or of the block where Dask cannot tell.
            starts = np.nan_to_num(np.cumsum([0, *lengths])).astype(int).tolist()
            parts = list(map(task(_on_block, function, []), starts, self.blocks["X"]))
        meta = function(Block(as_design(self._no_rows(n_features)), {}))
        if isinstance(meta, tuple):
            return tuple(
                _concatenated([part[i] for part in parts], lengths, one)
                for i, one in enumerate(meta)
            )
        return _concatenated(parts, lengths, meta)

    def _no_rows(self, n_features: int) -> Any:
        if is_frame(self.X):
            return self.X._meta
        width = n_features if np.isnan(self.X.shape[1]) else self.X.shape[1]
        return np.empty((0, width), self.X.dtype)


def _starts(lengths: Sequence[float]) -> list[int]:
    """Where each block starts, and then the total."""
    return [0, *itertools.accumulate(map(int, lengths))]


def _concatenated(parts: list[Delayed], lengths: Sequence[float], meta: NDArray) -> da.Array:
    arrays = [
        da.from_delayed(part, (length, *meta.shape[1:]), meta=meta)
        for part, length in zip(parts, lengths, strict=True)
    ]
    return da.concatenate(arrays, allow_unknown_chunksizes=True)


# What runs on a block.


class _Facts(NamedTuple):
    length: int
    digest: Any  # of its index, if it has one
    block: Any  # itself, if it is small enough to keep


def _examine(allowance: float, block: Any) -> _Facts:
    digest = IndexDigest.of(block.index) if has_index(block) else None
    return _Facts(block.shape[0], digest, block if sizeof(block) < allowance else None)


def _join_rows(
    read: Callable[[Any, int, str], NDArray],
    name: str,
    pieces: list[tuple[int, slice]],
    *blocks: Any,
) -> NDArray:
    parts = zip(pieces, blocks, strict=True)
    return joined([read(block, start, name)[rows] for (start, rows), block in parts])


def _on_block(
    function: Callable[[Block], Any], names: list[str], first_row: int, X: Any, *columns: NDArray
) -> Any:
    return function(Block(as_design(X, first_row), dict(zip(names, columns, strict=True))))
