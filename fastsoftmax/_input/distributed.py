"""Samples spread over Dask blocks: each sum runs where its rows live, and only the sums travel."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed
from numpy.typing import NDArray

from . import checks as check
from .dask_blocks import task, tree_reduce
from .samples import Samples

Step = tuple[Callable[..., Samples], int, tuple]  # the arguments of `mapped`


class Distributed:
    """`AnySamples` on Dask. Each of its `blocks` computes to `Samples`."""

    def __init__(self, blocks: list[Delayed], group_labels: NDArray | None) -> None:
        self.blocks, self.group_labels = blocks, group_labels
        self.steps: tuple[Step, ...] = ()
        self.shape, self.dtype, self.is_sparse, self.n_classes, _ = self.reduce(_describe, _merge)

    def reduce(self, function: Callable[..., Any], combine: Callable[..., Any], *args: Any) -> Any:
        on_block = task(_on_block, self.steps, function, args)
        return tree_reduce(list(map(on_block, self.blocks)), combine)

    def mapped(self, function: Callable[..., Samples], n_classes: int, *args: Any) -> "Distributed":
        result = copy.copy(self)
        result.steps, result.n_classes = (*self.steps, (function, n_classes, args)), n_classes
        return result


def _on_block(
    steps: Sequence[Step], function: Callable[..., Any], args: tuple, block: Samples
) -> Any:
    # A copy has workspaces of its own, which go when it does: a worker may hold many blocks.
    block = replace(block, X=copy.copy(block.X))
    for step, n_classes, step_args in steps:
        block = block.mapped(step, n_classes, *step_args)
    return function(block, *args)


class _Description(NamedTuple):
    shape: tuple[int, int]
    dtype: np.dtype
    is_sparse: bool
    n_classes: int
    feature_names: list[str] | None


def _describe(block: Samples) -> _Description:
    names = block.X.feature_names
    return _Description(block.shape, block.dtype, block.is_sparse, block.n_classes, names)


def _merge(*parts: _Description) -> _Description:
    """What a collection declares of its blocks is only a promise, so they are compared."""
    first = parts[0]
    for part in parts:
        if (part.shape[1], part.feature_names) != (first.shape[1], first.feature_names):
            a, b = (check.brief(p.feature_names or range(p.shape[1])) for p in (first, part))
            raise ValueError(f"the blocks of X differ: some have the columns {a}, and others {b}")
    return first._replace(
        shape=(sum(part.shape[0] for part in parts), first.shape[1]),
        dtype=np.result_type(*(part.dtype for part in parts)),
        is_sparse=any(part.is_sparse for part in parts),
    )
