"""Pictures of a fit (extra `plot`). Each draws on `ax`, or a new one, and returns it."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ._training.choice import choose, standard_errors
from ._training.model import Model

__all__ = ["convergence", "path", "validation", "weights"]

_NAMED_LINES = 10  # one for each colour of the default cycle
_MOST_LINES = 1000
_IMAGES_PER_ROW = 5
_MOST_ROWS, _MOST_COLUMNS = 30, 30  # of a heat map: more labels than these would overlap
_COLOURS = "RdBu_r"


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _names(model: Model) -> tuple[list[str], list[str]]:
    """Of the classes and of the features. Matplotlib would typeset what lies between two `$`."""
    features = model.feature_names or [f"x{j}" for j in range(model.coef.shape[1])]
    classes, features = (
        [str(name).replace("$", r"\$") for name in names]
        for names in (model.class_names or model.classes, features)
    )
    return classes, features


def convergence(model: Model, *, ax: Axes | None = None) -> Axes:
    """Plot how far the objective was above its last value, at each iteration.

    A logarithmic axis has no zero, so iterations at that value are marked on its lower edge.

    Examples
    --------
    >>> from fastsoftmax import fit
    >>> convergence(fit([[0.0], [1.0], [3.0]], [0, 1, 1])).get_xlabel()
    'iteration'
    """
    if not len(model.history):
        raise ValueError("the model has no history: it was not fitted, or max_iter was 0")
    ax, history = _axes(ax), np.asarray(model.history)
    iterations, gaps = np.arange(1, len(history) + 1), history / (history[-1] or 1) - 1
    above = gaps > 0
    (line,) = ax.plot(iterations[above], gaps[above], marker=".")
    ax.plot(
        iterations[~above],
        np.zeros(np.count_nonzero(~above)),
        "v",
        color=line.get_color(),
        transform=ax.get_xaxis_transform(),
        clip_on=False,
        label="at the last objective",
    )
    if not above.any():
        ax.set_ylim(np.finfo(float).eps, 1)
    ax.set_yscale("log")
    ax.legend(fontsize="small", loc="upper right")
    outcome = "Converged in" if model.converged else "Not converged after"
    ax.set(xlabel="iteration", ylabel="relative gap to the last objective")
    count = f"{len(history)} iteration" + ("s" if len(history) > 1 else "")
    ax.set_title(f"{outcome} {count}, at {history[-1]:.7g}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


def path(models: Sequence[Model], *, ax: Axes | None = None) -> Axes:
    """Plot each coefficient of `fit_path`'s models against `C`, and name the largest.

    Only the 1,000 largest are drawn, and a model with `C=np.inf` has no place on the axis.
    """
    ordered = sorted((model for model in models if math.inf > model.C), key=lambda model: model.C)
    if not ordered:
        raise ValueError("models must hold at least one model with a finite C")
    ax, (classes, features) = _axes(ax), _names(ordered[-1])
    sizes = np.max([np.abs(model.coef) for model in ordered], axis=0)
    if len(sizes) == 2:
        sizes[0] = 0  # the first class's row only mirrors the second's
    largest = np.argsort(-sizes, axis=None, kind="stable")[
        : min(np.count_nonzero(sizes), _MOST_LINES)
    ]
    for rank, (k, j) in enumerate(zip(*np.unravel_index(largest, sizes.shape), strict=True)):
        line = [model.C for model in ordered], [model.coef[k, j] for model in ordered]
        if rank < _NAMED_LINES:
            ax.plot(*line, label=f"{features[j]} ({classes[k]})")
        else:
            label = f"{len(largest) - _NAMED_LINES} smaller" if rank == _NAMED_LINES else None
            ax.plot(*line, color="0.75", linewidth=0.6, zorder=1, label=label)
    ax.set(xscale="log", xlabel="C", ylabel="coefficient", title="Coefficient path")
    if len(largest):
        # Listed outright, or a name that starts with an underscore would be left out.
        lines = ax.lines[-len(largest) :][: _NAMED_LINES + 1]
        ax.legend(
            lines,
            [str(line.get_label()) for line in lines],
            title="feature (class)",
            fontsize="small",
            loc="upper left",
            bbox_to_anchor=(1, 1),
        )
    return ax


def validation(result: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the scores of `fit_cv` against `C`: each fold's, their mean, and its standard error.

    Lines mark the best `C` and that of `rule="1se"`. `C=np.inf` is drawn a step to the right of
    the others.
    """
    ax, order = _axes(ax), np.argsort(result.Cs)
    Cs, scores = np.asarray(result.Cs, float)[order], np.asarray(result.scores)[:, order]
    finite = Cs[Cs < math.inf]
    beyond = 10 * finite.max(initial=0) or 1.0
    places = np.minimum(Cs, beyond)
    for fold, row in enumerate(scores):
        ax.plot(places, row, color="0.75", linewidth=0.8, label=None if fold else "each fold")
    ax.plot(places, scores.mean(axis=0), marker="o", label="mean")
    scoring = getattr(result, "scoring", "score").replace("_", " ")
    losses, marks = -scores if scoring == "accuracy" else scores, {"best": "C3"}
    if len(scores) > 1:
        errors, marks["1se"] = standard_errors(scores), "C2"
        ax.errorbar(
            places, scores.mean(axis=0), errors, fmt="none", capsize=3, label="standard error"
        )
    for rule, colour in marks.items():
        C = Cs[choose(Cs, losses, rule)]
        ax.axvline(min(C, beyond), color=colour, linestyle=":", label=f"{rule}: C={C:.3g}")
    chosen = result.model.C
    ax.axvline(
        min(chosen, beyond), color="0.6", linewidth=5, alpha=0.4, label=f"chosen: C={chosen:.3g}"
    )
    ax.set(xscale="log", xlabel="C", ylabel=f"held-out {scoring}")
    ax.set_title(f"{len(scores)}-fold cross-validation" if len(scores) > 1 else "Validation")
    if len(finite) < len(Cs):
        shown = finite[:: math.ceil(len(finite) / _NAMED_LINES) or 1]
        ax.set_xticks([*shown, beyond], [*(f"{C:.3g}" for C in shown), "∞"])
        ax.set_xticks([], minor=True)
    ax.legend(fontsize="small")
    return ax


