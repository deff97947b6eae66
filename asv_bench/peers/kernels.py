"""The kernels beside every installed peer, and beside the machine's limit."""

import contextlib
import importlib.util
import statistics
import time

import numpy as np

from ..benchmarks import workloads
from ..benchmarks.contenders import NAIVE, OURS
from ..benchmarks.timing import largest_error, median_times
from .limits import exp_rate, flop_rate, least_time, traffic_time
from .report import Section, chart, duration, ratio, table

AGREEMENT = {"f32": 1e-3, "f64": 1e-9}  # loose, because the peers' long sums drift
HOPELESS = 2  # a peer this many times slower than another is timed only once
PAUSE = 0.15  # seconds; idle BLAS threads spin for 0.12
CLOSE = 1.2  # a speed-up below this is timed again, at length
HEADER = ["Shape", "Time", "Over naive NumPy", "Fastest peer", "Over that peer"]


def race(workload):
    """Each available contender's time, once its answer has been checked."""
    calls = {}
    for name in workload.contenders:
        with contextlib.suppress(ImportError):
            calls[name] = workload.prepare(name)
    expected = calls[NAIVE]()
    for name, call in calls.items():
        if name == NAIVE or workload in workloads.SAMPLE:  # draws differ
            continue
        if not (error := largest_error(call(), expected)) < AGREEMENT[workload.dtype]:
            print(f"{name} is off by {error:.1e} on {workload.name}")
            if name == OURS:
                raise AssertionError("a wrong answer has no speed")
    times = median_times(calls, rounds=1, turn=0.03, pause=PAUSE)
    best = min(seconds for name, seconds in times.items() if name != OURS)
    close = {
        name: call for name, call in calls.items() if name == OURS or times[name] < HOPELESS * best
    }
    return times | median_times(close, turn=0.06, pause=PAUSE)


class Result:
    def __init__(self, workload):
        times = race(workload)
        self.workload, self.time, self.peer = workload, times.pop(OURS), min(times, key=times.get)
        self.speedup = times[self.peer] / self.time
        self.over = {peer: seconds / self.time for peer, seconds in times.items()}
        self.row = [
            f"{workload.case} {workload.dtype}",
            duration(self.time),
            ratio(times[NAIVE] / self.time),
            self.peer,
            ratio(self.speedup),
        ]
        print(workload.family, *self.row, sep=" | ", flush=True)


def _headline(job, results, name, usual):
    """For the workload of that name, beside what people use for it today."""
    (result,) = (result for result in results if result.workload.name == name)
    return job, result.peer, result.speedup, usual, result.over[usual]


def beside_peers():
    results, rows = [], {}
    for workload in workloads.RACED:
        results.append(result := Result(workload))
        share = f"{least_time(workload) / result.time:.0%}"
        rows.setdefault(workload.family, []).append([*result.row, share])
    chart([(result.workload, result.speedup) for result in results])
    header = [*HEADER, "Share of the limit"]
    mean = statistics.geometric_mean(
        result.speedup for result in results if result.workload in workloads.ARRAY_FUNCTIONS
    )
    reading = ", ".join(
        f"{size * 1e-3 / traffic_time(size * 10**6, False):.0f} GB/s from {size} MB"
        for size in (1, 16, 400)
    )
    parts = [
        *(f"### `{family}`\n\n{table(header, lines)}" for family, lines in rows.items()),
        f"The array functions' geometric mean over the fastest peer is {ratio(mean)}.",
        f"The machine's best rates are {flop_rate('f32') / 1e9:.0f} GFLOP/s in float32 and "
        f"{flop_rate('f64') / 1e9:.0f} in float64, and {exp_rate('f32') / 1e9:.1f} and "
        f"{exp_rate('f64') / 1e9:.1f} billion exponentials a second. It reads {reading}.",
    ]
    worst = min(results, key=lambda result: result.speedup).workload
    usual = {"loss_grad": "scikit-learn", "cross_entropy_grad": "PyTorch autograd"}
    jobs = {
        "`softmax`, 8,192 x 128": "softmax 8,192 x 128 f32",
        "`log_softmax`, 1,024 x 1,000": "log_softmax 1,024 x 1,000 f32",
        "`logsumexp`, 1,024 x 1,000": "logsumexp 1,024 x 1,000 f32",
        "Cross-entropy and its gradient, 32,000 classes": workloads.IN_PLACE.name,
        "A regression's loss and gradient, 60,000 x 784 x 10": workloads.LOSS_GRAD[0].name,
        f"The worst of {len(results)} kernel races: `{worst.family}`, {worst.case}": worst.name,
    }
    headline = [
        _headline(job, results, name, usual.get(name.split()[0], "SciPy"))
        for job, name in jobs.items()
    ]
    return Section("\n\n".join(parts), headline)


