"""The minimum of a quadratic model plus the L1 penalty, given the Hessian as a matrix."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._kernels.linalg.lasso import descend
from .algebra import Cholesky, damping, dot
from .conjugate import newton_step
from .iterates import Point
from .orthant import Orthant, shift_to_least_penalty
from .problem import Problem
from .working_set import Free

SWEEPS = 30  # of coordinate descent in a round: about the cost of the round's factorisation
MOST_ROUNDS = 50
QUICK_ROUNDS = 2
MOST_SOLVING = 5e9  # multiply-adds of factorisation for one step: the next can go on from it
FAR = 0.01  # at such a relative gap the model is worth only the quick rounds
CLOSE_ENOUGH = 1e-3  # a round that adds less than this share of the decrease is the last
# Of a step, that are tried with every change of sign stopped at zero.
LENGTHS = 0.25 ** np.arange(4)


class FactorisedLasso:
    """The model of the objective about a point, in the `free` parameters `x`."""

    def __init__(self, problem: Problem, point: Point, free: Free, hessian: NDArray) -> None:
        self.problem, self.point, self.free, self.hessian = problem, point, free, hessian
        self.start, self.gradient = free.gather(point.theta), free.gather(point.gradient)
        n_classes = point.theta.shape[1]
        rows = free.places // n_classes
        self.x, self.penalties = self.start.copy(), problem.l1s[rows]
        self.move = np.zeros(len(rows))  # `x - start`, with the digits that `x` would round away
        self.decrease = self.work = 0.0
        self.support = np.empty(0, np.intp)
        self.factor: Cholesky | None = None
        is_whole = (np.bincount(rows)[rows] == n_classes) & (self.penalties > 0)
        self.whole_rows = np.flatnonzero(is_whole).reshape(-1, n_classes)
        np.einsum("jj->j", hessian)[:] *= 1 + damping(hessian.dtype)

    def step(self) -> NDArray:
        return self.free.scatter(self.move)

    def directional_derivative(self) -> float:
        """The objective's, along the step."""
        signs = np.sign(self.start)
        growth = np.where(
            self.x * signs > 0, signs * self.move, np.abs(self.x) - np.abs(self.start)
        )
        return self.free.copies * (dot(self.gradient, self.move) + dot(self.penalties, growth))

    def _times_matrix(self, move: NDArray) -> NDArray:
        return np.einsum("jk,k->j", self.hessian, move)

    def _times_exactly(self, move: NDArray) -> NDArray:
        return self.free.gather(self.problem.hessp(self.point.theta, self.free.scatter(move)))

    def _slope(self) -> NDArray:
        return self.gradient + self._times_matrix(self.move)

    def minimise(self) -> None:
        """Coordinate descent finds which coefficients are zero, but crawls when features are
        correlated. A linear solve on the others has the opposite strengths, so the two take turns.
        """
        x, slope = self.x, self.gradient.copy()
        for rounds in range(1, MOST_ROUNDS + 1):
            descend(self.hessian, self.penalties, x, slope, SWEEPS)
            x[self.whole_rows] = shift_to_least_penalty(self.problem, x[self.whole_rows])
            self.move = x - self.start
            # A solve that falls short zeroes a coefficient, which a sweep might only bring back.
            # So after the first rounds it is repeated, on ever fewer of them, until it arrives.
            arrived = self._solve_on_support()
            while not arrived and rounds > QUICK_ROUNDS and self.work < MOST_SOLVING:
                arrived = self._solve_on_support()
            slope, last_decrease = self._slope(), self.decrease
            self.decrease = max(
                self.free.copies * dot(self.gradient - slope, self.move) / 2
                - self.directional_derivative(),
                0,
            )
            is_far = self.decrease > FAR * self.point.value or self.work >= MOST_SOLVING
            is_least = not (np.abs(slope) > self.penalties)[x == 0].any()
            has_settled = arrived and (
                is_least or self.decrease - last_decrease <= CLOSE_ENOUGH * self.decrease
            )
            if has_settled or (is_far and rounds >= QUICK_ROUNDS):
                break

    def _support(self) -> tuple[NDArray, NDArray, Cholesky]:
        moving = (self.x != 0) | (self.penalties == 0)
        if not self.problem.l2:
            # A row without zeros has as many of each sign, so shifting it does nothing: hold one.
            full = self.whole_rows[moving[self.whole_rows].all(axis=1)]
            heaviest = np.diagonal(self.hessian)[full].argmax(axis=1)
            moving[full[np.arange(len(full)), heaviest]] = False
        support = np.flatnonzero(moving)
        signs = np.sign(self.x[support]) * (self.penalties[support] > 0)
        if self.factor is None or not np.array_equal(support, self.support):
            self.support, self.factor = support, Cholesky.of(self.hessian[np.ix_(support, support)])
        self.work += len(support) ** 3 / 6 + len(self.x) ** 2
        return support, signs, self.factor

    def _solve_on_support(self) -> bool:
        """Move toward the minimum for the present signs. True if it got there."""
        support, signs, factor = self._support()
        slope = self._slope()[support] + self.penalties[support] * signs
        return self._go(support, signs, slope, -factor.solve(slope), self._times_matrix)[0]

    def _go(
        self, support: NDArray, signs: NDArray, slope: NDArray, step: NDArray, times: Callable
    ) -> tuple[bool, float]:
        """Along a Newton `step`: to the first change of sign, or further with each stopped at zero.

        `times` multiplies by the Hessian that the step was solved with. Returns whether it went all
        the way with no change of sign, and its decrease.
        """
        x, whole_decrease = self.x[support], -dot(slope, step) / 2
        to_zero = np.divide(-x, step, out=np.full(len(step), np.inf), where=step * signs < 0)
        length = first = float(to_zero.min(initial=1.0))
        decrease = whole_decrease * first * (2 - first)
        for trial in LENGTHS[first < LENGTHS]:
            move = np.zeros(len(self.x))
            move[support] = np.where(to_zero <= trial, -x, trial * step)
            curvature = dot(move, times(move))
            if (found := -dot(slope, move[support]) - curvature / 2) > decrease:
                length, decrease = trial, found
        self.x[support] = np.where(to_zero <= length, 0.0, x + length * step)
        self.move[support] += length * step
        self.move = np.where(self.x == 0, -self.start, self.move)
        return first == 1, decrease

    def refine(self, small: float) -> NDArray:
        """Correct the step on its support by Hessian-vector products.

        Along nearly collinear columns a correction is long, and a change of sign soon stops it. So
        it is repeated without that coefficient. Returns the last step with changes of sign ignored,
        which makes the better proof.
        """
        problem, point = self.problem, self.point
        for _ in range(MOST_ROUNDS):
            step, (support, signs, factor) = self.step(), self._support()
            at_step = point._replace(gradient=point.gradient + problem.hessp(point.theta, step))
            region = Orthant(problem, at_step, Free(point, self.free.places[support]), signs)
            correction, whole_decrease, _ = newton_step(problem, point, region, factor.solve, small)
            arrived, decrease = self._go(
                support, signs, region.gradient, correction, self._times_exactly
            )
            self.decrease += self.free.copies * decrease
            is_enough = whole_decrease - self.free.copies * decrease <= max(small, self.decrease)
            if arrived or is_enough or self.work >= MOST_SOLVING:
                break
        return step + region.scatter(correction)
