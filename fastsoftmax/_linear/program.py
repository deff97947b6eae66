"""The steps that a plan takes, and how they are grouped into launches of the loop nest."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from .._kernels.linear import call as at
from .._kernels.linear import csr, dense, formulas, pairs, skipping, steps, token_formulas
from .._kernels.linear.formulas import Task
from .._kernels.linear.nest import MOST_STEPS
from .._runtime.jit import routine_address
from .._runtime.threads import count_shares
from .job import Job

_ADDRESS = object if numba.config.DISABLE_JIT else np.intp  # without it, steps are functions
FORMULAS = {
    Task.LOSS: formulas.cross_entropy,
    **dict.fromkeys([Task.CURVATURE, Task.HESSIAN_PRODUCT, Task.DUAL_STEP], formulas.curvature),
    Task.TOKEN_SCORES: token_formulas.token_scores,
    Task.SCORE_RESIDUALS: token_formulas.score_residuals,
    Task.DIVERGENCE: token_formulas.divergence,
}


class Phase(NamedTuple):
    by_rows: bool  # whether threads divide the rows
    steps: list[Any]  # False stands for one that is left out
    n_shares: int


class Launch(NamedTuple):
    phases: NDArray  # as the nest takes them
    n_shares: int


class Program(NamedTuple):
    before: list[Launch]
    each_piece: list[Launch]
    after: list[Launch]
    whole: list[Launch]  # all those, for rows that are one piece. A single share needs only one


def write_program(job: Job, words: list[int], piece_rows: int) -> Program:
    """For the choices that are in `words`."""
    wanted, n_shares = job.wanted, words[at.N_SHARES_PLANNED]
    coef_shares = count_shares(job.n_classes * job.n_features / 2, n_shares)
    prepare = bool(words[at.ZEROED_BYTES] or words[at.PACKED_COEF]) and steps.prepare
    finish = [
        wanted.coef and (csr.collect if job.is_sparse else dense.collect),
        job.penalises and not job.is_sparse and dense.penalise,
        wanted.intercept and steps.collect_class_sums,
    ]
    put_back = bool(words[at.SKIPPED]) and wanted.coef and skipping.put_back
    before = _launches(job, [Phase(False, [prepare], coef_shares)])
    each_piece = _launches(job, _piece_phases(job, words, piece_rows))
    after = _launches(job, [Phase(False, finish, coef_shares), Phase(False, [put_back], n_shares)])
    whole = before + each_piece + after
    if n_shares == 1:
        whole = [Launch(np.concatenate([launch.phases for launch in whole]), 1)]
    return Program(before, each_piece, after, whole)


def _piece_phases(job: Job, words: list[int], piece_rows: int) -> list[Phase]:
    wanted, nest, n_shares = job.wanted, words[at.NEST], words[at.N_SHARES_PLANNED]
    load: list[Any] = [job.stages_X and dense.stage]
    in_pairs = job.in_pairs and nest == at.OWNS_CLASSES and words[at.PACKS_FORWARD]
    products: Any = csr if job.is_sparse else pairs if in_pairs else dense
    forward = [products.forward]
    formula = [
        job.screens and steps.screen,
        formulas.predictions if job.is_prediction else FORMULAS[job.task],
        job.squares and not job.is_sparse and dense.square,
    ]
    product = csr.backward_squares if job.squares and job.is_sparse else products.backward
    backward = [
        wanted.intercept and steps.add_class_sums,
        bool(words[at.SKIPPED]) and skipping.sparse_backward,
        (wanted.coef or wanted.X) and product,
    ]
    store = [wanted.X and dense.write_grad_X]

    if nest == at.OWNS_ROWS:
        return [Phase(True, load + forward + formula + backward + store, n_shares)]
    by_rows = functools.partial(Phase, True, n_shares=min(n_shares, piece_rows))
    rest = [Phase(False, backward, n_shares), by_rows(store)]
    if nest == at.OWNS_FEATURES:
        return [by_rows(load + forward + formula), *rest]
    return [by_rows(load), Phase(False, forward, n_shares), by_rows(formula), *rest]


def _launches(job: Job, phases: list[Phase]) -> list[Launch]:
    launches = []
    for by_rows, chosen, n_shares in phases:
        if addresses := [_address(step, job.dtype) for step in chosen if step]:
            row = [int(by_rows), *addresses, *[0] * (MOST_STEPS - len(addresses))]
            launches.append(Launch(np.array([row], _ADDRESS), n_shares))
    return launches


def compile_pytorchs_steps(dtype: np.dtype) -> None:
    """Those that no NumPy function takes."""
    for step in token_formulas.score_residuals, token_formulas.divergence:
        _address(step, dtype)
    for step in (pairs.forward, pairs.backward) if dtype.itemsize == 4 else ():
        _address(step, dtype)


@functools.cache
def _address(step: Callable[..., None], dtype: np.dtype) -> Any:
    return routine_address(step, (0, 0, 0, dtype.type(0)))
