"""The cross-entropy with every option, as steps around the plain formula.

z = softcap * tanh(logits / softcap)
b = class_weight * ((1 - smoothing) * t + smoothing * mean(t))
mass = sum_k class_weight_k t_k
loss = weight * (z_loss * mass * logsumexp(z)^2 - sum_k b_k log softmax(z)_k)
"""

from math import inf, nan
from typing import NamedTuple

from ..._runtime.jit import inline, routine
from ..._simd.elementary import exp
from ..._simd.strip import Strip, row_sum
from ..._simd.summation import add, empty_sum, value
from ..._simd.vector import Vector, polynomial, splat, where
from .cross_entropy import Targets, label_loss, soft_loss, target

# tanh(u) / u as a ratio of polynomials in u^2: Lambert's continued fraction, cut where it is exact
# to float64 for |u| < NEAR_ZERO. Beyond that, 1 - exp(-2 |u|) loses nothing to cancellation.
TANH_ABOVE = (1.0, 17325 / 135135, 378 / 135135, 1 / 135135)
TANH_BELOW = (1.0, 62370 / 135135, 3150 / 135135, 28 / 135135)
NEAR_ZERO = 0.5


class Options(NamedTuple):
    smoothing: float
    softcap: float  # 0 for none
    z_loss: float
    ignore_index: float  # NaN for none
    strict: float = 0.0  # 1 if whatever is not finite gives NaN, as in PyTorch: no limit, no error


PLAIN = Options(0.0, 0.0, 0.0, nan)


@routine
def cap(logits: Strip, softcap: float, out: Strip) -> None:
    """`softcap * tanh(z / softcap)` for each finite `z`.

    If this or its backward step were inlined, LLVM would divide by `softcap` even where it is 0,
    which raises a floating-point flag.
    """
    for j in range(len(logits)):
        z = logits[j]
        u = abs(z) * (1 / softcap)
        near, decay = u < NEAR_ZERO, exp(-2.0 * u)
        bound = where(z < 0.0, -softcap, splat(z, softcap))
        above = where(near, z * polynomial(u * u, TANH_ABOVE), bound * (1.0 - decay))
        below = where(near, polynomial(u * u, TANH_BELOW), 1.0 + decay)
        out[j] = where(abs(z) < inf, above / below, z)


@routine
def cap_backward(capped: Strip, softcap: float, grad: Strip) -> None:
    for j in range(len(capped)):
        z, entry = abs(capped[j]), grad[j]
        slope = ((softcap - z) * (1 / softcap)) * ((softcap + z) * (1 / softcap))
        grad[j] = where(z < inf, entry * slope, entry)


@inline
def blend(
    targets: Targets,
    smoothing: float,
    n_classes: int,
    class_weight: Strip,
    weighted: bool,
    out: Strip,
) -> Vector:
    """Store `b`, and return `mass`."""
    masses, weighted_masses = empty_sum(out), empty_sum(out)
    for j in range(len(out)):
        t = target(targets, j)
        masses = add(masses, j, t)
        weighted_masses = add(weighted_masses, j, t * class_weight[j] if weighted else t)
    floor = row_sum(out, value(masses)) * (smoothing / n_classes)
    for j in range(len(out)):
        blended = target(targets, j) * (1.0 - smoothing) + floor
        out[j] = blended * class_weight[j] if weighted else blended
    return row_sum(out, value(weighted_masses))


@inline
def needs_blending(options: Options, soft: bool, weighted: bool) -> bool:
    """Otherwise a label's class weight is one more factor of its row's weight."""
    return options.smoothing > 0 or options.z_loss > 0 or (soft and weighted)


@inline
def loss_with_options(
    logits: Strip,
    targets: Targets,
    weight: Vector,
    options: Options,
    n_classes: int,
    class_weight: Strip,
    weighted: bool,
    buffers: tuple[Strip, Strip],
    grad: Strip,
    with_grad: bool,
) -> Vector:
    """Each row's loss. `with_grad`, `grad` gets its slope in each logit, and may be `logits`.

    A row of zero weight gives zeros, whatever its logits hold. The `buffers`, for `b` and `z`, may
    be the targets and class weights.
    """
    (soft, values, labels), (blended, capped) = targets, buffers
    z_weight = splat(logits, 0.0)
    if needs_blending(options, soft, weighted):
        mass = blend(targets, options.smoothing, n_classes, class_weight, weighted, blended)
        soft, values, z_weight = True, blended, mass * options.z_loss
    if options.softcap:
        cap(logits, options.softcap, capped)
        logits = capped
    if soft:
        loss = soft_loss(logits, values, weight, z_weight, grad, with_grad, options.strict != 0)
    else:
        loss = label_loss(logits, labels, weight, grad, with_grad, options.strict != 0)
    if options.softcap and with_grad:
        cap_backward(capped, options.softcap, grad)
    return loss
