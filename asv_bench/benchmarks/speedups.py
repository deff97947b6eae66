"""Each workload's speed-up over naive NumPy, which survives a change of machine."""

import functools

from . import fits, many_classes, segments
from .contenders import NAIVE, OURS
from .kernels import TRACKED
from .timing import median_times

# Each takes a contender's name, and gives the call to time.
WORKLOADS = {
    **{name: workload.prepare for name, workload in TRACKED.items()},
    **{
        f"segment_softmax {case}": functools.partial(segments.prepare, case)
        for case in segments.CASES
    },
    **{
        f"output layer {shape}": functools.partial(many_classes.prepare, shape, "gradients")
        for shape in many_classes.SHAPES
    },
    **{
        f"fit {name}": functools.partial(fits.prepare, name)
        for name, (_, l1) in fits.FITS.items()
        if not l1
    },
}
HEADLINE = [
    "softmax 8,192 x 128 f32",
    "logsumexp 1,024 x 1,000 f32",
    "cross_entropy 200,000 x 10 f32",
    "loss_grad 60,000 x 784 x 10 f32",
    "loss_grad 1,000,000 x 32 x 10 f32",
    "predict_proba 50,000 x 200 x 10 f32",
    "fit digits",
]


class Speedup:
    params, param_names, unit = (list(WORKLOADS),), ("workload",), "times naive NumPy"

    def setup(self, workload):
        self.calls = {contender: WORKLOADS[workload](contender) for contender in (OURS, NAIVE)}
        self.calls[OURS]()

    def track_speedup(self, workload):
        times = median_times(self.calls, rounds=5, pause=0.15)
        return times[NAIVE] / times[OURS]
