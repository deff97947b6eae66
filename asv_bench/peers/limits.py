"""What the machine can do, and what the package costs it besides time per call."""

import functools
import timeit
import tracemalloc

import numba
import numpy as np

from ..benchmarks import workloads
from ..benchmarks.contenders import OURS
from ..benchmarks.scaling import thread_speedup
from ..benchmarks.timing import median_times
from .report import table

STREAMS = 4  # that each thread reads at once: one alone does not keep the memory busy
PAGE_BYTES = 4096
VISIT_BYTES = 1 << 26  # at least, in one call: a launch of the threads then costs nothing


@numba.njit(parallel=True, fastmath=True)
def _add_up(x, repeats):
    total = np.float32(0)
    for share in numba.prange(len(x)):
        rows = x[share]
        for _ in range(repeats):
            for i in range(rows.shape[1]):
                for row in range(STREAMS):
                    total += rows[row, i]
    return total


@numba.njit(parallel=True, fastmath=True)
def _negate(x, repeats):
    for share in numba.prange(len(x)):
        rows = x[share]
        for _ in range(repeats):
            for i in range(rows.shape[1]):
                for row in range(STREAMS):
                    rows[row, i] = -rows[row, i]


def _best_time(call, repeat=7):
    call()
    return min(timeit.repeat(call, number=1, repeat=repeat))


@functools.cache
def traffic_time(size, writes):
    """Seconds to read that many bytes, and perhaps overwrite them, in whichever cache they fit."""
    n_shares = numba.get_num_threads()
    pages = size // (PAGE_BYTES * STREAMS * n_shares)
    # Streams a whole number of pages apart would compete for the same sets of the cache.
    x = np.ones((n_shares, STREAMS, (pages * PAGE_BYTES + PAGE_BYTES // STREAMS) // 4), np.float32)
    loop, repeats = _negate if writes else _add_up, 1 + VISIT_BYTES // x.nbytes
    return _best_time(lambda: loop(x, repeats)) / repeats * size / x.nbytes


@functools.cache
def flop_rate(dtype):
    """Of multiply-adds on registers, which no matrix product can beat."""
    like, repeats = workloads.DTYPES[dtype](0.5), 1_000_000
    loop, width = _multiply_adds()
    flops = 2 * width(like) * repeats * numba.get_num_threads()
    return flops / _best_time(lambda: loop(like, repeats, numba.get_num_threads()))


def _multiply_adds():
    from fastsoftmax._simd.pointer import lanes
    from fastsoftmax._simd.vector import first_lane, fma, splat, sum_lanes

    @numba.njit
    def chains(like, repeats):
        """Six chains of two registers each hide a multiply-add's latency on two ports."""
        x = splat(like, like)
        a, b, c, d, e, f = x + 1.0, x + 2.0, x + 3.0, x + 4.0, x + 5.0, x + 6.0
        for _ in range(repeats):
            a, b, c = fma(a, x, x), fma(b, x, x), fma(c, x, x)
            d, e, f = fma(d, x, x), fma(e, x, x), fma(f, x, x)
        return first_lane(sum_lanes(a + b + c + d + e + f))

    @numba.njit(parallel=True)
    def on_every_thread(like, repeats, n_shares):
        total = 0.0
        for share in numba.prange(n_shares):
            total += chains(like, repeats + share)
        return total

    return on_every_thread, lambda like: 6 * lanes(like)


@functools.cache
def exp_rate(dtype):
    """Of the quicker vector exponential, on numbers in the level-1 cache."""
    from fastsoftmax._simd.elementary import quick_exp
    from fastsoftmax._simd.pointer import lanes, pointer
    from fastsoftmax._simd.vector import load, store

    @numba.njit
    def sweep(x, out):
        for j in range(0, len(x), lanes(x)):
            store(pointer(out) + j, quick_exp(load(pointer(x) + j)))

    @numba.njit(parallel=True)
    def on_every_thread(x, repeats):
        for share in numba.prange(len(x)):
            for _ in range(repeats):
                sweep(x[share, 0], x[share, 1])

    x, repeats = np.zeros((numba.get_num_threads(), 4, 1536), workloads.DTYPES[dtype]), 10_000
    return x[:, 0].size * repeats / _best_time(lambda: on_every_thread(x, repeats))


def least_time(workload):
    """The longer of its arithmetic and its memory traffic, each at the machine's best rate."""
    traffic = traffic_time(workload.reads, bool(workload.writes))
    return max(
        traffic,
        workload.flops / flop_rate(workload.dtype)
        + workload.exponentials / exp_rate(workload.dtype),
    )


def allocated(call):
    """The most bytes that a call holds at once. The kernels' scratch is NumPy's, and counts."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _memory_row(name, workload):
    call = workload.prepare(OURS)
    call()
    return [f"Memory of {name}", f"{allocated(call) / 1e6:.2f} MB"]


def resources():
    tall = workloads.loss_grad(2_000_000, 32, 100, "f32")
    rows = [
        _memory_row(f"`loss_grad`, {tall.case}", tall),
        _memory_row("`cross_entropy_grad` in place", workloads.IN_PLACE),
    ]
    few, many = median_times(
        {n: workloads.loss_grad(n, 32, 10, "f32").prepare(OURS) for n in (400_000, 4_000_000)},
        pause=0,
    ).values()
    rows.append(["`loss_grad` on ten times the rows", f"{many / few:.1f}x the time"])
    for workload in workloads.LOSS_GRAD[::2] if numba.get_num_threads() > 1 else []:
        speedup = thread_speedup(workload, rounds=7, turn=0.05, pause=0)
        rows.append([f"Two threads over one, {workload.case}", f"{speedup:.2f}x"])
    return table(["What", "Measured"], rows)


def exp_error():
    """The worst error of the vector `exp` over every float32 argument with a normal result."""
    from fastsoftmax._simd.elementary import exp
    from fastsoftmax._simd.pointer import pointer
    from fastsoftmax._simd.strip import along

    @numba.njit
    def vector_exp(x, out):
        source, result = along(pointer(x), len(x), 0.0), along(pointer(out), len(x), 0.0)
        for j in range(len(source)):
            result[j] = exp(source[j])

    lowest = np.nextafter(np.float32(np.log(float(np.finfo(np.float32).tiny))), np.float32(0))
    first, last = np.float32([-0.0, lowest]).view(np.uint32).tolist()
    worst, step = (0.0, 0.0), 1 << 16
    for start in range(first, last + 1, step):
        x = np.arange(start, min(start + step, last + 1), dtype=np.uint32).view(np.float32)
        out, exact = np.empty_like(x), np.exp(x.astype(np.float64))
        vector_exp(x, out)
        ulps = np.abs(out - exact) / np.ldexp(1.0, np.frexp(exact)[1] - 24)
        worst = max(worst, (ulps.max(), x[ulps.argmax()]))
    return (
        f"Over all {last + 1 - first:,} float32 arguments from {lowest:.2f} to 0, the worst "
        f"error of `exp` is **{worst[0]:.2f} ulp**, at {worst[1]:.7g}."
    )
