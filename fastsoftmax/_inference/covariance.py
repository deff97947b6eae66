"""The covariance of an unpenalised fit's contrasts, from its information matrix and its scores.

A timestamp, or two nearly equal columns, would lose twice their digits in a matrix of products.
So the products are those of whitened features, `[x - centre, 1] @ inverse(R)`, where `R` comes
from a QR factorisation. Matrices over the parameters are ordered by class, then by feature.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input.dense import Dense
from .._input.dtypes import FLOAT64
from .._input.samples import AnySamples, Samples, add, over_blocks
from .._linear import hessians
from .._linear.engine import Linear
from .._solvers.columns import typical_row
from .._training.observations import add_each, chunks, log_likelihood, weighted_targets

_DEPENDENT = 1e-13  # a singular value of unit columns that their rounding errors could explain
_FLAT = 1e-12  # likewise an eigenvalue of the information, scaled to a unit diagonal
_SMALL = 0.01  # of the scores' mean variance: a loose fit is not blamed for more than this
_INVOLVED = 1e-4  # a part in a dependency that surely gets a column named
_CLUSTER_SCORES = 1 << 24  # numbers held at once; more clusters take more passes


def _with_ones(X: NDArray, centre: NDArray) -> NDArray:
    return np.column_stack([X - centre, np.ones(len(X))])


def _outer_rows(a: NDArray, b: NDArray) -> NDArray:
    return (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)


class Basis(NamedTuple):
    """Whitened features are `[x - centre, 1] @ whitener`."""

    centre: NDArray
    whitener: NDArray  # (d + 1, size), where size counts the intercept only if one was fitted
    constant: NDArray | None  # parameters that give every row the same logit, if there are any

    def of(self, X: NDArray) -> NDArray:
        return _with_ones(X, self.centre) @ self.whitener

    def unwhitened(self, vectors: NDArray) -> NDArray:
        """Columns of parameters for whitened features, as those for the features as given."""
        size, back = self.whitener.shape[1], self.whitener.copy()
        back[-1] -= self.centre @ back[:-1]
        return (
            back[:size] @ vectors.reshape(len(vectors) // size, size, vectors.shape[1])
        ).reshape(vectors.shape)


def _merge_triangles(*parts: NDArray) -> NDArray:
    return np.asarray(np.linalg.qr(np.concatenate(parts), mode="r"))


@over_blocks(_merge_triangles)
def _triangle(block: Samples, model: Linear, centre: NDArray) -> NDArray:
    """Rows are weighted by their curvature, so that one far-out row cannot flatten the others."""
    size = len(centre) + 1
    triangle = np.zeros((size, size))
    # At least `size` rows at a time, or refactorising the triangle would be most of the work.
    for chunk in chunks(block, model, min(size + block.n_classes, check.CHUNK_ELEMENTS // size)):
        rows = np.sqrt(chunk.curvatures())[:, None] * _with_ones(chunk.X, centre)
        triangle = _merge_triangles(triangle, rows)
    return triangle


def find_basis(samples: AnySamples, model: Linear, names: list[str]) -> Basis:
    """`names` are those of the columns, and last of the intercept if one was fitted."""
    n_features, size = samples.shape[1], len(names)
    centre = np.zeros(n_features)
    if size > n_features:
        centre = typical_row(samples)
    triangle = _triangle(samples, model, centre)
    # The columns' rounding errors go with their sizes as they were given, and so does the test.
    given = triangle + np.outer(triangle[:, -1], np.r_[centre, 0])
    norms = np.hypot.reduce(given, axis=0)
    given /= np.where(norms > 0, norms, 1)
    _, values, directions = np.linalg.svd(given[:size, :size])
    if (null := values <= _DEPENDENT).any():
        noise = min(_INVOLVED, _DEPENDENT / values[~null].min(initial=1))
        involved = np.array(names)[np.abs(directions[null]).max(axis=0) > noise].tolist()
        raise ValueError(
            f"the design is singular: the columns {check.brief(involved)} are linearly "
            "dependent, or separate the classes. Drop one of them and fit again"
        )
    whitener = np.zeros((n_features + 1, size))
    whitener[:size] = np.linalg.inv(triangle[:size, :size])
    if size > n_features:
        return Basis(centre, whitener, np.eye(size)[-1])
    _, values, directions = np.linalg.svd(given)
    mixture = np.where(np.abs(directions[-1]) > _INVOLVED**2, directions[-1], 0) / norms
    return Basis(centre, whitener, mixture[:-1] if values[-1] <= _DEPENDENT else None)


@over_blocks(add_each)
def likelihood(
    block: Samples, model: Linear, basis: Basis, others: NDArray
) -> tuple[float, NDArray, NDArray]:
    """Its logarithm, and that one's gradient and negated Hessian in the whitened basis.

    `others` marks the classes that are not the reference.
    """
    size, n_classes = basis.whitener.shape[1], block.n_classes
    value, gradient = 0.0, np.zeros((n_classes, size))
    hessian = np.zeros((size + 1, n_classes, size + 1, n_classes))
    nothing = Linear(np.zeros((n_classes, size)), np.zeros(n_classes), FLOAT64)
    # As many rows as parameters at least, which pay for the Hessian that each chunk allocates.
    row_size = min(size + n_classes, check.CHUNK_ELEMENTS // (size * n_classes))
    for chunk in chunks(block, model, row_size):
        Z = basis.of(chunk.X)
        value += log_likelihood(chunk.targets, chunk.log_p)
        gradient += chunk.residuals().T @ Z
        # The offset supplies the logits, so the kernels need no coefficients in this basis.
        whitened = Samples(Dense(Z).with_offset(chunk.log_p), chunk.targets, None, n_classes)
        hessian += hessians.hessian(whitened, nothing, 1.0)
    information = hessian[:size, others, :size][..., others].transpose(1, 0, 3, 2)
    return value, gradient[others].ravel(), information.reshape(others.sum() * size, -1)


def _spectrum(matrix: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """With the scales that gave it a unit diagonal, which keeps a rare class's digits."""
    scales = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))[:, None]
    return *np.linalg.eigh(matrix / scales / scales.T), scales


