"""Preconditioned L-BFGS, for problems too large for a Hessian. With an L1 penalty it is OWL-QN."""

import functools
import itertools
import math
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import limits, orthant, preconditioner
from .algebra import dot, plus, update
from .line_search import noise, search
from .newton import conjugate_gradients
from .preconditioner import Inverse
from .problem import Iterations, Point, Problem, Verdict
from .stopping import Judge, has_separated

FIRST_INTERVAL, LONGEST_INTERVAL = 3, 25  # iterations between chances to rebuild the preconditioner
SETTLED = 0.01  # after a relative decrease this small, the curvature is much as it was
FULL_CAUTION_GAP = 900  # in units of one sample's loss
WARM_GAP = 1e-4  # a guess at a warm start's relative gap, until the first steps give an estimate
SETTLING_WINDOW = 2  # iterations at least, over which the objective must have stopped falling
QUICK_FIT, UNPENALISED_TRUST = 40, 1e-6
ITERATIONS_PER_PROBE = 10  # a slow fit has a poor preconditioner, so its check looks further
SLOW_FIT = 100  # iterations; such a fit is still slowing down, so more is left than it seems
NOISE_WINDOW = 30  # iterations without any sign of progress, after which there will be none


class Pair(NamedTuple):
    """A step, and the change that it made in the gradient."""

    step: NDArray
    change: NDArray
    curvature: float  # their inner product


def apply_inverse(
    pairs: list[Pair], precondition: Inverse, scale: float, vector: NDArray
) -> NDArray:
    """The two-loop recursion, with each update fused to the inner product that follows it."""
    if not pairs:
        return precondition(vector)
    work, product, weights = np.empty(vector.shape), dot(vector, pairs[-1].step), []
    for pair, following in zip(pairs[::-1], [*pairs[-2::-1], pairs[0]], strict=True):
        weights.append(product / pair.curvature)
        product, vector = update(vector, -weights[-1], pair.change, following.step, work), work
    work = precondition(work)
    work *= scale
    product = dot(work, pairs[0].change)
    for pair, following in zip(pairs, [*pairs[1:], pairs[-1]], strict=True):
        product = update(
            work, weights.pop() - product / pair.curvature, pair.step, following.change, work
        )
    return work


class Curvature:
    """What is known of the Hessian: a preconditioner, rebuilt at times, and the latest pairs."""

    def __init__(self, problem: Problem, point: Point) -> None:
        memory = limits.LBFGS_MEMORY_BYTES // (2 * point.theta.nbytes)
        self.pairs: deque[Pair] = deque(
            maxlen=min(max(memory, limits.LBFGS_LEAST_MEMORY), limits.LBFGS_MEMORY)
        )
        self.problem = problem
        is_warm = point.theta[:-1].any()
        self._build(point, self._ridge(gap=point.value * (WARM_GAP if is_warm else 1)))
        self.due = self._interval(0)

    def _ridge(self, gap: float) -> NDArray:
        """The penalty's curvature, or more while the optimum is far.

        A rare feature's few samples may all be saturated, so that it seems free to move without
        limit. At full caution it has the curvature of one undecided sample at its largest value.
        """
        n_samples = self.problem.samples.shape[0]
        caution = min(1, math.sqrt(max(gap, 0) * n_samples / FULL_CAUTION_GAP))
        return np.maximum(self.problem.l2, caution / n_samples * self.problem.reach**2)

    def _build(self, point: Point, ridge: NDArray) -> None:
        vars(self).pop("preconditioner", None)  # so that two are never in memory at once
        self.preconditioner = preconditioner.build(self.problem, point.theta, ridge)
        self.ridge, self.value = ridge, point.value

    def _interval(self, iteration: int) -> float:
        usual = min(max(2 * iteration, FIRST_INTERVAL), LONGEST_INTERVAL)
        return max(usual, self.preconditioner.cost / 4)

    def refresh(self, point: Point, iteration: int, gap: float, now: bool = False) -> None:
        if now or iteration >= self.due:
            ridge = self._ridge(gap)
            moved = not now and self.value - point.value > SETTLED * point.value
            if moved or (self.ridge > (4 if now else 1.5) * ridge).any():
                self._build(point, ridge)
            self.due = iteration + self._interval(iteration)

    def remember(self, before: Point, after: Point) -> None:
        step = plus(after.theta, -1, before.theta)
        change = plus(after.gradient, -1, before.gradient)
        self.pairs.append(Pair(step, change, dot(step, change)))

    def inverse(self, region: orthant.WholeSpace) -> Inverse:
        pairs, precondition = list(self.pairs), region.restrict(self.preconditioner)
        if self.problem.l1:
            gathered = ((region.gather(pair.step), region.gather(pair.change)) for pair in pairs)
            pairs = [Pair(step, change, dot(step, change)) for step, change in gathered]
        pairs = [pair for pair in pairs if pair.curvature > 0]
        size = dot(pairs[-1].change, precondition(pairs[-1].change)) if pairs else 0
        return functools.partial(
            apply_inverse, pairs, precondition, pairs[-1].curvature / size if size > 0 else 1
        )


