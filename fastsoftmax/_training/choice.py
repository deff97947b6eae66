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


def is_past_best(held_out: list[float], training: float) -> bool:
    """For mean log losses at rising `Cs`: whether no weaker penalty is likely to do better.

    A rise alone may be loud noise, with a quieter signal still to come. But once the training loss
    is under half of the best held-out one, little is left for such a signal to explain.
    """
    return held_out[-1] > _TURNED_UP * min(held_out) and training < min(held_out) / 2


def warn_of_edge(Cs: NDArray, losses: NDArray) -> None:
    """For values that the caller gave. Nothing lies beyond `np.inf`."""
    values, first = np.unique(Cs, return_index=True)
    means = losses.mean(axis=0)[first]
    if len(values) < 3:
        return
    for end, inner, which, further in (-1, -2, "largest", "larger"), (0, 1, "smallest", "smaller"):
        is_improving = means[inner] - means[end] > _IMPROVING * abs(means[end])
        if values[end] < math.inf and means[end] == means.min() and is_improving:
            check.warn(
                f"The best C, {values[end]:g}, is the {which} of the grid, and the scores are "
                f"still improving there. Pass Cs with {further} values, or a count."
            )
