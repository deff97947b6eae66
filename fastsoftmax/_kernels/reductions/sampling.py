"""The kernels of `top_k` and `sample`."""

from math import inf
from typing import Any, NamedTuple

from numpy import float64, int64, uint64
from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._runtime.threads import Threaded, share_of
from ..._simd.convert import SIZE_BITS
from ..._simd.elementary import exp, log1p
from ..._simd.pointer import Pointer, lanes, pointer, pointer_at, to_address
from ..._simd.strip import along, prefetch_following, row_sum
from ..._simd.summation import add, empty_sum, value
from ..._simd.target import CACHE_LINE
from ..._simd.vector import by_precision, first_lane, splat, where
from ..block_sizes import BLOCK_ELEMENTS
from ..formulas.softmax import excess_over_top, find_max, shift, store_log_softmax, sum_exp
from ..memory.blocks import Matrix, Rows, aligned, corner, fetch, is_direct, padded, read_block
from ..memory.panels import outer_offset
from .selection import Entries, kth_largest, shortlist, sort_largest

UNDEFINED = -1  # the index given to a row that has no probabilities
# A draw picks a chunk and then an entry in it, and needs the running totals of both. So this is
# about the square root of a vocabulary's size.
CHUNK = 256
STALE = -1.0  # in place of a chunk's first running total, until a draw needs them
# A share within 8 eps of `top_p` or `min_p` reaches it: 7 in 100 is 0.07, however either rounds.
REACHES_32, REACHES_64 = 1 - 2.0**-20, 1 - 2.0**-49


class Logits(NamedTuple):
    """The first matrix of rows. Others lie along the axes of a table that `outer_offset` reads."""

    x: Matrix
    mask: Matrix
    n_rows: int  # of each matrix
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


