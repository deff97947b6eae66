"""The derivatives of the probabilities, averaged over rows, and how the parameters move them."""

import numpy as np
from numpy.typing import NDArray

from .._input.samples import AnySamples, Samples, over_blocks
from .._linear.engine import Linear
from .._training.observations import add_each, chunks


def average_effects(samples: AnySamples, model: Linear) -> tuple[NDArray, NDArray]:
    """The effects `[k, j]`, and their derivatives `[k, j, m, l]` by class `m`'s parameter `l`.

    A row's effect of feature `j` on class `k` is `u[k, j] = p[k] (coef[k, j] - p @ coef[:, j])`.
    Its derivative by the logit `m` is `(k == m) u[k, j] - p[m] u[k, j] - p[k] u[m, j]`, and the
    coefficients also enter directly, through the softmax's Jacobian.
    """
    weight, pairs, moments = _sums(samples, model)
    if not weight:
        raise ValueError("every row has zero weight, so there is nothing to average")
    jacobian = np.diag(pairs.sum(axis=1)) - pairs
    derivatives = -moments - moments.transpose(2, 1, 0, 3)
    np.einsum("kjkl->kjl", derivatives)[...] += moments.sum(axis=2)
    np.einsum("kjmj->jkm", derivatives[..., :-1])[...] += jacobian
    return jacobian @ model.coef / weight, derivatives / weight


@over_blocks(add_each)
def _sums(block: Samples, model: Linear) -> tuple[float, NDArray, NDArray]:
    """The weighted sums of 1, of `p[k] p[m]`, and of `u[k, j] p[m] x[l]` with a last `x` of 1."""
    n_classes, n_features = model.coef.shape
    weight, pairs = 0.0, np.zeros((n_classes, n_classes))
    moments = np.zeros((n_classes, n_features, n_classes, n_features + 1))
    for chunk in chunks(block, model, n_classes * (n_features + 1)):
        p, masses = np.exp(chunk.log_p), chunk.masses[:, None]
        effects = p[:, :, None] * (model.coef - (p @ model.coef)[:, None])
        features = np.column_stack([chunk.X * masses, masses])
        weight += masses.sum()
        pairs += p.T @ (p * masses)
        moments += np.tensordot(effects, p[:, :, None] * features[:, None], (0, 0))
    return weight, pairs, moments
