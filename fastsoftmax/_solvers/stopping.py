"""When a fit is finished: it has a proof, it has no optimum, or it can get no further."""

import math

from numpy.typing import NDArray

from .algebra import row_lengths
from .certificate import FINEST_GAP, prove
from .problem import Iterate, Point, Problem, Proof, Verdict

GAP_FACTOR = 10  # `converged=True` means a gap of at most this many times `tol`
VANISHED_LOSS = 1e-9  # a mean loss this small means that every sample is on its own side
# Near a finite optimum steps shrink fast. On separable data each moves some log-odds by about 1.
RUNAWAY_MOVE, RUNAWAY_STEPS, RUNAWAY_GAP = 0.5, 3, 1e-6
# So do a far-out cell and a flat optimum. But a direction separates only if no observed class loses
# along it: not by this share of its widest move, or of its largest term.
NEGLIGIBLE = 1e-6
# An outlier r times the usual size costs about log(r) Newton steps that show no progress.
MOST_IDLE_STEPS = 60


def attainable(tol: float) -> float:
    return max(tol, FINEST_GAP / GAP_FACTOR)


def is_proved(proof: Proof, tol: float) -> bool:
    return proof.gap <= GAP_FACTOR * tol


def separated(problem: Problem, point: Point) -> Iterate | None:
    """The last iterate, if the loss has vanished because unpenalised coefficients separate."""
    if not (problem.may_separate and point.value <= VANISHED_LOSS):
        return None
    direction = point.theta * ~problem.is_penalised[:, None]
    if not _runs_away(problem, point, direction)[1]:
        return None
    return Iterate(point.theta, point.value, Verdict.SEPARABLE, runaway=direction)


class Judge:
    """Of Newton steps. It asks for a relative gap of `polish` as long as they go well."""

    def __init__(self, tol: float, polish: float) -> None:
        self.tol, self.polish = tol, attainable(polish)
        self.runaways = self.idle = 0
        self.last_gap = math.inf

    def rule(
        self, problem: Problem, point: Point, step: NDArray, gain: float, reached: Point | None
    ) -> Iterate:
        """Given a `step` from `point`, its predicted `gain`, and where it led unless it failed."""
        end = reached or point
        if vanished := separated(problem, end):
            return vanished
        going_on, stuck = Iterate(end.theta, end.value), reached is None
        gap, last_gap = gain / point.value if gain else 0.0, self.last_gap
        self.last_gap = gap
        is_near = gap <= attainable(self.tol)
        self.idle = self.idle + 1 if is_near else 0
        stuck |= self.idle > MOST_IDLE_STEPS

        if problem.may_separate and gap <= max(self.tol, RUNAWAY_GAP):
            free_step = step * ~problem.is_penalised[:, None]
            is_moving, separates = _runs_away(problem, point, free_step)
            self.runaways = (self.runaways + (gap <= RUNAWAY_GAP)) * is_moving
            if separates and (stuck or self.runaways >= RUNAWAY_STEPS):
                return going_on._replace(verdict=Verdict.SEPARABLE, runaway=free_step)
            if is_moving and not stuck:
                return going_on

        is_polished = gap <= self.polish or gap > last_gap / 10
        if not (stuck or (is_near and is_polished)):
            return going_on
        proof = prove(problem, point, step, attainable(self.tol))
        if is_proved(proof, self.tol):
            return going_on._replace(verdict=Verdict.CONVERGED, proof=proof)
        return going_on._replace(verdict=Verdict.STALLED if stuck else None, proof=proof)


def _runs_away(problem: Problem, point: Point, direction: NDArray) -> tuple[bool, bool]:
    """Whether it moves some log-odds far, and whether it also separates the classes."""
    direction = direction - direction.mean(axis=1, keepdims=True)  # which the loss cannot see
    terms = row_lengths(direction, 1 / problem.units)
    widest, against = problem.widest_moves(point.theta, direction)
    if not widest > RUNAWAY_MOVE:
        return False, False
    # What is left of the other features' convergence would be magnified by their far-out cells.
    if (is_small := terms < NEGLIGIBLE * terms.max()).any():
        against = min(against, problem.widest_moves(point.theta, direction * ~is_small[:, None])[1])
    return True, bool(against <= NEGLIGIBLE * min(widest, terms.max()))
