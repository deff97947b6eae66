"""Reading and writing numbers whose dtype is known only at run time.

A *kind* is a small integer that stands for a dtype and its byte order. Switching on it costs one
predictable jump per access, and saves compiling every kernel for every dtype.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from llvmlite.ir import Value
from numba import types
from numba.types import Integer, Type

from .._runtime.numba_internals import cgutils
from .lowering import Emitter, VectorType, dtype_of, lowers, vector_like
from .pointer import Pointer, lanes
from .vector import Vector

SIZE_BITS = 15  # the low bits of a kind are the size of one item in bytes
_NATIVE = [
    np.dtype(code) for code in ["f4", "f8", "f2", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8"]
]
_SWAPPED = [dtype.newbyteorder() for dtype in _NATIVE if dtype.itemsize > 1]
_DTYPES = {16 * i + dtype.itemsize: dtype for i, dtype in enumerate(_NATIVE + _SWAPPED)}
_BFLOAT16 = 16 * len(_DTYPES) + 2


class _Kinds(dict[np.dtype, int]):
    """Each dtype's kind. bfloat16 joins when it is first met, as only `ml_dtypes` can make it."""

    def __contains__(self, dtype: Any) -> bool:
        if self.get(dtype):
            return True
        is_bfloat16 = dtype.type.__name__ == "bfloat16" and dtype.isnative
        if is_bfloat16:
            self[dtype], _DTYPES[_BFLOAT16] = _BFLOAT16, dtype
        return bool(is_bfloat16)

    def __missing__(self, dtype: np.dtype) -> int:
        if dtype not in self:
            raise KeyError(dtype)
        return self[dtype]


KINDS = _Kinds({dtype: kind for kind, dtype in _DTYPES.items()})
KINDS[np.dtype(bool)] = KINDS[np.dtype("u1")]


def kind_of(like: Any) -> int:
    return KINDS[like.dtype]


@lowers(kind_of, Type, returns=types.intp)
def _kind_of(code: Emitter, like: Value) -> Value:
    return cgutils.intp_t(KINDS[np.dtype(dtype_of(code.types[0]).name)])


def _shaped(like: ir.Type, element: ir.Type) -> ir.Type:
    return ir.VectorType(element, like.count) if isinstance(like, ir.VectorType) else element


def _float_type(like: ir.Type, itemsize: int) -> ir.Type:
    return _shaped(like, ir.DoubleType() if itemsize == 8 else ir.FloatType())


def _resize(code: Emitter, value: Value, target: ir.Type) -> Value:
    if value.type == target:
        return value
    widening = target == _float_type(target, 8)
    return (code.builder.fpext if widening else code.builder.fptrunc)(value, target)


def _in_order(code: Emitter, bits: Value, dtype: np.dtype) -> Value:
    if dtype.isnative:
        return bits
    vector = isinstance(bits.type, ir.VectorType)
    name = code.mangle(bits.type) if vector else bits.type.intrinsic_name
    return code.call(f"llvm.bswap.{name}", bits.type, bits)


# float16 goes through integer arithmetic: without F16C, LLVM would call a library that is absent.
_REBIAS = 127 - 15  # between the exponents of float32 and float16
_HALF_TINY, _HALF_INFINITY, _HALF_NAN, _SINGLE_INFINITY = 0x400, 0x7C00, 0x7E00, 0x7F800000


def _from_half(code: Emitter, half: Value) -> Value:
    build = code.builder
    single = _float_type(half.type, 4)
    word = _shaped(half.type, ir.IntType(32))
    bits = build.zext(half, word)
    magnitude = build.and_(bits, word(0x7FFF))
    aligned = build.shl(magnitude, word(13))
    result = build.add(aligned, word(_REBIAS << 23))
    # By way of an integer, since a host that flushes to zero would lose a subnormal float32.
    subnormal = build.fmul(build.sitofp(magnitude, single), single(2.0**-24))
    for comparison, limit, replacement in (
        ("<", _HALF_TINY, build.bitcast(subnormal, word)),
        (">=", _HALF_INFINITY, build.or_(aligned, word(_SINGLE_INFINITY))),
    ):
        result = build.select(
            build.icmp_unsigned(comparison, magnitude, word(limit)), replacement, result
        )
    sign = build.shl(build.xor(bits, magnitude), word(16))
    return build.bitcast(build.or_(result, sign), single)


