"""`exp`, `log` and `log1p` on vectors."""

import math

import numpy as np
from llvmlite import ir
from llvmlite.ir import Value

from .._runtime.jit import inline
from .lowering import Emitter, VectorType, first, lowers
from .vector import Vector, by_precision, fma, maximum, pinned, polynomial, splat, where

LOG2_E = 1 / math.log(2)
# ln 2 in two parts. The first ends in enough zero bits to be exact when multiplied by an exponent.
LN2_32 = (float.fromhex("0x1.62e4p-1"), 1.4286068203094173e-06)
LN2_64 = (float.fromhex("0x1.62e42feep-1"), 1.9082149292705877e-10)
# Adding this rounds to an integer, and leaves it in the lowest bits with the exponent's bias added.
ROUNDER_32, ROUNDER_64 = 1.5 * 2**23 + 127, 1.5 * 2**52 + 1023
TINY_32, TINY_64 = 2.0**-126, 2.0**-1022  # the smallest normal numbers
# The argument of `exp` whose power of two has an exponent field of 0, and so is 0.
FLOOR_32, FLOOR_64 = math.log(TINY_32 / 2), math.log(TINY_64 / 2)

# Minimax fits of exp(r) on |r| <= ln(2) / 2, with relative errors of 9.2e-8 and 3.7e-18.
EXP_32 = (
    1.0,
    0.9999997069896562,
    0.4999914916974898,
    0.1666763665502029,
    0.041897977570541166,
    0.008290301570132087,
)
EXP_64 = (
    1.0,
    1.0,
    0.5000000000000011,
    0.16666666666666413,
    0.04166666666653014,
    0.008333333333494048,
    0.0013888888943634583,
    0.00019841269507515647,
    2.48014930951828e-05,
    2.7557585506788466e-06,
    2.763024942919688e-07,
    2.50003440091277e-08,
)
# The same, for 2^f on |f| <= 1 / 2.
EXP2_32, EXP2_64 = (
    tuple(c * math.log(2) ** power for power, c in enumerate(fit)) for fit in (EXP_32, EXP_64)
)
# The Taylor series of (2 atanh(s) - 2 s) / s^3 in s^2, cut where |s| <= 0.172 allows.
ATANH_32 = tuple(2 / power for power in range(3, 11, 2))
ATANH_64 = tuple(2 / power for power in range(3, 23, 2))
SQRT_2 = math.sqrt(2)
SUBNORMAL_BITS = 64  # scaling by this many bits makes any subnormal number normal


def _integers(code: Emitter, x: Value) -> tuple[Value, int]:
    """The bits of `x`, and how many of them are the mantissa."""
    width = code.result.dtype.bitwidth
    bits = code.builder.bitcast(x, ir.VectorType(ir.IntType(width), x.type.count))
    return bits, np.finfo(f"float{width}").nmant


def power_of_two(rounded: Vector) -> Vector:
    """The number whose exponent field is the lowest bits of `rounded`."""
    bits = rounded.view(f"u{rounded.itemsize}") << np.finfo(rounded.dtype).nmant
    return np.asarray(bits.view(rounded.dtype))


@lowers(power_of_two, VectorType, returns=first)
def _power_of_two(code: Emitter, rounded: Value) -> Value:
    bits, mantissa = _integers(code, rounded)
    return code.builder.bitcast(code.builder.shl(bits, bits.type(mantissa)), rounded.type)


def floor_log2(x: Vector) -> Vector:
    """The exponent of a positive normal number."""
    return (np.frexp(x)[1] - 1).astype(x.dtype)


@lowers(floor_log2, VectorType, returns=first)
def _floor_log2(code: Emitter, x: Value) -> Value:
    bits, mantissa = _integers(code, x)
    bias = 2 ** (bits.type.element.width - mantissa - 2) - 1
    exponent = code.builder.sub(code.builder.lshr(bits, bits.type(mantissa)), bits.type(bias))
    return code.builder.sitofp(exponent, x.type)


def significand(x: Vector) -> Vector:
    """A positive normal number scaled by a power of two into [1, 2)."""
    return np.asarray(2 * np.frexp(x)[0])


@lowers(significand, VectorType, returns=first)
def _significand(code: Emitter, x: Value) -> Value:
    bits, mantissa = _integers(code, x)
    fraction = code.builder.and_(bits, bits.type(2**mantissa - 1))
    one = code.builder.bitcast(x.type(1.0), bits.type)
    return code.builder.bitcast(code.builder.or_(fraction, one), x.type)


@inline
def _reduced(x: Vector) -> tuple[Vector, Vector, Vector]:
    """`x` itself, the integer `n` nearest to `x / ln 2`, and `2**n`.

    `x` is first raised to the floor, so that `-inf` gives 0 and raises no floating-point flag.
    """
    floor = pinned(x, by_precision(x, FLOOR_32, FLOOR_64))
    x, rounder = maximum(x, floor), by_precision(x, ROUNDER_32, ROUNDER_64)
    rounded = fma(x, LOG2_E, rounder)
    return x, rounded - pinned(x, rounder), power_of_two(rounded)


@inline
def exp(x: Vector) -> Vector:
    """`exp(x)` for `x <= 88`. NaN stays NaN, and nearly all subnormal results become 0."""
    # x = n ln 2 + r, so exp(x) = 2^n exp(r).
    (x, n, power), (ln2_high, ln2_low) = _reduced(x), by_precision(x, LN2_32, LN2_64)
    r = fma(n, -ln2_low, fma(n, -ln2_high, x))
    return polynomial(r, by_precision(x, EXP_32, EXP_64)) * power


@inline
def quick_exp(x: Vector) -> Vector:
    """`exp` in one step fewer, with an error that grows by `eps / 9` for each unit of `x`."""
    x, n, power = _reduced(x)
    return polynomial(fma(x, LOG2_E, -1.0 * n), by_precision(x, EXP2_32, EXP2_64)) * power


@inline
def log1p(x: Vector) -> Vector:
    """`log(1 + x)` for finite `x > -1`, accurate near 0 too. NaN stays NaN."""
    # 1 + x = 2^n (1 + f) with 1 + f within a factor sqrt(2) of 1, and log(1 + f) = 2 atanh(s).
    n, m = floor_log2(1.0 + x), significand(1.0 + x)
    high = m > SQRT_2
    n = where(high, n + 1.0, n)
    f = where(n == 0.0, x, where(high, 0.5 * m, m) - 1.0)
    s = f / (2.0 + f)
    series = s * s * polynomial(s * s, by_precision(x, ATANH_32, ATANH_64))
    log_m = fma(s, series - f, f)  # 2 s = f - s f, which keeps the leading term exact
    ln2_high, ln2_low = by_precision(x, LN2_32, LN2_64)
    return fma(n, ln2_high, fma(n, ln2_low, log_m)) + 0.0 * x


@inline
def log(x: Vector) -> Vector:
    """`log(x)` for every `x`."""
    subnormal = x < by_precision(x, TINY_32, TINY_64)
    normal = where(subnormal, x * 2.0**SUBNORMAL_BITS, x)
    n, m = floor_log2(normal), significand(normal)
    n = where(subnormal, n - SUBNORMAL_BITS, n)
    high = m > SQRT_2
    result = fma(where(high, n + 1.0, n), 1 / LOG2_E, log1p(where(high, 0.5 * m, m) - 1.0))
    special = where(x == 0.0, -math.inf, where(x == math.inf, x, splat(x, math.nan)))
    return where((x > 0.0) & (x < math.inf), result, special)
