"""The door for samples: the one place that chooses between memory and Dask."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._arguments import checks as check
from .labels import as_outcomes, encode, find_classes
from .reading import as_design, as_samples, count_classes
from .samples import AnySamples


class Labelled(NamedTuple):
    """Samples whose labels are positions in `classes`. `X` has yet to be checked for NaN."""

    samples: AnySamples
    classes: NDArray
    feature_names: list[str] | None
    class_names: list[str] | None = None  # the columns of a frame of targets


def read_samples(X: Any, y: Any, sample_weight: Any, n_classes: int | None) -> AnySamples:
    """For labels in `0..K-1`, or targets."""
    if check.is_dask(X):
        from .distributed import Distributed

        return Distributed.checked(X, y, sample_weight, n_classes)
    design, y = as_design(X), check.real_array(y, "y")
    check.check_has_rows(design.shape[0])
    return as_samples(design, y, sample_weight, n_classes or count_classes(y))


def read_labelled(
    X: Any,
    y: Any,
    sample_weight: Any,
    *,
    offset: Any = None,
    classes: NDArray | None = None,
    class_names: list[str] | None = None,
) -> Labelled:
    """For labels of any kind. `classes` and `class_names` are a fitted model's, if there is one."""
    if check.is_dask(X):
        from .distributed import Distributed

        return Labelled(*Distributed.labelled(X, y, sample_weight, classes))
    design, y = as_design(X), as_outcomes(y)
    check.check_has_rows(design.shape[0])
    classes = find_classes(y) if classes is None else classes
    samples = as_samples(design, encode(y, classes), sample_weight, len(classes), offset)
    return Labelled(samples, classes, design.feature_names)
