"""The kernels beside every installed peer, and beside the machine's limit."""

import contextlib
import statistics

import numpy as np

from ..benchmarks import workloads
from ..benchmarks.contenders import NAIVE, OURS
from ..benchmarks.timing import largest_error, median_times
from .limits import machine_rates
from .report import chart, duration, judged, table

AGREEMENT = {"f32": 1e-3, "f64": 1e-9}  # loose, because the peers' long sums drift
HOPELESS = 4  # a peer this many times slower than another is timed only once


def race(workload):
    """Each available contender's time, once its answer has been checked."""
    calls = {}
    for name in workload.contenders:
        with contextlib.suppress(ImportError):
            calls[name] = workload.prepare(name)
    expected = workload.prepare(NAIVE)()
    for name, call in calls.items():
        if not (error := largest_error(call(), expected)) < AGREEMENT[workload.dtype]:
            print(f"{name} is off by {error:.1e} on {workload.name}")
            if name == OURS:
                raise AssertionError("a wrong answer has no speed")
    times = median_times(calls, rounds=1, turn=0.03)
    best = min(time for name, time in times.items() if name != OURS)
    close = {
        name: call for name, call in calls.items() if name == OURS or times[name] < HOPELESS * best
    }
    return times | median_times(close)


def targets():
    flop_rates, byte_rate = machine_rates()
    rows, results = {}, []
    for workload in workloads.TARGETED:
        times = race(workload)
        ours = times.pop(OURS)
        peer = min(times, key=times.get)
        speedup = times[peer] / ours
        limit = max(workload.flops / flop_rates[workload.dtype], workload.bytes / byte_rate)
        row = [
            f"{workload.case} {workload.dtype}",
            duration(ours),
            f"{times[NAIVE] / ours:.1f}x",
            peer,
            f"{speedup:.2f}x",
        ]
        row += [judged(f"{workload.target:g}x", speedup >= workload.target), f"{limit / ours:.0%}"]
        print(workload.family, *row, sep=" | ", flush=True)
        rows.setdefault(workload.family, []).append(row)
        results.append((workload, speedup))
    chart(results)
    header = [
        "Shape",
        "Time",
        "Over naive NumPy",
        "Fastest peer",
        "Over that peer",
        "Target",
        "Share of the limit",
    ]
    mean = statistics.geometric_mean(
        s for workload, s in results if workload in workloads.ARRAY_FUNCTIONS
    )
    return "\n\n".join(
        [
            *(f"### `{family}`\n\n{table(header, lines)}" for family, lines in rows.items()),
            f"The array functions' geometric mean over the fastest peer is {mean:.2f}x.",
            f"The limit: {flop_rates['f32'] / 1e9:.0f} GFLOP/s in float32, "
            f"{flop_rates['f64'] / 1e9:.0f} in float64, "
            f"and {byte_rate / 1e9:.0f} GB/s from memory.",
        ]
    )


def sweep():
    """Float32 shapes from tiny to huge, beside naive NumPy, with the worst of them listed."""
    found = {}
    for workload in workloads.sweep():
        calls = {name: workload.prepare(name) for name in (OURS, NAIVE)}
        times = median_times(calls, rounds=3, turn=0.02, pause=0.15 * (workload.flops > 1e5))
        found.setdefault(workload.family, []).append(
            (times[NAIVE] / times[OURS], workload.case, times[OURS])
        )
    rows = []
    for family, results in found.items():
        speedups = np.array([speedup for speedup, _, _ in results])
        print(
            *(
                f"{family} {case}: {s:.2f}x, {duration(t)}"
                for s, case, t in sorted(results)
                if s < 1.1
            ),
            sep="\n",
        )
        worst = "; ".join(f"{case}: {s:.2f}x" for s, case, _ in sorted(results)[:3])
        rows.append(
            [
                f"`{family}`",
                str(len(results)),
                f"{np.median(speedups):.1f}x",
                str((speedups < 1).sum()),
                worst,
            ]
        )
    return table(["Kernel", "Shapes", "Median over naive NumPy", "Shapes lost", "The worst"], rows)
