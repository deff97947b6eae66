"""What a `ConvergenceWarning` says: the cause, where it lies, and the remedy."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._solvers.problem import Iterate, Problem, Verdict
from .training_set import TrainingSet

_INVOLVED = 0.05  # of the largest movement in log-odds
_MOST_NAMES = 8


def convergence_message(
    data: TrainingSet, problem: Problem, last: Iterate, tol: float, n_iter: int
) -> str | None:
    if last.verdict is Verdict.SEPARABLE:
        assert last.runaway is not None
        remedy = "a positive penalty_factor" if problem.is_penalised.any() else "a finite C"
        return (
            "The data is separable, completely or quasi-completely, so without a penalty some "
            f"coefficients grow without bound: {_involved(data, problem, last.runaway)}. "
            f"For predictions, pass {remedy}. For standard errors, which allow no penalty, drop "
            "those features, or merge the rare categories or classes that they set apart."
        )
    if last.verdict is None:
        return (
            f"The fit did not converge in max_iter={n_iter} iterations. Raise max_iter, go on "
            "with start=model, or strengthen the penalty with a smaller C."
            + " Without a penalty, the data may be separable."
            * problem.may_separate
        )
    if last.verdict is Verdict.STALLED:
        proved = f"only {last.proof.gap:.1g}" if last.proof.gap < math.inf else "no bound"
        return (
            f"The fit did not converge: it stopped making progress, and could prove {proved} for "
            f"its gap to the optimum, where tol={tol:g}. Rounding errors do that when columns are "
            "nearly collinear or some cells are far out. Mend those, lower C, or raise tol."
        )
    return None


def _involved(data: TrainingSet, problem: Problem, runaway: NDArray) -> str:
    """The features that move along a separating direction, and the classes that they set apart."""
    coef = runaway[:-1] * ~problem.is_penalised[:-1, None]
    moves = np.abs(coef - np.median(coef, axis=1, keepdims=True)) * problem.sizes[:-1, None]
    features = [data.feature_names[j] if data.feature_names else f"x{j}" for j in data.features]
    return (
        f"those of {_listed(features, moves.max(axis=1), 'feature', 'features')}, for "
        f"{_listed(data.classes[data.fitted].tolist(), moves.max(axis=0), 'class', 'classes')}"
    )


def _listed(names: Sequence[object], moves: NDArray, one: str, several: str) -> str:
    chosen = np.argsort(-moves, kind="stable")[: np.count_nonzero(moves >= _INVOLVED * moves.max())]
    shown = ", ".join(repr(names[i]) for i in sorted(chosen[:_MOST_NAMES]))
    more = f" and {len(chosen) - _MOST_NAMES} more" * (len(chosen) > _MOST_NAMES)
    return f"{one if len(chosen) == 1 else several} {shown}{more}"
