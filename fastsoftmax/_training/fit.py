"""`fit` and `fit_path`: the public functions, and their arguments."""

import inspect
import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._input import checks as check
from .._input.read_samples import Labelled, read_labelled
from .grid import changing_range
from .model import Model
from .trainer import Settings, Trainer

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
    fitted = trainer.fit(C, start)
    if fitted.message:
        warnings.warn(fitted.message, ConvergenceWarning, stacklevel=2)
    return fitted.model


def fit_path(X: Any, y: Any, Cs: int | Iterable[float] = 20, **fit_arguments: Any) -> list[Model]:
    """Fit one model for each `C`, from the strongest penalty down, each started from the last.

    Parameters
    ----------
    X, y, **fit_arguments
        As in `fit`, except for `C`.
    Cs : int or iterable of float
        A count makes a rising grid from the data, even in the logarithm. It starts where the
        penalty leaves nothing of the features, and ends where the model stops changing.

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
    trainer, models = Trainer(data, settings), list[Model]()
    if isinstance(values, int):
        values = changing_range(trainer, values)
    order = np.argsort(values, kind="stable")
    for index in order:
        fitted = trainer.fit_after(models[-2:], values[index], start)
        models.append(fitted.model)
        if fitted.message:
            message = f"At C={values[index]:g}: {fitted.message}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return [models[place] for place in np.argsort(order)]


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
