"""Labels of any kind, as sorted classes and integer codes."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import checks as check
from .frames import columns_of, frame_to_array, is_frame, is_missing

_EXACT_INTEGERS = 2.0**53  # from here on, neighbouring integers share a float64
_FEW_CLASSES = 30  # up to here, even a class for each row may be meant, as in a small example


def as_outcomes(y: Any, first_row: int = 0, name: str = "y") -> NDArray:
    """`y` as a vector of labels, none of them missing, or as a matrix of targets."""
    if y is None:
        raise TypeError("y is None, but labels or targets are needed")
    array = _unchecked(y, first_row, name)
    if array.ndim == 2:
        return check.real_array(array, name)
    return _checked(array, first_row, name, "labels or an (n, K) array of targets")


def as_labels(value: Any, first_row: int, name: str) -> NDArray:
    """A vector of labels, none of them missing."""
    return _checked(_unchecked(value, first_row, name), first_row, name, "a label for each row")


def _unchecked(value: Any, first_row: int, name: str) -> NDArray:
    if is_frame(value):
        columns = columns_of(value)
        if len(columns) != 1:
            return frame_to_array(value, first_row, name)
        value = columns[0]
    array = check.as_array(value, name)
    if isinstance(value, list | tuple) and _may_have_merged(array):
        array = np.array(value, dtype=object)
    return array[:, 0] if array.shape[1:] == (1,) else array


def _may_have_merged(array: NDArray) -> bool:
    """NumPy makes a list's items alike: NaN beside text becomes "nan", and big integers round."""
    kind = array.dtype.kind
    return kind in "US" or (kind == "f" and _EXACT_INTEGERS <= abs(array).max(initial=0) < np.inf)


def _checked(array: NDArray, first_row: int, name: str, expected: str) -> NDArray:
    if array.ndim != 1:
        raise ValueError(f"{name} must be {expected}, but has shape {array.shape}")
    rule = "labels must be finite and not missing"
    if array.dtype.kind in "OT":
        array = array.astype(object)
        if len(array) and isinstance(array[0], list | np.ndarray):
            raise TypeError(
                f"{name} must be {expected}, but {name}[{first_row}] is a sequence: "
                f"if those are targets, pass np.stack({name})"
            )
        check.refuse_any(array, np.vectorize(is_missing, [bool]), name, rule, first_row)
        return narrowed(array)
    if array.dtype.kind in "fcmM":
        check.refuse_any(array, lambda part: ~np.isfinite(part), name, rule, first_row)
    return array


def narrowed(labels: NDArray) -> NDArray:
    """Objects that are all strings, or all numbers, in NumPy's dtype for them if it is exact."""
    kinds = set(map(type, labels))
    families = (str, bytes, (int, float, np.number, np.bool_))
    if np.timedelta64 in kinds:  # NumPy counts it among the integers
        return np.array(labels.tolist()) if len(kinds) == 1 else labels
    if not any(all(issubclass(kind, family) for kind in kinds) for family in families):
        return labels
    # Python compares an integer with a float exactly, which NumPy's scalars do not.
    given = [label.item() if isinstance(label, np.number) else label for label in labels]
    array = np.array(labels.tolist())
    return array if array.tolist() == given else np.array(given, object)


def _exact(*arrays: NDArray) -> list[NDArray]:
    """The labels, as Python's numbers if NumPy would round them to compare them."""
    kinds = {array.dtype.kind for array in arrays}
    if len(kinds) == 1 or not kinds <= set("iuf"):
        return list(arrays)
    sizes = [abs(float(end)) for a in arrays for end in (a.min(initial=0), a.max(initial=0))]
    return [array.astype(object) if max(sizes) >= _EXACT_INTEGERS else array for array in arrays]


def find_classes(y: NDArray, name: str = "y") -> NDArray:
    """The sorted labels that occur, or `0..K-1` for targets."""
    if y.ndim == 2:
        return np.arange(y.shape[1])
    return union(y[:0], *(_distinct(y[rows], name) for rows in check.row_chunks(len(y), 1)))


def union(*parts: NDArray, name: str = "y") -> NDArray:
    """The sorted labels that occur in any part."""
    return _distinct(joined(parts), name)


def joined(parts: Sequence[NDArray]) -> NDArray:
    """`np.concatenate`, without rounding big integers or making text of numbers."""
    if len({_family(part) for part in parts}) > 1:
        return np.concatenate(parts, dtype=object)
    return np.concatenate(_exact(*parts))


def _distinct(labels: NDArray, name: str) -> NDArray:
    try:
        return np.unique(labels)
    except TypeError as error:
        raise TypeError(f"{name} mixes labels that cannot be sorted together: {error}") from None


