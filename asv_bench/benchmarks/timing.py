"""How calls are compared: checked, warmed up, interleaved, and judged by their medians."""

import statistics
import time
import timeit

import numpy as np


def largest_error(result, expected):
    """Over the parts of a result, relative to each part's largest magnitude."""
    if isinstance(expected, tuple):
        return max(map(largest_error, result, expected))
    return float(np.abs(np.asarray(result) - expected).max() / (np.abs(expected).max() or 1))


def median_times(calls, rounds=3, turn=0.1, pause=0.3):
    """Seconds per call, for a dict of calls that each run for `turn` seconds in each round.

    The `pause` before a turn lets the idle threads of BLAS, OpenMP and XLA stop spinning.
    """
    samples = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(pause)
            call()
            once = timeit.timeit(call, number=1)
            batch = 1 + int(1e-4 / once)  # so that the clock's own cost is negligible
            deadline = time.perf_counter() + turn
            samples[name] += [once] * (batch == 1)
            while time.perf_counter() < deadline - once:
                samples[name].append(timeit.timeit(call, number=batch) / batch)
    return {name: statistics.median(times) for name, times in samples.items()}
