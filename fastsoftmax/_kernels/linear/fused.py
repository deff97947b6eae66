"""The fused kernel: the loss of a linear layer and its gradients, in one pass over the samples.

    z = coef @ x + intercept                      the logits of the sample x
    p = exp(z - max z) / sum exp(z - max z)       its probabilities
    loss = -w log p[y]                            for the label y and the weight w
    r = w (p - onehot(y))                         its residuals
    grad_intercept += r
    grad_coef += outer(r, x)
    grad_X = r @ coef

Each thread takes its own rows through all of that a block at a time, so that a block of `X` is read
from memory once, and its logits never leave the cache. The three lines in the middle are the
*formula*, in `formulas/cross_entropy`. Other formulas give curvatures or predictions.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from numpy import float64
from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._runtime.threads import Threaded, share_of
from ..._simd.addressed import by_address
from ..block_sizes import FLUSH_SAMPLES
from ..linalg.products import clear
from ..memory.blocks import corner
from ..reductions.block import Block, given_from
from ..variants import variant
from . import csr, dense
from .call import Call, Operands, Request, Shape, given_of, unpack, wants_residuals
from .scratch import Scratch, scratch_of
from .steps import add_class_sums, add_intercept, add_offset
from .tables import add_table, collect, convert_coef

# The loss; the first row of `X` that is not finite if they were screened, or else -1; and whether
# all of `X @ coef.T` was finite.
Tally: TypeAlias = tuple[float, float, bool]


@functools.cache
def fused_loop(formula: Callable[..., float], *, is_sparse: bool) -> Callable[..., Tally]:
    """It is compiled for each formula and each storage."""
    storage: Any = csr if is_sparse else dense

    @routine
    @variant(f"{formula.__name__}_{'csr' if is_sparse else 'dense'}")
    def fused(
        arrays: Operands, shape: Shape, request: Request, scratch: Scratch, first: int, stop: int
    ) -> Tally:
        """Take the rows from `first` to `stop`, and leave their gradients' sums in `scratch`."""
        loss, is_finite, n_summed = 0.0, True, 0
        clear(scratch.class_sums, shape.n_classes)
        if arrays.grad_coef.address and first == stop:
            clear(scratch.sums[0], scratch.table_shape[0] * scratch.sums[1])
        for start in range(first, stop, scratch.block_rows):
            n_rows = min(scratch.block_rows, stop - start)
            block = block_in(scratch, arrays, shape, n_rows)
            given = given_from(given_of(arrays), start)
            x = storage.load(arrays, shape, request, scratch, start, n_rows)

            # The logits.
            storage.forward(x, scratch.coef, block.logits, block, scratch)
            if not add_intercept(block, block.logits, arrays.intercept):
                is_finite = False
                if not is_sparse:
                    X = corner(arrays.X, start, 0)
                    x, bad_row = dense.screen(
                        X, x, block, given, request, shape.n_features, scratch.staged
                    )
                    if bad_row >= 0:
                        return loss, start + bad_row, False
            if arrays.offset.address:
                add_offset(block, corner(arrays.offset, start, 0))
            if arrays.second_coef.address:
                storage.forward(x, scratch.second_coef, block.second_logits, block, scratch)
                add_intercept(block, block.second_logits, arrays.second_intercept)

            # The max shift, the exponentials and the normalisation turn them into the residuals.
            loss += formula(block, given, request)

            # The gradients.
            if arrays.grad_intercept.address:
                add_class_sums(
                    block.residuals, n_rows, shape.n_classes, block.along, scratch.class_sums
                )
            if arrays.grad_coef.address:
                # Sums move to float64, so that their error does not grow with the rows.
                if not is_sparse and n_summed >= FLUSH_SAMPLES:
                    has_earlier = start - first > n_summed
                    add_table(scratch.earlier_sums, has_earlier, scratch.sums, scratch.table_shape)
                    n_summed = 0
                storage.backward(x, block, scratch, request.squares != 0, n_summed > 0)
                n_summed += n_rows
            if not is_sparse and arrays.grad_X.address:
                dense.write_grad_X(corner(arrays.grad_X, start, 0), block, scratch)
        if arrays.grad_coef.address and n_summed < stop - first:
            add_table(scratch.sums, True, scratch.earlier_sums, scratch.table_shape)
        return loss, -1, is_finite

    return fused


@inline
def block_in(scratch: Scratch, arrays: Operands, shape: Shape, n_rows: int) -> Block:
    return Block(
        n_rows,
        shape.n_classes,
        scratch.along,
        scratch.logits,
        scratch.second_logits,
        wants_residuals(arrays),
        scratch.logits,
        scratch.spare,
    )


@functools.cache
def fused_kernel(formula: Callable[..., float], is_sparse: bool) -> Threaded:
    """The way in from Python. Several shares need `tables.prepare` before, and `finish` after."""
    fused = fused_loop(formula, is_sparse=is_sparse)

    @Threaded
    @variant(fused.__name__)
    def share_of_rows(
        share: int,
        n_shares: int,
        call: Call,
        like: Any,
        memory: NDArray,
        own_bytes: int,
        tallies: NDArray,
    ) -> None:
        arrays, shape, request = unpack(call)
        scratch = scratch_of(arrays, shape, request, like, memory, own_bytes, share, n_shares)
        scratch = by_address(scratch)
        first, stop = share_of(shape.n_rows, share, n_shares)
        if n_shares == 1:
            convert_coef(arrays, scratch, 0, 1)
        loss, bad_row, is_finite = fused(arrays, shape, request, scratch, first, stop)
        if n_shares == 1 and bad_row < 0:
            loss += collect(arrays, request.l2, scratch, 1, 0, 0, 1)
        tallies[share, 0], tallies[share, 1], tallies[share, 2] = loss, float64(bad_row), is_finite

    return share_of_rows
