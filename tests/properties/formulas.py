"""The documented formulas in NumPy and float64, and the draws of a loss's options."""

import numpy as np

from .draws import FLOATS, INTEGERS, exact


def total(terms, axis, keepdims=True):
    """NumPy adds along a leading axis one by one, which in float64 is less exact than we are."""
    return terms.sum(axis, np.longdouble, keepdims=keepdims).astype(float)


def log_softmax(z, axis=-1):
    shifted = z - z.max(axis, keepdims=True)
    return shifted - np.log(total(np.exp(shifted), axis))


def logsumexp(z, axis=-1):
    top = z.max(axis, keepdims=True)
    return (top + np.log(total(np.exp(z - top), axis))).squeeze(axis)


def draw_outcomes(draw, rows, n_classes, may_be_soft=True):
    """Labels or targets, of which the first row has some weight."""
    if may_be_soft and n_classes > 1 and draw.flag("soft", 0.3):
        targets = draw.rng.integers(3, size=(*rows, n_classes)) + (np.arange(n_classes) == 0)
        return draw.array("y", targets, *FLOATS, *INTEGERS)
    dtypes = map(np.dtype, ["i8", "i8", "i4", "f8", "i2" if n_classes < 2**15 else "i4"])
    return draw.array("y", draw.rng.integers(n_classes, size=rows), *dtypes)


def draw_weights(draw, name, shape):
    if not draw.flag(name, 0.4):
        return None
    weights = draw.rng.integers(3, size=shape) * (1 + draw.rng.random(shape))
    return draw.array(name, weights + (np.arange(weights.size) == 0).reshape(shape), *FLOATS)


def draw_ignored(draw, y, rows):
    """Sets some labels to the `ignore_index` that it returns, but never the first."""
    if y.shape != tuple(rows) or not draw.flag("ignores", 0.3):
        return None
    y[(draw.rng.random(rows) < 0.3) & (np.arange(y.size) > 0).reshape(rows)] = -100
    return -100


def draw_loss(draw, rows, n_classes):
    """`y` and the options, and the same as the oracle takes them."""
    y = draw_outcomes(draw, rows, n_classes)
    options = {
        "sample_weight": draw_weights(draw, "sample_weight", rows),
        "class_weight": None,
        "label_smoothing": draw.one_of("label_smoothing", 0.0, 0.0, 0.1),
        "ignore_index": draw_ignored(draw, y, rows),
        "softcap": draw.one_of("softcap", None, None, 3.0),
        "z_loss": draw.one_of("z_loss", 0.0, 0.0, 0.01),
        "reduction": draw.one_of("reduction", "mean", "sum", "none"),
    }
    if draw.flag("class_weight", 0.3):
        weights = 0.5 + draw.rng.random(n_classes)
        options["class_weight"] = draw.array("class_weight", weights, *FLOATS)
    weights = {name: exact(options[name]) for name in ("sample_weight", "class_weight")}
    return y, options, exact(y), options | weights


def row_masses(y, options, shape):
    """A bound on the weight that each row's residuals add up to."""
    masses = y.sum(axis=-1) if y.shape == shape else 1.0 * (y != -100)
    if options.get("sample_weight") is not None:
        masses = masses * options["sample_weight"]
    if options.get("reduction") == "mean":
        masses = masses / masses.sum()
    return masses * (1 if options.get("class_weight") is None else 3)
