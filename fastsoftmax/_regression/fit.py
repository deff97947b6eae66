"""`fit` and `fit_path`: validate, call a solver, wrap the result."""

import contextlib
import inspect
import math
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._arguments import checks as check
from .._data.storage import Labelled, read_labelled
from . import solvers
from .model import Model
from .solvers.algebra import plus
from .solvers.problem import Iterate, Problem, Verdict
from .training_set import TrainingSet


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
    callback: Callable[[Model], bool | None] | None = None,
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
    class_weight : dict or "balanced", optional
        Multiplies the weights of each class's samples. "balanced" makes the classes' totals equal.
    fit_intercept : bool
        Whether to fit unpenalised intercepts.
    tol : float
        The estimated relative gap to the optimal objective at which to stop.
    max_iter : int
    start : Model, optional
        Where to start from. It must have the same classes and features.
    callback : callable, optional
        Gets the `Model` so far after each iteration, and stops the fit by returning True.
    progress : bool
        Show a progress bar.
    dtype : {None, np.float64}
        float32, float16 and 8-bit `X` is computed in float32, unless this forces float64.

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
    model, complaint = trainer.fit(C, trainer.read_start(start))
    if complaint:
        warnings.warn(complaint, ConvergenceWarning, stacklevel=2)
    return model


def fit_path(X: Any, y: Any, Cs: Iterable[float], **fit_arguments: Any) -> list[Model]:
    """Fit one model for each `C`, from the strongest penalty down, each started from the last.

    Parameters
    ----------
    X, y, **fit_arguments
        As in `fit`, except for `C`.
    Cs : iterable of float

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
    values = [check_C(C, f"Cs[{i}]") for i, C in enumerate(Cs)]
    data, settings, start = read_fit_arguments(X, y, fit_arguments)
    fitted = {}
    for index, model, complaint in Trainer(data, settings).path(values, start):
        fitted[index] = model
        if complaint:
            warnings.warn(f"At C={model.C:g}: {complaint}", ConvergenceWarning, stacklevel=2)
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


def _extrapolate(trail: Sequence[tuple[float, NDArray]], C: float, keep_signs: bool) -> NDArray:
    """Continue the line through the last two solutions in `log C`, by one such step at most."""
    (before_C, before), (last_C, last) = trail[0], trail[-1]
    if not before_C < last_C < C < math.inf:
        return last
    reach = min(1, math.log(C / last_C) / math.log(last_C / before_C))
    guess = plus(last, reach, plus(last, -1, before))
    if keep_signs:
        guess[:-1] *= guess[:-1] * last[:-1] > 0
    return guess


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
    callback: Callable[[Model], bool | None] | None = None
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
        self.data = TrainingSet(data, settings.class_weight, settings.fit_intercept, settings.dtype)

    def path(
        self, Cs: Sequence[float], start: Model | None
    ) -> Iterator[tuple[int, Model, str | None]]:
        """Each `C`'s index, model and complaint, from the strongest penalty down."""
        guess, trail = self.read_start(start), deque[tuple[float, NDArray]](maxlen=2)
        for index in sorted(range(len(Cs)), key=Cs.__getitem__):
            if trail:
                guess = _extrapolate(trail, Cs[index], keep_signs=self.settings.l1_ratio > 0)
            model, complaint = self.fit(Cs[index], guess)
            trail.append((Cs[index], self.theta))
            yield index, model, complaint

    def fit(self, C: float, guess: NDArray | None) -> tuple[Model, str | None]:
        """The model and what to warn of. Its parameters are also left in `theta`."""
        problem, history = self.data.problem(C, self.settings.l1_ratio), list[float]()
        start = None if guess is None else problem.at(self.data.balanced(problem, guess))
        if start is None or not start.value <= self.data.cold_value():
            start = problem.at(self.data.cold_start())
        iterations = solvers.minimise(problem, start, self.settings.tol)
        point = Iterate(start.theta, start.value)
        del start  # so that the solver can free its gradient
        with self._progress_bar(C) as bar:
            while True:
                try:
                    following = next(iterations)
                except StopIteration as end:
                    verdict = end.value
                    break
                if len(history) == self.settings.max_iter:
                    verdict = Verdict.OUT_OF_ITERATIONS
                    break
                point = Iterate(following.theta, following.value)
                history.append(point.value)
                if bar is not None:
                    bar.set_postfix_str(f"objective {point.value:.9g}", refresh=False)
                    bar.update()
                if self.settings.callback and self.settings.callback(
                    self._model(problem, point, history, C)
                ):
                    verdict = Verdict.STOPPED
                    break
        model = self._model(problem, point, history, C)
        model.converged, self.theta = verdict is Verdict.CONVERGED, point.theta
        return model, self._complaint(problem, verdict)

    def _progress_bar(self, C: float) -> Any:
        if not self.settings.progress:
            return contextlib.nullcontext()
        from tqdm.auto import tqdm

        return tqdm(desc=f"Fitting C={C:g}")

    def read_start(self, start: Model | None) -> NDArray | None:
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
            start._check_columns(self.data.feature_names, self.data.samples.shape[1])
        except ValueError as error:
            raise ValueError(f"start does not match X: {error}") from None
        return self.data.to_theta(np.asarray(start.coef), np.asarray(start.intercept))

    def _model(self, problem: Problem, point: Iterate, history: list[float], C: float) -> Model:
        data = self.data
        return Model(
            *data.from_theta(problem, point.theta),
            classes=data.classes,
            feature_names=data.feature_names,
            n_iter=len(history),
            history=np.array(history),
            C=C,
            l1_ratio=self.settings.l1_ratio,
            class_weight=self.settings.class_weight,
            fit_intercept=data.fit_intercept,
        )

    def _complaint(self, problem: Problem, verdict: Verdict) -> str | None:
        if verdict is Verdict.SEPARABLE:
            return (
                "The data is separable, completely or quasi-completely, so without a penalty some "
                "coefficients grow without bound. Pass a finite C, or drop the separating features."
            )
        if verdict is Verdict.OUT_OF_ITERATIONS:
            return (
                f"The fit did not converge in max_iter={self.settings.max_iter} iterations. "
                "Raise max_iter, go on with start=model, or strengthen the penalty with a "
                "smaller C."
                + " Without a penalty, the data may be separable."
                * (not problem.is_penalised)
            )
        if verdict is Verdict.STALLED:
            remedy = "Pass dtype=np.float64" if problem.dtype == np.float32 else "Lower C"
            return (
                f"The fit did not converge: {problem.dtype} rounding errors stopped it before "
                f"tol={self.settings.tol:g}. {remedy}, or raise tol."
            )
        return None