def weights(model: Model, shape: tuple[int, int] | None = None, *, ax: Axes | None = None) -> Axes:
    """Show the coefficients on one colour scale: as a heat map, or as an image for each class.

    The heat map has the 30 features, and the 30 classes, with the largest coefficients. `shape` is
    the height and width of the images, for features that are pixels.
    """
    return _heat_map(model, _axes(ax)) if shape is None else _images(model, shape, ax)


def _heat_map(model: Model, ax: Axes) -> Axes:
    (classes, features), sizes = _names(model), np.abs(model.coef)
    rows, columns = (
        np.sort(np.argsort(-sizes.max(axis=axis, initial=0), kind="stable")[:most])
        for axis, most in [(0, _MOST_ROWS), (1, _MOST_COLUMNS)]
    )
    limit, values = sizes.max(initial=0) or 1, model.coef[np.ix_(columns, rows)].T
    image = ax.imshow(values, _COLOURS, aspect="auto", vmin=-limit, vmax=limit)
    labels = [classes[k] for k in columns]
    upright = len(labels) * max(map(len, labels)) > 50  # letters that fit along the axis
    ax.set_xticks(range(len(columns)), labels, fontsize="small", rotation=90 * upright)
    ax.set_yticks(range(len(rows)), [features[j] for j in rows], fontsize="small")
    for axis, name, shown, count in [
        (ax.xaxis, "class", len(columns), len(classes)),
        (ax.yaxis, "feature", len(rows), len(features)),
    ]:
        axis.set_label_text(f"{name} (the {shown} largest of {count:,})" if shown < count else name)
    ax.figure.colorbar(image, ax=ax, label="coefficient")
    return ax


def _images(model: Model, shape: tuple[int, int], ax: Axes | None) -> Axes:
    n_classes, n_features = model.coef.shape
    if len(shape) != 2 or math.prod(shape) != n_features:
        raise ValueError(
            f"shape must be a height and a width that hold {n_features} features, not {shape}"
        )
    ax, (height, width) = _axes(ax), shape
    per_row = min(n_classes, max(_IMAGES_PER_ROW, math.ceil(math.sqrt(n_classes))))
    across, down = 1.1 * width, height + 0.35 * max(shape)  # leaves room for the labels
    limit = np.abs(model.coef).max() or 1
    for k, label in enumerate(_names(model)[0]):
        left, top = k % per_row * across, k // per_row * down
        extent = left, left + width, top + height, top
        image = ax.imshow(
            model.coef[k].reshape(shape),
            extent=extent,
            cmap=_COLOURS,
            vmin=-limit,
            vmax=limit,
            interpolation="nearest",
        )
        ax.annotate(
            label,
            (left + width / 2, top),
            (0, 3),
            textcoords="offset points",
            ha="center",
            fontsize="small",
        )
    ax.set(xlim=(0, per_row * across), ylim=(math.ceil(n_classes / per_row) * down, height - down))
    ax.set_axis_off()
    ax.figure.colorbar(image, cax=ax.inset_axes((1.01, 0.1, 0.025, 0.8)), label="coefficient")
    return ax
