"""`X` beside the arguments that go with its rows. The one place that chooses their storage."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from . import checks as check
from .reading import Block, Column, as_design, screen
from .samples import AnySamples, Samples


class Table(Protocol):
    """Rows that are yet to be checked against each other, in blocks."""

    feature_names: list[str] | None

    @property
    def n_rows(self) -> int: ...

    def reduce_column(
        self, name: str, function: Callable[[NDArray], Any], combine: Callable[..., Any]
    ) -> Any:
        """`combine(*map(function, blocks))`, over the blocks of one column."""

    def reduce(self, function: Callable[[Block], Any], combine: Callable[..., Any]) -> Any:
        """`combine(*map(function, blocks))`."""

    def map_rows(self, function: Callable[[Block], Any], n_features: int) -> Any:
        """The array, or tuple of arrays, that has each block's results for its rows."""

    def samples(
        self, function: Callable[[Block], Samples], group_labels: NDArray | None = None
    ) -> AnySamples:
        """What `function` makes of the blocks, ready for many passes."""


def open_table(X: Any, columns: Mapping[str, Column]) -> Table:
    if type(X) is not np.ndarray and check.is_dask(X):
        from .dask_table import DaskTable

        return DaskTable(X, columns)
    return InMemory(X, columns)


class InMemory:
    """A `Table` of one block."""

    def __init__(self, X: Any, columns: Mapping[str, Column]) -> None:
        if columns or type(X) is not np.ndarray:
            screen(X, **{name: column.value for name, column in columns.items()})
        design = as_design(X)
        read = {name: column.read(column.value, 0, name) for name, column in columns.items()}
        self.block = Block(design, read)
        self.feature_names, self.n_rows = design.feature_names, design.shape[0]

    def reduce_column(
        self, name: str, function: Callable[[NDArray], Any], combine: Callable[..., Any]
    ) -> Any:
        return function(self.block.columns[name])

    def reduce(self, function: Callable[[Block], Any], combine: Callable[..., Any]) -> Any:
        return function(self.block)

    def map_rows(self, function: Callable[[Block], Any], n_features: int) -> Any:
        return function(self.block)

    def samples(
        self, function: Callable[[Block], Samples], group_labels: NDArray | None = None
    ) -> Samples:
        samples = function(self.block)
        return samples if group_labels is None else replace(samples, group_labels=group_labels)
