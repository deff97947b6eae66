"""Which `C` the held-out scores choose. `losses` is `(folds, len(Cs))`, and lower is better."""

import math

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check

_TURNED_UP = 1.05  # times the lowest loss so far
_IMPROVING = 1e-3  # a smaller relative gain over the next `C` is a level curve


def standard_errors(losses: NDArray) -> NDArray:
    """Of the mean over two folds or more."""
    return losses.std(axis=0, ddof=1) / math.sqrt(len(losses))


def choose(Cs: NDArray, losses: NDArray, rule: str) -> int:
    """The index of the smallest `C` that is best, or for "1se" within a standard error of that."""
    order = np.argsort(Cs, kind="stable")
    means = losses.mean(axis=0)[order]
    best = means.argmin()
    if rule == "1se":
        best = (means <= means[best] + standard_errors(losses)[order[best]]).argmax()
    return int(order[best])


def has_turned_up(losses: NDArray) -> bool:
    """For rising `Cs`."""
    means = losses.mean(axis=0)
    return bool(len(means) > 2 and means[-1] > max(_TURNED_UP * means.min(), means[-2]))


def warn_of_edge(Cs: NDArray, losses: NDArray, starts_from_nothing: bool) -> None:
    """Nothing lies beyond `np.inf`, or below a grid that `starts_from_nothing`."""
    values, first = np.unique(Cs, return_index=True)
    means = losses.mean(axis=0)[first]
    if len(values) < 3:
        return
    ends = [(-1, -2, "largest", "larger")] * bool(values[-1] < math.inf)
    for end, inner, which, further in ends + [(0, 1, "smallest", "smaller")] * (
        not starts_from_nothing
    ):
        if means[end] == means.min() and means[inner] - means[end] > _IMPROVING * abs(means[end]):
            check.warn(
                f"The best C, {values[end]:g}, is the {which} of the grid, and the scores are "
                f"still improving there. Pass Cs with {further} values"
                + (
                    ", unless the classes are separable."
                    if starts_from_nothing
                    else ", or a count."
                )
            )
