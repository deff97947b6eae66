"""The one plan of the linear layer, which chooses between its two loops, and its one cache.

| Loop | Threads own | It suits |
|---|---|---|
| Fused | rows | CSR rows, few classes, and a `coef` that stays in cache |
| By pieces | classes | many classes, and rows that have to be gathered |

A plan depends on the operands' dtypes, shapes and strides, but not on their values or on the
number of threads. So it serves any arrays of those forms.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._input.memory import check_memory
from .._kernels import block_sizes
from .._kernels.linear import tables
from .._kernels.linear.call import Operands, Request, Shape, Task, describe, pack
from .._kernels.linear.formulas import FORMULAS
from .._kernels.linear.fused import Tally, fused_kernel
from .._kernels.linear.scratch import class_step
from .._runtime import routes
from .._runtime.threads import count_shares
from .by_pieces import run_by_pieces
from .pieces import Pieces, cut_to_fit

MOST_PLANS = 1024
# In bytes. With the rows that are gathered and the results for each, they stay under 128 and 32 MB.
GRADIENT_SCRATCH, LOSS_SCRATCH = 92_000_000, 26_000_000
QUICK_WORK = 4e6  # Beside more, reading the arguments takes no time, and checks labels faster.
OWN_CACHE, SHARED_CACHE = 512 << 10, 4 << 20  # The bytes that a core can keep in each.
ROWS_PER_SHARE = 8  # Fewer would not pay for a copy of the gradient.

Allocator = Callable[[int], NDArray]


def _new_bytes(size: int) -> NDArray:
    return np.empty(size, np.uint8)


class Plan:
    def __init__(self, shape: Shape, dtype: np.dtype, operands: Operands, request: Request) -> None:
        self.shape, self.dtype, self.like = shape, dtype, dtype.type(0)
        self.request, self.forms = request, describe(operands, shape, request)
        self.is_sparse = operands.indptr is not None
        gradients = operands.grad_coef, operands.grad_intercept, operands.grad_X
        is_loss_alone = all(grad is None for grad in gradients)
        self.most_bytes = LOSS_SCRATCH if is_loss_alone else GRADIENT_SCRATCH
        # Work is in exponentials. A product with few rows takes as long as reading `coef` does.
        products = max(shape.n_rows, 16) * max(shape.n_classes, 5) * (shape.n_features + 1)
        self.work = shape.n_rows * shape.n_classes + products / block_sizes.MULTIPLY_ADDS_PER_EXP
        self.pieces: dict[tuple, Pieces] = {}  # by the number of threads

        self.is_fused = self.is_sparse or _suits_fused(shape, dtype.itemsize, operands, request)
        if not self.is_fused:
            return
        self.shared_bytes, self.own_bytes = tables.measure(self.forms, self.like)
        n_fitting = (self.most_bytes - self.shared_bytes) // self.own_bytes
        if self.is_sparse:  # Its sums have no cap but on their copies.
            n_fitting = max(self.most_bytes // self.own_bytes, 2)
        # The loop by pieces would sum a prediction's few exponentials in another order.
        keeps_bits = request.task >= Task.SCORES and shape.n_classes <= block_sizes.CLASS_TILE
        self.is_fused = n_fitting > 0 or keeps_bits
        self.most_shares = max(min(n_fitting, shape.n_rows // ROWS_PER_SHARE), 1)
        if self.is_fused:
            what = f"a pass over {shape.n_classes:,} x {shape.n_features:,} coefficients"
            check_memory(self.shared_bytes + self.own_bytes, what)
            self.kernel = fused_kernel(FORMULAS[request.task], self.is_sparse)

    def run(
        self, operands: tuple, scale: float, l2: float, allocate: Allocator = _new_bytes
    ) -> Tally:
        """One pass over the rows, which fills the results. `operands` are as `pack` takes them."""
        if not self.is_fused:
            request = self.request._replace(scale=scale, l2=l2)
            return self._run_by_pieces(Operands(*operands), request, allocate)
        if self.is_sparse:
            n_shares = self._count_shares(operands)
        else:
            n_shares = count_shares(self.work, self.most_shares)
        call, tallies = pack(self.forms, operands, scale, l2), np.empty((n_shares, 3))
        memory = allocate(n_shares * self.own_bytes + self.shared_bytes)
        if n_shares == 1:
            self.kernel.serial(0, 1, call, self.like, memory, self.own_bytes, tallies)
            ((loss, bad_row, is_finite),) = tallies.tolist()
            return loss, bad_row, bool(is_finite)

        bound = call, self.like, memory, self.own_bytes
        table_shares = count_shares(self.shape.n_classes * self.shape.n_features / 2, n_shares)
        tables.prepare(table_shares, *bound, n_shares)
        self.kernel(n_shares, *bound, tallies)
        if bad_rows := [row for row in tallies[:, 1].tolist() if row >= 0]:
            return math.nan, bad_rows[0], False
        tables.finish(table_shares, *bound, tallies)
        losses, _, are_finite = tallies.T.tolist()
        return sum(losses), -1, all(are_finite)

    def _run_by_pieces(self, operands: Operands, request: Request, allocate: Allocator) -> Tally:
        limits = (
            count_shares(self.work, self.shape.n_classes),
            self.most_bytes,
            routes.current.piece_rows,
        )
        if limits not in self.pieces:
            self.pieces[limits] = cut_to_fit(self.shape, self.dtype, operands, request, *limits)
        return run_by_pieces(
            self.pieces[limits], self.shape, self.dtype, operands, request, allocate
        )

    def _count_shares(self, operands: Any) -> int:
        """For CSR rows, whose number of entries is not among their forms."""
        n_rows, n_features, n_classes = self.shape
        n_entries, most = int(operands.indptr[-1] - operands.indptr[0]), self.most_shares
        if operands.grad_coef is not None:  # A share's entries have to pay for its own sums.
            most = min(most, n_entries // max(n_features, 1))
        return count_shares((n_entries + n_rows) * max(class_step(n_classes), 8) / 2, most)


def _suits_fused(shape: Shape, itemsize: int, operands: Operands, request: Request) -> bool:
    """For dense rows. A teacher's logits are made a piece at a time."""
    if request.task == Task.DIVERGENCE or max(operands.X.ndim, np.ndim(operands.grad_X)) > 2:
        return False
    if routes.current.loop:
        return routes.current.loop == "fused"
    if shape.n_classes <= block_sizes.CLASS_TILE:
        return True
    # Each thread sweeps all of `coef` for each block of its rows.
    n_bytes = shape.n_classes * (shape.n_features + block_sizes.SAMPLE_BLOCK) * itemsize
    # Only the loop by pieces saves the work of the rows that are ignored.
    has_many_rows = shape.n_rows >= block_sizes.SAMPLE_BLOCK and math.isnan(
        request.options.ignore_index
    )
    most = SHARED_CACHE if has_many_rows else OWN_CACHE
    return n_bytes <= most and not request.skip_below


_plans: dict[Hashable, Plan] = {}


def known_plan(key: Hashable) -> Plan | None:
    return _plans.get((key, routes.current.loop))


def plan_for(
    shape: Shape, dtype: np.dtype, operands: Operands, request: Request, alias: Hashable = None
) -> Plan:
    """A caller whose own arrays became these operands unchanged may give an `alias` for their
    forms. With that it finds the plan again, and need not read such arrays twice.
    """
    forms = tuple([None if array is None else (array.dtype, array.strides) for array in operands])
    key = shape, dtype, forms, request[:-2]
    plan = known_plan(key) or Plan(shape, dtype, operands, request)
    if len(_plans) >= MOST_PLANS:
        _plans.clear()
    for name in key, alias if alias and plan.work < QUICK_WORK else key:
        _plans[name, routes.current.loop] = plan
    return plan
