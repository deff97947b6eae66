"""When a stage is finished: it has a proof, there is no optimum, or it can get no further."""

import math

import numpy as np
from numpy.typing import NDArray

from .algebra import row_lengths
from .certificate import (
    FINEST_GAP,
    corrects_intercepts,
    expected_residual_bound,
    least_subgradient,
    prove,
)
from .iterates import Iterate, Point, Proof, Status, Step
from .line_search import noise
from .problem import Problem

GAP_FACTOR = 10  # `converged=True` means a gap of at most this many times `tol`
PATIENCE = 8  # passes, in which a method has to halve its bound on the gap
NOISE_WINDOW = 30  # steps without any sign of progress, after which there will be none
VANISHED_LOSS = 1e-9  # a mean loss this small means that every sample is on its own side
# Near a finite optimum steps shrink fast. On separable data each moves some log-odds by about 1.
SEPARATING_MOVE, SEPARATING_STEPS = 0.5, 3
# So do an outlier and a flat optimum. But a direction separates only if no observed class loses
# along it: not by this share of its widest move, or of its largest term. The same share of the
# objective is the decrease below which steps are watched for separation.
NEGLIGIBLE = 1e-6
# An outlier r times the usual size costs about log(r) Newton steps that show no progress.
MOST_IDLE_STEPS = 60


def attainable(tol: float) -> float:
    return max(tol, FINEST_GAP / GAP_FACTOR)


def is_proved(proof: Proof, tol: float) -> bool:
    return proof.gap <= GAP_FACTOR * tol


class Trend:
    """How many passes ago some measure of the distance to the optimum last fell by a `factor`."""

    def __init__(self, factor: float) -> None:
        self.factor = factor
        self.mark = math.inf
        self.waited = 0.0

    def record(self, measure: float, passes: float) -> None:
        if measure < self.mark / self.factor:
            self.mark, self.waited = measure, 0.0
        else:
            self.waited += passes


class Criterion:
    """The stopping criterion of one stage. One that `polishes` goes on to a gap of `tol**2`."""

    def __init__(self, problem: Problem, tol: float, polishes: bool) -> None:
        self.problem, self.exact, self.tol = problem, problem.in_float64(), tol
        # The relative decrease that is not worth another step.
        self.goal = attainable(min(tol, tol**2) / GAP_FACTOR if polishes else tol)
        self.values, self.decreases = list[float](), list[float]()
        self.bound_trend = Trend(2)
        self.n_separating = self.n_idle = 0

    def judge(self, point: Point, step: Step) -> Iterate:
        """`point` is where the `step` ended."""
        self.values.append(point.value)
        self.decreases.append(step.decrease)
        if step.proof is not None:
            return _with_proof(point, step.proof, self.tol, is_stuck=False)
        if self.problem.may_separate and point.value <= VANISHED_LOSS:
            direction = point.theta * ~self.problem.is_penalised[:, None]
            if _try_direction(self.exact, point, direction)[1]:
                return Iterate(point.theta, point.value, Status.SEPARABLE, separating=direction)
        if step.newton is None:
            return self._judge_by_gradient(point, step)
        return self._judge_by_newton_step(point, step, *step.newton)

    def _judge_by_gradient(self, point: Point, step: Step) -> Iterate:
        """Without a penalty the gradient proves nothing, and a later stage has to."""
        problem, small = self.problem, self.goal * point.value
        is_stuck = step.reached is None or self._is_lost_in_noise(point)
        if step.decrease > small and not is_stuck:
            return Iterate(point.theta, point.value)
        is_waiting = False
        if not problem.may_separate and (corrects_intercepts(problem) or not problem.fit_intercept):
            subgradient = least_subgradient(problem, point.theta, point.gradient)
            bound = expected_residual_bound(problem, point, subgradient)
            del subgradient
            # A fifth of the gap that is promised is left for rounding and for the intercepts.
            if bound <= 0.8 * GAP_FACTOR * small:
                point = self.exact.evaluated(point)
                proof = prove(self.exact, point, None, self.goal)
                is_stuck |= not is_proved(proof, 2 * self.goal)
                return _with_proof(point, proof, self.goal, is_stuck)
            self.bound_trend.record(bound, 1)
            is_waiting = self.bound_trend.waited < max(PATIENCE, len(self.values) / 6)
        # The latest tenth of the steps are a guide to what is left.
        recent = self.values[-1 - max(2, len(self.values) // 10) :]
        is_stuck |= recent[0] - recent[-1] <= 2 * small and not is_waiting
        return _with_proof(point, Proof(), self.goal, is_stuck)

    def _is_lost_in_noise(self, point: Point) -> bool:
        # The rounding error of a gradient would by itself predict a decrease of this size.
        if self.decreases[-1] < float(np.finfo(self.problem.dtype).eps) ** 2 * point.value:
            return True
        if len(self.values) <= NOISE_WINDOW:
            return False
        if min(self.decreases[-NOISE_WINDOW:]) < min(self.decreases[:-NOISE_WINDOW]):
            return False
        return self.values[-NOISE_WINDOW] - point.value <= noise(self.problem, point)

    def _judge_by_newton_step(
        self, point: Point, step: Step, start: Point, direction: NDArray
    ) -> Iterate:
        """It asks for the `goal` only as long as the steps converge as fast as Newton's should."""
        problem, going_on = self.exact, Iterate(point.theta, point.value)
        gap = step.decrease / start.value if step.decrease else 0.0
        is_near = gap <= attainable(self.tol)
        self.n_idle = self.n_idle + 1 if is_near else 0
        is_stuck = step.reached is None or self.n_idle > MOST_IDLE_STEPS

        if problem.may_separate and gap <= max(self.tol, NEGLIGIBLE):
            free = direction * ~problem.is_penalised[:, None]
            is_moving, separates = _try_direction(problem, start, free)
            self.n_separating = self.n_separating + (gap <= NEGLIGIBLE) if is_moving else 0
            if separates and (is_stuck or self.n_separating >= SEPARATING_STEPS):
                return going_on._replace(status=Status.SEPARABLE, separating=free)
            if is_moving and not is_stuck:
                return going_on

        has_slowed = len(self.decreases) > 1 and step.decrease > self.decreases[-2] / 10
        if not (is_stuck or (is_near and (gap <= GAP_FACTOR * self.goal or has_slowed))):
            return going_on
        proof = prove(problem, start, direction, attainable(self.tol))
        return _with_proof(point, proof, self.tol, is_stuck)


def _with_proof(point: Point, proof: Proof, tol: float, is_stuck: bool) -> Iterate:
    status = Status.CONVERGED if is_proved(proof, tol) else Status.STALLED if is_stuck else None
    return Iterate(point.theta, point.value, status, proof)


def _try_direction(problem: Problem, point: Point, direction: NDArray) -> tuple[bool, bool]:
    """Whether it moves some log-odds far, and whether it also separates the classes."""
    direction = direction - direction.mean(axis=1, keepdims=True)  # which the loss cannot see
    terms = row_lengths(direction, 1 / problem.units)
    widest, against = problem.widest_moves(point.theta, direction)
    if not widest > SEPARATING_MOVE:
        return False, False
    # What is left of the other features' convergence would be magnified by their outliers.
    if (is_small := terms < NEGLIGIBLE * terms.max()).any():
        against = min(against, problem.widest_moves(point.theta, direction * ~is_small[:, None])[1])
    return True, bool(against <= NEGLIGIBLE * min(widest, terms.max()))