class Progress:
    """The objective at each iteration, and the gain that was predicted there."""

    def __init__(self, problem: Problem, point: Point) -> None:
        self.values, self.gains, self.noise = [point.value], [point.value], noise(problem)

    def has_settled(self, small: float) -> bool:
        """Whether the latest tenth of the iterations, a guide to what is left, gained little."""
        recent = self.values[-1 - max(SETTLING_WINDOW, len(self.values) // 10) :]
        allowance = 2 if len(self.values) < SLOW_FIT else 0.5
        return recent[0] - recent[-1] <= allowance * small

    def trust(self) -> float:
        """How far the curvature can be believed: the iterations grow as the root of its error."""
        return min(1, (QUICK_FIT / len(self.values)) ** 2)

    def is_lost_in_noise(self) -> bool:
        if len(self.values) <= NOISE_WINDOW:
            return False
        flat = self.values[-NOISE_WINDOW] - self.values[-1] <= self.noise * self.values[-1]
        return flat and min(self.gains[-NOISE_WINDOW:]) >= min(self.gains[:-NOISE_WINDOW])


def minimise(problem: Problem, point: Point, tol: float) -> Iterations:
    """Take L-BFGS steps, and a Newton step for the judge whenever they seem to have finished."""
    curvature, progress = Curvature(problem, point), Progress(problem, point)
    judge = Judge(problem, tol, polish=tol)
    for iteration in itertools.count():
        curvature.refresh(point, iteration, progress.gains[-1])
        region, small = orthant.around(problem, point), tol * point.value
        step = curvature.inverse(region)(-region.slope)
        gain, lost = -dot(region.slope, step) / 2, progress.is_lost_in_noise()
        finished = lost or (gain <= small and progress.has_settled(small))
        reached = None if finished else _advance(problem, point, region, step, gain)
        if is_check := reached is None:
            # Without a penalty the check must resolve the flattest directions, which may run away.
            curvature.refresh(point, iteration, gain * problem.is_penalised, now=True)
            matters = small * (progress.trust() if problem.is_penalised else UNPENALISED_TRUST)
            step, gain = _newton_step(
                problem,
                region,
                curvature.inverse(region),
                matters,
                iteration // ITERATIONS_PER_PROBE,
            )
            reached = _advance(problem, point, region, step, gain)
        if reached is not None:
            curvature.remember(point, reached)
        yield (point := reached or point)
        progress.values.append(point.value)
        progress.gains.append(gain)
        if has_separated(problem, point):
            break
        if is_check and (verdict := judge.verdict(point, step, gain, stuck=lost or not reached)):
            return verdict
    return Verdict.SEPARABLE


def _advance(
    problem: Problem, point: Point, region: orthant.WholeSpace, step: NDArray, gain: float
) -> Point | None:
    return search(problem, point, functools.partial(region.advance, step=step), slope=-2 * gain)


def _newton_step(
    problem: Problem, region: orthant.WholeSpace, inverse: Inverse, small: float, least_steps: int
) -> tuple[NDArray, float]:
    def multiply(v: NDArray) -> NDArray:
        return region.gather(problem.hessp(region.theta, region.scatter(v)))

    return conjugate_gradients(multiply, inverse, region.slope, small, least_steps)
