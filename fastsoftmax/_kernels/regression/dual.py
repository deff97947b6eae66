"""Dual coordinate ascent on CSR `X`, one sample at a time, with the lanes along the classes.

Each sample has dual probabilities `a`, and feature `j`'s coefficients are kept equal to
`-freedom[j] * sum_i w_i x_ij (a_i - y_i)`, where `freedom` is the inverse of its L2 penalty.
"""

from math import inf
from typing import NamedTuple

from numpy.typing import NDArray

from ..._runtime.jit import inline, kernel
from ..._runtime.threads import Threaded, share_of
from ..._simd.elementary import exp, log
from ..._simd.pointer import Pointer, pointer, prefetch, to_address
from ..._simd.strip import Strip, along
from ..._simd.target import CACHE_LINE
from ..._simd.vector import first_lane, fma, maximum, splat, sum_lanes, where
from ..formulas.softmax import log_softmax, softmax
from ..memory.blocks import Matrix, corner, entry
from .csr import Csr, index_at

# In shuffled order, each of these loads needs the one before it: samples ahead to start each.
_ROW_AHEAD, _ENTRIES_AHEAD = 8, 4


class State(NamedTuple):
    """Rows over the classes are padded to `class_step`, with zeros."""

    X: Csr
    offsets: Matrix
    weights: NDArray
    freedom: NDArray  # of each feature, or one number for them all, which stays in the cache
    intercept_freedom: float  # only a step size
    theta: NDArray
    duals: NDArray
    surplus: NDArray  # `sum_i w_i (a_i - y_i)`, which is zero at the optimum
    n_classes: int


class Row(NamedTuple):
    """Room for one sample's entries, and last its intercept's."""

    places: NDArray  # where each one's row of `theta` starts
    values: NDArray
    pulls: NDArray  # how far a change in the duals moves that row