def beside_onnx():
    """A line for each length of row, and a column for each number of rows."""
    peer, batches = "ONNX Runtime", (1, 2, 3, 16, 256)

    def speedup(name, shape):
        workload = workloads.array_function(name, shape, "f32")
        calls = {contender: workload.prepare(contender) for contender in (OURS, peer)}
        if not largest_error(calls[OURS](), calls[peer]()) < AGREEMENT["f32"]:
            raise AssertionError("a wrong answer has no speed")
        times = median_times(calls, turn=0.04, pause=PAUSE)
        print(workload.name, ratio(times[peer] / times[OURS]), flush=True)
        return ratio(times[peer] / times[OURS])

    if importlib.util.find_spec("onnxruntime") is None:
        return f"{peer} was not installed."
    rows = [
        [f"`{name}`", f"{length:,}", *(speedup(name, (batch, length)) for batch in batches)]
        for name in ("softmax", "log_softmax")
        for length in (128, 1000, 10_000, 50_257, 150_000)
    ]
    return table(["Function", "Row length", *(f"Batch of {batch}" for batch in batches)], rows)


def fused():
    """Calls that spare their caller a temporary, a plan or a preparation."""
    import scipy.special

    import fastsoftmax as fs
    from fastsoftmax._functions.plan import plan_for

    rng = np.random.default_rng(0)
    x, v = rng.standard_normal((1000, 1000), np.float32), rng.random(1000, np.float32)
    ragged, p = [rng.normal(size=n) for n in range(2, 202)], scipy.special.softmax(v.astype(float))

    def each_new(softmax):
        plan_for.cache_clear()
        return [softmax(row) for row in ragged]

    temporary = "the same on `x + offset`"
    jobs = [
        (
            "`logsumexp` of 1,000 x 1,000 f32 with `offset`, last axis",
            lambda: fs.logsumexp(x, 1, offset=v),
            temporary,
            lambda: fs.logsumexp(x + v, 1),
        ),
        (
            "The same, first axis",
            lambda: fs.logsumexp(x, 0, offset=v[:, None]),
            temporary,
            lambda: fs.logsumexp(x + v[:, None], 0),
        ),
        (
            "The same with `b`, last axis",
            lambda: fs.logsumexp(x, 1, v),
            "the same on `x + log(b)`",
            lambda: fs.logsumexp(x + np.log(v), 1),
        ),
        (
            "`softmax` of 200 rows, each of a new length",
            lambda: each_new(fs.softmax),
            "SciPy",
            lambda: each_new(scipy.special.softmax),
        ),
        (
            "10,000 draws from a row of 1,000",
            lambda: fs.sample(v, rng=rng, size=10_000),
            "`Generator.choice`",
            lambda: rng.choice(1000, 10_000, p=p),
        ),
    ]
    rows = []
    for job, call, peer, peers_call in jobs:
        seconds, peers = median_times({0: call, 1: peers_call}, rounds=9, pause=0).values()
        rows.append([job, duration(seconds), peer, ratio(peers / seconds)])
    return table(["Work", "Time", "Compared with", "Speed-up"], rows)


def _by_function(results):
    return table(["Function", *HEADER], [[f"`{r.workload.family}`", *r.row] for r in results])


def choosing():
    results = list(map(Result, workloads.TOP_K + workloads.SAMPLE))
    headline = [
        _headline(
            "The 50 most probable of 50,257 tokens", results, workloads.TOP_K[0].name, "PyTorch"
        ),
        _headline(
            "Sampling from them with `top_p=0.9`", results, workloads.SAMPLE[0].name, "PyTorch"
        ),
    ]
    return Section(_by_function(results), headline)


def short_calls():
    return _by_function(map(Result, workloads.SHORT_CALLS))


def sweep():
    """Float32 shapes from tiny to huge, beside naive NumPy, with the worst of them listed."""
    found = {}
    for workload in workloads.sweep():
        calls = {name: workload.prepare(name) for name in (OURS, NAIVE)}
        # Ours goes first, so one pause for each shape keeps it clear of BLAS's spinning threads.
        calls[OURS]()
        time.sleep(PAUSE * (workload.flops > 1e5))
        times = median_times(calls, rounds=1, turn=0.03, pause=0)
        if times[NAIVE] < CLOSE * times[OURS]:  # so brief a turn may have fallen in one stall
            times = median_times(calls, turn=0.05, pause=PAUSE * (workload.flops > 1e5))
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
