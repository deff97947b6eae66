"""The solver loop: the whole of a fit's control flow.

A stepper takes one step when it is asked, and knows nothing of the others. The loop chooses the
first by estimated cost, and leaves one whose measured progress is poor for its work:

- SDCA, for L-BFGS, when it stops halving its gap.
- L-BFGS, for a sparse lasso's rough Newton steps: by coordinates at once, or near the optimum.
- L-BFGS, for an exact, matrix-free Newton step, whenever its own steps seem to have finished but
  the gradient proves nothing. That step proves the gap, or shows the way.
- Any of those, for factorised Newton steps, when they gain less than such steps would.

The loop also owns the working set of features, the move to float64, and the proof.
"""

import math

import numpy as np
from numpy.typing import NDArray

from .._runtime import routes
from .._runtime.lazy import cached_property
from . import costs, lbfgs, newton
from .certificate import corrects_intercepts, expected_residual_bound, least_slope, prove
from .curvature import Curvature
from .dual import DualAscent
from .line_search import noise
from .problem import Iterate, Iterations, Method, Point, Problem, Proof, Step, Verdict
from .progress import History, Trend
from .stopping import GAP_FACTOR, Judge, attainable, is_proved, separated
from .working_set import NEARLY, pulled_features

PATIENCE = 8  # passes, in which a method has to halve its bound on the gap
LONG_PATIENCE = 150  # the same for steps that cost many passes; and the longest wait for Newton's
ROUGH_PATIENCE = 1000  # for a sparse lasso's own steps, since the others are slower still
NEAR = 1e-3  # a relative gain this small means that a quadratic model will hold
CHECK_INTERVAL = 200  # steps at most between exact ones, since a crawl never seems to have finished
MOST_PRODUCTS = 3000  # Hessian-vector products in all, which `max_iter` would let run for days
STEPS_IN_AN_ITERATION = 10  # of L-BFGS on a small problem, so that Newton's `max_iter` will do
# The features are chosen again when a step first gains less than each of these shares of the
# objective: early, when most can be dropped, and before the work of a proof is spent on too few.
REVIEWS = 3e-3, 1e-5


def minimise(problem: Problem, theta: NDArray, known: Point | None, tol: float) -> Iterations:
    """Yield the iterates, the last of them with a verdict. The point at `theta` may be `known`.

    With an L1 penalty most features stay at zero. So if the samples can leave some out, this
    descends on the likely ones, with more of them until the penalty holds the rest at zero.
    """
    method = costs.first_method(problem, is_cold=not theta[:-1].any())
    point = Point(theta, math.nan, theta) if method is Method.DUAL else known or problem.at(theta)
    rough = costs.rough_newton_methods(problem)
    reviews = list(REVIEWS[1:] if theta[:-1].any() else REVIEWS)
    del theta, known  # so that they can be freed
    if not (
        problem.l1
        and method is Method.LBFGS
        and problem.is_sparse_and_here
        and routes.takes("working set")
    ):
        descent = Descent(problem, point, method, rough, tol)
        del point
        yield from descent
        return
    kept = pulled_features(problem, point, NEARLY)
    while True:
        kept |= not _is_worth_narrowing(kept)
        rows, last = np.append(kept, True), point.value
        start = Point(point.theta[rows], point.value, point.gradient[rows])
        for narrow_iterate in Descent(problem.narrowed(kept), start, method, rough, tol):
            iterate = _widened(narrow_iterate, rows)
            if iterate.verdict:
                break
            # A proof says nothing of the features that are left out.
            yield iterate if kept.all() else iterate._replace(proof=Proof())
            gain, last = last - iterate.value, iterate.value
            if reviews and gain < reviews[0] * last:
                reviews = [share for share in reviews if share * last <= gain]
                point = problem.at(iterate.theta)
                likely = pulled_features(problem, point, NEARLY)
                is_lacking = pulled_features(problem, point, 1.0)[~kept].any()
                if is_lacking or (
                    _is_worth_narrowing(likely) and 3 * likely.sum() < 2 * kept.sum()
                ):
                    kept = likely
                    break
        if iterate.verdict:
            if kept.all():
                break
            point = problem.at(iterate.theta)
            if not pulled_features(problem, point, 1.0, iterate.proof)[~kept].any():
                break
            yield iterate._replace(verdict=None, proof=Proof())
            kept |= pulled_features(problem, point, NEARLY, iterate.proof)
    yield iterate


def _is_worth_narrowing(kept: NDArray) -> bool:
    return bool(0 < 2 * kept.sum() <= len(kept))


def _widened(iterate: Iterate, rows: NDArray) -> Iterate:
    def widen(part: NDArray) -> NDArray:
        whole = np.zeros((len(rows), part.shape[1]))
        whole[rows] = part
        return whole

    if rows.all():
        return iterate
    runaway = None if iterate.runaway is None else widen(iterate.runaway)
    return iterate._replace(theta=widen(iterate.theta), runaway=runaway)


