"""Calls that need not be read and planned again.

Reading the arguments takes longer than a small pass does. But all that it finds out about plain
arrays, apart from their values, follows from their dtypes, shapes and strides. So once it has let
some through unchanged, the call that it led to serves any arrays of those forms.
"""

from collections.abc import Hashable, Sequence

from .._runtime import routes
from .._runtime.threads import count_shares
from .engine import SMALL_WORK, BoundPlan
from .plan import MOST_PLANS

LARGE_WORK = 50 * SMALL_WORK  # beside which reading takes no time, and checks labels faster


class Shortcut:
    """`run(arrays, numbers)` takes the `id` of each operand, and gives the tallies.

    A prediction's takes only the first four operands and one number, since each costs time.
    """

    def __init__(self, call: BoundPlan) -> None:
        self.call, self.job, self.route = call, call.plan.job, routes.current
        self.dtype, self.work = self.job.dtype, self.job.work
        self.n_threads = count_shares(self.work, 1 << 30)

    def run(self, arrays: tuple, numbers: tuple) -> Sequence[float]:
        """The first run puts the compiled kernel in this method's place."""
        vars(self)["run"] = self.call.repeater(arrays, numbers)
        return self.run(arrays, numbers)


_known: dict[Hashable, Shortcut] = {}


def remember(key: Hashable, call: BoundPlan | None) -> None:
    if len(_known) >= MOST_PLANS:
        _known.clear()
    if call is not None and call.plan.job.work < LARGE_WORK:
        _known[key] = Shortcut(call)


def recall(key: Hashable) -> Shortcut | None:
    """None too if another route or number of threads would now be planned."""
    known = _known.get(key)
    if known is None or known.route is not routes.current:
        return None
    is_same = known.work < SMALL_WORK or count_shares(known.work, 1 << 30) == known.n_threads
    return known if is_same else None
