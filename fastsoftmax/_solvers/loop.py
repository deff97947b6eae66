"""The solver loop: the whole of a fit's control flow."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .._runtime import routes
from .certificate import prove
from .costs import narrowing_pays, span_pays
from .curvature import Curvature
from .iterates import Iterate, Point, Proof, Status
from .problem import Problem
from .span import Span
from .stages import choose_stages, has_lagged, steps_of
from .stopping import Criterion, Trend, is_proved
from .working_set import NEARLY, pulled_features

# The working set is reviewed when a step first gains less than this share of the objective, and
# then each time that its gain has fallen by this factor again.
REVIEW = 3e-3
STEPS_IN_AN_ITERATION = 10  # of L-BFGS on a small problem, so that Newton's `max_iter` will do


def descend(problem: Problem, point: Point, tol: float) -> Iterator[Iterate]:
    """Yield the iterates, the last of them with a status.

    A stage hands over to the next when its stepper ends, when it stalls, or when it lags.
    """
    curvature, proof = Curvature(), Proof()
    for stage in choose_stages(problem, point):
        is_factorised = stage in ("cheap newton", "newton")
        criterion, trend = Criterion(problem, tol, is_factorised or problem.is_small), Trend(10)
        period = STEPS_IN_AN_ITERATION if problem.is_small and not is_factorised else 1
        for count, step in enumerate(steps_of(stage, problem, curvature, point, criterion.goal), 1):
            routes.record(stage)
            point = step.reached or problem.evaluated(point)
            iterate = criterion.judge(point, step)
            proof = min(proof, iterate.proof)
            if iterate.status is Status.STALLED:
                break
            if iterate.status:
                yield iterate
                return
            if count % period == 0:
                yield iterate
            trend.record(step.decrease, step.passes)
            if has_lagged(stage, problem, point, trend.waited):
                break
    status = Status.CONVERGED if is_proved(proof, tol) else Status.STALLED
    yield Iterate(point.theta, point.value, status, proof)


def minimise(problem: Problem, start: Point, tol: float) -> Iterator[Iterate]:
    """`descend`, on fewer features where that pays."""
    if problem.l1 and narrowing_pays(problem):
        return _descend_on_working_sets(problem, problem.evaluated(start), tol)
    if span_pays(problem):
        return _descend_in_span(problem, start, tol)
    return descend(problem, start, tol)


def _descend_in_span(problem: Problem, start: Point, tol: float) -> Iterator[Iterate]:
    """On the rows' principal components, and on the features only if those leave no proof."""
    span, exact = Span(problem), problem.in_float64()
    for reduced in descend(span.reduced, Point(span.reduce(start.theta)), tol / 2):
        theta = span.widen(reduced.theta)
        if not reduced.status:
            yield Iterate(theta, reduced.value)
    del span
    point = exact.at(theta)
    if is_proved(proof := prove(exact, point, None, tol), tol):
        yield Iterate(theta, point.value, Status.CONVERGED, proof)
    else:
        yield from descend(problem, point, tol)


def _descend_on_working_sets(problem: Problem, point: Point, tol: float) -> Iterator[Iterate]:
    """With more features each time, until the proof extends to those that are left out."""
    due = REVIEW**2 if point.theta[:-1].any() else REVIEW
    kept = pulled_features(problem, point, NEARLY)
    while True:
        kept |= not _is_worth_narrowing(kept)
        rows, last = np.append(kept, True), point.value
        start = point._replace(theta=point.theta[rows], gradient=point.gradient[rows])
        for narrow in descend(problem.narrowed(kept), start, tol):
            iterate = _widened(narrow, rows)
            if iterate.status:
                point = problem.in_float64().at(iterate.theta)
                if (
                    kept.all()
                    or not pulled_features(problem, point, 1.0, iterate.proof)[~kept].any()
                ):
                    yield iterate
                    return
                kept |= pulled_features(problem, point, NEARLY, iterate.proof)
            yield iterate._replace(status=None, proof=Proof())
            decrease, last = last - iterate.value, iterate.value
            if not iterate.status and 0 < decrease < due * last:
                due = REVIEW * decrease / last
                point = problem.at(iterate.theta)
                likely = pulled_features(problem, point, NEARLY)
                is_lacking = pulled_features(problem, point, 1.0)[~kept].any()
                is_far_smaller = _is_worth_narrowing(likely) and 3 * likely.sum() < 2 * kept.sum()
                if is_lacking or is_far_smaller:
                    kept = likely
                    break


def _is_worth_narrowing(kept: NDArray) -> bool:
    return bool(0 < 2 * kept.sum() <= len(kept))


def _widened(iterate: Iterate, rows: NDArray) -> Iterate:
    def widen(part: NDArray) -> NDArray:
        whole = np.zeros((len(rows), part.shape[1]))
        whole[rows] = part
        return whole

    if rows.all():
        return iterate
    separating = None if iterate.separating is None else widen(iterate.separating)
    return iterate._replace(theta=widen(iterate.theta), separating=separating)