class Descent:
    """From a point to a verdict, on all of a problem's features."""

    goal: float  # the relative gap that the present method aims at
    judge: Judge  # of exact Newton steps
    # These belong to L-BFGS and the matrix-free Newton steps, which take turns.
    history: History
    gain_trend: Trend  # of the gain that the steps expect
    bound_trend: Trend  # of the bound that the gradient gives
    trusts_gradient: bool  # to prove the gap without a Newton step
    is_stuck: bool  # so that the next step must be an exact one
    has_restarted: bool  # with fresh curvature, for an exact step

    def __init__(
        self, problem: Problem, point: Point, method: Method, rough: list[Method], tol: float
    ) -> None:
        """`rough` has a sparse lasso's own Newton methods, to take in turn until each lags."""
        self.problem, self.point, self.tol = problem, point, tol
        self.rough, self.next_rough = next(iter(rough), None), next(iter(rough[1:]), None)
        # Small problems go past `tol`, for the coefficients' sake.
        self.is_small, self.polish = costs.is_small(problem.samples), min(tol, tol**2)
        self.method: Method | None = None
        self.n_steps, self.n_products = 0, 0.0
        self._turn_to(method)

    def __iter__(self) -> Iterations:
        while True:
            iterate = self._advance()
            is_part = self.is_small and self.method is not Method.NEWTON
            if iterate.verdict or not is_part or self.n_steps % STEPS_IN_AN_ITERATION == 0:
                yield iterate

    def _advance(self) -> Iterate:
        """Take steps until one gets somewhere, or there is a verdict."""
        while True:
            if self.method not in (Method.DUAL, Method.NEWTON):
                if is_proved(proof := self._proof_by_gradient(), self.goal):
                    return Iterate(self.point.theta, self.point.value, Verdict.CONVERGED, proof)
                self._turn_to(self._matrix_free_method())
            start, step = self.point, self._step()
            iterate = self._judge(start, step)
            del start
            if iterate.verdict not in (None, Verdict.STALLED) or self._carries_on(step, iterate):
                return iterate
            if step.reached is not None:
                return iterate._replace(verdict=None)

    # Which method takes the next step.

    def _matrix_free_method(self) -> Method:
        """L-BFGS, until a quadratic model will do better or its steps seem to have finished."""
        history, is_near = self.history, self.history.gains[-1] <= NEAR * self.point.value
        is_ready = is_near or self._is_at_warm_start or self.rough is Method.NEWTON_CD
        if self.rough and self.trusts_gradient and is_ready:
            return self.rough
        is_waiting = self.trusts_gradient and self.bound_trend.waited < max(
            PATIENCE, self.n_steps / 6
        )
        is_finished = history.has_settled(self.small) and not is_waiting
        is_lost = self.is_stuck or history.is_lost_in(noise(self.problem, self.point))
        is_due = len(history.values) % CHECK_INTERVAL == 0
        return Method.NEWTON_CG if is_finished or is_lost or is_due else Method.LBFGS

    def _carries_on(self, step: Step, iterate: Iterate) -> bool:
        """Hand over if this step calls for it. Returns whether the iterate stands as it is."""
        method, has_stalled = self.method, iterate.verdict is Verdict.STALLED
        if method is Method.NEWTON:
            return True
        if method is Method.DUAL:
            if self.dual_trend.waited >= PATIENCE or self.dual.is_at_its_limit:
                self._turn_to(Method.LBFGS)
            return step.reached is not None
        has_failed = step.reached is None and step.direction is None
        self.is_stuck = has_failed and method is Method.LBFGS
        patience: float = LONG_PATIENCE if self.next_rough is Method.NEWTON_CD else ROUGH_PATIENCE
        if method is self.rough and (has_failed or self.gain_trend.waited >= patience):
            self.rough, self.next_rough, self.gain_trend = self.next_rough, None, Trend(10)
            vars(self).pop("rough_stepper", None)
        if has_stalled and not self.has_restarted:  # the old curvature may be to blame
            self.is_stuck = True
            return False
        # A Newton step gains a factor of ten or more, so the others must gain that for its work.
        price, is_quick = costs.newton_step_in_passes(self.problem, self.point)
        patience = max(min(price, LONG_PATIENCE) if is_quick else price, PATIENCE)
        if self.gain_trend.waited >= patience or (has_stalled and is_quick):
            self._turn_to(Method.NEWTON)
            return not (has_stalled or has_failed)
        return not has_failed

    def _turn_to(self, method: Method) -> None:
        previous, self.method = self.method, method
        routes.record(method.value)
        if method in (Method.NEWTON, Method.NEWTON_CG):
            self._use_float64()
        if method is Method.DUAL:
            self.dual, self.dual_trend = DualAscent(self.problem, self.point.theta[-1]), Trend(2)
        elif method is Method.NEWTON:
            vars(self).pop("curvature", None)
            vars(self).pop("rough_stepper", None)
            self.factorised = newton.Factorised()
            self.goal, self.judge = self.tol, Judge(self.tol, self.polish)
        elif previous in (None, Method.DUAL):
            if previous is Method.DUAL:
                theta = vars(self).pop("dual").best_start()
                self.point = self.problem.at(theta)
            self._start_matrix_free()

    def _start_matrix_free(self) -> None:
        problem, point = self.problem, self.point
        self.goal = self.polish / GAP_FACTOR if self.is_small else self.tol
        self.judge = Judge(self.goal, self.goal)
        self.history, self.gain_trend, self.bound_trend = History(point.value), Trend(10), Trend(2)
        self.n_steps, self.is_stuck, self.has_restarted = 0, False, False
        # Without a penalty the gradient proves nothing, and only a Newton step shows separation.
        is_balanced = corrects_intercepts(problem) or not problem.fit_intercept
        self.trusts_gradient = is_balanced and not problem.may_separate

    def _use_float64(self) -> None:
        if (exact := self.problem.in_float64()) is not self.problem:
            self.problem, self.point = exact, exact.at(self.point.theta)
            if "curvature" in vars(self):
                self.curvature.problem = exact

    # The step, and what it shows.

    @cached_property
    def curvature(self) -> Curvature:
        return Curvature(self.problem, self.point)

    @cached_property
    def rough_stepper(self) -> newton.ByCoordinates | newton.Cached:
        if self.rough is Method.NEWTON_CD:
            return newton.ByCoordinates(self.problem)
        return newton.Cached(self.problem, self.curvature)

    @property
    def small(self) -> float:
        """The gain that is not worth another step."""
        return attainable(self.goal) * self.point.value

    @property
    def _is_at_warm_start(self) -> bool:
        return len(self.history.values) == 1 and bool(self.point.theta[:-1].any())

    def _step(self) -> Step:
        problem, point = self.problem, self.point
        if self.method is Method.DUAL:
            return self.dual.step(GAP_FACTOR * self.tol)
        if self.method is Method.NEWTON:
            return self.factorised.step(problem, point, self.small)
        if self.method is not Method.NEWTON_CD:
            self.curvature.refresh(point, self.n_steps, self.history.gains[-1])
        if self.method is Method.LBFGS:
            return lbfgs.step(problem, point, self.curvature)
        if self.method is self.rough:
            return self.rough_stepper.step(point, GAP_FACTOR * attainable(self.goal))
        self.has_restarted = self.n_products > 0
        self.curvature.refresh(point, self.n_steps, 0, now=True, afresh=self.has_restarted)
        step = newton.by_conjugate_gradients(
            problem, point, self.curvature, self.small, self.has_restarted
        )
        self.n_products, self.trusts_gradient = self.n_products + step.passes / 2, False
        return step

    def _judge(self, start: Point, step: Step) -> Iterate:
        self.point = end = step.reached or start
        self.n_steps += step.reached is not None or step.direction is not None
        if step.proof is not None:
            self.dual_trend.record(step.proof.gap, step.passes)
            if is_proved(step.proof, self.tol):
                return Iterate(end.theta, end.value, Verdict.CONVERGED, step.proof)
            return Iterate(end.theta, end.value)
        if self.method is not Method.NEWTON and (step.reached or step.direction is not None):
            self.history.record(end.value, step.gain)
            self.gain_trend.record(step.gain, step.passes)
        if step.direction is None:
            return separated(self.problem, end) or Iterate(end.theta, end.value)
        iterate = self.judge.rule(self.problem, start, step.direction, step.gain, step.reached)
        is_spent = self.method is Method.NEWTON_CG and self.n_products > MOST_PRODUCTS
        return iterate._replace(verdict=iterate.verdict or Verdict.STALLED) if is_spent else iterate

    def _proof_by_gradient(self) -> Proof:
        """The proof that takes no Newton step, once the gradient is small enough to give it."""
        is_warm = self._is_at_warm_start
        if not (self.trusts_gradient and (is_warm or self.history.gains[-1] <= self.small)):
            return Proof()
        slope = least_slope(self.problem, self.point.theta, self.point.gradient)
        bound = expected_residual_bound(self.problem, self.point, slope)
        # A fifth of the gap that is promised is left for rounding and for the intercepts.
        if bound > self.small * (1 if is_warm else 0.8 * GAP_FACTOR):
            if not is_warm:
                self.bound_trend.record(bound, 1)
            return Proof()
        del slope
        self._use_float64()
        proof = prove(self.problem, self.point, None, attainable(self.goal))
        self.trusts_gradient = proof.gap <= 2 * GAP_FACTOR * self.goal
        return proof
