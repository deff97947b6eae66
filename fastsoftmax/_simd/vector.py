"""Vectors of floats: loads, stores, arithmetic, comparisons and reductions.

Vectors take `+ - * /`, comparisons and `abs`, with scalars broadcast. Masks take `&` and `|`.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir
from llvmlite.ir import Value
from numba import types
from numba.types import Integer, Number, Type
from numpy.typing import NDArray

from .lowering import (
    INT32,
    Emitter,
    MaskType,
    PointerType,
    VectorType,
    dtype_of,
    first,
    first_vector,
    lane_count,
    lowers,
    vector_like,
)
from .pointer import Pointer, lanes

Vector: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]
Constant = TypeVar("Constant")


def _define_operator(function: Any, returns: Any, emit: Callable[..., Value]) -> None:
    for pattern in (VectorType, VectorType), (VectorType, Number), (Number, VectorType):
        lowers(function, *pattern, returns=returns)(
            lambda code, a, b: emit(code.builder, *code.vectors(a, b))
        )


def _mask_type(*kinds: Type) -> MaskType:
    vector = first_vector(*kinds)
    return MaskType(vector.dtype, vector.width)


_define_operator(operator.add, first_vector, ir.IRBuilder.fadd)
_define_operator(operator.sub, first_vector, ir.IRBuilder.fsub)
_define_operator(operator.mul, first_vector, ir.IRBuilder.fmul)
_define_operator(operator.truediv, first_vector, ir.IRBuilder.fdiv)
_define_operator(operator.lt, _mask_type, lambda build, a, b: build.fcmp_ordered("<", a, b))
_define_operator(operator.gt, _mask_type, lambda build, a, b: build.fcmp_ordered(">", a, b))
_define_operator(operator.eq, _mask_type, lambda build, a, b: build.fcmp_ordered("==", a, b))
lowers(abs, VectorType, returns=first)(lambda code, a: code.math("fabs", a))
lowers(operator.and_, MaskType, MaskType, returns=first)(lambda code, a, b: code.builder.and_(a, b))
lowers(operator.or_, MaskType, MaskType, returns=first)(lambda code, a, b: code.builder.or_(a, b))


def splat(like: Any, value: float) -> Vector:
    """`value` in every lane, in the dtype of `like`."""
    return np.full(lanes(like), value, like.dtype)


@lowers(splat, Type, Number, returns=vector_like)
def _splat(code: Emitter, like: Value, value: Value) -> Value:
    return code.as_vector(value, code.types[1], code.result)


def pinned(like: Any, constant: float) -> Vector:
    """`splat` for a constant of an inner loop, which should be kept in a register."""
    return splat(like, constant)


@lowers(pinned, Type, Number, returns=vector_like)
def _pinned(code: Emitter, like: Value, constant: Value) -> Value:
    return code.as_vector(constant, code.types[1], code.result, pinned=True)


def lane_numbers(like: Any) -> Vector:
    """0, 1, 2 and so on."""
    return np.arange(lanes(like), dtype=like.dtype)


@lowers(lane_numbers, Type, returns=vector_like)
def _lane_numbers(code: Emitter, like: Value) -> Value:
    return code.llvm(code.result)([float(lane) for lane in range(lane_count(code.result))])


def by_precision(like: Any, single: Constant, double: Constant) -> Constant:
    """One of two constants, chosen at compile time by the dtype of `like`."""
    return single if like.dtype == np.float32 else double


def _choose(like: Type, single: Any, double: Any) -> Any:
    return single if dtype_of(like) == types.float32 else double


@lowers(by_precision, Type, Type, Type, returns=_choose)
def _by_precision(code: Emitter, like: Value, single: Value, double: Value) -> Value:
    return _choose(code.types[0], single, double)


def load(p: Pointer) -> Vector:
    return p.window(lanes(p)).copy()


@lowers(load, PointerType, returns=vector_like)
def _load(code: Emitter, p: Value) -> Value:
    return code.load(p, code.llvm(code.result))


def load_first(p: Pointer, count: int) -> Vector:
    """Up to `count` elements, then zeros. Memory beyond them is not touched."""
    vector, present = splat(p, 0), p.window(min(count, lanes(p)))
    vector[: len(present)] = present
    return vector


@lowers(load_first, PointerType, Integer, returns=vector_like)
def _load_first(code: Emitter, p: Value, count: Value) -> Value:
    return code.load_first(p, count, code.llvm(code.result)(None))


def store(p: Pointer, vector: Vector) -> None:
    p.window(lanes(p))[:] = vector


lowers(store, PointerType, VectorType)(Emitter.store)


def store_first(p: Pointer, count: int, vector: Vector) -> None:
    """Store up to `count` lanes. Memory beyond them is not touched."""
    target = p.window(min(count, lanes(p)))
    target[:] = vector[: len(target)]


lowers(store_first, PointerType, Integer, VectorType)(Emitter.store_first)


def fma(a: Vector | float, b: Vector | float, c: Vector | float) -> Vector:
    """`a * b + c`, rounded once where the CPU can."""
    return np.asarray(a * b + c)


@lowers(fma, Type, Type, Type, returns=first_vector)
def _fma(code: Emitter, *args: Value) -> Value:
    # fmuladd, not fma: the latter becomes a library call per lane without FMA hardware.
    return code.math("fmuladd", *code.vectors(*args, pinned=True))


def polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    """The constant term is the first of the `coefficients`."""
    return np.polyval(np.array(coefficients[::-1], x.dtype), x)


@lowers(polynomial, VectorType, types.UniTuple, returns=first)
def _polynomial(code: Emitter, x: Value, coefficients: Value) -> Value:
    terms = [
        code.as_vector(c, types.float64, code.result, pinned=True)
        for c in code.unpack(coefficients)
    ]
    # A short row has no other vector to work on meanwhile, so it takes Estrin's shorter chain.
    while code.result.width and len(terms) > 2:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        odd_one = terms[-1:] if len(terms) % 2 else []
        terms = [code.math("fmuladd", high, x, low) for low, high in pairs] + odd_one
        x = code.builder.fmul(x, x)
    *lower, total = terms
    for coefficient in reversed(lower):
        total = code.math("fmuladd", total, x, coefficient)
    return total


def where(mask: Mask, chosen: Vector | float, otherwise: Vector | float) -> Vector:
    return np.where(mask, chosen, otherwise).astype(np.result_type(chosen, otherwise))


@lowers(where, MaskType, Type, Type, returns=first_vector)
def _where(code: Emitter, mask: Value, *choices: Value) -> Value:
    return code.builder.select(mask, *code.vectors(*choices))


def maximum(best: Vector, candidate: Vector) -> Vector:
    """The larger in each lane. A NaN candidate never wins."""
    return where(candidate > best, candidate, best)


@lowers(maximum, VectorType, VectorType, returns=first)
def _maximum(code: Emitter, best: Value, candidate: Value) -> Value:
    return code.builder.select(code.builder.fcmp_ordered(">", candidate, best), candidate, best)


def any_lane(mask: Mask) -> bool:
    return bool(mask.any())


@lowers(any_lane, MaskType, returns=types.boolean)
def _any_lane(code: Emitter, mask: Value) -> Value:
    bits = code.builder.bitcast(mask, ir.IntType(mask.type.count))
    return code.builder.icmp_unsigned("!=", bits, bits.type(0))


def first_lane(vector: Vector) -> Any:
    return vector[0]


@lowers(first_lane, VectorType, returns=dtype_of)
def _first_lane(code: Emitter, vector: Value) -> Value:
    return code.builder.extract_element(vector, INT32(0))


def _butterfly(code: Emitter, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    count = vector.type.count // 2
    halves = (code.shuffle(vector, vector, range(i, i + count)) for i in (0, count))
    vector = combine(*halves)
    for level in reversed(range(count.bit_length() - 1)):
        partners = [lane ^ (1 << level) for lane in range(count)]
        vector = combine(vector, code.shuffle(vector, vector, partners))
    return code.shuffle(vector, vector, range(2 * count))


def sum_lanes(vector: Vector) -> Vector:
    """The sum of the lanes, in every lane."""
    return splat(vector, vector.sum())


@lowers(sum_lanes, VectorType, returns=first)
def _sum_lanes(code: Emitter, vector: Value) -> Value:
    return _butterfly(code, vector, code.builder.fadd)


def max_lanes(vector: Vector) -> Vector:
    """The largest lane, in every lane. No lane may be NaN."""
    return splat(vector, vector.max())


@lowers(max_lanes, VectorType, returns=first)
def _max_lanes(code: Emitter, vector: Value) -> Value:
    return _butterfly(code, vector, lambda a, b: _maximum(code, a, b))
