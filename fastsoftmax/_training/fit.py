"""`fit` and `fit_path`: validate, call a solver, wrap the result."""

import contextlib
import inspect
import itertools
import math
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._input import checks as check
from .._input.matching import order_by_name
from .._input.read_samples import Labelled, read_labelled
from .._solvers.certificate import gap_off_centre
from .._solvers.costs import dual_ascent_pays
from .._solvers.iterates import Iterate, Point, Proof, Status
from .._solvers.loop import minimise
from .._solvers.problem import Problem
from .._solvers.stopping import is_proved
from .convergence_messages import convergence_message
from .grid import make_grid
from .model import Model
from .training_set import TrainingSet

MOST_CS = 10_000  # each is a fit, so a larger count is a value of C that was given as a count


class ConvergenceWarning(UserWarning):
    """A fit ended short of its optimum, or has none. The model is finite and usable."""


def fit(
    X: Any,
    y: Any,
    *,
    C: float = 1.0,
    l1_ratio: float = 0.0,
    sample_weight: ArrayLike | None = None,
    class_weight: Mapping[Any, float] | str | None = None,
    fit_intercept: bool = True,
    tol: float = 1e-6,
    max_iter: int = 1000,
    start: Model | None = None,
    callback: Callable[[Model], object] | None = None,
    progress: bool = False,
    dtype: DTypeLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
) -> Model:
    """Fit a softmax regression to its optimum. The features need no scaling.

    The objective is scikit-learn's: the weighted mean cross-entropy, plus
    `(l1_ratio * |coef|_1 + (1 - l1_ratio) / 2 * |coef|^2) / (C * total weight)`.

    Parameters
    ----------
    X : array, memory map, frame, SciPy sparse matrix or Dask collection of shape (n, d)
    y : array_like
        Labels of any kind, or an `(n, K)` array of counts or probabilities.
    C : float
        The inverse strength of the penalty; `np.inf` for none.
    l1_ratio : float
        0 for an L2 penalty, 1 for L1, and between them for the elastic net.
    sample_weight : array_like of shape (n,), optional
        A weight of 2 is the same as a repeated row.
    class_weight : dict, series or "balanced", optional
        Multiplies the weights of each class's samples. "balanced" makes the classes' totals equal.
    fit_intercept : bool
        Whether to fit unpenalised intercepts.
    tol : float
        The relative gap to the optimal objective at which to stop. A converged fit has proved
        that it is within `10 * tol`, and `Model.gap` is the bound.
    max_iter : int
    start : Model, optional
        Where to start from. It must have the same classes and features.
    callback : callable, optional
        Gets the `Model` so far after each iteration, and stops the fit by returning True.
    progress : bool
        Show a progress bar.
    dtype : {None, np.float64}
        float32, float16 and 8-bit `X` is computed in float32, unless this forces float64.
    offset : array_like of shape (n, K), optional
        Added to the logits, in the order of `classes`. `-inf` means that a row could not have
        had that class.
    penalty_factor : array_like of shape (d,), optional
        Multiplies both penalties of each feature. 0 leaves it unpenalised.

    Returns
    -------
    Model

    Warns
    -----
    ConvergenceWarning
        If the fit stops short of `tol`, or the data is separable and there is no penalty.

    Examples
    --------
    >>> model = fit([[0.0], [1.0], [2.0], [3.0]], ["cold", "cold", "hot", "hot"])
    >>> model.converged, model.predict([[2.5]]).tolist()
    (True, ['hot'])
    """
    C = check_C(C)
    settings = Settings(
        l1_ratio,
        class_weight,
        fit_intercept,
        tol,
        max_iter,
        callback,
        progress,
        dtype,
        penalty_factor,
    )
    trainer = Trainer(read_labelled(X, y, sample_weight, offset=offset), settings)
    model, message = trainer.fit(C, trainer.read_start(start))
    if message:
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return model


