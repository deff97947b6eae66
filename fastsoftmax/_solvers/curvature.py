"""What L-BFGS knows of the Hessian: a preconditioner, rebuilt at times, and the latest steps."""

import functools
import math
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import orthant
from .algebra import dot, plus, updater
from .iterates import Point
from .preconditioner import Inverse, Preconditioner, choose_preconditioner
from .problem import Problem

# There are fewer pairs when the vectors are so long that they cost more than the data does.
FEWEST_PAIRS, MOST_PAIRS, MEMORY_BYTES = 3, 10, 48 << 20
FIRST_INTERVAL, LONGEST_INTERVAL = 3, 25  # iterations between chances to rebuild the preconditioner
SETTLED = 0.01  # after a relative decrease this small, the curvature is much as it was
FULL_DAMPING_GAP = 900  # in units of one sample's loss
WARM_GAP = 1e-4  # a guess at a warm start's relative gap, until the first steps give an estimate
ORDINARY_REACH = 100  # sizes; damping for a cell beyond that would freeze its whole feature


class Pair(NamedTuple):
    """A step, and the change that it made in the gradient, both flat."""

    step: NDArray
    change: NDArray
    curvature: float  # their inner product


def apply_inverse(
    pairs: list[Pair], precondition: Inverse, scale: float, vector: NDArray
) -> NDArray:
    """The two-loop recursion, with each update fused to the inner product that follows it."""
    if not pairs:
        return precondition(vector)
    shape, update, weights = vector.shape, updater(vector.size), []
    vector, work = vector.ravel(), np.empty(vector.size)
    product = dot(vector, pairs[-1].step)
    for pair, following in zip(pairs[::-1], [*pairs[-2::-1], pairs[0]], strict=True):
        weights.append(product / pair.curvature)
        product, vector = update(vector, -weights[-1], pair.change, work, following.step), work
    work = precondition(work.reshape(shape)).ravel()
    work *= scale
    product = dot(work, pairs[0].change)
    for pair, following in zip(pairs, [*pairs[1:], pairs[-1]], strict=True):
        weight = weights.pop() - product / pair.curvature
        product = update(work, weight, pair.step, work, following.change)
    return work.reshape(shape)


def with_pairs(precondition: Inverse, pairs: list[Pair], shape: tuple[int, ...]) -> Inverse:
    """Improve an inverse by the pairs, once it is scaled to fit the latest."""
    change = pairs[-1].change.reshape(shape) if pairs else None
    size = 0 if change is None else dot(change, precondition(change))
    scale = pairs[-1].curvature / size if size > 0 else 1
    return functools.partial(apply_inverse, pairs, precondition, scale)


def ridge_for(problem: Problem, gap: float) -> NDArray:
    """The penalty's curvature, or more while the optimum is far.

    A rare feature's few samples may all be saturated, so that it seems free to move without
    limit. At full damping it has the curvature of one undecided sample at its largest value.
    """
    n_samples = problem.samples.shape[0]
    damping = min(1, math.sqrt(max(gap, 0) * n_samples / FULL_DAMPING_GAP))
    reach = np.minimum(problem.columns.range, ORDINARY_REACH * problem.sizes[:-1])
    return np.maximum(problem.l2s[:-1], damping / n_samples * reach**2)


class Curvature:
    """L-BFGS and conjugate gradients share it. It builds nothing until it is refreshed."""

    preconditioner: Preconditioner

    def __init__(self) -> None:
        self.pairs: deque[Pair] = deque()
        self.n_steps = 0
        self.due = 0.0  # the step at which to think of rebuilding
        self.decrease = math.nan  # that the last step predicted

    def refresh(self, problem: Problem, point: Point, is_near: bool = False) -> None:
        """Rebuild the preconditioner if that is due and much has changed, or to be undamped."""
        if not self.due:
            memory = MEMORY_BYTES // (2 * point.theta.nbytes)
            self.pairs = deque(maxlen=min(max(memory, FEWEST_PAIRS), MOST_PAIRS))
            self.decrease = point.value * (WARM_GAP if point.theta[:-1].any() else 1)
            self.ridge, self.value = np.zeros(1), math.inf
        elif self.n_steps < self.due and not is_near:
            return
        ridge = ridge_for(problem, 0 if is_near else self.decrease)
        has_moved = self.value - point.value > SETTLED * point.value
        kind = choose_preconditioner(problem, self.n_steps)
        if has_moved or (self.ridge > 1.5 * ridge).any() or type(self.preconditioner) is not kind:
            vars(self).pop("preconditioner", None)  # so that two are never in memory at once
            self.preconditioner = kind(problem, point.theta, ridge)
            self.ridge, self.value = ridge, point.value
        interval = min(max(2 * self.n_steps, FIRST_INTERVAL), LONGEST_INTERVAL)
        self.due = self.n_steps + max(interval, self.preconditioner.cost / 4)

    def forget(self) -> None:
        self.due = 0.0

    def make_room(self) -> None:
        """Drop the pair that the next will replace, before a line search adds its own copies."""
        if len(self.pairs) == self.pairs.maxlen:
            self.pairs.popleft()

    def remember(self, before: Point, after: Point | None, decrease: float) -> None:
        self.n_steps, self.decrease = self.n_steps + 1, decrease
        if after is None:
            return
        step = plus(after.theta, -1, before.theta).ravel()
        change = plus(after.gradient, -1, before.gradient).ravel()
        self.pairs.append(Pair(step, change, dot(step, change)))

    def inverse(self, region: orthant.WholeSpace) -> Inverse:
        pairs, precondition = list(self.pairs), region.restrict(self.preconditioner)
        if isinstance(region, orthant.Orthant):
            gathered = ((region.gather(pair.step), region.gather(pair.change)) for pair in pairs)
            pairs = [Pair(step, change, dot(step, change)) for step, change in gathered]
        pairs = [pair for pair in pairs if pair.curvature > 0]
        return with_pairs(precondition, pairs, region.gradient.shape)