def root(matrix: NDArray) -> NDArray:
    """An `F` whose `F @ F.T` is this semi-definite matrix."""
    values, vectors, scales = _spectrum(matrix)
    return vectors * np.sqrt(np.maximum(values, 0)) * scales


def inverse_root(information: NDArray) -> tuple[NDArray, bool]:
    """The same for the inverse, and whether some direction has no curvature to speak of."""
    values, vectors, scales = _spectrum(information)
    lengths = 1 / np.sqrt(np.maximum(values, np.finfo(float).eps))
    return vectors * lengths / scales, bool(values[0] <= _FLAT)


def sandwich(
    plain: NDArray, products: NDArray, gradient: NDArray, rank: float
) -> tuple[NDArray, NDArray]:
    """The root of the sandwich, and the part of the `plain` root that no score ever varies along.

    A dummy that lies in one cluster is such a part: its score there is its gradient, which is zero
    but for the fit's tolerance. None is given where the `rank` of the `products` explains it.
    """
    vectors, lengths, _ = np.linalg.svd(plain.T @ root(products))
    variances, unfitted = lengths**2, 4 * np.square(gradient @ plain).sum()
    is_null = variances <= max(_FLAT * variances[0], min(unfitted, _SMALL * variances.mean()))
    is_unseen = is_null & (np.count_nonzero(~is_null) < rank)
    return plain @ (vectors * lengths), plain @ vectors[:, is_unseen]


class Weights(NamedTuple):
    """Of the rows that have any."""

    n_rows: int
    least: float
    most: float
    are_whole: bool  # for each class of each row