def _family(labels: NDArray) -> str:
    kind = labels.dtype.kind
    return "f" if kind in "biufc" else "U" if kind == "T" else kind


def comparable(y: NDArray, classes: NDArray) -> list[NDArray]:
    """Both, in types in which a label equals its class. Text against numbers is an error."""
    if y.dtype == classes.dtype or not len(y):
        return [y, classes]
    if y.dtype.kind == classes.dtype.kind == "f":  # 0.1 in float32 is not 0.1 in float64
        narrow = min(y.dtype, classes.dtype, key=lambda dtype: dtype.itemsize)
        with np.errstate(over="ignore"):
            rounded = [labels.astype(narrow) for labels in (y, classes)]
        # Whole numbers are exact in both types, or are different numbers.
        if (classes % 1).any() and len(np.unique(rounded[1])) == len(classes):
            return rounded
    families = {_family(plain(labels[:1])) for labels in (y, classes)}
    if len(families - {"O"}) > 1:
        raise TypeError(f"y holds labels like {y[0]!r}, but the classes are like {classes[0]!r}")
    is_dated = families == {"M"} and "M" in (y.dtype.kind, classes.dtype.kind)
    return [plain(y), plain(classes)] if is_dated else _exact(y, classes)


def plain(labels: NDArray) -> NDArray:
    """Objects in a dtype of NumPy's, dates included, if one holds them all."""
    if labels.dtype.kind == "O":
        labels = narrowed(labels)
    if labels.dtype.kind == "O" and all(map(_is_naive_date, labels)):
        # NumPy would drop the nanoseconds of pandas' timestamps.
        return np.array([np.datetime64(getattr(label, "asm8", label)) for label in labels])
    return labels


def _is_naive_date(label: object) -> bool:
    is_date = isinstance(label, datetime.date | np.datetime64)
    return is_date and getattr(label, "tzinfo", None) is None


def encode(y: NDArray, classes: NDArray, first_row: int = 0) -> NDArray:
    """Each label's position in `classes`, in the narrowest dtype. Targets stay as they are."""
    if y.ndim == 2:
        return y
    codes = np.empty(len(y), np.min_scalar_type(len(classes)))
    for rows in check.row_chunks(len(y), 1):
        labels, known = comparable(y[rows], classes)
        codes[rows] = np.searchsorted(known, labels)
        unknown = known[np.minimum(codes[rows], len(classes) - 1)] != labels
        if unknown.any():
            row = rows.start + unknown.argmax()
            raise ValueError(
                f"y[{first_row + row}] is {y[row]}, which is not one of the classes "
                f"{check.brief(classes)}"
            )
    return codes


def check_are_classes(n_classes: int, n_samples: int, classes: NDArray | None = None) -> None:
    """Proportions, measurements and identifiers pass for labels, but make a useless model."""
    if classes is not None and classes.dtype.kind == "f" and (classes % 1).any():
        if 0 <= classes[0] <= classes[-1] <= 1:
            cause = "proportions: pass np.c_[1 - y, y] as targets"
        elif n_classes > _FEW_CLASSES:
            cause = "a continuous measurement: bin it, or fit a regression instead"
        else:
            return
        raise ValueError(
            f"y gives {n_classes:,} classes for {n_samples:,} rows, but it looks like {cause}. "
            "If those values are the classes, pass y.astype(str)"
        )
    if n_classes > _FEW_CLASSES and 2 * n_classes > n_samples:
        check.warn(
            f"y gives {n_classes:,} classes for {n_samples:,} rows, so it looks like an identifier "
            "or a measurement: check that it is the right column"
        )


def class_weights(
    class_weight: Any, classes: NDArray, totals: NDArray, class_names: list[str] | None = None
) -> NDArray:
    """A weight for each class, by label or by name, given the `totals` of the samples' weights."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        share = totals.sum() / max(np.count_nonzero(totals), 1)
        return np.divide(share, totals, out=np.zeros(len(totals)), where=totals > 0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight must be None, 'balanced', a dict or a series, not {class_weight!r}"
        )
    given = {
        label: check.non_negative(w, f"class_weight[{label!r}]")
        for label, w in class_weight.items()
    }
    # NumPy's dates and Python's do not always hash alike, so either form may be the key.
    keys = zip(classes, classes.tolist(), class_names or classes, strict=True)
    weights = [given.pop(a, given.pop(b, given.pop(name, None))) for a, b, name in keys]
    # Spare keys are usual in cross-validation, but beside a class without one they are typos.
    if given and None in weights:
        raise ValueError(
            f"class_weight has {check.brief(list(given))}, which are not among the classes "
            f"{check.brief(classes)}"
        )
    return np.array([1.0 if weight is None else weight for weight in weights])
