"""The loss of a linear layer, in any storage, with any option and any number of classes.

The plain gradient for few classes is one fused pass. All else takes a piece of the rows at a time
through three steps: the layer's logits, the kernel of `cross_entropy_grad` in place, and back.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._arguments.loss import are_targets, ignored_label
from .._data.dense import Dense, as_rows, row_index
from .._data.design import Linear, Rows, Sums
from .._data.layers import FewClasses, Layer, Wanted
from .._data.many_classes import ManyClasses
from .._data.many_features import ManyFeatures
from .._data.samples import Samples, add, over_blocks
from .._kernels import block_sizes
from .._kernels.formulas.options import PLAIN, Options
from .._kernels.linalg.blocked import TILE_BYTES
from .._kernels.memory.blocks import matrix
from .._kernels.reductions import weights
from .._kernels.regression import dense
from .._kernels.regression.samples import Task
from .._runtime.threads import count_shares
from .losses import plan_losses

SEARCHED_ROWS = 1 << 16  # at a time, for the rows that count


class Request(NamedTuple):
    """What to compute of a layer. The defaults ask for the plain loss and its gradient."""

    scale: float  # of every weight
    l2: float = 0.0
    options: Options = PLAIN
    class_weight: NDArray | None = None
    by_row: bool = False  # whether the loss is an array
    wanted: Wanted = Wanted(coef=True, intercept=True, X=False)
    skip_below: float = 0.0


@over_blocks(add)
def total_weight(block: Samples, class_weight: NDArray | None, options: Options) -> float:
    """The denominator of a mean."""
    shape, ignored = (len(block.y), block.n_classes), ignored_label(options)
    if (
        not are_targets(block.y.shape, shape, 1, ignored)
        and block.weights is class_weight is ignored is None
    ):
        return len(block.y)
    outcomes, by_class = block.outcomes(1.0), matrix(class_weight)
    return weights.total_weight(*shape, outcomes, by_class, options.ignore_index)


def _combine(*parts: Sums) -> Sums:
    losses, by_feature, by_class = zip(*parts, strict=True)
    loss: Any = np.concatenate(losses) if np.ndim(losses[0]) else add(*losses)
    return Sums(loss, add(by_feature[0].astype(np.float64), *by_feature[1:]), add(*by_class))


@over_blocks(_combine)
def layer_sums(
    block: Samples,
    model: Linear,
    request: Request,
    grad_coef: NDArray | None = None,
    grad_X: NDArray | None = None,
) -> Sums:
    """The loss and its gradients. The block that holds the first row adds the penalty.

    Both buffers are for samples in memory. `grad_X` is filled, and `grad_coef` may be.
    """
    X, l2 = block.X, 0.0 if block.X.first_row else request.l2
    grad_X = None if grad_X is None else as_rows(grad_X)
    can_fuse = _can_fuse(block, model, request, grad_X)
    nest = FewClasses if X.is_sparse else choose_nest(X.shape[0], model, can_fuse)
    if can_fuse and nest is FewClasses:
        return _fused(block, model, request.scale, l2, grad_X)

    layer = nest(X, model, request.wanted, grad_coef)
    total, losses = 0.0, np.zeros(X.shape[0], model.dtype) if request.by_row else None
    for rows, counts in _pieces(block, request.options, layer.most_rows):
        if counts:
            total += _take_piece(block, rows, layer, request, losses, grad_X)
        elif grad_X is not None:
            grad_X[row_index(grad_X, rows)] = 0
    sums = layer.finish(l2)
    return sums._replace(loss=total + sums.loss if losses is None else losses)  # type: ignore[arg-type]


def choose_nest(n_samples: int, model: Linear, can_fuse: bool) -> Callable[..., Layer]:
    """For dense rows: whether threads should own classes, features, or else rows."""
    (n_classes, n_features), size = model.coef.shape, model.dtype.itemsize
    load = n_classes * (n_features + block_sizes.CLASS_OVERHEAD) * size
    if n_classes < block_sizes.MANY_CLASSES:
        least = block_sizes.LARGE_COEF_BYTES if can_fuse else block_sizes.CACHED_COEF_BYTES
        is_wide = n_features >= block_sizes.MANY_FEATURES and load > least
        return ManyFeatures if is_wide else FewClasses
    if load <= block_sizes.LARGE_COEF_BYTES and (
        can_fuse or n_classes < block_sizes.MANY_UNFUSED_CLASSES
    ):
        return FewClasses
    n_threads = count_shares(n_samples * load, n_samples // block_sizes.LARGEST_SAMPLE_BLOCK)
    layout = dense.plan(Task.GRADIENT.value, n_samples, n_features, n_classes, size)[1]
    room = block_sizes.GRADIENT_SCRATCH if can_fuse else block_sizes.LOSS_SCRATCH
    if n_threads * layout.size + load > room:
        return ManyClasses
    # Threads that own rows never pass logits to one another, but each sweeps the whole of `coef`.
    if can_fuse:
        is_swept = load <= block_sizes.SWEPT_COEF_BYTES
    else:
        is_swept = load <= block_sizes.SWEPT_UNFUSED_BYTES and n_classes < n_features
    are_too_few = n_classes * size < n_threads * TILE_BYTES // 2  # to go round the threads
    has_rows = n_samples >= block_sizes.SWEEPING_ROWS
    return FewClasses if (is_swept and has_rows) or are_too_few else ManyClasses


def _can_fuse(block: Samples, model: Linear, request: Request, grad_X: NDArray | None) -> bool:
    X, options = block.X, request.options
    if options.smoothing or options.softcap or options.z_loss or ignored_label(options) is not None:
        return False
    if request.class_weight is not None or request.by_row or not request.wanted.coef:
        return False
    if not isinstance(X, Dense):
        return True
    # A row of zero weight must not be read if its values could overflow the working dtype.
    may_overflow = block.weights is not None and X.dtype.itemsize > model.dtype.itemsize
    return X.array.ndim == 2 and (grad_X is None or grad_X.ndim == 2) and not may_overflow


def _fused(block: Samples, model: Linear, scale: float, l2: float, grad_X: NDArray | None) -> Sums:
    X, outcomes = block.X, block.outcomes(scale)
    if isinstance(X, Dense):
        sums = X.accumulate(Task.GRADIENT, model, outcomes, None, l2, grad_X)
    else:
        sums = X.accumulate(Task.GRADIENT, model, outcomes, None, l2)
    # Whatever is not finite in X reaches every class's sums, so one class tells whether to look.
    if not math.isfinite(sums.loss) or not np.isfinite(sums.by_feature[0]).all():
        X.check_finite()
    return sums


def _pieces(block: Samples, options: Options, most_rows: int) -> Iterator[tuple[Rows, bool]]:
    """Every row once, in even pieces, with whether they count. Dense rows of no weight do not."""
    for start in range(0, len(block.y), SEARCHED_ROWS):
        y = block.y[start : start + SEARCHED_ROWS]
        counts = np.ones(len(y), bool)
        if not block.is_sparse and block.weights is not None:
            counts &= block.weights[start : start + SEARCHED_ROWS] != 0
        if not block.is_sparse and not math.isnan(options.ignore_index):
            counts &= y != np.float64(options.ignore_index)
        counted = start + counts.nonzero()[0]
        if len(counted) < len(y):
            yield start + (~counts).nonzero()[0], False
        n_pieces = -(-len(counted) // most_rows)
        ends = [len(counted) * piece // n_pieces for piece in range(1, n_pieces + 1)]
        for first, stop in itertools.pairwise([0, *ends]):
            low, high = int(counted[first]), int(counted[stop - 1]) + 1
            yield slice(low, high) if high - low == stop - first else counted[first:stop], True


def _take_piece(
    block: Samples,
    rows: Rows,
    layer: Layer,
    request: Request,
    losses: NDArray | None,
    grad_X: NDArray | None,
) -> float:
    """Run the three steps on some rows, and return their loss."""
    X = block.X.select(rows)
    y, by_row = block.y[rows], None if block.weights is None else block.weights[rows]
    logits, wanted = layer.forward(X), request.wanted
    if not np.isfinite(logits[:, 0]).all():  # as whatever is not finite in X spoils every logit
        block.X.check_part_finite(X, rows)

    operands = logits, y, by_row, request.class_weight, logits if any(wanted) else None
    plan, arrays = plan_losses(logits.dtype, -1, request.options, *operands)
    out = None if losses is None else np.empty(len(y), logits.dtype)
    spare = wanted.scratch_bytes // block_sizes.SPARE_PARTS
    loss = plan.run(arrays, request.options, request.scale, out, spare)
    if losses is not None:
        losses[rows] = out

    if any(wanted):
        floors = _floors(y, by_row, request).astype(logits.dtype) if request.skip_below else None
        if grad_X is None or (grad_X.ndim == 2 and isinstance(rows, slice)):
            layer.backward(X, floors, None if grad_X is None else grad_X[rows])
        else:
            gathered = np.empty(X.shape, grad_X.dtype)
            layer.backward(X, floors, gathered)
            grad_X[row_index(grad_X, rows)] = gathered
    return loss


def _floors(y: NDArray, by_row: NDArray | None, request: Request) -> NDArray:
    """`skip_below` for each row's residuals, which are `p - target` times its weights."""
    floors, by_class = np.full(len(y), request.skip_below * request.scale), request.class_weight
    if by_class is not None:
        floors *= by_class[y.astype(np.intp)] if y.ndim == 1 else by_class.min()
    return floors if by_row is None else floors * by_row
