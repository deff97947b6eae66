"""When a fit is finished.

Every fit is judged by a Newton step: what it promises to gain is a trustworthy estimate of the gap
to the optimum, and its size tells a finite optimum from one at infinity.
"""

from numpy.typing import NDArray

from .problem import Point, Problem, Verdict

VANISHED_LOSS = 1e-9  # a mean loss this small means that every sample is on its own side
# Near a finite optimum steps shrink fast. On separable data each moves some log-odds by about 1.
RUNAWAY_MOVE, RUNAWAY_STEPS, RUNAWAY_GAP = 0.5, 3, 1e-6
MOST_POLISHING_STEPS = 25
FINEST_GAP = 1e-18  # a last step from here leaves nothing that float64 can show


def has_separated(problem: Problem, point: Point) -> bool:
    return not problem.is_penalised and point.value <= VANISHED_LOSS


class Judge:
    """Requires a relative gap of `tol`, and asks for one of `polish` as long as that goes well."""

    def __init__(self, problem: Problem, tol: float, polish: float) -> None:
        self.problem, self.tol, self.polish = problem, max(tol, FINEST_GAP), max(polish, FINEST_GAP)
        self.runaways = self.polished = 0

    def verdict(self, point: Point, step: NDArray, gain: float, stuck: bool) -> Verdict | None:
        """Given the Newton step that led to `point`, its predicted `gain`, and if it failed."""
        if has_separated(self.problem, point):
            return Verdict.SEPARABLE
        gap = gain / point.value if gain else 0.0
        if not self.problem.is_penalised and gap <= max(self.tol, RUNAWAY_GAP):
            if self.problem.largest_move(step) > RUNAWAY_MOVE:
                self.runaways += gap <= RUNAWAY_GAP
                return Verdict.SEPARABLE if stuck or self.runaways == RUNAWAY_STEPS else None
            self.runaways = 0
        self.polished += gap <= self.tol
        if gap <= self.tol and (
            gap <= self.polish or stuck or self.polished > MOST_POLISHING_STEPS
        ):
            return Verdict.CONVERGED
        return Verdict.STALLED if stuck else None
