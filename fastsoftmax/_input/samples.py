"""Labelled, weighted samples: one block in memory, or many that can be reduced over."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._kernels.formulas.outcomes import Outcomes
from .._kernels.memory.blocks import ABSENT, matrix
from .design import Design

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class AnySamples(Protocol):
    """Checked samples in any storage. All else about them is a function of their blocks."""

    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def dtype(self) -> np.dtype: ...
    @property
    def is_sparse(self) -> bool: ...
    @property
    def n_classes(self) -> int: ...
    @property
    def group_labels(self) -> NDArray | None: ...

    def reduce(self, function: Callable[..., Any], combine: Callable[..., Any], *args: Any) -> Any:
        """`combine(*(function(block, *args) for block in blocks))`, always in the same order."""

    def mapped(
        self, function: Callable[..., "Samples"], n_classes: int, *args: Any
    ) -> "AnySamples":
        """The same features, with the targets, weights and offset of `function(block, *args)`.

        The groups stay. Over many blocks, `function` runs again in each pass: keep it cheap.
        """


@dataclass(frozen=True)
class Samples:
    """One block."""

    X: Design
    y: NDArray  # labels in 0..K-1, or (n, K) targets
    weights: NDArray | None
    n_classes: int
    groups: NDArray | None = None  # each row's fold or cluster, as a position in `group_labels`
    group_labels: NDArray | None = None  # sorted; of many blocks, only the whole has them

    def __sizeof__(self) -> int:
        """What Dask goes by when it decides to move a block, or to spill it."""
        parts = *vars(self).values(), *vars(self.X).values()
        return sum(part.nbytes for part in parts if isinstance(part, np.ndarray))

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape

    @property
    def dtype(self) -> np.dtype:
        return self.X.dtype

    @property
    def is_sparse(self) -> bool:
        return self.X.is_sparse

    def reduce(self, function: Callable[..., Any], combine: Callable[..., Any], *args: Any) -> Any:
        return function(self, *args)

    def mapped(self, function: Callable[..., "Samples"], n_classes: int, *args: Any) -> "Samples":
        return replace(function(self, *args), groups=self.groups, group_labels=self.group_labels)

    def masses(self, rows: slice) -> NDArray:
        """Each row's weight times the sum of its targets."""
        y = self.y[rows]
        masses = y.sum(axis=1, dtype=np.float64) if y.ndim == 2 else np.ones(len(y))
        return masses if self.weights is None else masses * self.weights[rows]

    def outcomes(self) -> Outcomes:
        labels, targets = (matrix(self.y), ABSENT) if self.y.ndim == 1 else (ABSENT, matrix(self.y))
        return Outcomes(labels, targets, matrix(self.weights))


def over_blocks(
    combine: Callable[..., Any],
) -> Callable[
    [Callable[Concatenate[Samples, Arguments], Result]],
    Callable[Concatenate[AnySamples, Arguments], Result],
]:
    """Make a module's function of one block serve any samples, given how its results `combine`."""

    def decorate(on_block: Callable[..., Result]) -> Callable[..., Result]:
        @functools.wraps(on_block)
        def anywhere(samples: AnySamples, *args: Any) -> Any:
            if isinstance(samples, Samples):
                return on_block(samples, *args)
            return samples.reduce(anywhere, combine, *args)  # workers import it by its name

        return anywhere

    return decorate


def add(*parts: Any) -> Any:
    """The usual way to combine blocks' results."""
    return functools.reduce(operator.add, parts)
