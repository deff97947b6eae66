"""Pictures of a fit (extra `plot`). Each draws on `ax`, or a new one, and returns it."""

import math
from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ._regression.model import Model

__all__ = ["convergence", "path", "weights"]

_NAMED_LINES = 10  # one for each colour of the default cycle
_MOST_LINES = 1000
_IMAGES_PER_ROW = 5


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def convergence(model: Model, *, ax: Axes | None = None) -> Axes:
    """Plot how far the objective was above its last value, at each iteration.

    Examples
    --------
    >>> from fastsoftmax import fit
    >>> convergence(fit([[0.0], [1.0], [3.0]], [0, 1, 1])).get_xlabel()
    'iteration'
    """
    if not len(model.history):
        raise ValueError("the model has no history: it was not fitted, or max_iter was 0")
    ax, gaps = _axes(ax), model.history / model.history.min() - 1
    iterations = np.flatnonzero(gaps > 0)
    ax.semilogy(iterations + 1, gaps[iterations], marker=".")
    outcome = "Converged in" if model.converged else "Not converged after"
    ax.set(xlabel="iteration", ylabel="relative gap to the last objective")
    ax.set_title(f"{outcome} {model.n_iter} iterations, at {model.history[-1]:.7g}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def path(models: Sequence[Model], *, ax: Axes | None = None) -> Axes:
    """Plot each coefficient of `fit_path`'s models against `C`, and name the largest.

    Only the 1,000 largest are drawn, and a model with `C=np.inf` has no place on the axis.
    """
    ordered = sorted((model for model in models if math.inf > model.C), key=lambda model: model.C)
    if not ordered:
        raise ValueError("models must hold at least one model with a finite C")
    ax, last = _axes(ax), ordered[-1]
    sizes = np.max([np.abs(model.coef) for model in ordered], axis=0)
    if len(sizes) == 2:
        sizes[0] = 0  # the first class's row only mirrors the second's
    largest = np.argsort(-sizes, axis=None, kind="stable")[
        : min(np.count_nonzero(sizes), _MOST_LINES)
    ]
    for rank, (k, j) in enumerate(zip(*np.unravel_index(largest, sizes.shape), strict=True)):
        line = [model.C for model in ordered], [model.coef[k, j] for model in ordered]
        if rank < _NAMED_LINES:
            name = last.feature_names[j] if last.feature_names else f"x{j}"
            ax.plot(
                *line,
                label=f"{name} ({last.classes[k]})",
            )
        else:
            ax.plot(*line, color="0.75", linewidth=0.6, zorder=1)
    ax.set(xscale="log", xlabel="C", ylabel="coefficient", title="Coefficient path")
    if len(largest):
        ax.legend(
            title="feature (class)", fontsize="small", loc="upper left", bbox_to_anchor=(1, 1)
        )
    return ax


def weights(model: Model, shape: tuple[int, int], *, ax: Axes | None = None) -> Axes:
    """Show each class's coefficients as an image of `shape`, all on one colour scale."""
    n_classes, n_features = model.coef.shape
    if len(shape) != 2 or math.prod(shape) != n_features:
        raise ValueError(
            f"shape must be a height and a width that hold {n_features} features, not {shape}"
        )
    ax, (height, width) = _axes(ax), shape
    per_row = min(n_classes, max(_IMAGES_PER_ROW, math.ceil(math.sqrt(n_classes))))
    across, down = 1.1 * width, height + 0.35 * max(shape)  # leaves room for the labels
    limit = np.abs(model.coef).max() or 1
    for k, label in enumerate(model.classes):
        left, top = k % per_row * across, k // per_row * down
        extent = left, left + width, top + height, top
        image = ax.imshow(
            model.coef[k].reshape(shape),
            extent=extent,
            cmap="RdBu_r",
            vmin=-limit,
            vmax=limit,
            interpolation="nearest",
        )
        ax.annotate(
            str(label),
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
