"""How the time grows with the problem, and shrinks with threads."""

from . import workloads
from .contenders import NAIVE, OURS, n_threads
from .timing import median_times

BASE = {"n": 20_000, "d": 50, "K": 10}


def thread_speedup(workload, **method):
    """The time on one thread, over the time on two."""
    import numba

    call, before = workload.prepare(OURS), n_threads()
    if before < 2:
        raise NotImplementedError("this machine has one thread")
    try:
        times = median_times(
            {n: lambda n=n: (numba.set_num_threads(n), call()) for n in (1, 2)}, **method
        )
    finally:
        numba.set_num_threads(before)
    return times[1] / times[2]


class Growth:
    params, param_names = (list(BASE), [1, 10, 100], [OURS, NAIVE]), ("size", "factor", "contender")
    rounds, repeat, warmup_time = 1, (3, 10, 0.3), 0

    def setup(self, size, factor, contender):
        sizes = BASE | {size: BASE[size] * factor}
        self.call = workloads.loss_grad(*sizes.values(), "f32").prepare(contender)
        self.call()

    def time_loss_grad(self, size, factor, contender):
        self.call()


class Threads:
    params, param_names, unit = (["loss_grad", "softmax"],), ("kernel",), "times one thread"

    def setup(self, kernel):
        workload = next(w for w in workloads.RACED if w.family == kernel)
        self.speedup = thread_speedup(workload, pause=0)

    def track_speedup(self, kernel):
        return self.speedup
