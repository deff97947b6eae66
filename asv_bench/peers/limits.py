"""What the machine can do, and what the package costs it besides time per call."""

import tracemalloc

import numba
import numpy as np

from ..benchmarks import workloads
from ..benchmarks.contenders import OURS
from ..benchmarks.scaling import thread_speedup
from ..benchmarks.startup import one_row_inside_njit, startup_seconds
from ..benchmarks.timing import median_times
from .report import duration, judged, table

STARTUP_TARGETS = {
    "import, beyond Numba's": 0.1,
    "first softmax, compiling": 5,
    "first fit, compiling": 30,
}
CACHED_TARGET, INSIDE_NJIT_TARGET = 1, 0.2e-6


@numba.njit(parallel=True, fastmath=True)
def _read(x):
    total = np.float32(0)
    for i in numba.prange(len(x)):
        total += x[i]
    return total


def machine_rates():
    """BLAS's FLOP/s on square matrices, by dtype, and the bytes/s of reading a large array."""
    size, stream = 2048, np.ones(1 << 27, np.float32)
    squares = {name: np.ones((size, size), dtype) for name, dtype in workloads.DTYPES.items()}
    calls = {name: lambda a=a: a @ a for name, a in squares.items()}
    times = median_times(calls | {"read": lambda: _read(stream)}, turn=0.4)
    return {name: 2 * size**3 / times[name] for name in squares}, stream.nbytes / times["read"]


def allocated(call):
    """The most bytes that a call holds at once. The kernels' scratch is NumPy's, and counts."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _memory_row(name, call, target_megabytes):
    call()
    megabytes = allocated(call) / 1e6
    return [
        name,
        f"{megabytes:.2f} MB",
        judged(f"{target_megabytes} MB", megabytes <= target_megabytes),
    ]


def resources():
    rows = [
        _memory_row(
            "Memory of `loss_grad`, 2,000,000 x 32 x 100",
            workloads.loss_grad(2_000_000, 32, 100, "f32").prepare(OURS),
            10,
        ),
        _memory_row("Memory of `cross_entropy_grad` in place", workloads.IN_PLACE.prepare(OURS), 1),
    ]
    times = median_times(
        {n: workloads.loss_grad(n, 32, 10, "f32").prepare(OURS) for n in (400_000, 4_000_000)}
    )
    rows.append(
        [
            "`loss_grad` on ten times the rows",
            f"{times[4_000_000] / times[400_000]:.1f}x the time",
            "10x",
        ]
    )
    for workload in workloads.LOSS_GRAD[::2]:
        speedup = thread_speedup(workload, rounds=25, pause=0)
        rows.append(
            [
                f"Two threads over one, {workload.case}",
                f"{speedup:.2f}x",
                judged("1.7x", speedup >= 1.7),
            ]
        )
    seconds = one_row_inside_njit()
    rows.append(
        [
            "softmax of 16 inside `@njit`",
            duration(seconds),
            judged(duration(INSIDE_NJIT_TARGET), seconds <= INSIDE_NJIT_TARGET),
        ]
    )
    for step, seconds in startup_seconds().items():
        target = STARTUP_TARGETS.get(step, CACHED_TARGET)
        rows.append(
            [f"New process: {step}", duration(seconds), judged(duration(target), seconds <= target)]
        )
    return table(["What", "Measured", "Target"], rows)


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
