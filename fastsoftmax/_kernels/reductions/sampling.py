"""The kernels of `top_k` and `sample`."""

from math import inf
from typing import NamedTuple

from numpy import float64, uint64
from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._runtime.threads import Threaded, share_of
from ..._simd.elementary import exp, log1p
from ..._simd.pointer import Pointer, lanes, pointer
from ..._simd.strip import along, prefetch_following, row_sum
from ..._simd.vector import first_lane, splat, where
from ..formulas.softmax import excess_over_top, find_max, shift, store_log_softmax, sum_exp
from ..memory.blocks import Matrix, Rows, aligned, corner, fetch, padded, read_block
from .selection import Entries, kth_largest, shortlist, sort_largest

UNDEFINED = -1  # the index given to a row that has no probabilities
# A draw picks a chunk and then an entry in it, each by a scalar loop, so this is about the square
# root of a vocabulary's size.
CHUNK = 256


class Logits(NamedTuple):
    x: Matrix
    mask: Matrix
    n_rows: int
    n_entries: int
    block_rows: int  # converted at a time


class Filters(NamedTuple):
    top_k: int
    top_p: float
    min_p: float


@inline
def line_length(n_entries: int, width: int) -> int:
    """Scratch is two lines for the row in hand, then a block of logits and one of the mask."""
    return padded(n_entries, width) + width


@routine
def read_rows(logits: Logits, first: int, count: int, scratch: Pointer) -> Rows:
    """A block of rows in the working dtype, with `-inf` where they are masked."""
    n_entries, line = logits.n_entries, line_length(logits.n_entries, lanes(scratch))
    copies, masks = scratch + 2 * line, scratch + (2 + logits.block_rows) * line
    start, step = fetch(corner(logits.x, first, 0), count, n_entries, (copies, line))
    if not logits.mask.address:
        return start, step
    read_block(corner(logits.mask, first, 0), count, n_entries, (masks, line))
    for i in range(count):
        x, mask = along(start + i * step, n_entries, 0.0), along(masks + i * line, n_entries, 0.0)
        copy = along(copies + i * line, n_entries, 0.0)
        for j in range(len(x)):
            copy[j] = where(mask[j] == 0.0, -inf, x[j])
    return copies, line


@routine
def row_top_k(
    row: Pointer,
    n_entries: int,
    k: int,
    inverse_temperature: float,
    a: Entries,
    b: Entries,
    out: Entries,
) -> None:
    x, count = along(row, n_entries, -inf), shortlist(row, n_entries, k, a)
    top = find_max(along(a.values, count, -inf))
    peak, rest = sum_exp(x, top, inverse_temperature, x, False)
    excess = excess_over_top(top, peak, rest)
    if not first_lane(excess) >= 0:
        out.indices[0] = UNDEFINED
        return
    best = sort_largest(a, count, k, b)
    store_log_softmax(
        along(best.values, k, -inf),
        top,
        inverse_temperature,
        log1p(excess),
        along(out.values, k, -inf),
    )
    for place in range(k):
        out.indices[place] = best.indices[place]


@Threaded
def top_k(
    share: int,
    n_shares: int,
    logits: Logits,
    inverse_temperature: float,
    memory: NDArray,
    places: NDArray,
    log_p: NDArray,
    indices: NDArray,
) -> None:
    start, stop = share_of(logits.n_rows, share, n_shares)
    scratch, n_entries, k = (
        aligned(inverse_temperature, memory[share]),
        logits.n_entries,
        log_p.shape[1],
    )
    line = line_length(n_entries, lanes(scratch))
    a = Entries(scratch, pointer(places) + 2 * share * line)
    b = Entries(a.values + line, a.indices + line)
    for first in range(start, stop, logits.block_rows):
        count = min(logits.block_rows, stop - first)
        rows, step = read_rows(logits, first, count, scratch)
        for i in range(first, first + count):
            out = Entries(pointer(log_p) + i * k, pointer(indices) + i * k)
            row_top_k(rows + (i - first) * step, n_entries, k, inverse_temperature, a, b, out)


@inline
def uniform(seed: int, number: int) -> float:
    """That term of the seed's stream of numbers in [0, 1), by Steele, Lea and Flood's SplitMix."""
    bits = uint64(seed) + uint64(number) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return float64(bits >> uint64(11)) * 2.0**-53


