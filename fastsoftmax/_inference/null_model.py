"""The model that ignores the features."""

import numpy as np
from numpy.typing import NDArray

from .. import reference
from .._input import checks as check
from .._input.samples import AnySamples, Samples, over_blocks
from .._training.observations import add_each, log_likelihood, weighted_targets

_ROUNDING = 1e-14  # a relative gain that the sums cannot resolve
_LONGEST_STEP = 10  # in log-odds: the curvature has changed beyond recognition by then


def null_log_likelihood(samples: AnySamples, totals: NDArray, has_intercepts: bool) -> float:
    """With the offset, and the best intercepts or none. Without an offset, the start is best."""
    intercepts = np.log(totals / totals.sum()) if has_intercepts else np.zeros(len(totals))
    value, gradient, information = _at(samples, intercepts)
    while has_intercepts:
        # Adding one number to all of them changes nothing, so the matrix needs a little more.
        damped = information + _ROUNDING * np.diag(totals) * len(totals)
        step = np.linalg.solve(damped, gradient)
        step *= _LONGEST_STEP / max(np.ptp(step), _LONGEST_STEP)
        while gradient @ step > _ROUNDING * abs(value):
            if (trial := _at(samples, intercepts + step))[0] > value:
                break
            step /= 2
        else:
            break
        intercepts, (value, gradient, information) = intercepts + step, trial
    return value


@over_blocks(add_each)
def _at(block: Samples, intercepts: NDArray) -> tuple[float, NDArray, NDArray]:
    """The log-likelihood, its gradient and its negated Hessian."""
    n_classes, offset = block.n_classes, block.X.offset
    value, gradient, information = 0.0, np.zeros(n_classes), np.zeros((n_classes, n_classes))
    for span in check.row_chunks(len(block.y), n_classes):
        rows, targets = weighted_targets(block, span)
        if offset is None:  # the rows are all alike, so one will do
            targets = np.einsum("ik->k", targets)[None]
        logits = intercepts[None] if offset is None else intercepts + offset[rows]
        log_p = reference.log_softmax(logits, 1)
        expected = np.exp(log_p) * targets.sum(axis=1, keepdims=True)
        value += log_likelihood(targets, log_p)
        gradient += (targets - expected).sum(axis=0)
        information += np.diag(expected.sum(axis=0)) - expected.T @ np.exp(log_p)
    return value, gradient, information
