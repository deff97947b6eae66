"""Preconditioned L-BFGS, for problems too large for a Hessian. With an L1 penalty it is OWL-QN.

Once its steps seem to have finished, it goes on until the gradient alone proves the gap. If that
is slow in coming, a Newton step by conjugate gradients either proves it or shows what was missed.
"""

import functools
import itertools
import math

import numpy as np
from numpy.typing import NDArray

from ..._data.samples import Samples
from . import limits, newton, orthant, proximal
from .algebra import dot
from .certificate import corrects_intercepts, expected_charge, prove
from .conjugate import Step, newton_step
from .curvature import Curvature
from .hessian import with_exact_core
from .line_search import noise, search
from .preconditioner import Diagonal
from .problem import Iterate, Iterations, Point, Problem, Proof, Verdict
from .stopping import PROMISE, Judge, attainable, is_promise_kept, separated

SETTLING_WINDOW = 2  # iterations at least, over which the objective must have stopped falling
NOISE_WINDOW = 30  # iterations without any sign of progress, after which there will be none
CHARGE_WINDOW = 8  # iterations in which the gradient's charge must halve, to be worth waiting for
MOST_WAITING = 100  # iterations; conjugate gradients are surer, and do not use up `max_iter`
FIRST_PRODUCTS = 100  # of the first check; later ones pay for a better preconditioner
MOST_UNBLOCKINGS = 4  # Newton steps in one check, each on fewer coefficients
CHECK_INTERVAL = 200  # iterations at most, since steps that crawl never seem to have finished
MOST_PRODUCTS = 3000  # of all the checks together, which `max_iter` would let run for days
MARGIN = 0.8  # of the promised gap: the rest is for rounding and for the intercepts
STEPS_IN_AN_ITERATION = 10  # in the place of Newton's method, so that the same `max_iter` will do
PASS_OVERHEAD = 5e6  # in multiply-adds: the Python of an iteration


def pass_work(problem: Problem) -> float:
    """The multiply-adds of an iteration."""
    (n_samples, n_features), n_classes = problem.samples.shape, problem.samples.n_classes
    return 4 * n_samples * (n_features + 1) * n_classes + PASS_OVERHEAD


def outruns_newton(problem: Problem) -> bool:
    """Whether to try this first, even though a Hessian could be afforded."""
    block = problem.samples
    if not isinstance(block, Samples) or block.is_sparse or problem.l1 or problem.may_separate:
        return False
    work = newton.step_work(block, (block.shape[1] + 1) * block.n_classes)
    is_tall = block.shape[0] >= limits.ROWS_PER_FEATURE * block.shape[1]
    return is_tall and work >= limits.STEPS_FOR_A_HESSIAN * pass_work(problem)


