"""Samples spread over Dask blocks: each sum runs where its rows live, and only the sums travel."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments import checks as check
from .dask_blocks import Features, aligned, persist_on_cluster, task, tree_reduce
from .labels import encode, find_classes
from .reading import as_design, as_samples, count_classes
from .samples import Samples

Outcome = tuple[NDArray, NDArray | None]  # a block's validated y and weights


class Distributed:
    """`AnySamples` on Dask."""

    def __init__(
        self,
        features: Features,
        ys: list[Any],
        sample_weight: Any,
        n_classes: int,
        classes: NDArray | None,
    ) -> None:
        self.features, self.shape, self.n_classes = features, features.shape, n_classes
        weights = aligned(sample_weight, "sample_weight", features.starts)
        validate = task(_validate, n_classes, classes)
        self.outcomes = persist_on_cluster(
            list(map(validate, features.blocks, ys, weights, features.starts))
        )
        self.dtype, self.is_sparse = self.reduce(_describe, _merge_descriptions)

    @classmethod
    def checked(cls, X: Any, y: Any, sample_weight: Any, n_classes: int | None) -> "Distributed":
        """For labels in `0..K-1`, or targets."""
        features = Features(X)
        ys = aligned(y, "y", features.starts)
        n_classes = n_classes or tree_reduce(list(map(task(count_classes), ys)), _largest)
        return cls(features, ys, sample_weight, n_classes, None)

    @classmethod
    def labelled(
        cls, X: Any, y: Any, sample_weight: Any, classes: NDArray | None
    ) -> tuple["Distributed", NDArray, list[str] | None]:
        """For labels of any kind."""
        features = Features(X)
        ys = aligned(y, "y", features.starts)
        if classes is None:
            classes = tree_reduce(list(map(task(find_classes), ys)), _union)
        return cls(features, ys, sample_weight, len(classes), classes), classes, features.names

    def _map(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        lazy = task(_on_block, self.features.names, self.n_classes, function, args)
        return list(map(lazy, self.features.blocks, self.outcomes, self.features.starts))

    def reduce(self, function: Callable[..., Any], combine: Callable[..., Any], *args: Any) -> Any:
        return tree_reduce(self._map(function, *args), combine)

    def mapped(self, function: Callable[..., Samples], n_classes: int, *args: Any) -> "Distributed":
        result = copy.copy(self)
        result.outcomes = persist_on_cluster(self._map(_outcome_of, function, *args))
        result.n_classes = n_classes
        return result


# What runs on a block.


def _validate(
    n_classes: int, classes: NDArray | None, X: Any, y: NDArray, weights: Any, first_row: int
) -> Outcome:
    y = check.real_array(y, "y") if classes is None else encode(y, classes, first_row)
    samples = as_samples(as_design(X, first_row), y, weights, n_classes)
    return samples.y, samples.weights


def _on_block(
    names: list[str] | None,
    n_classes: int,
    function: Callable[..., Any],
    args: Sequence[Any],
    X: Any,
    outcome: Outcome,
    first_row: int,
) -> Any:
    design = as_design(X, first_row)
    design.feature_names = names
    return function(Samples(design, *outcome, n_classes), *args)


def _describe(samples: Samples) -> tuple[np.dtype, bool]:
    return samples.dtype, samples.is_sparse


def _outcome_of(samples: Samples, function: Callable[..., Samples], *args: Any) -> Outcome:
    result = function(samples, *args)
    return result.y, result.weights


# How the blocks' results combine.


def _largest(*parts: Any) -> Any:
    return max(parts)


def _union(*parts: NDArray) -> NDArray:
    return find_classes(np.concatenate(parts))


def _merge_descriptions(*parts: tuple[np.dtype, bool]) -> tuple[np.dtype, bool]:
    dtypes, sparse = zip(*parts, strict=True)
    return np.result_type(*dtypes), any(sparse)
