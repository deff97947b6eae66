"""A model's log loss and accuracy on rows that it was not fitted to."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input.dtypes import FLOAT64
from .._input.samples import AnySamples, Samples, add, over_blocks
from .._kernels.linear.call import Task
from .._linear import sums
from .._linear.engine import Linear
from .model import Model
from .observations import log_likelihood, weighted_targets


class Scores(NamedTuple):
    log_loss: float
    accuracy: float


def score(samples: AnySamples, model: Model, floor: float, scored: NDArray | bool = True) -> Scores:
    """The weighted means over the `scored` classes, with no probability below the `floor`."""
    linear = Linear(model.coef, model.intercept, FLOAT64)
    loss, hits, weight = _totals(samples, linear, math.log(floor), scored).tolist()
    if not weight:
        raise ValueError("none of the rows to be scored has any weight")
    return Scores(loss / weight, hits / weight)


@over_blocks(add)
def _totals(block: Samples, model: Linear, log_floor: float, scored: NDArray | bool) -> NDArray:
    totals = np.zeros(3)
    for span, log_p in sums.predicted(block, Task.LOG_PROBABILITIES, model, block.n_classes):
        rows, targets = weighted_targets(block, span)
        log_p, targets = log_p.T[rows - span.start], targets * scored
        hits = targets[np.arange(len(rows)), log_p.argmax(axis=1)].sum()
        totals += -log_likelihood(targets, np.maximum(log_p, log_floor)), hits, targets.sum()
    return totals
