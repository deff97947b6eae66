"""A wide problem with an L2 penalty, on as many features as it has rows.

The loss sees only the part of the coefficients that lies in the span of the centred rows, and the
penalty takes the rest to zero. So the rows' principal components can stand for the features.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .._input.dense import Dense
from .._input.dtypes import FLOAT64
from . import columns
from .problem import Problem

LEAST_VARIANCE = 1e-12  # of the largest: a component with less is mostly rounding error


class Span:
    """`reduced` is the problem on the components. Its proof does not cover their rounding."""

    def __init__(self, problem: Problem) -> None:
        block, centre = problem.block, 0.0 if problem.centre is None else problem.centre
        X = np.subtract(block.X.take(slice(None)), centre, dtype=FLOAT64)
        masses = problem.scale * block.masses(slice(None))
        X[masses == 0] = 0
        self.mean = masses @ X * problem.fit_intercept
        X -= self.mean
        self.unit = np.abs(X).max() or 1.0  # so that the squares stay in range
        self.X = np.divide(X, self.unit, out=X)
        variances, vectors = np.linalg.eigh(X @ X.T)
        kept = variances > LEAST_VARIANCE * variances[-1]
        lengths = np.sqrt(variances[kept])
        self.mixtures = vectors[:, kept] / lengths  # of the rows, that make each component
        scores = block.X.retyped(Dense)
        scores.array = np.ascontiguousarray(vectors[:, kept] * (lengths * self.unit))
        scores.shape, scores.dtype = scores.array.shape, FLOAT64
        samples = replace(block, X=scores)
        described = columns.describe(samples, 1 / problem.scale)
        self.reduced = replace(
            problem,
            samples=samples,
            factors=np.append(np.ones(len(lengths)), 0.0),
            dtype=FLOAT64,
            centre=None,
            columns=described.about_zero(not problem.fit_intercept),
        )

    def reduce(self, theta: NDArray) -> NDArray:
        coef = theta[:-1]
        return np.vstack([self.mixtures.T @ (self.X @ coef), theta[-1] + self.mean @ coef])

    def widen(self, theta: NDArray) -> NDArray:
        coef = self.X.T @ (self.mixtures @ theta[:-1])
        return np.vstack([coef, theta[-1] - self.mean @ coef])
