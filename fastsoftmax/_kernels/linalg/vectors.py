"""Fused operations on parameter vectors, which on wide data cost more than the data does."""

from numpy.typing import NDArray

from ..._runtime.threads import Threaded, share_of
from ..._simd.pointer import pointer
from ..._simd.strip import along
from ..._simd.vector import first_lane, fma, splat, sum_lanes
from .products import dot


@Threaded
def inner_product(share: int, n_shares: int, a: NDArray, b: NDArray, parts: NDArray) -> None:
    start, stop = share_of(len(a), share, n_shares)
    parts[share] = dot(pointer(a) + start, pointer(b) + start, stop - start)


@Threaded
def combine(
    share: int,
    n_shares: int,
    x: NDArray,
    factor: float,
    y: NDArray,
    out: NDArray,
    probe: NDArray,
    parts: NDArray,
) -> None:
    """`out = x + factor * y`, and each share's part of `out . probe`."""
    start, stop = share_of(len(x), share, n_shares)
    xs = along(pointer(x) + start, stop - start, 0.0)
    ys = along(pointer(y) + start, stop - start, 0.0)
    outs = along(pointer(out) + start, stop - start, 0.0)
    probes = along(pointer(probe) + start, stop - start, 0.0)
    total = splat(x, 0.0)
    for j in range(len(xs)):
        result = fma(ys[j], factor, xs[j])
        outs[j] = result
        total = fma(result, probes[j], total)
    parts[share] = first_lane(sum_lanes(total))


@Threaded
def scale_centred(
    share: int,
    n_shares: int,
    gradient: NDArray,
    means: NDArray,
    inverses: NDArray,
    step: NDArray,
    shifts: NDArray,
) -> None:
    """`step = inverses * (gradient - means * gradient[-1])` on the features' rows.

    `shifts[share]` gains `sum(means * step)`, and then each row loses its mean over the classes.
    """
    n_features, n_classes = means.shape
    last = along(pointer(gradient[n_features]), n_classes, 0.0)
    shift = along(pointer(shifts[share]), n_classes, 0.0)
    start, stop = share_of(n_features, share, n_shares)
    for j in range(start, stop):
        g = along(pointer(gradient[j]), n_classes, 0.0)
        mean = along(pointer(means[j]), n_classes, 0.0)
        inverse = along(pointer(inverses[j]), n_classes, 0.0)
        out = along(pointer(step[j]), n_classes, 0.0)
        total = splat(step, 0.0)
        for k in range(len(g)):
            total = fma(inverse[k], g[k] - mean[k] * last[k], total)
        level = sum_lanes(total) * (1 / n_classes)
        for k in range(len(g)):
            scaled = inverse[k] * (g[k] - mean[k] * last[k])
            out[k] = scaled - level
            shift[k] = fma(mean[k], scaled, shift[k])
