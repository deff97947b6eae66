"""The formulas that train a language model beyond its loss: token scores, and distillation.

Each gives a few results for each row. Given those again as `TERMS`, a later pass can find the
residuals of any range of classes without the others, and so a gradient can be made in parts.
"""

from math import inf

from ..._runtime.jit import inline, routine
from ..._simd.pointer import Pointer, stack
from ..._simd.vector import Vector, fma, splat, where
from ..block_sizes import MOST_BLOCK_ROWS as BLOCK
from ..formulas import divergence as kl
from ..formulas.options import cap, cap_backward
from ..formulas.scores import score_gradient, scores, weighted_log_p
from ..linalg.products import clear
from ..memory.blocks import flipped, read_block, write_block
from ..reductions.block import (
    Block,
    Given,
    class_lanes,
    for_strip,
    keep_for_strip,
    read_outcomes,
    read_strip,
    spare_strip,
    strip_at,
    strip_starts,
    sum_of_rows,
)
from .call import Request

# The columns of the results of `token_scores`. An ignored row has 0, so `RANK` counts from 1.
N_SCORES = 7
LOG_P, ENTROPY, LOGSUMEXP, WEIGHTED_LOG_P, RANK, TOP, LOG_TOTAL = range(N_SCORES)
# Of the terms of `score_residuals`, which are `p (A + B log p) + C w` but at two classes.
N_TERMS = 9
GIVEN_TOP, GIVEN_LOG_TOTAL, A, B, C, BEST, AT_BEST, LABEL, AT_LABEL = range(N_TERMS)
# Of the results of `divergence`, which are also its terms. Each normaliser takes two.
N_DIVERGENCE = 6
DIVERGENCE, MEAN, STUDENT, TEACHER = 0, 1, 2, 4
TABLE = N_TERMS * BLOCK  # a block's results or terms on the stack, a column after a column


@inline
def read_terms(block: Block, given: Given, n_columns: int, table: Pointer) -> None:
    clear(table, TABLE)
    if given.terms.address:
        read_block(flipped(given.terms), n_columns, block.n_rows, (table, BLOCK))


@inline
def get(block: Block, table: Pointer, column: int, i: int) -> Vector:
    return for_strip(block, table + column * BLOCK, i)


@inline
def put(block: Block, table: Pointer, column: int, i: int, weight: Vector, values: Vector) -> None:
    keep_for_strip(block, table + column * BLOCK, i, where(weight == 0.0, 0.0, values))


@routine
def token_scores(block: Block, given: Given, request: Request) -> float:
    """`WEIGHTED_LOG_P` is 0 without class weights."""
    like, options, inverse_temperature = block.logits[0], request.options, 1 / request.temperature
    labels, weights, table = stack(like, BLOCK), stack(like, BLOCK), stack(like, TABLE)
    read_outcomes(given, block.n_rows, request.scale, options.ignore_index, labels, weights)
    for i in strip_starts(block):
        z = strip_at(block, block.logits, i, -inf)
        if options.softcap:
            cap(z, options.softcap, z)
        log_p, entropy, best, top, log_total = scores(
            z, class_lanes(block, z, labels, i), inverse_temperature, options.strict != 0
        )
        weighted, logsumexp = splat(like, 0.0), fma(top, inverse_temperature, log_total)
        if given.class_weight.address:
            w = read_strip(block, given.class_weight, 0, i, 0.0)
            weighted = weighted_log_p(z, w, (top, log_total), inverse_temperature)
        results = log_p, entropy, logsumexp, weighted, best + 1.0, top, log_total
        for column in range(N_SCORES):
            put(block, table, column, i, for_strip(block, weights, i), results[column])
    write_block(flipped(given.results), N_SCORES, block.n_rows, (table, BLOCK))
    return 0.0


@routine
def score_residuals(block: Block, given: Given, request: Request) -> float:
    """The terms give the residuals of the likeliest class and of the label, which would cancel."""
    like, options = block.logits[0], request.options
    labels, weights, table = stack(like, BLOCK), stack(like, BLOCK), stack(like, TABLE)
    read_outcomes(given, block.n_rows, request.scale, options.ignore_index, labels, weights)
    read_terms(block, given, N_TERMS, table)
    for i in strip_starts(block):
        z = out = strip_at(block, block.logits, i, -inf)
        if options.softcap:
            z = spare_strip(block, 1, i, -inf)
            cap(out, options.softcap, z)
        normaliser = get(block, table, GIVEN_TOP, i), get(block, table, GIVEN_LOG_TOTAL, i)
        a, b, c = get(block, table, A, i), get(block, table, B, i), get(block, table, C, i)
        score_gradient(z, normaliser, 1 / request.temperature, a, b, out)
        if given.class_weight.address:
            w = read_strip(block, given.class_weight, 0, i, 0.0)
            for j in range(len(out)):
                out[j] = fma(c, w[j], out[j])
        best = class_lanes(block, z, table + BEST * BLOCK, i)
        own = class_lanes(block, z, table + LABEL * BLOCK, i)
        at_best, at_own = get(block, table, AT_BEST, i), get(block, table, AT_LABEL, i)
        unused = for_strip(block, weights, i) == 0.0
        for j in range(len(out)):
            out[j] = where(unused, 0.0, where(own == j, at_own, where(best == j, at_best, out[j])))
        if options.softcap:
            cap_backward(z, options.softcap, out)
    return 0.0


@routine
def divergence(block: Block, given: Given, request: Request) -> float:
    """The targets are the teacher's logits. The results are not weighted, and the loss is."""
    like, settings = block.logits[0], (1 / request.temperature, request.beta)
    labels, weights, table = stack(like, BLOCK), stack(like, BLOCK), stack(like, TABLE)
    read_outcomes(given, block.n_rows, request.scale, request.options.ignore_index, labels, weights)
    read_terms(block, given, N_DIVERGENCE, table)
    for i in strip_starts(block):
        z, weight = strip_at(block, block.logits, i, -inf), for_strip(block, weights, i)
        teacher = read_strip(block, given.targets, 0, i, -inf)
        of_student = get(block, table, STUDENT, i), get(block, table, STUDENT + 1, i)
        of_teacher = get(block, table, TEACHER, i), get(block, table, TEACHER + 1, i)
        loss, mean = get(block, table, DIVERGENCE, i), get(block, table, MEAN, i)
        if not given.terms.address:
            of_student = kl.normaliser_of(z, settings[0])
            of_teacher = kl.normaliser_of(teacher, settings[0])
            loss, mean = kl.divergence(z, teacher, (of_student, of_teacher), settings)
        if block.wants_residuals:
            kl.divergence_gradient(z, teacher, (of_student, of_teacher), settings, mean, weight)
        results = loss, mean, of_student[0], of_student[1], of_teacher[0], of_teacher[1]
        for column in range(N_DIVERGENCE):
            put(block, table, column, i, weight, results[column])
        put(block, weights, 0, i, weight, weight * loss)
    if given.results.address:
        write_block(flipped(given.results), N_DIVERGENCE, block.n_rows, (table, BLOCK))
    return sum_of_rows(weights, block.n_rows)