class Progress:
    """The objective at each iteration, the gain that was predicted there, and the late charges."""

    def __init__(self, point: Point) -> None:
        self.values, self.gains = [point.value], [point.value]
        self.charges: list[float] = []
        self.passes = 0

    def record(self, point: Point, gain: float, passes: int) -> None:
        self.values.append(point.value)
        self.gains.append(gain)
        self.passes += passes

    def has_settled(self, small: float) -> bool:
        """Whether the latest tenth of the iterations, a guide to what is left, gained little."""
        recent = self.values[-1 - max(SETTLING_WINDOW, len(self.values) // 10) :]
        return self.gains[-1] <= small and recent[0] - recent[-1] <= 2 * small

    def is_charge_falling(self) -> bool:
        earlier, recent = self.charges[:-CHARGE_WINDOW], self.charges[-CHARGE_WINDOW:]
        is_falling = min(recent, default=0) <= min(earlier, default=math.inf) / 2
        return is_falling and len(self.charges) < MOST_WAITING

    def is_lost_in(self, noise: float) -> bool:
        if len(self.values) <= NOISE_WINDOW:
            return False
        flat = self.values[-NOISE_WINDOW] - self.values[-1] <= noise
        return flat and min(self.gains[-NOISE_WINDOW:]) >= min(self.gains[:-NOISE_WINDOW])


class Descent:
    def __init__(self, problem: Problem, point: Point, tol: float) -> None:
        self.problem, self.point, self.tol = problem, point, tol
        self.curvature, self.progress = Curvature(problem, point), Progress(point)
        self.judge = Judge(tol, polish=tol)
        # Without a penalty the gradient proves nothing, and only a Newton step shows separation.
        self.trusts_gradient = not problem.may_separate and (
            corrects_intercepts(problem) or not problem.fit_intercept
        )
        self.products = 0
        self.proximal = proximal.Steps(problem) if proximal.suits(problem) else None

    @property
    def small(self) -> float:
        return attainable(self.tol) * self.point.value

    @property
    def _is_warm_start(self) -> bool:
        return len(self.progress.values) == 1 and bool(self.point.theta[:-1].any())

    def _advance(self, region: orthant.WholeSpace, step: NDArray, gain: float) -> Point | None:
        path = functools.partial(region.advance, step=step)
        longest = newton.LONGEST_FREE_STEP if self.problem.may_separate else math.inf
        return search(self.problem, self.point, path, -2 * gain, longest=longest)

    def _move_to(self, reached: Point | None, gain: float, passes: int) -> None:
        if reached is not None:
            self.curvature.remember(self.point, reached)
            self.point = reached
        self.progress.record(self.point, gain, passes)

    def use_float64(self) -> None:
        if (exact := self.problem.in_float64()) is not self.problem:
            self.problem = self.curvature.problem = exact
            self.point = exact.at(self.point.theta)

    def _proof_by_gradient(self, region: orthant.WholeSpace) -> Proof:
        progress, is_warm = self.progress, self._is_warm_start
        if not (self.trusts_gradient and (is_warm or progress.gains[-1] <= self.small)):
            return Proof()
        slope = region.scatter(region.slope)
        charge = expected_charge(self.problem, self.point, slope)
        if charge > (self.small if is_warm else MARGIN * PROMISE * self.small):
            progress.charges += [] if is_warm else [charge]
            return Proof()
        self.use_float64()
        proof = prove(self.problem, self.point, None, attainable(self.tol))
        self.trusts_gradient = proof.gap <= 2 * PROMISE * self.tol
        return proof

    def _needs_check(self) -> bool:
        if len(self.progress.values) % CHECK_INTERVAL == 0 or self.progress.is_lost_in(
            noise(self.problem, self.point)
        ):
            return True
        is_waiting = self.trusts_gradient and self.progress.is_charge_falling()
        return self.progress.has_settled(self.small) and not is_waiting

    def iterate(self, iteration: int) -> Iterate:
        self.curvature.refresh(self.point, iteration, self.progress.gains[-1])
        region = orthant.around(self.problem, self.point)
        if is_promise_kept(proof := self._proof_by_gradient(region), self.tol):
            return Iterate(self.point.theta, self.point.value, Verdict.CONVERGED, proof)
        if reached := self._proximal_step():
            return Iterate(reached.theta, reached.value)
        if not self._needs_check():
            step = self.curvature.inverse(region)(-region.slope)
            gain = -dot(region.slope, step) / 2
            self.curvature.make_room()
            if reached := self._advance(region, step, gain):
                self._move_to(reached, gain, 1)
                return separated(self.problem, reached) or Iterate(reached.theta, reached.value)
        return self._check(iteration)

    def _proximal_step(self) -> Point | None:
        """Once near the optimum, for as long as such steps go well."""
        is_near = self._is_warm_start or self.progress.gains[-1] <= proximal.NEAR * self.point.value
        if not (self.proximal and is_near and self.trusts_gradient):
            return None
        reached, left, passes = self.proximal.take(self.point, self.curvature, self.tol)
        if reached is None:
            self.proximal = None
        else:
            self.point = reached
            self.progress.record(reached, left, passes)
        return reached

    def _newton_step(self, region: orthant.WholeSpace) -> Step:
        problem, point, inverse = self.problem, self.point, self.curvature.inverse(region)
        if not self.products:
            return newton_step(problem, point, region, inverse, self.small, FIRST_PRODUCTS)
        if isinstance(self.curvature.preconditioner, Diagonal):
            inverse = with_exact_core(problem, point, region, inverse)
        return newton_step(problem, point, region, inverse, self.small)

    def _check(self, iteration: int) -> Iterate:
        self.use_float64()
        problem, point, is_first = self.problem, self.point, not self.products
        self.curvature.refresh(point, iteration, 0, now=True, afresh=not is_first)
        region, products = orthant.around(problem, point), 0
        for _ in range(MOST_UNBLOCKINGS):
            step, gain, count = self._newton_step(solved := region)
            products, region = products + count, solved.unblocked(step)
            if region is solved:
                break
        reached = self._advance(solved, step, gain)
        self._move_to(reached, gain, 2 * products + 1)
        self.products, self.trusts_gradient = self.products + max(products, 1), False
        ruling = self.judge.rule(problem, point, solved.scatter(step), gain, reached)
        if is_first and ruling.verdict is Verdict.STALLED:  # the old curvature may be to blame
            return self._check(iteration)
        is_spent = not ruling.verdict and self.products > MOST_PRODUCTS
        return ruling._replace(verdict=Verdict.STALLED) if is_spent else ruling

    def is_due_for_newton(self, stalled: bool) -> bool:
        """Whether a Hessian fits in memory, and this has already cost as much as a few would."""
        problem, theta = self.problem, self.point.theta
        n_params = theta.size
        if problem.l1:
            n_params = min(2 * np.count_nonzero(theta) + theta.shape[1], n_params)
        if n_params > limits.RESCUE_PARAMETERS:
            return False
        work, per_pass = newton.step_work(problem.samples, n_params), pass_work(problem)
        is_weary = stalled or self.progress.passes >= limits.RESCUE_PASSES
        is_quick = work <= limits.RESCUE_MULTIPLY_ADDS
        has_paid = self.progress.passes * per_pass >= limits.RESCUE_STEPS * work
        return (is_weary and is_quick) or (has_paid and not problem.samples.is_sparse)


def minimise(problem: Problem, point: Point, tol: float, as_newton: bool = False) -> Iterations:
    """Newton's method takes over if this is slow or stalls, where it can.

    In the place of that method, it goes as far past `tol`, and reports about as few iterations.
    """
    descent = Descent(problem, point, newton.polish(tol) / PROMISE if as_newton else tol)
    del point  # so that its gradient can be freed
    for iteration in itertools.count():
        iterate = descent.iterate(iteration)
        stalled = iterate.verdict is Verdict.STALLED
        if (stalled or not iterate.verdict) and descent.is_due_for_newton(stalled):
            break
        if iterate.verdict or not as_newton or (iteration + 1) % STEPS_IN_AN_ITERATION == 0:
            yield iterate
    yield iterate._replace(verdict=None)
    descent.use_float64()
    problem, point = descent.problem, descent.point
    del descent
    yield from newton.minimise(problem, point, tol)
