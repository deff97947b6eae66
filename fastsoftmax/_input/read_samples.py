"""The door for samples, whatever their storage."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import checks as check
from .frames import column_names, is_frame
from .labels import as_labels, as_outcomes, check_are_classes, encode, find_classes, union
from .matching import class_order, numbered_classes
from .memory import check_parameters
from .offsets import offset_design
from .reading import Block, Column, as_design, as_numbers, as_offset, as_samples, count_classes
from .samples import AnySamples, Samples
from .sparse import Sparse
from .tables import Table, open_table


class Labelled(NamedTuple):
    """Samples whose labels are positions in `classes`. `X` has yet to be checked for NaN."""

    samples: AnySamples
    classes: NDArray
    feature_names: list[str] | None
    class_names: list[str] | None = None  # the columns of a frame of targets


def optional_columns(sample_weight: Any = None, offset: Any = None) -> dict[str, Column]:
    is_absent = offset is None or (isinstance(offset, Real) and offset == 0)
    columns = {} if is_absent else {"offset": Column(offset, as_offset)}
    if sample_weight is not None:
        columns["sample_weight"] = Column(sample_weight, as_numbers)
    return columns


def read_samples(
    X: Any, y: Any, sample_weight: Any, n_classes: int | None, ignore_index: int | None = None
) -> AnySamples:
    """For labels in `0..K-1`, or targets."""
    if n_classes and type(X) is type(y) is np.ndarray and sample_weight is None:
        design = as_design(X)  # plain arrays have nothing to be matched by, and may be tiny
        check.check_has_rows(design.shape[0])
        return as_samples(design, check.real_array(y, "y"), None, n_classes, ignore_index)
    table = _open(X, {"y": Column(y, as_numbers), **optional_columns(sample_weight)})
    if n_classes is None:
        n_classes = table.reduce_column("y", count_classes, lambda *counts: max(counts))
        if table.reduce_column("y", _is_labels, lambda *answers: any(answers)):
            check_are_classes(n_classes, table.n_rows)
    return table.samples(partial(_numbered, n_classes, ignore_index))


def read_labelled(
    X: Any,
    y: Any,
    sample_weight: Any,
    *,
    offset: Any = None,
    classes: NDArray | None = None,
    class_names: list[str] | None = None,
    groups: Any = None,
    groups_name: str = "groups",
) -> Labelled:
    """For labels of any kind. `classes` and `class_names` are a fitted model's, if there is one.

    `groups` is one more label for each row, such as its fold, which errors call `groups_name`.
    """
    columns = {"y": Column(y, as_outcomes), **optional_columns(sample_weight, offset)}
    if groups is not None:
        columns[groups_name] = Column(groups, as_labels)
    table = _open(X, columns)
    if classes is None:
        classes = _distinct(table, "y")
        if table.reduce_column("y", _is_labels, lambda *answers: any(answers)):
            check_are_classes(len(classes), table.n_rows, classes)
        elif is_frame(y) and len(column_names(y)) == len(classes):
            class_names = column_names(y)
            if (numbers := numbered_classes(y)) is not None:
                classes, class_names = numbers, list(map(str, numbers))
    coding = _Coding(
        classes,
        class_order(y, "y", classes, class_names),
        class_order(offset, "offset", classes, class_names),
        groups_name,
        None if groups is None else _distinct(table, groups_name),
    )
    samples = table.samples(coding.samples, coding.group_labels)
    return Labelled(samples, classes, table.feature_names, class_names)


def read_unlabelled(
    X: Any,
    sample_weight: Any,
    *,
    offset: Any = None,
    classes: NDArray,
    class_names: list[str] | None = None,
) -> Labelled:
    """For sums over rows that need no `y`. Every label is 0, even where that is not available."""
    table = _open(X, optional_columns(sample_weight, offset))
    order = class_order(offset, "offset", classes, class_names)
    samples = table.samples(partial(_unlabelled, len(classes), order))
    return Labelled(samples, classes, table.feature_names, class_names)


def _open(X: Any, columns: dict[str, Column]) -> Table:
    table = open_table(X, columns)
    check.check_has_rows(table.n_rows)
    return table


def _is_labels(y: NDArray) -> bool:
    return y.shape[1:] in ((), (1,))


def _distinct(table: Table, name: str) -> NDArray:
    return table.reduce_column(name, partial(find_classes, name=name), partial(union, name=name))


# What makes `Samples` of a block.


def _numbered(n_classes: int, ignore_index: int | None, block: Block) -> Samples:
    X, columns = block
    return as_samples(X, columns["y"], columns.get("sample_weight"), n_classes, ignore_index)


def _unlabelled(n_classes: int, offset_order: list[int] | None, block: Block) -> Samples:
    X = offset_design(block, n_classes, offset_order)
    labels = np.zeros(X.shape[0], np.uint8)
    return as_samples(X, labels, block.columns.get("sample_weight"), n_classes)


class _Coding(NamedTuple):
    """What has to be known of all the rows before one block's labels become positions."""

    classes: NDArray
    target_order: list[int] | None
    offset_order: list[int] | None
    groups_name: str
    group_labels: NDArray | None

    def samples(self, block: Block) -> Samples:
        X, columns, n_classes = block.X, block.columns, len(self.classes)
        y = encode(columns["y"], self.classes, X.first_row)
        samples = as_samples(X, y, columns.get("sample_weight"), n_classes)
        y = y if self.target_order is None else y[:, self.target_order]
        groups = None
        if self.group_labels is not None:
            check.check_rows(len(columns[self.groups_name]), X.shape[0], self.groups_name)
            groups = encode(columns[self.groups_name], self.group_labels).astype(np.intp)
        X = offset_design(block, n_classes, self.offset_order, y)
        if isinstance(X, Sparse):
            check_parameters(n_classes, X.shape[1], 1)  # the search takes a number for each column
            X = X.without_repeats()
        return replace(samples, X=X, y=y, groups=groups)
