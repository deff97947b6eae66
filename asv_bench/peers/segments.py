"""The segment functions, beside NumPy and PyTorch."""

from ..benchmarks.segments import CASES, CONTENDERS, prepare
from ..benchmarks.timing import largest_error, median_times
from .report import duration, ratio, table


def measure():
    rows = []
    for name in CASES:
        calls = {contender: prepare(name, contender) for contender in CONTENDERS}
        result, *others = (call() for call in calls.values())
        if not max(largest_error(result, other) for other in others) < 1e-4:
            raise AssertionError("a wrong answer has no speed")
        seconds, *theirs = median_times(calls, rounds=5, pause=0.1).values()
        rows.append([name, duration(seconds), *(ratio(each / seconds) for each in theirs)])
    return table(["Segments", "Time", "Over NumPy", "Over PyTorch"], rows)
