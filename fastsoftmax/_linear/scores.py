"""`linear_scores`: what a trainer wants to know of each row's logits, and its gradients."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._input.loss import loss_options
from .._input.samples import Samples, over_blocks
from .._kernels.linear import token_formulas as column
from .._kernels.linear.call import Operands, Request, Task
from .engine import Wanted
from .layer_problem import LayerProblem
from .sums import accumulate


class Scores(NamedTuple):
    log_p: Any
    entropy: Any
    logsumexp: Any
    argmax: Any


def linear_scores(
    X: Any,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike | None = None,
    *,
    temperature: float = 1.0,
    softcap: float | None = None,
    ignore_index: int | None = None,
    dtype: DTypeLike | None = None,
) -> Scores:
    """Score each row of the logits `X @ coef.T + intercept`, without ever holding them all.

    Parameters
    ----------
    X, coef, intercept, softcap, dtype
        As in `linear_cross_entropy`.
    y : array_like
        Labels in `0..K-1`, of shape `X.shape[:-1]`.
    temperature : float
        Divides the logits, after `softcap`.
    ignore_index : int, optional
        Rows with this label give 0, 0, 0 and -1. In a dense `X` they may hold NaN.

    Returns
    -------
    Scores
        The named tuple `(log_p, entropy, logsumexp, argmax)`, each of shape `X.shape[:-1]`. `log_p`
        is the label's, and `argmax` is the first of the likeliest classes.

    Examples
    --------
    >>> scores = linear_scores([[0.0], [5.0]], [0, 0], [[0.0], [1.0]])
    >>> scores.log_p.round(3), scores.entropy.round(3), scores.argmax
    (array([-0.693, -5.007]), array([0.693, 0.04 ]), array([0, 1]))
    """
    inputs, options = (X, y, coef, intercept, None, None), (0.0, softcap, 0.0, ignore_index)
    problem = LayerProblem(inputs, loss_options(*options), 0.0, "none", dtype, False, temperature)
    table = problem.rounded(score_table(problem)).T.reshape(-1, *problem.row_shape)
    floats = (table[k].copy() for k in (column.LOG_P, column.ENTROPY, column.LOGSUMEXP))
    return Scores(*floats, table[column.RANK].astype(np.intp) - 1)  # type: ignore[call-arg]


@over_blocks(lambda *answers: any(answers))
def _has_targets(block: Samples) -> bool:
    return block.y.ndim == 2


def _request(problem: LayerProblem, task: Task, skip_below: float) -> Request:
    return problem.request(skip_below)._replace(task=task, scale=1.0)


def score_table(problem: LayerProblem) -> NDArray:
    """The results of `token_scores`, with a row for each sample."""
    if _has_targets(problem.samples):
        raise ValueError("y has a target for each class, but scores need one label for each row")
    request = _request(problem, Task.TOKEN_SCORES, 0.0)
    given = Operands(class_weight=problem.class_weight)
    return accumulate(
        problem.samples, problem.model, request, given, Wanted(), column.N_SCORES
    ).loss


class ScoreGradients:
    """Of the sum of a `score_table` times `upstream`, whose ignored rows are never read."""

    def __init__(
        self, problem: LayerProblem, table: NDArray, upstream: NDArray, skip_below: float
    ) -> None:
        assert isinstance(problem.samples, Samples)
        self.problem, self.request = problem, _request(problem, Task.SCORE_RESIDUALS, skip_below)
        counts = table[:, column.RANK, None] != 0
        upstream = np.where(counts, upstream, 0).astype(np.float64)
        labels = np.where(counts[:, 0], problem.samples.y, 0).astype(np.intp)
        with np.errstate(all="ignore"):
            self.samples = replace(problem.samples, weights=np.abs(upstream).sum(axis=1))
            self.terms = self._terms(table.T.astype(np.float64), upstream.T, labels)

    def _terms(self, scores: NDArray, upstream: NDArray, labels: NDArray) -> NDArray:
        of_label, of_entropy, of_logsumexp, of_weighted = (
            upstream[k] / self.problem.temperature
            for k in (column.LOG_P, column.ENTROPY, column.LOGSUMEXP, column.WEIGHTED_LOG_P)
        )
        w, best = self.problem.class_weight, np.maximum(scores[column.RANK] - 1, 0).astype(np.intp)
        w = np.broadcast_to(0.0, self.samples.n_classes) if w is None else w.astype(np.float64)
        shared = of_logsumexp - of_entropy * scores[column.ENTROPY] - of_weighted * w.sum()

        def residual(k: NDArray, log_p: NDArray) -> NDArray:
            p = np.exp(log_p)
            of_all = p * (shared - of_entropy * np.where(p == 0, 0, log_p)) + of_weighted * w[k]
            return of_all - of_label * np.where(k == labels, np.expm1(log_p), p)

        terms = np.empty((column.N_TERMS, len(labels)))
        terms[[column.GIVEN_TOP, column.GIVEN_LOG_TOTAL]] = scores[[column.TOP, column.LOG_TOTAL]]
        terms[[column.A, column.B, column.C]] = shared - of_label, -of_entropy, of_weighted
        terms[[column.BEST, column.AT_BEST]] = best, residual(best, -scores[column.LOG_TOTAL])
        terms[[column.LABEL, column.AT_LABEL]] = labels, residual(labels, scores[column.LOG_P])
        return terms.T

    def __call__(self, classes: slice, gradients: Operands) -> None:
        """Write the `gradients` that those classes make, in the model's dtype."""
        terms, w = self.terms.copy(), self.problem.class_weight
        terms[:, [column.BEST, column.LABEL]] -= classes.start
        given = gradients._replace(terms=terms, class_weight=None if w is None else w[classes])
        model = self.problem.model.of_classes(classes)
        accumulate(self.samples, model, self.request, given, Wanted())