@inline
def prefetch_classes(row: Pointer, step: int) -> None:
    for k in range(0, step, CACHE_LINE // 8):
        prefetch(to_address(row + k))


@inline
def read_row(state: State, i: int, row: Row) -> tuple[int, float]:
    """Returns how many entries there are, and how far the sample's duals move its own logits.

    It starts loading their rows of `theta`, so it is best called a sample ahead.
    """
    X, step, last = state.X, state.theta.shape[1], len(state.theta) - 1
    first, stop = index_at(X.indptr, i), index_at(X.indptr, i + 1)
    stiffness = 0.0
    for m in range(stop - first + 1):
        j, x, freedom = last, 1.0, state.intercept_freedom
        if first + m < stop:
            j, x = index_at(X.indices, first + m), entry(X.data, 0, first + m, 0.0)
            freedom = state.freedom[min(j, len(state.freedom) - 1)]
        pull = state.weights[i] * x * freedom
        row.places[m], row.values[m], row.pulls[m] = j * step, x, -pull
        stiffness += x * pull
        prefetch_classes(pointer(state.theta) + j * step, step)
    return stop - first + 1, stiffness


@inline
def store_logits(state: State, i: int, row: Row, count: int, z: Pointer) -> None:
    table, step = pointer(state.theta), state.theta.shape[1]
    logits = along(z, step, 0.0)
    for k in range(len(logits)):
        total = splat(z, 0.0)
        for m in range(count):
            total = fma(along(table + row.places[m], step, 0.0)[k], row.values[m], total)
        logits[k] = total
    if state.offsets.address:
        for k in range(state.n_classes):
            z[k] += entry(state.offsets, i, k, 0.0)


@inline
def move(state: State, i: int, row: Row, count: int, change: Strip) -> None:
    """Add `change` to sample `i`'s duals, and keep all else in step."""
    table, step = pointer(state.theta), state.theta.shape[1]
    a = along(pointer(state.duals) + i * step, step, 0.0)
    surplus = along(pointer(state.surplus), step, 0.0)
    for k in range(len(change)):
        delta = change[k]
        a[k], surplus[k] = a[k] + delta, fma(delta, state.weights[i], surplus[k])
        for m in range(count):
            coef = along(table + row.places[m], step, 0.0)
            coef[k] = fma(delta, row.pulls[m], coef[k])


@inline
def newton_change(p: Strip, a: Strip, stiffness: float, damped: Strip, change: Strip) -> float:
    """A step of `a` toward `p`, allowing for how `p` will answer. Returns twice their divergence.

    The entropy's inverse curvature lies between `a` and `p`; the larger is used.
    """
    drift = total = divergence = splat(p, 0.0)
    for k in range(len(p)):
        room, miss = maximum(p[k], a[k]), p[k] - a[k]
        damping = 1.0 / fma(room, stiffness, 1.0)
        change[k], damped[k] = miss * damping, room * damping
        drift, total = fma(miss, damping, drift), fma(room, damping, total)
        divergence = divergence + where(room > 0.0, miss * miss / room, 0.0)
    level, total = sum_lanes(drift) / sum_lanes(total), splat(p, 0.0)
    for k in range(len(p)):
        moved = maximum(splat(p, 0.0), a[k] + change[k] - damped[k] * level)
        change[k], total = moved, total + moved
    normaliser = 1.0 / sum_lanes(total)
    for k in range(len(p)):
        change[k] = change[k] * normaliser - a[k]
    return first_lane(sum_lanes(divergence))


@inline
def room(rooms: Row, index: int) -> Row:
    return Row(rooms.places[index], rooms.values[index], rooms.pulls[index])


@inline
def prefetch_coming(state: State, order: NDArray, now: int) -> None:
    X, step, last = state.X, state.theta.shape[1], len(order) - 1
    i = order[min(now + _ROW_AHEAD, last)]
    prefetch(corner(X.indptr, 0, i).address)
    prefetch(to_address(pointer(state.weights) + i))
    i = order[min(now + _ENTRIES_AHEAD, last)]
    prefetch_classes(pointer(state.duals) + i * step, step)
    for position in index_at(X.indptr, i), index_at(X.indptr, i + 1) - 1:
        prefetch(corner(X.indices, 0, position).address)
        prefetch(corner(X.data, 0, position).address)


@kernel
def ascend(state: State, order: NDArray, rooms: Row, scratch: NDArray) -> float:
    """Improve those samples' duals in turn. Returns an estimate of the gap that they had."""
    n_classes, step, gap = state.n_classes, state.theta.shape[1], 0.0
    z = pointer(scratch[0])
    p, logits = along(z, step, 0.0), along(z, step, -inf)
    damped, change = along(z + step, step, 0.0), along(z + 2 * step, step, 0.0)
    padding = along(z + 3 * step, step, 0.0)
    for k in range(n_classes, step):  # whole vectors from here on, since masked stores stall
        scratch[3, k] = -inf
    coming = read_row(state, order[0], room(rooms, 0))
    for now in range(len(order)):
        prefetch_coming(state, order, now)
        i, row, (count, stiffness) = order[now], room(rooms, now % 2), coming
        coming = read_row(state, order[min(now + 1, len(order) - 1)], room(rooms, 1 - now % 2))
        store_logits(state, i, row, count, z)
        for k in range(len(p)):
            p[k] = p[k] + padding[k]
        softmax(logits, 1.0, p)
        a = along(pointer(state.duals) + i * step, step, 0.0)
        gap += state.weights[i] * newton_change(p, a, stiffness, damped, change) / 2
        move(state, i, row, count, change)
    return gap


@kernel
def apply_changes(state: State, samples: NDArray, row: Row, changes: NDArray) -> None:
    for m in range(len(samples)):
        count, _ = read_row(state, samples[m], row)
        move(state, samples[m], row, count, along(pointer(changes[m]), changes.shape[1], 0.0))


@Threaded
def audit(
    share: int,
    n_shares: int,
    state: State,
    labels: NDArray,
    rooms: Row,
    scratch: NDArray,
    totals: NDArray,
) -> None:
    """The weighted sums of the loss and of `KL(a, p)`, over a share of the samples."""
    n_classes, z, loss, gap = state.n_classes, pointer(scratch[share]), 0.0, 0.0
    row = room(rooms, share)
    first, stop = share_of(len(labels), share, n_shares)
    for i in range(first, stop):
        if state.weights[i] == 0:
            continue
        store_logits(state, i, row, read_row(state, i, row)[0], z)
        log_p, a = along(z, n_classes, -inf), along(pointer(state.duals[i]), n_classes, 0.0)
        log_softmax(log_p, 1.0, log_p)
        divergence = splat(z, 0.0)
        for k in range(len(a)):
            # With `p - a` added no term is negative, and the rounding of their sums drops out.
            term = where(a[k] > 0.0, a[k] * (log(a[k]) - log_p[k]), 0.0)
            divergence = divergence + (term + (exp(log_p[k]) - a[k]))
        loss -= state.weights[i] * z[labels[i]]
        gap += state.weights[i] * first_lane(sum_lanes(divergence))
    totals[share, 0], totals[share, 1] = loss, gap
