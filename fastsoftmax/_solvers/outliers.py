"""What a few huge cells, such as fill values, do to the sums over the samples.

Beside such a cell the other rows' terms are rounded away, and so are the other terms of its logits.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input.samples import AnySamples, Samples, add, over_blocks
from .._kernels.linear.call import Task
from .._linear.engine import Linear
from .._linear.sums import predicted, targets_of

FILL_GAP = 16  # powers of two
ROUNDING = 4 * float(np.finfo(np.float64).eps)  # of a sum, as a share of its terms' magnitudes


def below_fill_values(samples: AnySamples, origin: NDArray | None, which: NDArray) -> NDArray:
    """For `which` columns: about the largest ordinary distance from `origin`, or else `inf`.

    A fill value has a wide gap below it in which no cell lies. A cube or a heavy tail has none.
    """
    ordinary = []
    for occurs in _exponents(samples, origin, which):
        exponents = np.flatnonzero(occurs)
        below_gaps = exponents[:-1][np.diff(exponents) > FILL_GAP]
        ordinary.append(2.0 ** below_gaps[0] if len(below_gaps) else np.inf)
    return np.array(ordinary)


@over_blocks(lambda *parts: np.any(parts, axis=0))
def _exponents(block: Samples, origin: NDArray | None, which: NDArray) -> NDArray:
    """Which powers of two occur in each column, counting all below 1 as that."""
    occurs, places = np.zeros((which.sum(), np.finfo(float).maxexp), bool), np.cumsum(which) - 1
    for rows in check.row_chunks(len(block.y), 1 if block.is_sparse else len(occurs)):
        i, j, sizes = block.X.slice(rows).cells_beyond(origin, np.where(which, 0, np.inf))
        used = block.masses(rows)[i] > 0
        occurs[places[j[used]], np.maximum(np.frexp(sizes[used])[1] - 1, 0)] = True
    return occurs


@over_blocks(add)
def rounding_errors(block: Samples, model: Linear, step: Linear, limits: NDArray) -> NDArray:
    """What the cells beyond their column's limit may cost the proof from a linearised `step`.

    The result has the error of each feature's summed residuals, and last that of the divergence.
    """
    errors, largest = np.zeros(block.shape[1] + 1), np.abs(model.coef).max(axis=0)
    bare = replace(block, X=block.X.with_offset(None))
    row_size = block.n_classes + (0 if block.is_sparse else int(np.isfinite(limits).sum()))
    for (rows, log_p), (_, moves) in zip(
        predicted(block, Task.LOG_PROBABILITIES, model, row_size),
        predicted(bare, Task.SCORES, step, row_size),
        strict=True,
    ):
        masses = block.masses(rows)
        i, j, sizes = block.X.slice(rows).cells_beyond(model.centre, limits)
        i, j, sizes = (each[masses[i] > 0] for each in (i, j, sizes))
        # The likeliest class's residual is minus the others', which have all their digits.
        top, targets = (log_p.argmax(axis=0), np.arange(len(masses))), targets_of(block, rows)
        log_p[top], targets[top] = -np.inf, 0
        p = np.exp(log_p)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            changes = 2 * np.minimum((p * np.abs(moves - moves[top])).sum(axis=0, where=p > 0), 1)
            residuals = 2 * (masses * p.sum(axis=0) + targets.sum(axis=0)) + masses * changes
            errors += ROUNDING * np.bincount(j, sizes * residuals[i], len(errors))
            # Logits that are off by `e` raise the logsumexp over its tangent by at most this much.
            e = ROUNDING * np.bincount(i, sizes * largest[j], len(masses))
            others = log_p.max(axis=0) + math.log(block.n_classes)
            bend = np.minimum(4 * e, np.exp(others + 2 * e + 2 * np.log(e) + math.log(2)))
            errors[-1] += (masses * (bend + e * changes)).sum()
    return errors
