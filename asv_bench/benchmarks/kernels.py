"""Every kernel beside naive NumPy: time, peak memory, speed-up and accuracy."""

import contextlib

import numpy as np

from . import workloads
from .contenders import NAIVE, OURS
from .timing import largest_error, median_times

TRACKED = {
    workload.name: workload
    for workload in [
        *workloads.RACED,
        *workloads.OTHER_KERNELS,
        *workloads.TOP_K,
        *workloads.SAMPLE,
        *workloads.SHORT_CALLS,
    ]
}
ONE_OF_EACH = list({workload.family: name for name, workload in reversed(TRACKED.items())}.values())


class _Kernel:
    param_names = ("workload", "contender")

    def setup_cache(self):
        """Compile now, or the compiler's memory would count as the first kernel's."""
        for name in ONE_OF_EACH:
            with contextlib.suppress(NotImplementedError):
                TRACKED[name].prepare(OURS)()

    def setup(self, workload, contender):
        self.call = TRACKED[workload].prepare(contender)
        self.call()


class Time(_Kernel):
    params = (list(TRACKED), [OURS, NAIVE])
    rounds, repeat, warmup_time = 1, (3, 10, 0.3), 0

    def time_call(self, workload, contender):
        self.call()


class Memory(_Kernel):
    params = (ONE_OF_EACH, [OURS, NAIVE])

    def peakmem_call(self, workload, contender):
        self.call()


def _in_float64(argument):
    is_float = getattr(argument, "dtype", None) == np.float32
    return argument.astype(np.float64) if is_float else argument


class Ratios:
    """Figures that survive a change of machine. One process measures them all."""

    params, param_names = (list(TRACKED),), ("workload",)

    def setup_cache(self):
        figures = {}
        for name, workload in TRACKED.items():
            with contextlib.suppress(NotImplementedError):
                calls = {contender: workload.prepare(contender) for contender in (OURS, NAIVE)}
                exact = workload.contenders[NAIVE](*map(_in_float64, workload.arguments()))()
                is_random = workload in workloads.SAMPLE
                error = np.nan if is_random else largest_error(calls[OURS](), exact)
                times = median_times(calls, turn=0.03, pause=0.3 * bool(workload.flops))
                figures[name] = times[NAIVE] / times[OURS], error
        return figures

    def setup(self, figures, workload):
        if workload not in figures:
            raise NotImplementedError

    def track_speedup(self, figures, workload):
        return figures[workload][0]

    def track_error(self, figures, workload):
        return figures[workload][1]

    track_speedup.unit, track_error.unit = "times naive NumPy", "relative to float64"
