"""What the solvers minimise, and the terms in which they report.

Parameters are a `(d + 1, K)` array, `theta`: one row for each feature, then the intercepts.
"""

import enum
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._data import sums as over
from ..._data.design import Linear, Sums
from ..._data.samples import AnySamples, Samples
from ..._data.sparse import Sparse
from ..._data.sums import Draw
from ..._kernels.regression.samples import Task


class Point(NamedTuple):
    theta: NDArray
    value: float  # with both penalties
    gradient: NDArray  # of all but the L1 penalty


class Iterate(NamedTuple):
    """As much of a point as a solver must report."""

    theta: NDArray
    value: float


class Verdict(enum.Enum):
    CONVERGED = enum.auto()
    STALLED = enum.auto()  # rounding errors hide any further progress
    SEPARABLE = enum.auto()  # the optimum is at infinity
    OUT_OF_ITERATIONS = enum.auto()
    STOPPED = enum.auto()  # by the callback


Iterations: TypeAlias = Generator[Iterate | Point, None, Verdict]


@dataclass(frozen=True)
class Problem:
    """`scale * loss + l1 * |coef|_1 + l2 / 2 * |coef|^2`, on features measured from `centre`."""

    samples: AnySamples
    scale: float
    l1: float
    l2: float
    fit_intercept: bool
    dtype: np.dtype
    centre: NDArray | None
    typical_row: NDArray  # of X as it was given; zeros without an intercept
    reach: NDArray  # each feature's largest distance from that

    @property
    def is_penalised(self) -> bool:
        return self.l1 > 0 or self.l2 > 0

    def narrowed(self, kept: NDArray) -> "Problem | None":
        """The same on only the `kept` features, or None if the samples cannot leave any out."""
        block = self.samples
        if not (isinstance(block, Samples) and isinstance(block.X, Sparse)):
            return None
        samples = replace(block, X=block.X.narrowed(kept))
        return replace(
            self, samples=samples, typical_row=self.typical_row[kept], reach=self.reach[kept]
        )

    def _linear(self, theta: NDArray) -> Linear:
        return Linear(theta[:-1].T, theta[-1], self.dtype, self.centre)

    def _stack(self, sums: Sums) -> NDArray:
        stacked = np.empty((sums.by_feature.shape[1] + 1, len(sums.by_class)))
        stacked[:-1], stacked[-1] = sums.by_feature.T, sums.by_class if self.fit_intercept else 0
        return stacked

    def at(self, theta: NDArray) -> Point:
        sums = over.accumulate(
            self.samples, Task.GRADIENT, self._linear(theta), self.scale, None, self.l2
        )
        return Point(theta, sums.loss + self.l1_penalty(theta), self._stack(sums))

    def l1_penalty(self, theta: NDArray) -> float:
        return self.l1 * float(np.abs(theta[:-1]).sum()) if self.l1 else 0.0

    def hessp(self, theta: NDArray, v: NDArray) -> NDArray:
        model, direction = self._linear(theta), self._linear(v)
        return self._stack(
            over.accumulate(
                self.samples, Task.HESSIAN_PRODUCT, model, self.scale, direction, self.l2
            )
        )

    def hessian(self, theta: NDArray) -> NDArray:
        """Of shape `theta.shape * 2`."""
        hessian = over.hessian(self.samples, self._linear(theta), self.scale)
        np.einsum("jkjk->jk", hessian)[:-1] += self.l2
        if not self.fit_intercept:
            hessian[-1] = hessian[:, :, -1] = 0
        return hessian

    def curvature_moments(self, theta: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The sums of `h`, `h x` and `h x^2`, where `h = w p (1 - p)` is the loss's curvature."""
        sums = over.accumulate(self.samples, Task.CURVATURE, self._linear(theta), self.scale)
        first, second = (
            np.ascontiguousarray(part.T, np.float64) for part in np.split(sums.by_feature, 2)
        )
        return sums.by_class, first, second

    def confusion(self, theta: NDArray) -> NDArray:
        """The sum of `w p_k p_m` for each pair of different classes."""
        return over.confusion(self.samples, self._linear(theta)) * self.scale

    def draw(self, theta: NDArray, groups: NDArray | None, rates: NDArray) -> Draw:
        """Rows drawn with chance `rates * h`, weighted so that their sums estimate sums of `h`."""
        draw = over.draw(self.samples, self._linear(theta), groups, rates * self.scale)
        return draw._replace(weights=draw.weights * self.scale)

    def largest_move(self, step: NDArray) -> float:
        """By how much `step` changes any sample's log-odds."""
        return over.widest_move(self.samples, self._linear(step))
