"""How arguments are paired: rows by position if pandas' indexes allow it, and columns by name."""

import itertools
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import checks as check
from .frames import column_labels, is_frame, take_columns

# Names: of features and of classes.


def order_by_name(
    labels: Sequence[Any], name: str, whose: str, *namings: Sequence[Any] | NDArray | None
) -> list[int] | None:
    """Where each expected name is among the `labels` of the argument `name`.

    The `namings` are ways to spell the expected names, and `whose` says what those are. The result
    is None if the order is right already, or if the labels are only a count of the positions.
    """
    given, names = [naming for naming in namings if naming is not None], list(map(str, labels))
    by_text, by_label = ({key: j for j, key in enumerate(keys)} for keys in (names, labels))
    for naming in given:
        if names == list(map(str, naming)):
            return None
        # 1.0 names the class 1. NumPy's dates and Python's do not always hash alike.
        keys = zip(naming, naming.tolist() if hasattr(naming, "tolist") else naming, strict=True)
        order = [by_label.get(a, by_label.get(b, by_text.get(str(a), -1))) for a, b in keys]
        if sorted(order) == list(range(len(names))):
            return None if order == sorted(order) else order
    if _are_positions(labels):
        return None
    raise ValueError(
        f"{name} is labelled {check.brief(names)}, but {whose} are "
        f"{check.brief(list(map(str, given[0])))}: give it exactly those names, or pass "
        f"np.asarray({name}) if its order is right"
    )


def _are_positions(labels: Sequence[Any]) -> bool:
    """Whether they are what pandas or Polars calls the columns of a bare array."""
    numbers = range(len(labels))
    return list(labels) in (list(numbers), [f"column_{j}" for j in numbers])


def by_name(value: Any, name: str, whose: str, *namings: Sequence[Any] | NDArray | None) -> Any:
    """A frame with its columns, or a series with its entries, in the order of the `namings`.

    Anything else has no names, and neither has an argument that is broadcast along them.
    """
    if is_frame(value):
        labels = column_labels(value)
    else:
        labels = list(value.index) if has_index(value) else []
    if len(labels) < 2 or all(naming is None for naming in namings):
        return value
    if (order := order_by_name(labels, name, whose, *namings)) is None:
        return value
    return take_columns(value, order) if is_frame(value) else value.iloc[order]


def by_class(value: Any, name: str, classes: NDArray, class_names: Sequence[Any] | None) -> Any:
    return by_name(value, name, "the classes", class_names, classes)


def class_order(
    value: Any, name: str, classes: NDArray, class_names: Sequence[str] | None
) -> list[int] | None:
    """Where each class's column is in a frame of targets or offsets; None to go by position."""
    if not is_frame(value) or len(labels := column_labels(value)) < 2:
        return None
    return order_by_name(labels, name, "the classes", class_names, classes)


def numbered_classes(targets: Any) -> NDArray | None:
    """The sorted numbers that name a frame's columns, as `get_dummies` of such labels has them."""
    labels = list(map(_as_number, column_labels(targets)))
    if all(isinstance(label, Real | np.bool_) and np.isfinite(float(label)) for label in labels):
        return np.sort(labels) if len(set(labels)) == len(labels) else None
    return None


def _as_number(label: Any) -> Any:
    """Polars and Arrow have only text for names."""
    if isinstance(label, str) and re.fullmatch(r"-?(0|[1-9]\d*)(\.0)?", label):
        return float(label) if "." in label else int(label)
    return label


def paired(x: Any, name: str, **operands: Any) -> list[Any]:
    """The operands that are broadcast against `x`, in its order."""
    if is_frame(x):
        frames = {key: value for key, value in operands.items() if is_frame(value)}
        check_indexes(**{name: x}, **frames)
        names = column_labels(x)
    elif has_index(x) and x.index.inferred_type == "string":  # names, rather than row labels
        names = list(x.index)
    else:
        check_indexes(**{name: x}, **operands)
        names = []
    whose, naming = f"the names in {name}", names if len(names) > 1 else None
    return [by_name(value, key, whose, naming) for key, value in operands.items()]


# Indexes: of rows.


def has_index(value: Any) -> bool:
    return hasattr(value, "iloc") and not check.is_dask(value)


class IndexDigest(NamedTuple):
    """What stands for an index, which Dask's blocks hold in parts. The sums are modulo 2**64."""

    length: int
    labels: int  # the sum of their hashes
    order: int  # the sum of each hash times its position
    counts_rows: bool  # whether it is 0, 1, 2 and so on, in the whole or in each block

    @classmethod
    def of(cls, index: Any) -> "IndexDigest":
        import pandas as pd

        hashes = pd.util.hash_pandas_object(index, index=False).to_numpy()
        order = hashes @ np.arange(len(index), dtype=np.uint64)
        counts_rows = index.equals(pd.RangeIndex(len(index)))
        return cls(len(index), int(hashes.sum()), int(order), counts_rows)

    @classmethod
    def joined(cls, parts: Sequence["IndexDigest"]) -> "IndexDigest":
        length = labels = order = 0
        for part in parts:
            order += part.order + length * part.labels
            labels += part.labels
            length += part.length
        return cls(length, labels % 2**64, order % 2**64, all(part.counts_rows for part in parts))


def _row_numbers(length: int) -> IndexDigest:
    import pandas as pd

    ranges = (pd.RangeIndex(rows.start, rows.stop) for rows in check.row_chunks(length, 8))
    return IndexDigest.joined(list(map(IndexDigest.of, ranges)))


def _may_pair(a: IndexDigest, b: IndexDigest) -> bool:
    """Row numbers say nothing, unless the other index is those same numbers in another order."""
    if a.length != b.length or (a.labels, a.order) == (b.labels, b.order):
        return True  # different lengths are broadcast, or get an error of their own
    numbers = _row_numbers(a.length)
    for one, other in (a, b), (b, a):
        if one.counts_rows or (one.labels, one.order) == (numbers.labels, numbers.order):
            is_reordered = other.labels == numbers.labels and other.order != numbers.order
            return other.counts_rows or not (is_reordered or other.labels == one.labels)
    return False


def check_digests(digests: Mapping[str, IndexDigest]) -> None:
    named = list(digests.items())
    for i, (name, digest) in enumerate(named):
        for other, others_digest in named[:i]:
            if not _may_pair(others_digest, digest):
                are_same = digest.labels == others_digest.labels
                fault = "the same labels in another order" if are_same else "different labels"
                check.refuse_guess(
                    f"the indexes of {other} and {name} hold {fault}, but rows are paired by "
                    f"position. Take both from one frame, pass {name}.loc[{other}.index], or "
                    f"pass np.asarray({name}) if its order is right"
                )


def check_indexes(**arguments: Any) -> None:
    """For arguments whose rows are paired, if pandas would have paired them otherwise."""
    indexes = {name: value.index for name, value in arguments.items() if has_index(value)}
    if not all(a.equals(b) for a, b in itertools.pairwise(indexes.values())):
        check_digests({name: IndexDigest.of(index) for name, index in indexes.items()})
