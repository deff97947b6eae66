"""Finding a column that is the square of another, or the product of two, up to shifts and scales.

Then that product is a linear combination of the columns. So it is orthogonal to random noise from
which all such combinations have been taken out, and one matrix product tests every pair at once.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .._input.samples import AnySamples, Samples, add, over_blocks
from .._linear.engine import Linear
from .._training.observations import add_each, chunks
from .covariance import Basis

_PROBES = 4  # so that chance makes a pair pass the test less than once in 1e11
_UNEXPLAINED = 1e-6  # of a product's variance: what rounding the columns to float32 may leave
_ROUNDING = 1e-10  # of its sum of squares: what cancellation in these sums may leave


def find_product(samples: AnySamples, model: Linear, basis: Basis) -> tuple[int, int] | None:
    """Two columns, or one twice, whose product is explained by the others and not by themselves."""
    with np.errstate(all="ignore"):
        noise_fit = _noise_fit(samples, model, basis)
        probes, second, third, fourth = _moments(samples, model, basis, noise_fit)
        unexplained, own = np.square(probes).mean(axis=0), _own_residuals(second, third, fourth)
        found = np.argwhere((own > _ROUNDING * fourth) & (unexplained < _UNEXPLAINED * own))
    return (int(found[0, 0]), int(found[0, 1])) if len(found) else None


def _rows(block: Samples, model: Linear) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
    """Features, the weights under which the basis is orthonormal, and the same noise each time."""
    rng = np.random.default_rng(block.X.first_row)
    for chunk in chunks(block, model, block.shape[1] + block.n_classes + _PROBES):
        weights = chunk.curvatures()[:, None]
        yield chunk.X, weights, np.sqrt(weights) * rng.normal(size=(len(weights), _PROBES))


@over_blocks(add)
def _noise_fit(block: Samples, model: Linear, basis: Basis) -> NDArray:
    total = np.zeros((basis.whitener.shape[1], _PROBES))
    for X, _, noise in _rows(block, model):
        total += basis.of(X).T @ noise
    return total


@over_blocks(add_each)
def _moments(block: Samples, model: Linear, basis: Basis, noise_fit: NDArray) -> tuple:
    """Each `x[j] x[k]` times the noise's residuals; and the weighted sums of `[x, 1]` times itself,
    of `x[j]**2 x[k]`, and of `(x[j] x[k])**2`.
    """
    size = block.shape[1]
    probes, second = np.zeros((_PROBES, size, size)), np.zeros((size + 1, size + 1))
    third, fourth = np.zeros((2, size, size))
    with np.errstate(all="ignore"):
        for X, weights, noise in _rows(block, model):
            residuals, x = noise - weights * (basis.of(X) @ noise_fit), X - basis.centre
            with_ones, squares = np.column_stack([x, np.ones(len(x))]), x * x
            for probe, residual in zip(probes, residuals.T, strict=True):
                probe += x.T @ (residual[:, None] * x)
            second += with_ones.T @ (weights * with_ones)
            third += squares.T @ (weights * x)
            fourth += squares.T @ (weights * squares)
    return probes, second, third, fourth


def _own_residuals(second: NDArray, third: NDArray, fourth: NDArray) -> NDArray:
    """What is left of each product beside a constant and its own two factors, by Gram-Schmidt."""
    weight, sums, products = second[-1, -1], second[:-1, -1], second[:-1, :-1]
    covariances = products - np.outer(sums, sums) / weight
    variances = np.diag(covariances)
    with_first = third - sums[:, None] * products / weight
    slopes = covariances / variances[:, None]
    with_second, rest = with_first.T - slopes * with_first, variances - slopes * covariances
    by_second = np.where(rest > _ROUNDING * variances, with_second**2 / rest, 0)
    return fourth - products**2 / weight - with_first**2 / variances[:, None] - by_second
