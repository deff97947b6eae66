"""The documented formula of the cross-entropy, in float64, with the class axis last."""

import numpy as np
import scipy.special


def by_the_formula(
    logits,
    y,
    sample_weight=None,
    class_weight=None,
    label_smoothing=0.0,
    ignore_index=None,
    softcap=None,
    z_loss=0.0,
    reduction="mean",
):
    """The loss, and its gradient with respect to the logits."""
    # NumPy sums pairwise only along contiguous rows, and would lose digits along others.
    z, y, slope = logits.astype(float, order="C"), np.asarray(y, order="C"), 1
    if softcap:
        z = softcap * np.tanh(z / softcap)
        slope = 1 - (z / softcap) ** 2
    t = y if y.shape == z.shape else y[..., None] == np.arange(z.shape[-1])
    factors = np.ones(z.shape) * (1 if class_weight is None else class_weight)
    if sample_weight is not None:
        factors *= np.asarray(sample_weight)[..., None]
    if ignore_index is not None:
        factors[y == ignore_index] = 0
    if reduction == "mean":
        factors /= (factors * t).sum()
    mass = (factors * t).sum(-1, keepdims=True)
    blend = factors * ((1 - label_smoothing) * t + label_smoothing * t.mean(-1, keepdims=True))
    log_p, log_total = scipy.special.log_softmax(z, -1), scipy.special.logsumexp(z, -1)[..., None]
    losses = (z_loss * mass * log_total**2)[..., 0] - (blend * log_p).sum(-1)
    grad = np.exp(log_p) * (blend.sum(-1, keepdims=True) + 2 * z_loss * mass * log_total) - blend
    return losses if reduction == "none" else losses.sum(), grad * slope
