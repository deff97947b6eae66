"""A block of logits, as the strips that formulas take: a row, or a vector's worth of rows."""

from math import inf
from typing import NamedTuple

from numpy import float64

from ..._runtime.jit import inline, routine
from ..._simd.pointer import Pointer, lanes
from ..._simd.product import Rows
from ..._simd.strip import Strip, across, along
from ..._simd.vector import Vector, first_lane, load, splat, store, sum_lanes, where
from ..formulas.cross_entropy import label_along
from ..memory.blocks import (
    Matrix,
    corner,
    fetch,
    flipped,
    padded,
    prefetch_rows,
    read_block,
    rows_from,
)


class Block(NamedTuple):
    """It has at most `MOST_BLOCK_ROWS` rows."""

    n_rows: int
    n_classes: int
    along: bool  # If so a sample's logits are contiguous, and if not a class's are.
    logits: Rows
    second_logits: Rows  # of a second layer on the same rows, if there is one
    wants_residuals: bool
    residuals: Rows  # The slopes of the loss in each logit. They may overwrite the logits.
    spare: Rows  # Each of its two rows has room for a strip.


class Given(NamedTuple):
    """What a formula knows of the rows, and where their results go. Any of it may be absent."""

    labels: Matrix  # a single row, as are the next two
    weights: Matrix
    class_weight: Matrix
    targets: Matrix  # with a row for each sample, as have the rest
    terms: Matrix  # from an earlier pass
    results: Matrix


@inline
def given_from(given: Given, row: int) -> Given:
    return Given(
        corner(given.labels, 0, row),
        corner(given.weights, 0, row),
        given.class_weight,
        corner(given.targets, row, 0),
        corner(given.terms, row, 0),
        corner(given.results, row, 0),
    )


@inline
def strip_starts(block: Block) -> range:
    """The first row of each strip."""
    return range(0, block.n_rows, 1 if block.along else lanes(block.logits[0]))


@inline
def _first_strip(block: Block, rows: Rows, n_rows: int, fill: float) -> Strip:
    if block.along:
        return along(rows[0], block.n_classes, fill)
    return across(rows[0], rows[1], block.n_classes, n_rows, 0.0)


@inline
def strip_at(block: Block, rows: Rows, i: int, fill: float) -> Strip:
    """Of the logits or residuals, from row `i`. Missing classes read as `fill`, and rows as 0."""
    start, step = rows
    return _first_strip(
        block, (start + i * (step if block.along else 1), step), block.n_rows - i, fill
    )


@inline
def spare_strip(block: Block, which: int, i: int, fill: float) -> Strip:
    start = rows_from(block.spare, which)[0]
    return _first_strip(block, (start, lanes(start)), block.n_rows - i, fill)


@routine
def _fetch_strip(source: Matrix, n_rows: int, n_classes: int, is_along: bool, to: Pointer) -> Rows:
    if is_along:
        return fetch(source, 1, n_classes, (to, 0))
    return fetch(flipped(source), n_classes, min(n_rows, lanes(to)), (to, lanes(to)))


@inline
def read_strip(block: Block, source: Matrix, which: int, i: int, fill: float) -> Strip:
    """Of a matrix in the shape of the logits. It is converted into that spare strip if need be."""
    n_rows, spare = block.n_rows - i, rows_from(block.spare, which)[0]
    rows = _fetch_strip(corner(source, i, 0), n_rows, block.n_classes, block.along, spare)
    return _first_strip(block, rows, n_rows, fill)


@routine
def read_outcomes(
    given: Given, n_rows: int, scale: float, ignored: float, labels: Pointer, weights: Pointer
) -> None:
    """Each row's label and scaled weight, and then zeros up to a whole vector."""
    for source, buffer, absent in (given.labels, labels, 0.0), (given.weights, weights, 1.0):
        for i in range(0, n_rows, lanes(buffer)):
            store(buffer + i, splat(buffer, absent))
        if source.address:
            prefetch_rows(flipped(source), n_rows, 2 * n_rows)
            read_block(source, 1, n_rows, (buffer, 0))
    for i in range(n_rows, padded(n_rows, lanes(weights))):
        weights[i] = 0
    for i in range(0, n_rows, lanes(labels)):
        store(weights + i, where(load(labels + i) == ignored, 0.0, load(weights + i) * scale))


@inline
def for_strip(block: Block, by_row: Pointer, i: int) -> Vector:
    """A strip's share of one number for each row."""
    return splat(by_row, by_row[i]) if block.along else load(by_row + i)


@inline
def keep_for_strip(block: Block, by_row: Pointer, i: int, values: Vector) -> None:
    if block.along:
        by_row[i] = first_lane(values)
    else:
        store(by_row + i, values)


@inline
def class_lanes(block: Block, z: Strip, classes: Pointer, i: int) -> Vector:
    """For one class of each row: in each lane, the `j` at which `z[j]` holds it."""
    return label_along(z, int(classes[i])) if block.along else load(classes + i)


@inline
def sum_of_rows(by_row: Pointer, count: int) -> float:
    values, total = along(by_row, count, 0.0), splat(by_row, 0.0)
    for j in range(len(values)):
        total = total + values[j]
    result: float = float64(first_lane(sum_lanes(total)))
    if not abs(result) < inf:  # float64 may hold what float32 could not.
        result = 0.0
        for i in range(count):
            result += by_row[i]
    return result
