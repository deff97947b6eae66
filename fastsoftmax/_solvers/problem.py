"""What the solvers minimise. They see its values, products and Gram matrices."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .._input.dtypes import FLOAT64
from .._input.samples import AnySamples, Samples
from .._input.sparse import Sparse
from .._kernels.linear.call import Operands, Request, Task
from .._linear import draws, hessians
from .._linear import sums as over
from .._linear.draws import Draw
from .._linear.engine import Linear, Wanted
from .._runtime.lazy import cached_property
from . import outliers
from .algebra import row_lengths
from .columns import Columns
from .iterates import Point

# Where no penalty says how far the optimum can be, it is taken to be within this many log-odds for
# each feature's unit. So a slope must be brought below about 1e-13 of that unit.
FARTHEST = 1e8
FILLED_UNIT = 100  # times its largest ordinary cell, for a column that has fill values


@dataclass(frozen=True)
class Problem:
    """`scale * loss + sum_j factors_j * (l1 * |theta_j|_1 + l2 / 2 * |theta_j|^2)`.

    The features are measured from `centre`.
    """

    samples: AnySamples
    scale: float
    l1: float
    l2: float
    factors: NDArray  # for each row of `theta`: the intercepts' is 0
    fit_intercept: bool
    dtype: np.dtype
    centre: NDArray | None
    columns: Columns  # of X as it was given; about zero without an intercept
    is_small: bool  # so that a whole Hessian is cheap, and the fit goes on to `tol**2`

    @cached_property
    def l1s(self) -> NDArray:
        """For each row of `theta`, as are the next three."""
        return self.l1 * self.factors

    @cached_property
    def l2s(self) -> NDArray:
        return self.l2 * self.factors

    @cached_property
    def is_penalised(self) -> NDArray:
        return (self.l1s > 0) | (self.l2s > 0)

    @cached_property
    def sizes(self) -> NDArray:
        """The size of an ordinary entry of the feature, as the kernels see it."""
        seen = self.columns.typical - (0 if self.centre is None else self.centre)
        sizes = np.append(np.maximum(self.columns.spread, np.abs(seen)), 1.0)
        return np.where(sizes > 0, sizes, 1.0)

    @cached_property
    def units(self) -> NDArray:
        """The `sizes`, unless fill values have swollen a column's beyond its other cells."""
        units, largest = self.sizes.copy(), self.columns.range + self.sizes[:-1]
        is_suspect = (largest > FARTHEST) & (units[:-1] > FILLED_UNIT)
        if is_suspect.any():
            origins = [None] if self.centre is None else [None, self.centre]
            ordinary = [outliers.below_fill_values(self.samples, at, is_suspect) for at in origins]
            limits = FILLED_UNIT * np.min(ordinary, axis=0)
            units[:-1][is_suspect] = np.minimum(units[:-1][is_suspect], limits)
        return units

    @cached_property
    def means(self) -> NDArray:
        """About the size of each feature's mean, which for a rare one is far below its entries'."""
        seen = self.columns.typical - (0 if self.centre is None else self.centre)
        squares = np.append(self.columns.root_mean_square**2 + seen**2, 0.0)
        return np.minimum(self.sizes, squares / self.sizes)

    @cached_property
    def may_separate(self) -> bool:
        """Whether some feature's coefficients are free to grow without bound."""
        return not self.is_penalised[:-1].all()

    @cached_property
    def scaled_row_norm(self) -> float:
        """The mean of a row's squares, each over its feature's L2 penalty on the summed loss."""
        with np.errstate(over="ignore", invalid="ignore"):
            return float((self.scale / self.l2s[:-1] * self.columns.root_mean_square**2).sum())

    @cached_property
    def has_one_factor(self) -> bool:
        """Whether every feature has the plain penalty."""
        return bool((self.factors[:-1] == 1).all())

    def in_float64(self) -> "Problem":
        return self if self.dtype == FLOAT64 else replace(self, dtype=FLOAT64)

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self.samples, Samples)

    @property
    def block(self) -> Samples:
        """The samples, for a caller that knows them to be in memory."""
        assert isinstance(self.samples, Samples)
        return self.samples

    @cached_property
    def sparse_rows(self) -> Sparse | None:
        """The centred features, if they are CSR rows in memory."""
        X = getattr(self.samples, "X", None)
        if not isinstance(X, Sparse):
            return None
        return X if self.centre is None else X.about(self.centre)

    def narrowed(self, kept: NDArray) -> "Problem":
        """The same on a copy of only the `kept` features."""
        block = self.block
        if kept.all():
            return self
        return replace(
            self,
            samples=replace(block, X=block.X.narrowed(kept)),
            factors=self.factors[np.append(kept, True)],
            centre=None if self.centre is None else self.centre[kept],
            columns=self.columns.of(kept),
        )

    def linear(self, theta: NDArray) -> Linear:
        return Linear(theta[:-1].T, theta[-1], self.dtype, self.centre)

    def _pass(
        self, task: Task, theta: NDArray, v: NDArray | None, l2: float
    ) -> tuple[float, NDArray]:
        """A fused pass, with `l2` on `v` if that is given, else on `theta`."""
        gradient, given = np.empty(theta.shape), Operands()
        if v is not None:
            given = given._replace(second_coef=v[:-1].T, second_intercept=v[-1])
        if self.sparse_rows is not None:
            given = given._replace(grad_coef=gradient[:-1].T)
        request = Request(task, scale=self.scale, l2=l2 if self.has_one_factor else 0.0)
        value, by_feature, by_class = over.accumulate(
            self.samples, self.linear(theta), request, given
        )
        if given.grad_coef is None:
            gradient[:-1] = by_feature.T
        gradient[-1] = by_class if self.fit_intercept else 0
        if l2 and not self.has_one_factor:
            penalised = theta if v is None else v
            gradient += self.l2s[:, None] * penalised
            value += self.l2_penalty(penalised)
        return value, gradient

    def at(self, theta: NDArray) -> Point:
        value, gradient = self._pass(Task.LOSS, theta, None, self.l2)
        return Point(theta, value + self.l1_penalty(theta), gradient, self.dtype)

    def evaluated(self, point: Point) -> Point:
        """The point itself, if it was computed in this problem's precision or better."""
        is_known = point.dtype is not None and point.dtype.itemsize >= self.dtype.itemsize
        return point if is_known else self.at(point.theta)

    def largest_term(self, theta: NDArray) -> float:
        """About the most that one feature adds to an ordinary row's logits."""
        return float(row_lengths(theta, 1 / self.sizes).max())

    def l1_penalty(self, theta: NDArray) -> float:
        return float(np.einsum("j,jk->", self.l1s, np.abs(theta))) if self.l1 else 0.0

    def l2_penalty(self, theta: NDArray) -> float:
        return float((self.l2s * np.einsum("jk,jk->j", theta, theta)).sum()) / 2

    def hessp(self, theta: NDArray, v: NDArray) -> NDArray:
        return self._pass(Task.HESSIAN_PRODUCT, theta, v, self.l2)[1]

    def dual_step(self, theta: NDArray, v: NDArray) -> tuple[float, NDArray]:
        """Move the probabilities as a step `v` would to first order, but no further than zero.

        Returns a bound on their mean divergence from where they were, and the gradient's change.
        """
        return self._pass(Task.DUAL_STEP, theta, v, 0.0)

    def loss_hessian(self, theta: NDArray, free: NDArray) -> NDArray:
        """Among the `free` parameters, which are ascending positions in `theta.ravel()`."""
        hessian = hessians.hessian_among(self.samples, self.linear(theta), self.scale, free)
        return np.ascontiguousarray(hessian)

    def curvature_moments(self, theta: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The sums of `h`, `h x` and `h x^2`, where `h = w p (1 - p)` is the loss's curvature."""
        model, request = self.linear(theta), Request(Task.CURVATURE, scale=self.scale)
        _, first, masses = over.accumulate(self.samples, model, request)
        first = np.ascontiguousarray(first.T, FLOAT64)
        second = over.accumulate(self.samples, model, request._replace(squares=True)).by_feature
        return masses, first, np.ascontiguousarray(second.T, FLOAT64)

    def probabilities(self, theta: NDArray) -> Iterator[tuple[slice, NDArray]]:
        """Class-major, for one chunk of the rows in memory after another."""
        return over.predicted(self.block, Task.PROBABILITIES, self.linear(theta), theta.shape[1])

    def class_curvatures(self, theta: NDArray) -> NDArray:
        """The sum of `h` for each class."""
        request, wanted = Request(Task.CURVATURE, scale=self.scale), Wanted(intercept=True)
        return over.accumulate(
            self.samples, self.linear(theta), request, Operands(), wanted
        ).by_class

    def confusion(self, theta: NDArray) -> NDArray:
        """The sum of `w p_k p_m` for each pair of different classes."""
        return hessians.confusion(self.samples, self.linear(theta)) * self.scale

    def draw(self, theta: NDArray, rates: NDArray) -> Draw:
        """Rows drawn with chance `rates * h`, weighted so that their sums estimate sums of `h`."""
        draw = draws.draw(self.samples, self.linear(theta), rates * self.scale)
        return draw._replace(weights=draw.weights * self.scale)

    def widest_moves(self, theta: NDArray, step: NDArray) -> NDArray:
        """How far `step` moves any log-odds that still count, and any against an observed class."""
        return over.widest_moves(self.samples, self.linear(theta), self.linear(step))

    def rounding_errors(self, theta: NDArray, step: NDArray, limits: NDArray) -> NDArray:
        """Of each feature's slope and then of the divergence, from cells beyond those `limits`."""
        models = self.linear(theta), self.linear(step)
        return self.scale * outliers.rounding_errors(self.samples, *models, limits)