@inline
def lay_out(x: Matrix, mask: Matrix, n_rows: int, n_entries: int, like: Any) -> tuple:
    """The rows of a block, a line's length, and the scratch values of a share of `n_rows`."""
    line = line_length(n_entries, lanes(like))
    # Rows that share cache lines share a block, so that one transpose fetches them all.
    together = CACHE_LINE // (x.kind & SIZE_BITS) if abs(x.row_stride) < abs(x.column_stride) else 1
    block_rows = max(1, min(n_rows, max(together, BLOCK_ELEMENTS // line)))
    n_blocks = 2 if mask.address else 0 if is_direct(x, like) else 1
    return block_rows, line, (2 + n_blocks * block_rows) * line + CACHE_LINE


@inline
def rows_at(source: Matrix, outer: NDArray, operand: int, index: int, row: int) -> Matrix:
    address, kind, row_stride, column_stride = corner(source, row, 0)
    address += outer_offset(outer, operand, index, 0, outer.shape[1])
    return Matrix(address, kind, row_stride, column_stride)


@routine
def read_rows(
    logits: Logits, outer: NDArray, first: int, stop: int, scratch: Pointer
) -> tuple[Rows, int]:
    """The next block of rows in the working dtype, with `-inf` where masked, and their number."""
    n_entries, line = logits.n_entries, line_length(logits.n_entries, lanes(scratch))
    copies, masks = scratch + 2 * line, scratch + (2 + logits.block_rows) * line
    index, row = divmod(first, logits.n_rows)
    count = min(logits.block_rows, min(stop - first, logits.n_rows - row))
    start, step = fetch(rows_at(logits.x, outer, 0, index, row), count, n_entries, (copies, line))
    if not logits.mask.address:
        return (start, step), count
    read_block(rows_at(logits.mask, outer, 1, index, row), count, n_entries, (masks, line))
    for i in range(count):
        x, mask = along(start + i * step, n_entries, 0.0), along(masks + i * line, n_entries, 0.0)
        copy = along(copies + i * line, n_entries, 0.0)
        for j in range(len(x)):
            copy[j] = where(mask[j] == 0.0, -inf, x[j])
    return (copies, line), count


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
    outer: NDArray,
    inverse_temperature: float,
    memory: NDArray,
    places: NDArray,
    log_p: NDArray,
    indices: NDArray,
) -> None:
    first, stop = share_of(len(indices), share, n_shares)
    scratch = aligned(inverse_temperature, memory[share])
    n_entries = logits.n_entries
    k = log_p.shape[1]
    line = line_length(n_entries, lanes(scratch))
    a = Entries(scratch, pointer(places[share]))
    b = Entries(a.values + line, a.indices + line)
    while first < stop:
        (rows, step), count = read_rows(logits, outer, first, stop, scratch)
        for i in range(first, first + count):
            out = Entries(pointer(log_p) + i * k, pointer(indices) + i * k)
            row_top_k(rows + (i - first) * step, n_entries, k, inverse_temperature, a, b, out)
        first += count


@inline
def uniform(seed: Any, number: int) -> float:
    """That term of the seed's stream of numbers in [0, 1), by Steele, Lea and Flood's SplitMix."""
    bits = uint64(seed) + uint64(number) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return float64(bits >> uint64(11)) * 2.0**-53


@routine
def run_up(weights: Pointer, count: int, totals: Pointer) -> None:
    total = 0.0
    for i in range(count):
        totals[i] = total = total + float64(weights[i])


@inline
def pick(totals: Pointer, count: int, luck: float) -> int:
    """An index, with a chance in proportion to its weight, from the weights' running totals.

    `luck` is in [0, 1). Positive floats are ordered as their bits are, so the search is in integer
    arithmetic, which is quicker and has no branch to mispredict.
    """
    mark, low = float64(luck * totals[count - 1]).view(int64), 0
    bits = pointer_at(int64(0), to_address(totals))
    while count > 1:
        half = count >> 1
        is_beyond = (mark - bits[low + half - 1]) >> 63  # all ones, or none
        low, count = low + (half & ~is_beyond), count - half
    return low


@routine
def weigh_chunks(weights: Pointer, n_entries: int, least: float, totals: Pointer) -> float:
    """Zero the weights below `least`, and return their sum.

    `totals` has a place for each entry, and then the running totals of the chunks.
    """
    total = 0.0
    for first in range(0, n_entries, CHUNK):
        chunk = along(weights + first, min(CHUNK, n_entries - first), 0.0)
        mass = splat(weights, 0.0)
        for j in range(len(chunk)):
            kept = where(chunk[j] < least, 0.0, chunk[j])
            chunk[j], mass = kept, mass + kept
        total += float64(first_lane(row_sum(chunk, mass)))
        totals[first], totals[n_entries + first // CHUNK] = STALE, total
    return total


@routine
def weigh_those_ahead(row: Pointer, n_entries: int, chosen: int, weights: Pointer) -> float:
    """Of the larger entries, and the equal ones of lower index."""
    x, w = along(row, chosen, -inf), along(weights, chosen, 0.0)
    bar, before, after = splat(x, row[chosen]), empty_sum(x), empty_sum(x)
    for j in range(len(x)):
        before = add(before, j, where(x[j] < bar, 0.0, w[j]))
    x = along(row + chosen, n_entries - chosen, -inf)
    w = along(weights + chosen, n_entries - chosen, 0.0)
    for j in range(len(x)):
        after = add(after, j, where(x[j] > bar, w[j], 0.0))
    return float64(first_lane(row_sum(x, value(before) + value(after))))


@routine
def keep_those_ahead(row: Pointer, n_entries: int, chosen: int, weights: Pointer) -> None:
    """Zero the weights of all the others."""
    x, w = along(row, chosen, -inf), along(weights, chosen, 0.0)
    bar = splat(x, row[chosen])
    for j in range(len(x)):
        w[j] = where(x[j] < bar, 0.0, w[j])
    x = along(row + chosen, n_entries - chosen, -inf)
    w = along(weights + chosen, n_entries - chosen, 0.0)
    for j in range(len(x)):
        w[j] = where(x[j] > bar, w[j], 0.0)


@inline
def is_behind(row: Pointer, a: int, b: int) -> bool:
    return (row[a] < row[b]) | ((row[a] == row[b]) & (a > b))


@inline
def sample_places(line: int) -> int:
    """How many `places` a share of `sample` takes. They hold indices, and then running totals."""
    return line + line // CHUNK + 1


@routine
def row_sample(
    row: Pointer,
    n_entries: int,
    inverse_temperature: float,
    filters: Filters,
    seed: int,
    scratch: Entries,
    draws: NDArray,
) -> None:
    """Fill `draws`, or begin it with `UNDEFINED`."""
    weights, totals = scratch.values, pointer_at(float64(0), to_address(scratch.indices))
    reaches, draws[0] = by_precision(row, REACHES_32, REACHES_64), UNDEFINED
    x, w = along(row, n_entries, -inf), along(weights, n_entries, 0.0)
    if filters.top_k < n_entries:
        count = shortlist(row, n_entries, filters.top_k, scratch)
        if count < filters.top_k:  # the others are NaN
            return
        top = find_max(along(scratch.values, count, -inf))
        floor = splat(x, kth_largest(scratch.values, count, filters.top_k))
    else:
        top, floor = find_max(x), splat(x, -inf)
    for j in range(len(x)):
        prefetch_following(x, j)
        w[j] = where(x[j] < floor, 0.0, exp(shift(x[j], top, inverse_temperature)))
    total = weigh_chunks(weights, n_entries, 0.0, totals)
    if not first_lane(excess_over_top(top, splat(x, total), splat(x, 0.0))) >= 0:
        return
    if filters.min_p > 0:  # the top's weight is 1
        weigh_chunks(weights, n_entries, filters.min_p * reaches, totals)

    # `top_p` keeps an entry if those ahead of it weigh less than that share of the total. So draw,
    # and if the entry fails, draw again among those ahead: 1 + log(1 / top_p) draws on average.
    # Whatever is not behind an entry that has passed needs no check.
    n_chunks, n_tries, n_drawn, passed = (n_entries + CHUNK - 1) // CHUNK, 0, 0, UNDEFINED
    while n_drawn < len(draws):
        first = CHUNK * pick(totals + n_entries, n_chunks, uniform(seed, 2 * n_tries))
        count = min(CHUNK, n_entries - first)
        if totals[first] == STALE:
            run_up(weights + first, count, totals + first)
        chosen = first + pick(totals + first, count, uniform(seed, 2 * n_tries + 1))
        n_tries += 1
        if filters.top_p < 1 and (passed == UNDEFINED or is_behind(row, chosen, passed)):
            ahead = weigh_those_ahead(row, n_entries, chosen, weights)
            if ahead > 0 and ahead >= filters.top_p * reaches * total:
                keep_those_ahead(row, n_entries, chosen, weights)
                weigh_chunks(weights, n_entries, 0.0, totals)
                continue
            passed = chosen
        draws[n_drawn], n_drawn = chosen, n_drawn + 1


@Threaded
def sample(
    share: int,
    n_shares: int,
    logits: Logits,
    outer: NDArray,
    inverse_temperature: float,
    memory: NDArray,
    places: NDArray,
    filters: Filters,
    seeds: NDArray,
    draws: NDArray,
) -> None:
    """`draws` has a column for each row of logits."""
    first, stop = share_of(len(seeds), share, n_shares)
    scratch = Entries(aligned(inverse_temperature, memory[share]), pointer(places[share]))
    while first < stop:
        (rows, step), count = read_rows(logits, outer, first, stop, scratch.values)
        for i in range(first, first + count):
            row, column = rows + (i - first) * step, draws[:, i]
            row_sample(
                row, logits.n_entries, inverse_temperature, filters, seeds[i], scratch, column
            )
        first += count
