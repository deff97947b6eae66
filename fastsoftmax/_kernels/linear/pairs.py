"""The steps of `dense` with bfloat16 products, for threads that own classes.

`X` and `coef` must be bfloat16, so that the logits are exact. The residuals are rounded.
"""

from typing import Any

from ..._runtime.jit import routine
from ..._simd.pointer import pointer_at, to_address
from ..linalg.products import multiply_in_pairs
from ..memory.blocks import corner, direct_rows, flipped, from_corner, rows_from, transpose
from . import call as at
from .call import block_logits, call_at, operand, rows_at, tallies
from .dense import aim_at_next_tile, block_of_X, class_tiles


@routine
def forward(address: int, start: int, count: int, like: Any) -> None:
    call = call_at(address)
    x, coef = direct_rows(block_of_X(call, start), like), operand(call, at.COEF)
    panels, cursor = pointer_at(like, call[at.PANELS]), to_address(call + at.CURSOR)
    for first in class_tiles(call):
        aim_at_next_tile(call, coef, first, count, like)
        shape = count, min(call[at.CLASS_TILE], call[at.N_CLASSES] - first), call[at.N_FEATURES]
        out = from_corner(block_logits(call, at.LOGITS, like), 0, first)
        multiply_in_pairs(out, False, x, flipped(corner(coef, first, 0)), shape, panels, cursor)


@routine
def backward(address: int, start: int, count: int, like: Any) -> None:
    call = call_at(address)
    x, coef, n_features = block_of_X(call, start), operand(call, at.COEF), call[at.N_FEATURES]
    panels, cursor = pointer_at(like, call[at.PANELS]), to_address(call + at.CURSOR)
    own, turned = tallies(call, call[at.SHARE]), rows_at(call, at.TRANSPOSED, like)
    for first in class_tiles(call):
        aim_at_next_tile(call, coef, first, count, like)
        height = min(call[at.CLASS_TILE], call[at.N_CLASSES] - first)
        r = from_corner(block_logits(call, at.LOGITS, like), 0, first)
        if call[at.GRAD_COEF]:
            transpose(r, count, height, turned)
            out, adds = (
                rows_from(rows_at(call, at.GRAD_COEF, like), first),
                own[at.PENDING_ROWS] > 0,
            )
            multiply_in_pairs(out, adds, turned, x, (height, n_features, count), panels, cursor)
        if call[at.GRAD_X]:
            out, weights = rows_at(call, at.PARTIAL_GRAD_X, like), corner(coef, first, 0)
            multiply_in_pairs(out, True, r, weights, (count, n_features, height), panels, cursor)
    own[at.PENDING_ROWS] += count
