"""What a `ConvergenceWarning` says: the cause, where it lies, and the remedy."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._solvers.iterates import Iterate, Status
from .._solvers.problem import Problem
from .training_set import TrainingSet

_INVOLVED = 0.05  # of the largest movement in log-odds
_MOST_NAMES = 8


def convergence_message(
    data: TrainingSet, problem: Problem, last: Iterate, tol: float, n_iter: int
) -> str | None:
    if last.status is Status.SEPARABLE:
        assert last.separating is not None
        remedy = "a positive penalty_factor" if problem.is_penalised.any() else "a finite C"
        return (
            "The data is separable, completely or quasi-completely, so without a penalty some "
            f"coefficients grow without bound: {_involved(data, problem, last.separating)}. "
            f"For predictions, pass {remedy}. For standard errors, which allow no penalty, drop "
            "those features, or merge the rare categories or classes that they set apart."
        )
    if last.status is None:
        hint = " Without a penalty, the data may be separable." if problem.may_separate else ""
        return (
            f"The fit did not converge in max_iter={n_iter} iterations. Raise max_iter, go on "
            f"with start=model, or strengthen the penalty with a smaller C.{hint}"
        )
    if last.status is Status.STALLED:
        proved = f"only {last.proof.gap:.1g}" if last.proof.gap < math.inf else "no bound"
        return (
            f"The fit did not converge: it stopped making progress, and could prove {proved} for "
            f"its gap to the optimum, where tol={tol:g}. Rounding errors do that when columns are "
            "nearly collinear or some cells are far out. Mend those, lower C, or raise tol."
        )
    if last.status is Status.OFF_CENTRE:
        assert problem.centre is not None
        terms = np.abs(problem.centre) * np.abs(last.theta[:-1]).max(axis=1)
        return (
            f"The fit found its optimum, but can promise only a gap of {last.proof.gap:.1g} once "
            f"its intercepts are rounded, where tol={tol:g}: the values of "
            f"{_listed(_feature_names(data), terms, 'feature', 'features')} differ only in their "
            "last digits. Subtract a typical value from them, or drop them if they are constant."
        )
    return None


def _feature_names(data: TrainingSet) -> list[str]:
    return [data.feature_names[j] if data.feature_names else f"x{j}" for j in data.features]


def _involved(data: TrainingSet, problem: Problem, separating: NDArray) -> str:
    """The features that move along a separating direction, and the classes that they set apart."""
    coef = separating[:-1] * ~problem.is_penalised[:-1, None]
    moves = np.abs(coef - np.median(coef, axis=1, keepdims=True)) * problem.sizes[:-1, None]
    features = _feature_names(data)
    return (
        f"those of {_listed(features, moves.max(axis=1), 'feature', 'features')}, for "
        f"{_listed(data.classes[data.fitted].tolist(), moves.max(axis=0), 'class', 'classes')}"
    )


def _listed(names: Sequence[object], moves: NDArray, one: str, several: str) -> str:
    chosen = np.argsort(-moves, kind="stable")[: np.count_nonzero(moves >= _INVOLVED * moves.max())]
    shown = ", ".join(repr(names[i]) for i in sorted(chosen[:_MOST_NAMES]))
    more = f" and {len(chosen) - _MOST_NAMES} more" if len(chosen) > _MOST_NAMES else ""
    return f"{one if len(chosen) == 1 else several} {shown}{more}"
