"""The one plan of the linear layer: which loop nest, on how many threads, in what scratch.

A block of rows goes through the same steps in every nest: its logits, the formula that turns them
into residuals, and the gradients' products. The nests differ in what each thread has to itself.

| Threads own | A piece of the rows takes | It suits |
|---|---|---|
| rows | one launch, and each block stays in cache | a `coef` that is small beside `X` |
| classes | a launch for each change of owner | many classes |
| features | one launch by rows, and one by features | wide rows, or a gradient too large to copy |
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input.memory import check_memory
from .._kernels import block_sizes
from .._kernels.linear import call as at
from .._kernels.linear import csr, dense, skipping, steps
from .._kernels.linear.formulas import formula_for
from .._kernels.linear.nest import MOST_STEPS
from .._kernels.linear.scratch import choose_blocks, lay_out
from .._runtime import routes
from .._runtime.jit import routine_address
from .._runtime.threads import count_shares
from .costs import estimates
from .job import Job

MOST_PLANS = 1024
# A row's prediction has the same bits among any number of rows, so the order of its sums is always
# chosen as if there were this many.
PREDICTED_ROWS = 4
ALIGNED_ROWS = 256  # from here aligned copies of `coef` and of its gradient pay
FEW_PIECE_ROWS = 64  # threads are left idle rather than have their scratch cut pieces below this
SPARSE_PIECE_ROWS = 16 * block_sizes.PIECE_ROWS  # which are so much less work


class Phase(NamedTuple):
    by_rows: bool
    steps: list[Callable[..., None] | None]
    n_shares: int


class Launch(NamedTuple):
    program: NDArray
    n_shares: int


def plan(job: Job) -> "Plan":
    route = routes.current
    return _cached(job, count_shares(job.work, 1 << 30), route.nest, route.piece_rows)


@functools.lru_cache(MOST_PLANS)
def _cached(job: Job, n_threads: int, nest: str | None, most_rows: int | None) -> "Plan":
    choices = estimates(job, n_threads)
    if nest is not None and routes.NESTS.index(nest) in choices:
        return Plan(job, routes.NESTS.index(nest), choices[routes.NESTS.index(nest)][1], most_rows)
    if job.is_prediction and job.n_classes <= block_sizes.CLASS_TILE:
        choices.pop(at.OWNS_CLASSES, None)  # it would sum the exponentials in another order
    plans = [
        Plan(job, n, choices[n].n_shares, most_rows)
        for n in sorted(choices, key=choices.__getitem__)
    ]
    fitting = (each for each in plans if each.size <= job.scratch_bytes)
    # A CSR matrix's sums have no cap but their number of copies, which the estimates allow for.
    return plans[0] if job.is_sparse else next(fitting, min(plans, key=lambda each: each.size))


class Plan:
    """`words` is the start of what `call` describes, and `size` the bytes of scratch."""

    def __init__(self, job: Job, nest: int, n_shares: int, most_rows: int | None) -> None:
        self.job, self.nest, self.n_shares, self.like = job, nest, n_shares, job.dtype.type(0)
        is_staged = nest != at.OWNS_ROWS
        usual = SPARSE_PIECE_ROWS if job.is_sparse else block_sizes.PIECE_ROWS
        self.piece_rows = max(
            min(job.n_rows, most_rows or job.n_rows, usual if is_staged else job.n_rows), 1
        )
        if is_staged and not job.is_sparse:
            self._shrink_to_fit()
        self.words, self.size = self._lay_out(self.n_shares, self.piece_rows)

    def _shrink_to_fit(self) -> None:
        """Give up threads whose scratch would crowd out the rows, and then rows."""
        most = self.job.scratch_bytes

        def size(n_shares: int, n_rows: int) -> int:
            return self._lay_out(n_shares, n_rows)[1] + n_rows * self.job.gathered_bytes

        while self.piece_rows > 1 and size(1, self.piece_rows) > most:
            self.piece_rows = self.piece_rows * 7 // 8
        few = min(self.piece_rows, FEW_PIECE_ROWS)
        while self.n_shares > 1 and size(self.n_shares, few) - size(1, few) > most / 3:
            self.n_shares = self.n_shares * 3 // 4
        while self.piece_rows > 1 and size(self.n_shares, self.piece_rows) > most:
            self.piece_rows = self.piece_rows * 7 // 8

    def _lay_out(self, n_shares: int, piece_rows: int) -> tuple[list[int], int]:
        job, nest, words = self.job, self.nest, [0] * at.N_WORDS
        is_dense, wanted, owns_rows = not job.is_sparse, job.wanted, nest == at.OWNS_ROWS
        has_many_classes = job.n_classes > block_sizes.CLASS_TILE
        along = nest == at.OWNS_CLASSES or (
            has_many_classes and (job.is_prediction or job.is_sparse)
        )
        settings = {
            at.N_FEATURES: job.n_features,
            at.N_CLASSES: job.n_classes,
            at.IS_SPARSE: job.is_sparse,
            at.TASK: job.task.value,
            at.WANTS_RESIDUALS: any(wanted),
            at.BLANKS_UNUSED_ROWS: job.blanks_unused_rows,
            at.NEST: nest,
            at.N_SHARES_PLANNED: n_shares,
            at.ALONG: along,
        }
        for place, value in settings.items():
            words[place] = int(value)
        n_rows = PREDICTED_ROWS if job.is_prediction else piece_rows
        block = choose_blocks(words, n_rows, job.dtype.itemsize)  # type: ignore[arg-type]

        # Where a sample's logits are contiguous, `coef` is converted as it is packed.
        aligns = is_dense and owns_rows and job.n_rows >= ALIGNED_ROWS
        packs = (
            job.converts_coef
            if job.is_sparse
            else not along and (job.converts_coef or (aligns and not words[at.PACKS_FORWARD]))
        )
        # A float64 copy of a gradient that has no copies anyway may take an eighth of the scratch.
        can_flush = owns_rows or 64 * job.n_classes * job.n_features <= job.scratch_bytes
        is_long = job.n_rows > block_sizes.FLUSH_SAMPLES * (n_shares if owns_rows else 1)
        buffers = {
            at.CLASS_SUMS: wanted.intercept,
            at.EARLIER_SUMS: wanted.coef and is_dense and is_long and can_flush,
            at.PARTIAL_GRAD_X: wanted.X,
            at.SKIPPED: self.skips,
            at.SKIPPED_TILES: self.skips,
            at.SUMS: wanted.coef and (job.is_sparse or aligns or (owns_rows and n_shares > 1)),
            at.PACKED_COEF: packs,
            at.PACKED_SECOND_COEF: packs and job.has_second_layer,
            at.STAGED_X: job.stages_X,
            at.LOGITS: True,
            at.SECOND_LOGITS: job.has_second_layer,
            at.PANELS: is_dense,
            at.TRANSPOSED: words[at.PACKS_BACKWARD] and any(wanted) if is_dense else not along,
            at.STRIPS: job.needs_strips,
        }
        for line, is_needed in buffers.items():
            words[line] = int(is_needed)
        n_rows = min(block, piece_rows) if owns_rows else piece_rows
        return words, lay_out(words, n_rows, job.dtype.itemsize)  # type: ignore[arg-type]

    @property
    def skips(self) -> bool:
        return self.job.skips and self.nest == at.OWNS_CLASSES

    def _piece_phases(self) -> list[Phase]:
        job, wanted, shares = self.job, self.job.wanted, self.n_shares
        load = [dense.stage if job.stages_X else None]
        forward = [csr.forward if job.is_sparse else dense.forward]
        formula = [
            steps.screen if job.screens else None,
            formula_for(job.task),
            dense.square if job.squares and not job.is_sparse else None,
        ]
        sparse_product = csr.backward_squares if job.squares else csr.backward
        product = sparse_product if job.is_sparse else dense.backward
        backward = [
            steps.add_class_sums if wanted.intercept else None,
            skipping.sparse_backward if self.skips else None,
            product if wanted.coef or wanted.X else None,
        ]
        store = [dense.write_grad_X if wanted.X else None]
        if self.nest == at.OWNS_ROWS:
            return [Phase(True, [*load, *forward, *formula, *backward, *store], shares)]
        row_shares = min(shares, self.piece_rows)
        rest = [Phase(False, [*backward], shares), Phase(True, [*store], row_shares)]
        if self.nest == at.OWNS_FEATURES:
            return [Phase(True, [*load, *forward, *formula], row_shares), *rest]
        by_classes = Phase(False, [*forward], shares)
        return [
            Phase(True, [*load], row_shares),
            by_classes,
            Phase(True, [*formula], row_shares),
            *rest,
        ]

    def _outer_phases(self) -> tuple[list[Phase], list[Phase]]:
        """What comes before the first piece, and after the last."""
        job, wanted, words = self.job, self.job.wanted, self.words
        shares = min(count_shares(job.n_classes * job.n_features / 2, 1 << 30), self.n_shares)
        prepare = steps.prepare if words[at.ZEROED_BYTES] or words[at.PACKED_COEF] else None
        finish = [
            (csr.collect if job.is_sparse else dense.collect) if wanted.coef else None,
            dense.penalise if job.penalises and not job.is_sparse else None,
            steps.collect_class_sums if wanted.intercept else None,
        ]
        put_back = skipping.put_back if self.skips and wanted.coef else None
        after = [Phase(False, finish, shares), Phase(False, [put_back], self.n_shares)]
        return [Phase(False, [prepare], shares)], after

    @functools.cached_property
    def launches(self) -> tuple[list[Launch], ...]:
        """Those before the first piece, for each, and after the last. It compiles the steps."""
        check_memory(
            self.size,
            f"a pass over {self.job.n_classes:,} classes and {self.job.n_features:,} features",
        )
        before, after = self._outer_phases()
        return tuple(list(self._programs(part)) for part in (before, self._piece_phases(), after))

    @functools.cached_property
    def whole(self) -> list[Launch]:
        """The same for rows that are all one piece. A single share needs only one launch."""
        launches = [launch for part in self.launches for launch in part]
        if self.n_shares > 1:
            return launches
        return [Launch(np.concatenate([launch.program for launch in launches]), 1)]

    def _programs(self, phases: list[Phase]) -> Iterator[Launch]:
        for by_rows, chosen, n_shares in phases:
            addresses: list[Any] = [_address(step, self.job.dtype) for step in chosen if step]
            if addresses:
                row = [int(by_rows), *addresses, *[0] * (MOST_STEPS - len(addresses))]
                yield Launch(np.array([row]), n_shares)


@functools.cache
def _address(step: Callable[..., None], dtype: np.dtype) -> Any:
    return routine_address(step, (0, 0, 0, dtype.type(0)))
