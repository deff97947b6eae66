"""Rows drawn in proportion to their curvature, and the Gram matrices of chosen rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input.dense import Dense
from .._input.samples import AnySamples, Samples
from .._kernels import block_sizes
from .._kernels.linalg.gram import add_grams
from .._kernels.linear.call import Task
from .._kernels.memory.blocks import aligned_zeros, matrix
from .._runtime.threads import count_shares
from .engine import Linear
from .sums import predicted

PARTS_BYTES = 16 << 20  # for the threads' copies of one Gram matrix


class Draw(NamedTuple):
    """For each of some groups, rows of `X` and their weights. Zero weights pad the groups."""

    X: NDArray
    rows: NDArray
    weights: NDArray

    @classmethod
    def of(cls, X: NDArray, pieces: list[list[tuple[NDArray, NDArray]]]) -> "Draw":
        """Join each group's pieces of `(rows, weights)`."""
        width = max(sum(len(rows) for rows, _ in group) for group in pieces)
        draw = cls(X, np.zeros((len(pieces), width), np.intp), np.zeros((len(pieces), width)))
        for g, group in enumerate(pieces):
            rows, weights = map(np.concatenate, zip(*group, strict=True))
            draw.rows[g, : len(rows)], draw.weights[g, : len(rows)] = rows, weights
        return draw


def draw(samples: AnySamples, model: Linear, rates: NDArray) -> Draw:
    """Draw rows for each class that has a rate, with chance `rate * h`, where `h = w p (1 - p)`.

    A row's weight is `h` over its chance.
    """
    if isinstance(samples, Samples):
        return _draw(samples, model, rates)
    return samples.reduce(_compact_draw, _join_draws, model, rates)


def _draw(block: Samples, model: Linear, rates: NDArray) -> Draw:
    assert isinstance(block.X, Dense)
    random = np.random.default_rng(block.X.first_row)
    chosen: list[list[tuple[NDArray, NDArray]]] = [[] for _ in rates]
    for rows, p in predicted(block, Task.PROBABILITIES, model, block.n_classes):
        masses = block.masses(rows)
        luck = random.random(len(masses))  # shared, so the classes draw many of the same rows
        for picks, rate, own in zip(chosen, rates, p, strict=False):
            h = masses * own * (1 - own)
            hits = np.flatnonzero(luck < rate * h)
            picks.append((rows.start + hits, np.maximum(rate * h[hits], 1) / rate))
    return Draw.of(block.X.array, chosen)


def _compact_draw(block: Samples, *args: Any) -> Draw:
    """A draw that holds its own rows of `X`, and no others."""
    whole = _draw(block, *args)
    used, rows = np.unique(whole.rows[whole.weights > 0], return_inverse=True)
    whole.rows[whole.weights > 0] = rows
    return whole._replace(X=whole.X[used])


def _join_draws(*parts: Draw) -> Draw:
    offsets = np.cumsum([0, *(len(part.X) for part in parts)])
    rows = np.hstack([part.rows + offset for part, offset in zip(parts, offsets, strict=False)])
    weights = np.hstack([part.weights for part in parts])
    return Draw.of(
        np.concatenate([part.X for part in parts]),
        [[(r[w > 0], w[w > 0])] for r, w in zip(rows, weights, strict=True)],
    )


def add_weighted_grams(draw: Draw, centres: NDArray, grams: NDArray) -> None:
    """Add each group's Gram matrix, about its centre and with a column of ones, to `grams`."""
    work = draw.weights.size * grams[:1].size / 2 / block_sizes.MULTIPLY_ADDS_PER_EXP
    most_parts = min(draw.rows.shape[1] // grams.shape[1], PARTS_BYTES // grams.nbytes)
    n_parts = count_shares(work, most_parts) if len(grams) == 1 else 1
    if n_parts > 1:  # threads own matrices, so a lone one is made in parts
        rows, weights = (
            np.pad(line[0], (0, -line.size % n_parts)).reshape(n_parts, -1) for line in draw[1:]
        )
        parts = aligned_zeros((n_parts, *grams.shape[1:]), grams.dtype)
        add_weighted_grams(Draw(draw.X, rows, weights), np.repeat(centres, n_parts, 0), parts)
        grams += parts.sum(axis=0)
        return
    n_shares = count_shares(work, len(grams))
    spare_rows = block_sizes.SHARES_APART // grams.strides[1]
    scratch = aligned_zeros(
        (n_shares, block_sizes.GRAM_BLOCK + spare_rows, grams.shape[2]), grams.dtype
    )
    weights = np.ascontiguousarray(draw.weights)
    centres = np.ascontiguousarray(centres, grams.dtype)
    add_grams(n_shares, matrix(draw.X), draw.rows, weights, centres, scratch, grams)
