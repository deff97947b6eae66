"""The derivatives of the probabilities, averaged over rows, and how the parameters move them."""

import numpy as np
from numpy.typing import NDArray

from .._functions.softmax import softmax
from .._input.samples import AnySamples, Samples, over_blocks
from .._linear.engine import Linear
from .._training.observations import add_each, chunks
from .variables import Contrast, Slope


def average_effects(samples: AnySamples, model: Linear) -> tuple[NDArray, NDArray]:
    """The effects `[k, j]`, and their derivatives `[k, j, m, l]` by class `m`'s parameter `l`.

    A row's effect of feature `j` on class `k` is `u[k, j] = p[k] (coef[k, j] - p @ coef[:, j])`.
    Its derivative by the logit `m` is `(k == m) u[k, j] - p[m] u[k, j] - p[k] u[m, j]`, and the
    coefficients also enter directly, through the softmax's Jacobian.
    """
    weight, pairs, moments = _sums(samples, model)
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


def average_effect(
    change: Slope | Contrast, columns: NDArray, block: Samples, model: Linear
) -> tuple[NDArray, NDArray]:
    """The same for one variable behind the `columns`: `[k]`, and `[k, m, l]`."""
    masses = block.masses(slice(None))
    shares = masses[:, None] / masses.sum()

    def probabilities(X: NDArray) -> NDArray:
        p = softmax(X @ model.coef.T + model.intercept, 1, offset=block.X.offset)
        return np.where(shares > 0, p, 0)

    def through_softmax(a: NDArray, b: NDArray, X: NDArray, last: float) -> NDArray:
        """The mean of `((k == m) a[k] sum(b) - a[k] b[m]) x[l]`, where `x` ends with `last`."""
        rows = np.column_stack([X, np.full(len(X), last)]) * shares
        result = -np.array([(b * column[:, None]).T @ rows for column in a.T])
        np.einsum("kkl->kl", result)[...] -= result.sum(axis=1)
        return result

    if isinstance(change, Contrast):
        p, base = probabilities(change.columns), probabilities(change.base)
        moved = through_softmax(p, p, change.columns, 1) - through_softmax(
            base, base, change.base, 1
        )
        return (shares * (p - base)).sum(axis=0), moved
    p, slopes = probabilities(columns), change.derivatives @ model.coef.T
    u = p * (slopes - (p * slopes).sum(axis=1, keepdims=True))
    by_logits = through_softmax(u, p, columns, 1) + through_softmax(p, u, columns, 1)
    return (shares * u).sum(axis=0), by_logits + through_softmax(p, p, change.derivatives, 0)
