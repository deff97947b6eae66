"""Calls from compiled code, and what a new process pays."""

from ..benchmarks.embedded import JOBS, row_seconds
from ..benchmarks.startup import startup_seconds
from .report import duration, ratio, table

LENGTHS = 2, 3, 5, 8, 16, 17, 100


def inside_njit():
    def cell(name, dtype, length):
        our_time, plain_time = row_seconds(name, dtype, length)
        return f"{duration(our_time)}, {ratio(plain_time / our_time)}"

    rows = [
        [f"{name}, {dtype}", *(cell(name, dtype, length) for length in LENGTHS)]
        for name in JOBS
        for dtype in ("float32", "float64")
    ]
    return table(["Row length", *map(str, LENGTHS)], rows)


def start_up():
    rows = [[step, duration(time)] for step, time in startup_seconds().items()]
    return table(["In a new process", "Time"], rows)
