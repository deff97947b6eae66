"""What frames' names and indexes say about how the arguments belong together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import checks as check
from .frames import column_labels, column_names, is_frame

Digest = NDArray  # of an index, modulo 2**64: its labels' hashes summed, and summed by position
_UNKNOWN_TO_DASK = "__UNKNOWN_CATEGORIES__"  # stands in for categories that it has yet to see


def class_order(
    value: Any, name: str, classes: NDArray, class_names: Sequence[str] | None
) -> list[int] | None:
    """Where each class's column is in a frame of targets or offsets; None to go by position."""
    if not is_frame(value) or len(labels := column_labels(value)) < 2:
        return None
    names, expected = column_names(value), list(class_names or map(str, classes))
    if names == expected:
        return None
    by_name, by_label = ({key: j for j, key in enumerate(keys)} for keys in (names, labels))
    order = [by_name.get(key, -1) for key in expected]
    if class_names is None:  # 1.0 names the class 1, and a Timestamp names a datetime64
        keys = zip(classes, classes.tolist(), order, strict=True)
        order = [by_label.get(a, by_label.get(b, j)) for a, b, j in keys]
    if sorted(order) == list(range(len(names))):
        return order
    numbers = range(len(names))
    if labels == list(numbers) or names == [f"column_{j}" for j in numbers]:
        return None  # what pandas and Polars call the columns of a bare array
    mismatch = (
        f"the columns of {name} are {check.brief(names)}, but the classes are "
        f"{check.brief(expected)}"
    )
    if len(names) != len(order) or any(j not in (k, -1) for k, j in enumerate(order)):
        raise ValueError(f"{mismatch}: give it one column for each class, named after the class")
    check.warn(
        f"{mismatch}, so they are matched by position. Name them after the classes, or pass "
        f"np.asarray({name}) if their order is right"
    )
    return None


def warn_of_features(X: Any) -> None:
    """For a frame's columns that are numbers, but probably not quantities."""
    names = column_names(X)
    dtypes = X.schema.types if hasattr(X.__class__, "column_names") else X.dtypes
    if coded := [name for name, dtype in zip(names, dtypes, strict=True) if _is_coded(dtype)]:
        check.warn(
            f"the columns {check.brief(coded)} of X are categorical, but are used as numbers: "
            "expand them into indicators, as pd.get_dummies does, or convert them to a numeric type"
        )
    if stray := [name for name in names if name.startswith("__index_level_")]:
        check.warn(
            f"the columns {stray} of X were a pandas index, but are used as features: drop them"
        )


def _is_coded(dtype: Any) -> bool:
    """Categories of text are left out, because they are refused when they are read."""
    dtype = getattr(dtype, "pyarrow_dtype", dtype)
    if hasattr(dtype, "index_type"):  # an Arrow dictionary
        return "string" not in str(dtype.value_type)
    categories: Any = getattr(dtype, "categories", None)
    if not hasattr(categories, "inferred_type"):  # not pandas' categorical
        return False
    return categories.dtype.kind in "iuf" or list(categories[:1]) == [_UNKNOWN_TO_DASK]


def has_index(value: Any) -> bool:
    return hasattr(value, "iloc") and not check.is_dask(value)


def index_digest(value: Any) -> Digest:
    from pandas.util import hash_pandas_object

    hashes = hash_pandas_object(value.index, index=False).to_numpy()
    return np.array([hashes.sum(), hashes @ np.arange(len(hashes), dtype=np.uint64)])


def joined_digest(digests: Sequence[Digest], starts: Sequence[int]) -> Digest:
    """The digest of consecutive blocks' indexes, from their own."""
    total, by_position = np.transpose(digests)
    shifted = by_position + total * np.array(starts[: len(digests)], np.uint64)
    return np.array([total.sum(), shifted.sum()])


def warn_of_digests(digests: Mapping[str, Digest]) -> None:
    firsts: dict[int, tuple[str, int]] = {}
    for name, (labels, order) in digests.items():
        other, others_order = firsts.setdefault(labels, (name, order))
        if order != others_order:
            check.warn(
                f"the indexes of {other} and {name} hold the same labels in another order, but "
                "rows are paired by position. To pair them by label, pass "
                f"{name}.loc[{other}.index]"
            )


def warn_of_order(**arguments: Any) -> None:
    """For arguments whose rows are paired, if pandas would have paired them otherwise."""
    indexed = {name: value for name, value in arguments.items() if has_index(value)}
    if len(indexed) < 2:
        return
    indexes = [value.index for value in indexed.values()]
    if not all(index.equals(indexes[0]) for index in indexes[1:]):
        warn_of_digests({name: index_digest(value) for name, value in indexed.items()})


def warn_of_column_order(**arguments: Any) -> None:
    """For arguments whose columns are paired by position, and whose names say otherwise."""
    named = [(name, column_names(value)) for name, value in arguments.items() if is_frame(value)]
    for name, names in named[1:]:
        other, expected = named[0]
        if names != expected and sorted(names) == sorted(expected):
            check.warn(
                f"{other} and {name} have the same columns in another order, but columns are "
                "paired by position"
            )
