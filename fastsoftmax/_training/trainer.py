"""Fits of one data set: start the solver, watch it, and wrap the result."""

import contextlib
import copy
import itertools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input.matching import order_by_name
from .._input.read_samples import Labelled
from .._solvers.certificate import gap_off_centre
from .._solvers.costs import dual_ascent_pays
from .._solvers.iterates import Iterate, Point, Proof, Status
from .._solvers.loop import minimise
from .._solvers.problem import Problem
from .._solvers.stopping import is_proved
from .convergence_messages import convergence_message
from .model import Model
from .training_set import TrainingSet


@dataclass
class Settings:
    """The arguments of `fit` that are not data, checked."""

    l1_ratio: float = 0.0
    class_weight: Any = None
    fit_intercept: bool = True
    tol: float = 1e-6
    max_iter: int = 1000
    callback: Callable[[Model], object] | None = None
    progress: bool = False
    dtype: Any = None
    penalty_factor: Any = None

    def __post_init__(self) -> None:
        self.l1_ratio = check.fraction(self.l1_ratio, "l1_ratio")
        self.tol = check.non_negative(self.tol, "tol")
        self.max_iter = check.integer(self.max_iter, "max_iter", least=0)
        check.check_choice(self.fit_intercept, "fit_intercept", (True, False))
        self.fit_intercept = bool(self.fit_intercept)
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be callable, not {self.callback!r}")
        if isinstance(self.class_weight, Mapping):
            self.class_weight = dict(self.class_weight)


class Fitted(NamedTuple):
    model: Model
    message: str | None  # to warn of
    objective: float
    loss: float  # the objective without its penalty
    ran_out: bool  # of iterations


class Trainer:
    """Fits one data set at any `C`. Another thread may `stop` it."""

    def __init__(
        self, data: Labelled, settings: Settings, stop: threading.Event | None = None
    ) -> None:
        self.settings, self.stop = settings, stop or threading.Event()
        self.data = TrainingSet(
            data,
            settings.class_weight,
            settings.fit_intercept,
            settings.dtype,
            settings.penalty_factor,
        )

    def but(self, **changes: Any) -> "Trainer":
        """The same, with other values for those settings that the data does not depend on."""
        other = copy.copy(self)
        other.settings = replace(self.settings, **changes)
        return other

    def fit_after(self, trail: Sequence[Model], C: float, start: Model | None = None) -> Fitted:
        """The next fit of a path, given its last one or two models, or else its `start`."""
        if not trail:
            return self.fit(C, start)
        # Dual ascent from nothing is quicker than L-BFGS from a good guess.
        if dual_ascent_pays(self.data.problem(C, self.settings.l1_ratio)):
            return self.fit(C, None)
        return self.fit(C, _extrapolate(trail[0], trail[-1], C))

    def fit(self, C: float, guess: Model | None) -> Fitted:
        problem = self.data.problem(C, self.settings.l1_ratio)
        history = list[float]()
        start = self._start(problem, self._checked(guess))
        iterate = Iterate(start.theta, math.nan)
        iterations = minimise(problem, start, self.settings.tol)
        del start
        with self._progress_bar(C) as bar:
            for iterate in itertools.islice(iterations, self.settings.max_iter):
                history.append(iterate.value)
                if bar is not None:
                    bar.set_postfix_str(f"objective {iterate.value:.9g}", refresh=False)
                    bar.update()
                callback = self.settings.callback
                if callback and _is_true(callback(self._model(problem, iterate.theta, history, C))):
                    iterate = iterate._replace(status=Status.STOPPED)
                if iterate.status or self.stop.is_set():
                    break
        del iterations  # and all that the solver holds
        iterate = self._with_rounding(problem, iterate)
        model = self._model(problem, iterate.theta, history, C)
        model.converged, model.gap = iterate.status is Status.CONVERGED, iterate.proof.gap
        message = convergence_message(self.data, problem, iterate, self.settings.tol, len(history))
        penalty = problem.l1_penalty(iterate.theta) + problem.l2_penalty(iterate.theta)
        return Fitted(model, message, iterate.value, iterate.value - penalty, not iterate.status)

    def _start(self, problem: Problem, guess: Model | None) -> Point:
        """The guess, unless it is worse than knowing nothing."""
        data = self.data
        if guess is None:
            return Point(data.cold_start())
        warm = problem.at(
            data.to_theta(problem, np.asarray(guess.coef), np.asarray(guess.intercept))
        )
        if warm.value <= data.cold_value():
            return warm
        cold = problem.at(data.cold_start())
        return warm if warm.value <= cold.value else cold

    def _with_rounding(self, problem: Problem, last: Iterate) -> Iterate:
        """The proof is of centred features, but the model's intercepts absorb the centre."""
        gap = gap_off_centre(problem, last.theta, last.proof.gap)
        proof = Proof(gap, last.proof.divergence)
        is_lost = last.status is Status.CONVERGED and not is_proved(proof, self.settings.tol)
        return last._replace(status=Status.OFF_CENTRE if is_lost else last.status, proof=proof)

    def _progress_bar(self, C: float) -> Any:
        if not self.settings.progress:
            return contextlib.nullcontext()
        from tqdm.auto import tqdm

        return tqdm(desc=f"Fitting C={C:g}")

    def _checked(self, start: Model | None) -> Model | None:
        if start is None:
            return None
        if not isinstance(start, Model):
            raise TypeError(f"start must be a Model, not {type(start).__name__}")
        start._check_shapes()
        if not np.array_equal(start.classes, self.data.classes):
            raise ValueError(
                f"start has the classes {start.classes}, but y has {self.data.classes}"
            )
        try:
            start._check_columns(self.data.feature_names, self.data.n_features)
        except ValueError as error:
            raise ValueError(f"start does not match X: {error}") from None
        names, own = self.data.class_names, start.class_names
        order = names and own and order_by_name(own, "start", "the columns of y", names)
        if not order:
            return start
        return replace(
            start, coef=np.asarray(start.coef)[order], intercept=np.asarray(start.intercept)[order]
        )

    def _model(self, problem: Problem, theta: NDArray, history: list[float], C: float) -> Model:
        data = self.data
        return Model(
            *data.from_theta(problem, theta),
            classes=data.classes,
            feature_names=data.feature_names,
            n_iter=len(history),
            history=np.array(history),
            C=C,
            l1_ratio=self.settings.l1_ratio,
            class_weight=data.class_weight,
            fit_intercept=data.fit_intercept,
            gap=math.inf,
            penalty_factor=data.penalty_factor,
            class_names=data.class_names,
            has_offset=data.has_offset,
        )


def _is_true(answer: Any) -> bool:
    """A callback may pass on what it called, such as the count from a file's `write`."""
    return (answer.item() if getattr(answer, "shape", None) == () else answer) is True


def _extrapolate(before: Model, last: Model, C: float) -> Model:
    """Continue the line through two solutions in `log C`, by one such step at most."""
    if not before.C < last.C < C < math.inf:
        return last
    reach = min(1, math.log(C / last.C) / math.log(last.C / before.C))
    coef = last.coef + reach * (last.coef - before.coef)
    if last.l1_ratio:
        coef *= coef * last.coef > 0
    intercept = last.intercept + reach * (last.intercept - before.intercept)
    return replace(last, coef=coef, intercept=intercept)
