"""Stochastic dual coordinate ascent (SDCA) on CSR `X`, with the lanes along the classes.

Each sample has dual probabilities `a`, and feature `j`'s coefficients are kept equal to
`-inverse_l2[j] * sum_i w_i x_ij (a_i - y_i)`, where `inverse_l2` is one over its L2 penalty.
"""

from math import inf
from typing import NamedTuple

from numpy.typing import NDArray

from ..._runtime.jit import inline, kernel
from ..._runtime.threads import Threaded, share_of
from ..._simd.elementary import exp, log
from ..._simd.pointer import Pointer, pointer, prefetch, to_address
from ..._simd.product import add_registers
from ..._simd.strip import Strip, along
from ..._simd.target import CACHE_LINE
from ..._simd.vector import first_lane, fma, maximum, splat, sum_lanes, where
from ..formulas.softmax import log_softmax, softmax
from ..linalg.products import clear
from ..linalg.sparse_row import gather_row, scatter_row
from ..memory.blocks import Matrix, corner, entry
from .csr import Csr, index_at

# In shuffled order, each of these loads needs the one before it: samples ahead to start each.
_ROW_AHEAD, _ENTRIES_AHEAD = 8, 4


class State(NamedTuple):
    """Rows over the classes are padded to `class_step`, with zeros."""

    X: Csr
    offsets: Matrix
    weights: NDArray
    inverse_l2: NDArray  # of each feature, or one number for them all, which stays in the cache
    intercept_rate: float  # only a step size
    theta: NDArray
    duals: NDArray
    surplus: NDArray  # `sum_i w_i (a_i - y_i)`, which is zero at the optimum
    n_classes: int


class Row(NamedTuple):
    """Scratch for one sample's entries, and last its intercept's."""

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
    scaled_row_norm = 0.0
    for m in range(stop - first + 1):
        j, x, inverse_l2 = last, 1.0, state.intercept_rate
        if first + m < stop:
            j, x = index_at(X.indices, first + m), entry(X.data, 0, first + m, 0.0)
            inverse_l2 = state.inverse_l2[min(j, len(state.inverse_l2) - 1)]
        pull = state.weights[i] * x * inverse_l2
        row.places[m], row.values[m], row.pulls[m] = j * step, x, -pull
        scaled_row_norm += x * pull
        prefetch_classes(pointer(state.theta) + j * step, step)
    return stop - first + 1, scaled_row_norm


@inline
def store_logits(state: State, i: int, row: Row, count: int, z: Pointer) -> None:
    step, entries = state.theta.shape[1], (pointer(row.values), pointer(row.places), count)
    clear(z, step)
    gather_row(z, step, entries, pointer(state.theta), 0)
    if state.offsets.address:
        for k in range(state.n_classes):
            z[k] += entry(state.offsets, i, k, 0.0)


@inline
def move(state: State, i: int, row: Row, count: int, change: Pointer) -> None:
    """Add `change` to sample `i`'s duals, and keep all else in step."""
    step, entries = state.theta.shape[1], (pointer(row.pulls), pointer(row.places), count)
    add_registers(pointer(state.duals) + i * step, 1.0, change, step)
    add_registers(pointer(state.surplus), state.weights[i], change, step)
    scatter_row(pointer(state.theta), entries, change, step, 0)


@inline
def newton_change(
    p: Strip, a: Strip, scaled_row_norm: float, damped: Strip, change: Strip
) -> float:
    """A step of `a` toward `p`, allowing for how `p` will answer. Returns twice their divergence.

    The entropy's inverse curvature lies between `a` and `p`; the larger is used.
    """
    drift = total = divergence = splat(p, 0.0)
    for k in range(len(p)):
        larger, miss = maximum(p[k], a[k]), p[k] - a[k]
        damping = 1.0 / fma(larger, scaled_row_norm, 1.0)
        change[k], damped[k] = miss * damping, larger * damping
        drift, total = fma(miss, damping, drift), fma(larger, damping, total)
        divergence = divergence + where(larger > 0.0, miss * miss / larger, 0.0)
    level, total = sum_lanes(drift) / sum_lanes(total), splat(p, 0.0)
    for k in range(len(p)):
        moved = maximum(splat(p, 0.0), a[k] + change[k] - damped[k] * level)
        change[k], total = moved, total + moved
    normaliser = 1.0 / sum_lanes(total)
    for k in range(len(p)):
        change[k] = change[k] * normaliser - a[k]
    return first_lane(sum_lanes(divergence))


@inline
def buffer_for(buffers: Row, index: int) -> Row:
    return Row(buffers.places[index], buffers.values[index], buffers.pulls[index])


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
def ascend(state: State, order: NDArray, buffers: Row, scratch: NDArray) -> float:
    """Improve those samples' duals in turn. Returns an estimate of the gap that they had."""
    n_classes, step, gap = state.n_classes, state.theta.shape[1], 0.0
    z = pointer(scratch[0])
    p, logits = along(z, step, 0.0), along(z, step, -inf)
    damped, change = along(z + step, step, 0.0), along(z + 2 * step, step, 0.0)
    padding = along(z + 3 * step, step, 0.0)
    for k in range(n_classes, step):  # whole vectors from here on, since masked stores stall
        scratch[3, k] = -inf
    coming = read_row(state, order[0], buffer_for(buffers, 0))
    for now in range(len(order)):
        prefetch_coming(state, order, now)
        i, row, (count, scaled_row_norm) = order[now], buffer_for(buffers, now % 2), coming
        coming = read_row(
            state, order[min(now + 1, len(order) - 1)], buffer_for(buffers, 1 - now % 2)
        )
        store_logits(state, i, row, count, z)
        for k in range(len(p)):
            p[k] = p[k] + padding[k]
        softmax(logits, 1.0, p)
        a = along(pointer(state.duals) + i * step, step, 0.0)
        gap += state.weights[i] * newton_change(p, a, scaled_row_norm, damped, change) / 2
        move(state, i, row, count, z + 2 * step)
    return gap


@kernel
def apply_changes(state: State, samples: NDArray, row: Row, changes: NDArray) -> None:
    for m in range(len(samples)):
        count, _ = read_row(state, samples[m], row)
        move(state, samples[m], row, count, pointer(changes[m]))


@Threaded
def audit(
    share: int,
    n_shares: int,
    state: State,
    labels: NDArray,
    buffers: Row,
    scratch: NDArray,
    totals: NDArray,
) -> None:
    """The weighted sums of the loss and of `KL(a, p)`, over a share of the samples."""
    n_classes, z, loss, gap = state.n_classes, pointer(scratch[share]), 0.0, 0.0
    row = buffer_for(buffers, share)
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