@routine
def total_of(weights: Pointer, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += float64(weights[i])
    return total


@routine
def pick(weights: Pointer, count: int, luck: float) -> int:
    """An index, with a chance in proportion to its weight, given `luck` in [0, 1)."""
    mark, total = luck * total_of(weights, count), 0.0
    for i in range(count - 1):
        total += float64(weights[i])
        if total > mark:
            return i
    return count - 1


@routine
def weigh_chunks(weights: Pointer, n_entries: int, least: float, masses: Pointer) -> float:
    """Zero the weights below `least`. Then sum each chunk into `masses`, and return the total."""
    total = 0.0
    for first in range(0, n_entries, CHUNK):
        chunk, mass = along(weights + first, min(CHUNK, n_entries - first), 0.0), splat(masses, 0.0)
        for j in range(len(chunk)):
            kept = where(chunk[j] < least, 0.0, chunk[j])
            chunk[j], mass = kept, mass + kept
        masses[first // CHUNK] = first_lane(row_sum(chunk, mass))
        total += float64(masses[first // CHUNK])
    return total


@routine
def keep_those_ahead(row: Pointer, n_entries: int, chosen: int, weights: Pointer) -> None:
    """Zero the weights of all but the larger entries, and the equal ones of lower index."""
    x, w = along(row, chosen, -inf), along(weights, chosen, 0.0)
    bar = splat(x, row[chosen])
    for j in range(len(x)):
        w[j] = where(x[j] < bar, 0.0, w[j])
    x = along(row + chosen, n_entries - chosen, -inf)
    w = along(weights + chosen, n_entries - chosen, 0.0)
    for j in range(len(x)):
        w[j] = where(x[j] > bar, w[j], 0.0)


@routine
def row_sample(
    row: Pointer,
    n_entries: int,
    inverse_temperature: float,
    filters: Filters,
    seed: int,
    scratch: Entries,
) -> int:
    weights, masses = scratch.values, scratch.values + line_length(n_entries, lanes(row))
    x, w = along(row, n_entries, -inf), along(weights, n_entries, 0.0)
    if filters.top_k < n_entries:
        count = shortlist(row, n_entries, filters.top_k, scratch)
        if count < filters.top_k:  # the others are NaN
            return UNDEFINED
        top = find_max(along(scratch.values, count, -inf))
        floor = splat(x, kth_largest(scratch.values, count, filters.top_k))
    else:
        top, floor = find_max(x), splat(x, -inf)
    for j in range(len(x)):
        prefetch_following(x, j)
        w[j] = where(x[j] < floor, 0.0, exp(shift(x[j], top, inverse_temperature)))
    total = weigh_chunks(weights, n_entries, 0.0, masses)
    if not first_lane(excess_over_top(top, splat(x, total), splat(x, 0.0))) >= 0:
        return UNDEFINED
    if filters.min_p > 0:  # the top's weight is 1
        weigh_chunks(weights, n_entries, filters.min_p, masses)

    # `top_p` keeps an entry if those ahead of it weigh less than that share of the total. So draw,
    # and if the entry fails, draw again among those ahead: 1 + log(1 / top_p) draws on average.
    n_chunks, n_draws = (n_entries + CHUNK - 1) // CHUNK, 0
    while True:
        first = CHUNK * pick(masses, n_chunks, uniform(seed, 2 * n_draws))
        luck = uniform(seed, 2 * n_draws + 1)
        chosen = first + pick(weights + first, min(CHUNK, n_entries - first), luck)
        if filters.top_p == 1:
            return chosen
        keep_those_ahead(row, n_entries, chosen, weights)
        ahead = weigh_chunks(weights, n_entries, 0.0, masses)
        if ahead < filters.top_p * total or ahead == 0:
            return chosen
        n_draws += 1


@Threaded
def sample(
    share: int,
    n_shares: int,
    logits: Logits,
    inverse_temperature: float,
    memory: NDArray,
    places: NDArray,
    filters: Filters,
    seeds: NDArray,
    indices: NDArray,
) -> None:
    start, stop = share_of(logits.n_rows, share, n_shares)
    scratch = Entries(aligned(inverse_temperature, memory[share]), pointer(places[share]))
    for first in range(start, stop, logits.block_rows):
        count = min(logits.block_rows, stop - first)
        rows, step = read_rows(logits, first, count, scratch.values)
        for i in range(first, first + count):
            row = rows + (i - first) * step
            indices[i] = row_sample(
                row, logits.n_entries, inverse_temperature, filters, seeds[i], scratch
            )
