"""What `compare` holds a commit to. A case makes a *sampler*, which gives some costs by name."""

import functools
import time
import timeit
import tracemalloc

import numpy as np

from .benchmarks import embedded, fits, scaling, startup, workloads
from .benchmarks.contenders import OURS, ours
from .benchmarks.speedups import WORKLOADS

TURN = 0.03  # seconds
PAUSE = 0.01  # for the other commit's threads to fall asleep
LEAST_BYTES = 1 << 20  # It is added to each peak, so that a few more bytes are no regression.


def _timed(prepare):
    call = prepare()
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1] + LEAST_BYTES
    tracemalloc.stop()
    once = timeit.timeit(call, number=1)
    batch = 1 + int(1e-4 / once)

    def sample():
        time.sleep(PAUSE)
        times = timeit.repeat(call, number=batch, repeat=1 + int(TURN / (once * batch)))
        return {"time": np.median(times) / batch, "memory": peak}

    return sample


def _scaling(workload):
    return lambda: {
        "two threads' time over one's": 1 / scaling.thread_speedup(workload, rounds=1, pause=0)
    }


def _inside_njit(job, length):
    ours("cabi")  # which came with the support for @njit
    return embedded.row_calls(job, np.float64, length)[0]


_CALLS = {
    **{name: functools.partial(prepare, OURS) for name, prepare in WORKLOADS.items()},
    **{f"fit {name}": functools.partial(fits.prepare, name, OURS) for name in fits.FITS},
    "fit_cv digits": lambda: fits.validate(*fits.digits()),
    **{
        f"@njit {job}, {n}": functools.partial(_inside_njit, job, n)
        for job in embedded.JOBS
        for n in (2, 16)
    },
}
# Those that start processes are sampled once, by both commits at the same time.
SLOW = {
    f"start-up {name}": lambda name=name: functools.partial(startup.first_call_seconds, name)
    for name in startup.FIRST_CALLS
}
CASES = {
    **{name: functools.partial(_timed, prepare) for name, prepare in _CALLS.items()},
    **{
        f"scaling {w.name}": functools.partial(_scaling, w)
        for w in (workloads.LOSS_GRAD[0], workloads.ARRAY_FUNCTIONS[2])
    },
    **SLOW,
}