def _merge_weights(*parts: Weights) -> Weights:
    n_rows, least, most, are_whole = zip(*parts, strict=True)
    return Weights(sum(n_rows), min(least), max(most), all(are_whole))


@over_blocks(_merge_weights)
def describe_weights(block: Samples) -> Weights:
    found = Weights(0, np.inf, 0.0, True)
    for span in check.row_chunks(len(block.y), block.n_classes):
        _, targets = weighted_targets(block, span)
        masses = targets.sum(axis=1)
        are_whole = bool((np.abs(targets - targets.round()) <= 1e-6 * targets.clip(0, 1)).all())
        more = Weights(len(masses), masses.min(initial=np.inf), masses.max(initial=0), are_whole)
        found = _merge_weights(found, more)
    return found


def meat(
    samples: AnySamples,
    model: Linear,
    basis: Basis,
    others: NDArray,
    count: float,
    unit_weights: NDArray | None,
) -> NDArray:
    """The middle of the sandwich for `count` observations, with Stata's factor.

    Each row is one observation. Or else each class has its `unit_weights`, and a row with twice
    that weight is two.
    """
    if count <= 1 + _DEPENDENT:
        raise ValueError(
            f"robust errors need more than one sample, but the weights add up to {count:g}: "
            'if they are no frequencies, pass weights="sampling"'
        )
    return _score_products(samples, model, basis, others, unit_weights) * (count / (count - 1))


def clustered_meat(
    samples: AnySamples, model: Linear, basis: Basis, others: NDArray
) -> tuple[NDArray, int]:
    """The same for the samples' groups, and their number."""
    clusters, n_params = _weighty_clusters(samples), others.sum() * basis.whitener.shape[1]
    if (count := len(clusters)) < 2:
        raise ValueError("cluster has only one group with any weight, but at least 2 are needed")
    total, step = np.zeros((n_params, n_params)), max(1, _CLUSTER_SCORES // n_params)
    for first in range(0, count, step):
        scores = _cluster_scores(samples, model, basis, others, clusters[first : first + step])
        total += scores.T @ scores
    return total * (count / (count - 1)), count


@over_blocks(add)
def _score_products(
    block: Samples, model: Linear, basis: Basis, others: NDArray, unit_weights: NDArray | None
) -> NDArray:
    """The sum of each observation's score times itself."""
    n_params = others.sum() * basis.whitener.shape[1]
    total, per_row = np.zeros((n_params, n_params)), block.n_classes if block.y.ndim == 2 else 1
    for chunk in chunks(block, model, n_params * per_row + block.n_classes):
        if unit_weights is None:
            i, residuals = np.arange(len(chunk.rows)), chunk.residuals()
        else:
            i, k = np.nonzero(chunk.targets)
            residuals = (k[:, None] == np.arange(block.n_classes)) - np.exp(chunk.log_p[i])
            residuals *= np.sqrt(chunk.targets[i, k] * unit_weights[k])[:, None]
        scores = _outer_rows(residuals[:, others], basis.of(chunk.X)[i])
        total += scores.T @ scores
    return total


@over_blocks(add)
def _cluster_scores(
    block: Samples, model: Linear, basis: Basis, others: NDArray, wanted: NDArray
) -> NDArray:
    assert block.groups is not None
    total = np.zeros((len(wanted), others.sum() * basis.whitener.shape[1]))
    places, weights = np.searchsorted(wanted, block.groups), np.isin(block.groups, wanted) * 1.0
    block = replace(block, weights=weights if block.weights is None else weights * block.weights)
    for chunk in chunks(block, model, total.shape[1] + block.n_classes):
        scores = _outer_rows(chunk.residuals()[:, others], basis.of(chunk.X))
        np.add.at(total, places[chunk.rows], scores)
    return total


@over_blocks(lambda *parts: np.unique(np.concatenate(parts)))
def _weighty_clusters(block: Samples) -> NDArray:
    assert block.groups is not None
    return np.unique(block.groups[block.masses(slice(None)) > 0])
