"""Samples spread over Dask blocks: each sum runs where its rows live, and only the sums travel."""

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _validation as check
from .._design import FLOAT64, Linear, Sums, as_design
from .._labels import encode, find_classes
from .._samples import Draw, Samples, count_classes
from .blocks import Features, aligned, persist_on_cluster, task, tree_reduce

Outcome = tuple[NDArray, NDArray | None]  # a block's validated y and weights


class Distributed:
    """The Dask counterpart of `Samples`, whose methods say what each of these computes."""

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
        self.dtype, self.is_sparse = self._reduce(_describe, _merge_descriptions)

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

    def _reduce(self, function: Callable[..., Any], combine: Callable[..., Any], *args: Any) -> Any:
        return tree_reduce(self._map(function, *args), combine)

    def check_finite(self) -> None:
        if error := self._reduce(_non_finite, _first):
            raise error

    def bounds(self) -> NDArray:
        return self._reduce(Samples.bounds, _widest)

    def total_weight(self) -> float:
        return self._reduce(Samples.total_weight, _add)

    def class_totals(self) -> NDArray:
        return self._reduce(Samples.class_totals, _add)

    def reweighted(self, class_weight: NDArray, kept: NDArray) -> "Distributed":
        result = copy.copy(self)
        result.outcomes = persist_on_cluster(self._map(_reweighted, class_weight, kept))
        result.n_classes = int(kept.sum())
        return result

    def narrowed(self, kept: NDArray) -> None:
        """Not done: every worker would have to hold a second copy of its blocks."""

    def evenly_spaced_rows(self, count: int) -> NDArray:
        def thinned(*parts: NDArray) -> NDArray:
            rows = np.concatenate(parts)
            return rows[:: max(1, len(rows) // count)].copy()

        return self._reduce(Samples.evenly_spaced_rows, thinned, count // len(self.outcomes))

    def accumulate(
        self,
        task: int,
        model: Linear,
        scale: float,
        direction: Linear | None = None,
        l2: float = 0.0,
    ) -> Sums:
        loss, by_feature, by_class = self._reduce(
            Samples.accumulate, _add_sums, task, model, scale, direction
        )
        if l2:
            coef = (direction or model).coef.astype(FLOAT64, copy=False)
            loss = loss + l2 / 2 * float(np.einsum("kj,kj->", coef, coef))
            by_feature = by_feature + l2 * coef
        return Sums(loss, by_feature, by_class)

    def hessian(self, model: Linear, scale: float) -> NDArray:
        return self._reduce(Samples.hessian, _add, model, scale)

    def confusion(self, model: Linear) -> NDArray:
        return self._reduce(Samples.confusion, _add, model)

    def draw(self, model: Linear, groups: NDArray | None, rates: NDArray) -> Draw:
        return self._reduce(_compact_draw, _join_draws, model, groups, rates)

    def widest_logits(self, model: Linear) -> float:
        return self._reduce(Samples.widest_logits, _largest, model)


# What runs on a block.


def _validate(
    n_classes: int, classes: NDArray | None, X: Any, y: NDArray, weights: Any, first_row: int
) -> Outcome:
    y = check.real_array(y, "y") if classes is None else encode(y, classes, first_row)
    samples = Samples.checked(as_design(X, first_row), y, weights, n_classes)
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


def _non_finite(samples: Samples) -> ValueError | None:
    """Returned rather than raised, so that the earliest row's is reported."""
    try:
        samples.check_finite()
    except ValueError as error:
        return error
    return None


def _reweighted(samples: Samples, class_weight: NDArray, kept: NDArray) -> Outcome:
    result = samples.reweighted(class_weight, kept)
    return result.y, result.weights


def _compact_draw(samples: Samples, *args: Any) -> Draw:
    """A draw that holds its own rows of `X`, and no others."""
    draw = samples.draw(*args)
    used, rows = np.unique(draw.rows[draw.weights > 0], return_inverse=True)
    draw.rows[draw.weights > 0] = rows
    return draw._replace(X=draw.X[used])


# How the blocks' results combine.


def _add(*parts: Any) -> Any:
    return functools.reduce(operator.add, parts)


def _add_sums(*parts: Sums) -> Sums:
    losses, by_feature, by_class = zip(*parts, strict=True)
    return Sums(
        _add(*losses), _add(by_feature[0].astype(FLOAT64), *by_feature[1:]), _add(*by_class)
    )


def _largest(*parts: Any) -> Any:
    return max(parts)


def _first(*parts: Any) -> Any:
    return next(filter(None, parts), None)


def _union(*parts: NDArray) -> NDArray:
    return find_classes(np.concatenate(parts))


def _widest(*parts: NDArray) -> NDArray:
    return np.array([np.min(parts, axis=(0, 1)), np.max(parts, axis=(0, 1))])


def _merge_descriptions(*parts: tuple[np.dtype, bool]) -> tuple[np.dtype, bool]:
    dtypes, sparse = zip(*parts, strict=True)
    return np.result_type(*dtypes), any(sparse)


def _join_draws(*parts: Draw) -> Draw:
    offsets = np.cumsum([0, *(len(part.X) for part in parts)])
    rows = np.hstack([part.rows + offset for part, offset in zip(parts, offsets, strict=False)])
    weights = np.hstack([part.weights for part in parts])
    return Draw.of(
        np.concatenate([part.X for part in parts]),
        [[(r[w > 0], w[w > 0])] for r, w in zip(rows, weights, strict=True)],
    )