def fit_path(X: Any, y: Any, Cs: int | Iterable[float] = 20, **fit_arguments: Any) -> list[Model]:
    """Fit one model for each `C`, from the strongest penalty down, each started from the last.

    Parameters
    ----------
    X, y, **fit_arguments
        As in `fit`, except for `C`.
    Cs : int or iterable of float
        A count makes a rising grid from the data, even in the logarithm. It starts where the
        penalty leaves nothing of the features, and ends where it hardly restrains them.

    Returns
    -------
    list of Model
        In the order of `Cs`.

    Examples
    --------
    >>> path = fit_path([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1], [10, 0.1], l1_ratio=1)
    >>> [bool(model.coef.any()) for model in path]
    [True, False]
    """
    if "C" in fit_arguments:
        raise TypeError("fit_path takes its values of C from Cs, so it has no argument C")
    values = read_Cs(Cs)
    data, settings, start = read_fit_arguments(X, y, fit_arguments)
    trainer, fitted = Trainer(data, settings), {}
    if isinstance(values, int):
        values = make_grid(trainer.data, settings.l1_ratio, values).Cs
    for index, model, message in trainer.path(values, start):
        fitted[index] = model
        if message:
            warnings.warn(f"At C={model.C:g}: {message}", ConvergenceWarning, stacklevel=2)
    return [fitted[index] for index in range(len(values))]


def read_fit_arguments(
    X: Any, y: Any, arguments: dict[str, Any], **groups: Any
) -> tuple[Labelled, "Settings", Model | None]:
    """The data, settings and start that these keywords of `fit` stand for."""
    call = inspect.signature(fit).bind(X, y, **arguments)
    call.apply_defaults()
    given = call.arguments
    settings = Settings(**{field.name: given[field.name] for field in fields(Settings)})
    data = read_labelled(X, y, given["sample_weight"], offset=given["offset"], **groups)
    return data, settings, given["start"]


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


def read_Cs(Cs: Any) -> int | list[float]:
    """A count, or the values."""
    result: int | list[float]
    if isinstance(Cs, int | np.integer) and not isinstance(Cs, bool):
        result = count = check.integer(Cs, "Cs", least=1)
    elif np.iterable(Cs):
        result = [check_C(C, f"Cs[{i}]") for i, C in enumerate(itertools.islice(Cs, MOST_CS + 1))]
        count = len(result)
    else:
        raise TypeError(f"Cs must be a list of values of C, or how many to try, not {Cs!r}")
    if count > MOST_CS:
        raise ValueError(
            f"Cs asks for more than {MOST_CS:,} values of C, which is the most: "
            "for one value, pass it in a list"
        )
    return result


def check_C(C: Any, name: str = "C") -> float:
    return check.number(C, name, "positive, or np.inf for no penalty", lambda value: value > 0)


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


class Trainer:
    """Fits one data set at any `C`."""

    def __init__(self, data: Labelled, settings: Settings) -> None:
        self.settings = settings
        self.data = TrainingSet(
            data,
            settings.class_weight,
            settings.fit_intercept,
            settings.dtype,
            settings.penalty_factor,
        )

    def path(
        self, Cs: Sequence[float], start: Model | None
    ) -> Iterator[tuple[int, Model, str | None]]:
        """Each `C`'s index, model and message, from the strongest penalty down."""
        guess, trail = self.read_start(start), deque[Model](maxlen=2)
        for index in sorted(range(len(Cs)), key=Cs.__getitem__):
            if trail:
                # Dual ascent from nothing is quicker than L-BFGS from a good guess.
                problem = self.data.problem(Cs[index], self.settings.l1_ratio)
                is_dual = dual_ascent_pays(problem)
                guess = None if is_dual else _extrapolate(trail[0], trail[-1], Cs[index])
            model, message = self.fit(Cs[index], guess)
            trail.append(model)
            yield index, model, message

    def fit(self, C: float, guess: Model | None) -> tuple[Model, str | None]:
        """The model, and what to warn of."""
        problem = self.data.problem(C, self.settings.l1_ratio)
        history = list[float]()
        start = self._start(problem, guess)
        iterate, iterations = (
            Iterate(start.theta, math.nan),
            minimise(problem, start, self.settings.tol),
        )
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
                if iterate.status:
                    break
        del iterations  # and all that the solver holds
        iterate = self._with_rounding(problem, iterate)
        model = self._model(problem, iterate.theta, history, C)
        model.converged, model.gap = iterate.status is Status.CONVERGED, iterate.proof.gap
        return model, convergence_message(
            self.data, problem, iterate, self.settings.tol, len(history)
        )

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

    def read_start(self, start: Model | None) -> Model | None:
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
