"""Every kernel beside naive NumPy: time, peak memory and accuracy."""

import contextlib

import numpy as np

from . import workloads
from .contenders import NAIVE, OURS
from .timing import largest_error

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

    def setup_cache(self):
        """Compile now, or the compiler's memory would count as the first kernel's."""
        for name in ONE_OF_EACH:
            with contextlib.suppress(NotImplementedError):
                TRACKED[name].prepare(OURS)()

    def peakmem_call(self, workload, contender):
        self.call()


def _in_float64(argument):
    is_float = getattr(argument, "dtype", None) == np.float32
    return argument.astype(np.float64) if is_float else argument


class Accuracy:
    params = ([name for name, workload in TRACKED.items() if workload not in workloads.SAMPLE],)
    param_names, unit = ("workload",), "relative to float64"

    def setup(self, workload):
        self.result = TRACKED[workload].prepare(OURS)()

    def track_error(self, workload):
        exact = TRACKED[workload].contenders[NAIVE](
            *map(_in_float64, TRACKED[workload].arguments())
        )
        return largest_error(self.result, exact())