def _to_half(code: Emitter, single: Value) -> Value:
    build, word = code.builder, _shaped(single.type, ir.IntType(32))
    bits = build.bitcast(single, word)
    magnitude = build.and_(bits, word(0x7FFFFFFF))
    # Round the 13 dropped bits to nearest, and ties to even.
    odd = build.and_(build.lshr(magnitude, word(13)), word(1))
    rounded = build.add(build.add(magnitude, odd), word(0xFFF - (_REBIAS << 23)))
    result = build.lshr(rounded, word(13))
    # Above 0.5, float32 is spaced like the subnormal float16s, so adding 0.5 rounds them.
    beside_half = build.bitcast(
        build.fadd(build.bitcast(magnitude, single.type), single.type(0.5)), word
    )
    for comparison, limit, replacement in (
        ("<", (127 - 14) << 23, build.and_(beside_half, word(0x7FF))),
        (">=", (127 + 16) << 23, word(_HALF_INFINITY)),
        (">", _SINGLE_INFINITY, word(_HALF_NAN)),
    ):
        result = build.select(
            build.icmp_unsigned(comparison, magnitude, word(limit)), replacement, result
        )
    sign = build.lshr(build.xor(bits, magnitude), word(16))
    return build.trunc(build.or_(result, sign), _shaped(word, ir.IntType(16)))


def _from_bfloat(code: Emitter, bits: Value) -> Value:
    """A bfloat16 is the upper half of a float32."""
    build, word = code.builder, _shaped(bits.type, ir.IntType(32))
    return build.bitcast(build.shl(build.zext(bits, word), word(16)), _float_type(word, 4))


def round_to_bfloat(code: Emitter, single: Value) -> Value:
    build, word = code.builder, _shaped(single.type, ir.IntType(32))
    bits = build.bitcast(single, word)
    odd = build.and_(build.lshr(bits, word(16)), word(1))
    rounded = build.add(build.add(bits, odd), word(0x7FFF))
    is_nan = build.fcmp_unordered("uno", single, single)  # whose bits could round to a number's
    upper = build.select(is_nan, word(0x7FC0), build.lshr(rounded, word(16)))
    return build.trunc(upper, _shaped(word, ir.IntType(16)))


def _cases(code: Emitter, kind: Value, families: str) -> Iterator[tuple[int, np.dtype]]:
    """Yield each kind of those families, with the builder inside its case of a switch."""
    build = code.builder
    end = build.append_basic_block()
    switch = build.switch(kind, end)
    # bfloat16 is compiled whether or not it has been met: float16 stands in for its size.
    for number, dtype in (_DTYPES | {_BFLOAT16: np.dtype("f2")}).items():
        if dtype.kind in families:
            case = build.append_basic_block()
            switch.add_case(number, case)
            build.position_at_end(case)
            yield number, dtype
            build.branch(end)
    build.position_at_end(end)


def _read(code: Emitter, like: Value, kind: Value, address: Value) -> Value:
    build, target = code.builder, code.llvm(code.result)
    source = code.to_pointer(address, cgutils.voidptr_t)
    result = cgutils.alloca_once(build, target)
    for number, dtype in _cases(code, kind, "fiu"):
        bits = code.load(source, _shaped(target, ir.IntType(8 * dtype.itemsize)))
        bits = _in_order(code, bits, dtype)
        if dtype.kind != "f":
            value = (build.sitofp if dtype.kind == "i" else build.uitofp)(bits, target)
        elif dtype.itemsize == 2:
            value = (_from_bfloat if number == _BFLOAT16 else _from_half)(code, bits)
        else:
            value = build.bitcast(bits, _float_type(target, dtype.itemsize))
        build.store(_resize(code, value, target), result)
    return build.load(result)


def _write(code: Emitter, kind: Value, address: Value, value: Value) -> None:
    target = code.to_pointer(address, cgutils.voidptr_t)
    for number, dtype in _cases(code, kind, "f"):
        resized = _resize(code, value, _float_type(value.type, dtype.itemsize))
        if dtype.itemsize == 2:
            bits = (round_to_bfloat if number == _BFLOAT16 else _to_half)(code, resized)
        else:
            bits = code.builder.bitcast(
                resized, _shaped(value.type, ir.IntType(8 * dtype.itemsize))
            )
        code.store(target, _in_order(code, bits, dtype))


def read_scalar(like: Any, kind: int, address: int) -> Any:
    """The number at `address`, in the dtype of `like`."""
    return like.dtype.type(Pointer(address, _DTYPES[kind])[0])


def read_vector(like: Any, kind: int, address: int) -> Vector:
    """A vector's worth of contiguous numbers, in the dtype of `like`."""
    return Pointer(address, _DTYPES[kind]).window(lanes(like)).astype(like.dtype)


def write(kind: int, address: int, value: Any) -> None:
    """Write a scalar or a vector as a floating-point kind."""
    Pointer(address, _DTYPES[kind]).window(np.size(value))[:] = value


lowers(read_scalar, Type, Integer, Integer, returns=lambda like, *_: dtype_of(like))(_read)
lowers(read_vector, Type, Integer, Integer, returns=vector_like)(_read)
lowers(write, Integer, Integer, VectorType)(_write)
lowers(write, Integer, Integer, types.Float)(_write)
