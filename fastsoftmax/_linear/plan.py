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

from .._input.memory import check_memory
from .._kernels import block_sizes
from .._kernels.linear import call as at
from .._kernels.linear.scratch import choose_blocks, lay_out
from .._runtime import routes
from .._runtime.threads import count_shares
from .costs import estimates
from .job import Job
from .program import Program, write_program

MOST_PLANS = 1024
# A row's prediction has the same bits among any number of rows, so the order of its sums is always
# chosen as if there were this many.
PREDICTED_ROWS = 4
ALIGNED_ROWS = 256  # from here aligned copies of `coef` and of its gradient pay
FEW_PIECE_ROWS = 64  # threads are left idle rather than have their scratch cut pieces below this
SPARSE_PIECE_ROWS = 16 * block_sizes.PIECE_ROWS  # which are so much less work


def plan(job: Job) -> "LayerPlan":
    route = routes.current
    return _cached(job, count_shares(job.work, 1 << 30), route.nest, route.piece_rows)


@functools.lru_cache(MOST_PLANS)
def _cached(job: Job, n_threads: int, nest: str | None, most_rows: int | None) -> "LayerPlan":
    chosen = _choose(job, n_threads, nest, most_rows)
    check_memory(chosen.size, f"a pass over {job.n_classes:,} x {job.n_features:,} coefficients")
    chosen.program = write_program(job, chosen.words, chosen.piece_rows)
    return chosen


def _choose(job: Job, n_threads: int, forced: str | None, most_rows: int | None) -> "LayerPlan":
    """The quickest whose scratch fits, or else the smallest."""
    choices = estimates(job, n_threads)
    if forced is not None and (nest := routes.NESTS.index(forced)) in choices:
        choices = {nest: choices[nest]}
    elif job.is_prediction and job.n_classes <= block_sizes.CLASS_TILE:
        choices.pop(at.OWNS_CLASSES, None)  # it would sum the exponentials in another order
    plans = []
    for nest in sorted(choices, key=choices.__getitem__):
        plans.append(LayerPlan(job, nest, choices[nest].n_shares, most_rows or job.n_rows))
        # A CSR matrix's sums have no cap but on their copies, which the estimates allow for.
        if job.is_sparse or plans[-1].size <= job.scratch_bytes:
            return plans[-1]
    return min(plans, key=lambda each: each.size)


class LayerPlan:
    """`words` is the start of what `call` describes, and `size` the bytes of scratch."""

    program: Program  # only of the plan that is chosen, since writing it compiles its steps

    def __init__(self, job: Job, nest: int, n_shares: int, most_rows: int) -> None:
        self.job, self.nest, self.n_shares, self.like = job, nest, n_shares, job.dtype.type(0)
        is_staged = nest != at.OWNS_ROWS
        usual = SPARSE_PIECE_ROWS if job.is_sparse else block_sizes.PIECE_ROWS
        self.piece_rows = max(min(job.n_rows, most_rows, usual if is_staged else job.n_rows), 1)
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
        # A sample's logits are contiguous if threads own classes, or if that spares a transpose.
        is_by_sample = job.is_prediction or job.is_sparse
        along = nest == at.OWNS_CLASSES or (is_by_sample and job.n_classes > block_sizes.CLASS_TILE)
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

        aligns, packs = is_dense and owns_rows and job.n_rows >= ALIGNED_ROWS, job.converts_coef
        if is_dense:  # `coef` as a right operand is converted a block at a time instead
            packs = not along and (packs or (aligns and not words[at.PACKS_FORWARD]))
        skips = job.skips and nest == at.OWNS_CLASSES
        # A float64 copy of a gradient that has no copies anyway may take an eighth of the scratch.
        can_flush = owns_rows or 64 * job.n_classes * job.n_features <= job.scratch_bytes
        can_flush &= not job.in_pairs  # whose residuals are rounded far more than their sums
        is_long = job.n_rows > block_sizes.FLUSH_SAMPLES * (n_shares if owns_rows else 1)
        buffers = {
            at.CLASS_SUMS: wanted.intercept,
            at.EARLIER_SUMS: wanted.coef and is_dense and is_long and can_flush,
            at.PARTIAL_GRAD_X: wanted.X,
            at.SKIPPED: skips,
            at.SKIPPED_TILES: skips,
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
