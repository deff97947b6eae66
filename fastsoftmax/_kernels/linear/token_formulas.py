"""The formulas that train a language model beyond its loss: token scores, and distillation.

Each gives a few results for each row. Given those again as `TERMS`, a later pass can find the
residuals of any range of classes without the others, and so a gradient can be made in parts.
"""

from math import inf
from typing import Any

from ..._runtime.jit import inline, routine
from ..._simd.pointer import Pointer, stack
from ..._simd.strip import Strip
from ..._simd.vector import Vector, fma, splat, where
from ..block_sizes import LARGEST_SAMPLE_BLOCK as BLOCK
from ..formulas import divergence as kl
from ..formulas.cross_entropy import label_along
from ..formulas.options import cap, cap_backward
from ..formulas.scores import score_gradient, scores, weighted_log_p
from ..linalg.products import clear
from ..memory.blocks import corner, flipped, read_block, write_block
from . import call as at
from .call import call_at, number, operand, tallies
from .strips import (
    add_bias,
    for_strip,
    keep_for_strip,
    logits_from,
    read_outcomes,
    read_strip,
    spare,
    strip_of,
    strip_starts,
    sum_of_rows,
)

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
def read_terms(call: Pointer, start: int, count: int, n_columns: int, table: Pointer) -> None:
    clear(table, TABLE)
    if call[at.TERMS]:
        source = flipped(corner(operand(call, at.TERMS), start, 0))
        read_block(source, n_columns, count, (table, BLOCK))


@inline
def write_results(call: Pointer, start: int, count: int, n_columns: int, table: Pointer) -> None:
    if call[at.RESULTS]:
        target = flipped(corner(operand(call, at.RESULTS), start, 0))
        write_block(target, n_columns, count, (table, BLOCK))


@inline
def get(call: Pointer, table: Pointer, column: int, i: int) -> Vector:
    return for_strip(call, table + column * BLOCK, i)


@inline
def put(call: Pointer, table: Pointer, column: int, i: int, weight: Vector, values: Vector) -> None:
    keep_for_strip(call, table + column * BLOCK, i, where(weight == 0.0, 0.0, values))


@inline
def class_lanes(call: Pointer, z: Strip, classes: Pointer, i: int) -> Vector:
    """For one class of each row: in each lane, the `j` at which `z[j]` holds it."""
    return label_along(z, int(classes[i])) if call[at.ALONG] else for_strip(call, classes, i)


@inline
def class_weights(call: Pointer, n_rows: int, like: Any) -> Strip:
    rows = read_strip(call, operand(call, at.CLASS_WEIGHT), n_rows, spare(call, 0, like))
    return strip_of(call, rows, n_rows, 0.0)


@routine
def token_scores(address: int, start: int, count: int, like: Any) -> None:
    """`WEIGHTED_LOG_P` is 0 without class weights."""
    call, table = call_at(address), stack(like, TABLE)
    labels, weights = stack(like, BLOCK), stack(like, BLOCK)
    inverse_temperature, softcap = number(call, at.INVERSE_TEMPERATURE), number(call, at.SOFTCAP)
    read_outcomes(call, start, count, False, labels, weights)
    add_bias(call, at.LOGITS, start, count, like)
    for i in strip_starts(call, count, like):
        z = strip_of(call, logits_from(call, at.LOGITS, i, like), count - i, -inf)
        if softcap:
            cap(z, softcap, z)
        log_p, entropy, best, top, log_total = scores(
            z, class_lanes(call, z, labels, i), inverse_temperature, number(call, at.STRICT) != 0
        )
        weighted, logsumexp = splat(like, 0.0), fma(top, inverse_temperature, log_total)
        if call[at.CLASS_WEIGHT]:
            w = class_weights(call, count - i, like)
            weighted = weighted_log_p(z, w, (top, log_total), inverse_temperature)
        results = log_p, entropy, logsumexp, weighted, best + 1.0, top, log_total
        for column in range(N_SCORES):
            put(call, table, column, i, for_strip(call, weights, i), results[column])
    write_results(call, start, count, N_SCORES, table)


