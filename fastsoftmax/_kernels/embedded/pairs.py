"""Rows of two, which need one exponential, and are so quick that they are merged into the caller.

Each step reads before it writes. It writes nothing unless the entries' difference is finite.
"""

from math import exp, inf, log, nan

from ..._runtime.jit import inline
from ..formulas import passes
from .one_row import DECLINED, Line, Row, is_given


@inline
def log1p(term: float) -> float:
    """As in `log_total`, which is quicker than the C library's."""
    one = type(term)(1)
    total = one + term
    return log(total) + (term - (total - one)) / total


@inline
def read(row: Row, inverse_temperature: float) -> tuple[float, float]:
    """The larger entry and the first one's lead, with the options. NaN if either is masked."""
    x, _, mask, offset, _ = row
    a, b = x[0][0], x[0][x[1]]
    if is_given(offset):
        a, b = a + offset[0][0], b + offset[0][offset[1]]
    if is_given(mask) and not (mask[0][0] and mask[0][mask[1]]):
        a = type(a)(nan)
    return max(a, b) * type(a)(inverse_temperature), (a - b) * type(a)(inverse_temperature)


@inline
def softmax(row: Row, inverse_temperature: float) -> bool:
    (_, lead), out = read(row, inverse_temperature), row.out
    if not abs(lead) < inf:
        return False
    term, one = exp(-abs(lead)), type(lead)(1)
    out[0][out[1] * (lead < 0)] = one / (one + term)  # A branch would be mispredicted.
    out[0][out[1] * (lead >= 0)] = term / (one + term)
    return True


@inline
def log_softmax(row: Row, inverse_temperature: float) -> bool:
    (_, lead), out = read(row, inverse_temperature), row.out
    if not abs(lead) < inf:
        return False
    log_total = log1p(exp(-abs(lead)))
    out[0][out[1] * (lead < 0)] = -log_total
    out[0][out[1] * (lead >= 0)] = -abs(lead) - log_total
    return True


@inline
def logsumexp(row: Row, inverse_temperature: float) -> bool:
    top, lead = read(row, inverse_temperature)
    if not abs(lead) < inf:
        return False
    row.out[0][0] = top + log1p(exp(-abs(lead)))
    return True


@inline
def label_loss(logits: Line, label: int, grad: Line, with_grad: bool) -> float:
    """For a label of 0 or 1."""
    deficit = logits[0][logits[1] * (1 - label)] - logits[0][logits[1] * label]
    if not abs(deficit) < inf:
        return DECLINED
    term, zero, one = exp(-abs(deficit)), type(deficit)(0), type(deficit)(1)
    if with_grad:
        other = (one if deficit > 0 else term) / (one + term)
        grad[0][grad[1] * label], grad[0][grad[1] * (1 - label)] = -other, other
    return (deficit if deficit > 0 else zero) + log1p(term)


@inline
def no_pair(row: Row, inverse_temperature: float) -> bool:
    return False


PAIR = dict.fromkeys(passes.ALL, no_pair)
PAIR |= {passes.SOFTMAX: softmax, passes.LOG_SOFTMAX: log_softmax, passes.LOGSUMEXP: logsumexp}
