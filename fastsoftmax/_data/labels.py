"""Labels of any kind, as sorted classes and integer codes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments import checks as check
from .frames import is_missing


def as_outcomes(y: Any, first_row: int = 0) -> NDArray:
    """`y` as a vector of labels, none of them missing, or as a matrix of targets."""
    if y is None:
        raise TypeError("y is None, but labels or targets are needed")
    array = check.as_array(y, "y")
    if array.dtype.kind == "U" and isinstance(y, list | tuple):
        array = np.array(y, dtype=object)  # NumPy would have made a label of NaN, as "nan"
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim == 2:
        return check.real_array(array, "y")
    if array.ndim != 1:
        raise ValueError(
            f"y must be labels or an (n, K) array of targets, but has shape {array.shape}"
        )
    rule = "labels must be finite and not missing"
    if array.dtype.kind in "OT":
        array = array.astype(object)
        check.refuse_any(array, np.vectorize(is_missing, [bool]), "y", rule, first_row)
        return _narrowed(array)
    if array.dtype.kind in "fcmM":
        check.refuse_any(array, lambda part: ~np.isfinite(part), "y", rule, first_row)
    return array


def _narrowed(labels: NDArray) -> NDArray:
    """Objects that are all strings, or all numbers, in NumPy's dtype for them."""
    kinds = set(map(type, labels))
    families = (str, bytes, (bool, np.bool_), (int, float, np.number))
    if any(all(issubclass(kind, family) for kind in kinds) for family in families):
        return np.array(labels.tolist())
    return labels


def find_classes(y: NDArray) -> NDArray:
    """The sorted labels that occur, or `0..K-1` for targets."""
    if y.ndim == 2:
        return np.arange(y.shape[1])
    try:
        return np.unique(
            np.concatenate([y[:0], *(np.unique(y[rows]) for rows in check.row_chunks(len(y), 1))])
        )
    except TypeError as error:
        raise TypeError(f"y mixes labels that cannot be sorted together: {error}") from None


def encode(y: NDArray, classes: NDArray, first_row: int = 0) -> NDArray:
    """Each label's position in `classes`, in the narrowest dtype. Targets stay as they are."""
    if y.ndim == 2:
        return y
    codes = np.empty(len(y), np.min_scalar_type(len(classes)))
    for rows in check.row_chunks(len(y), 1):
        codes[rows] = np.searchsorted(classes, y[rows])
        unknown = classes[np.minimum(codes[rows], len(classes) - 1)] != y[rows]
        if unknown.any():
            row = rows.start + unknown.argmax()
            raise ValueError(
                f"y[{first_row + row}] is {y[row]}, which is not one of the classes "
                f"{classes.tolist()}"
            )
    return codes


def class_weights(class_weight: Any, classes: NDArray, totals: NDArray) -> NDArray:
    """A weight for each class, given the `totals` of their samples' weights."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        share = totals.sum() / max(np.count_nonzero(totals), 1)
        return np.divide(share, totals, out=np.zeros(len(totals)), where=totals > 0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}")
    given = {
        label: check.non_negative(w, f"class_weight[{label!r}]")
        for label, w in class_weight.items()
    }
    # NumPy's dates and Python's do not always hash alike, so either form may be the key.
    weights = [
        given.pop(a, given.pop(b, None)) for a, b in zip(classes, classes.tolist(), strict=True)
    ]
    # Spare keys are usual in cross-validation, but beside a class without one they are typos.
    if given and None in weights:
        raise ValueError(
            f"class_weight has {list(given)}, which are not among the classes {classes.tolist()}"
        )
    return np.array([1.0 if weight is None else weight for weight in weights])