@routine
def score_residuals(address: int, start: int, count: int, like: Any) -> None:
    """The terms give the residuals of the likeliest class and of the label, which would cancel."""
    call, table = call_at(address), stack(like, TABLE)
    labels, weights = stack(like, BLOCK), stack(like, BLOCK)
    inverse_temperature, softcap = number(call, at.INVERSE_TEMPERATURE), number(call, at.SOFTCAP)
    read_outcomes(call, start, count, False, labels, weights)
    read_terms(call, start, count, N_TERMS, table)
    add_bias(call, at.LOGITS, start, count, like)
    for i in strip_starts(call, count, like):
        z = out = strip_of(call, logits_from(call, at.LOGITS, i, like), count - i, -inf)
        if softcap:
            z = strip_of(call, spare(call, 1, like), count - i, -inf)
            cap(out, softcap, z)
        normaliser = get(call, table, GIVEN_TOP, i), get(call, table, GIVEN_LOG_TOTAL, i)
        a, b, c = get(call, table, A, i), get(call, table, B, i), get(call, table, C, i)
        score_gradient(z, normaliser, inverse_temperature, a, b, out)
        if call[at.CLASS_WEIGHT]:
            w = class_weights(call, count - i, like)
            for j in range(len(out)):
                out[j] = fma(c, w[j], out[j])
        best, at_best = class_lanes(call, z, table + BEST * BLOCK, i), get(call, table, AT_BEST, i)
        own, at_own = class_lanes(call, z, table + LABEL * BLOCK, i), get(call, table, AT_LABEL, i)
        unused = for_strip(call, weights, i) == 0.0
        for j in range(len(out)):
            out[j] = where(unused, 0.0, where(own == j, at_own, where(best == j, at_best, out[j])))
        if softcap:
            cap_backward(z, softcap, out)


@routine
def divergence(address: int, start: int, count: int, like: Any) -> None:
    """The targets are the teacher's logits. The results are not weighted, and the loss is."""
    call, table = call_at(address), stack(like, TABLE)
    labels, weights = stack(like, BLOCK), stack(like, BLOCK)
    settings = number(call, at.INVERSE_TEMPERATURE), number(call, at.BETA)
    read_outcomes(call, start, count, False, labels, weights)
    read_terms(call, start, count, N_DIVERGENCE, table)
    add_bias(call, at.LOGITS, start, count, like)
    for i in strip_starts(call, count, like):
        z = strip_of(call, logits_from(call, at.LOGITS, i, like), count - i, -inf)
        source = corner(operand(call, at.TARGETS), start + i, 0)
        given = read_strip(call, source, count - i, spare(call, 0, like))
        teacher, weight = strip_of(call, given, count - i, -inf), for_strip(call, weights, i)
        of_student = get(call, table, STUDENT, i), get(call, table, STUDENT + 1, i)
        of_teacher = get(call, table, TEACHER, i), get(call, table, TEACHER + 1, i)
        loss, mean = get(call, table, DIVERGENCE, i), get(call, table, MEAN, i)
        if not call[at.TERMS]:
            of_student = kl.normaliser_of(z, settings[0])
            of_teacher = kl.normaliser_of(teacher, settings[0])
            loss, mean = kl.divergence(z, teacher, (of_student, of_teacher), settings)
        if call[at.WANTS_RESIDUALS]:
            kl.divergence_gradient(z, teacher, (of_student, of_teacher), settings, mean, weight)
        results = loss, mean, of_student[0], of_student[1], of_teacher[0], of_teacher[1]
        for column in range(N_DIVERGENCE):
            put(call, table, column, i, weight, results[column])
        put(call, weights, 0, i, weight, weight * loss)
    tallies(call, call[at.SHARE])[at.LOSS] += sum_of_rows(weights, count)
    write_results(call, start, count, N_DIVERGENCE, table)
