"""A sequence of vectors, so that one formula serves both directions of lanes.

*Along* a row, `strip[j]` holds neighbouring entries of one row. *Across* rows, it holds entry `j`
of several rows. Either way `row_sum` and `row_max` turn what was accumulated lane by lane into
each lane's value for its whole row.
"""

import operator
from dataclasses import dataclass, replace
from typing import Any

from llvmlite.ir import Value
from numba import types
from numba.extending import make_attribute_wrapper, models, register_model
from numba.types import Boolean, Integer, Number

from .._runtime.jit import inline
from .._runtime.numba_internals import cgutils, llvm_value
from .lowering import (
    Emitter,
    PointerType,
    TypeOfFloats,
    VectorType,
    first,
    lane_count,
    lowers,
    vector_like,
)
from .pointer import Pointer, lanes
from .target import BYTES_IN_FLIGHT, CACHE_LINE, VECTOR_BYTES
from .vector import Vector, max_lanes, splat, sum_lanes


@dataclass
class Strip:
    start: Pointer
    step: int  # elements between vectors
    length: int  # vectors
    whole: int  # vectors that have all their lanes
    tail: int  # lanes that the others have
    fill: float  # what a missing lane reads as
    along: bool

    @property
    def dtype(self) -> Any:
        return self.start.dtype

    def _lanes(self, j: int) -> list[Pointer]:
        count = lanes(self) if j < self.whole else self.tail
        return [self.start + (j * self.step + lane) for lane in range(count)]

    def __len__(self) -> int:
        return int(self.length)

    def __getitem__(self, j: int) -> Vector:
        vector, present = splat(self, self.fill), self._lanes(j)
        vector[: len(present)] = [p[0] for p in present]
        return vector

    def __setitem__(self, j: int, vector: Vector) -> None:
        for p, value in zip(self._lanes(j), vector, strict=False):
            p[0] = value


class StripType(TypeOfFloats):
    """The lanes of a vector are neighbours in memory."""


class HeldStripType(StripType):
    """A whole short row in one vector, which stays in registers."""


@register_model(StripType)
@register_model(HeldStripType)
class _StripModel(models.StructModel):
    def __init__(self, manager: Any, kind: StripType) -> None:
        counts = [(name, types.intp) for name in ("step", "length", "whole", "tail")]
        others = [
            ("start", PointerType(kind.dtype)),
            ("fill", kind.dtype),
            ("along", types.boolean),
        ]
        super().__init__(manager, kind, counts + others)


make_attribute_wrapper(StripType, "along", "along")


def _fields(code: Emitter, kind: StripType, strip: Value | None = None) -> Any:
    return cgutils.create_struct_proxy(kind)(code.context, code.builder, strip)


@lowers(
    Strip,
    *(PointerType, Integer, Integer, Integer, Integer, Number, Boolean),
    returns=lambda start, *_: StripType(start.dtype),
)
def _strip(code: Emitter, *args: Value) -> Value:
    strip = _fields(code, code.result)
    strip.start, strip.step, strip.length, strip.whole, strip.tail, fill, strip.along = args
    strip.fill = code.context.cast(code.builder, fill, code.types[5], code.result.dtype)
    return llvm_value(strip)


def moved(strip: Strip, offset: int) -> Strip:
    """The same strip, `offset` elements further on in memory."""
    return replace(strip, start=strip.start + offset)


@lowers(moved, StripType, Integer, returns=first)
def _moved(code: Emitter, value: Value, offset: Value) -> Value:
    strip = _fields(code, code.result, value)
    strip.start = code.builder.gep(strip.start, [offset])
    return llvm_value(strip)


@lowers(len, StripType, returns=types.intp)
def _len(code: Emitter, strip: Value) -> Value:
    return _fields(code, code.types[0], strip).length


def _locate(code: Emitter, value: Value, j: Value) -> tuple[Any, Value, Value]:
    """The strip's fields, where vector `j` starts, and whether it is whole."""
    strip, build = _fields(code, code.types[0], value), code.builder
    start = build.gep(strip.start, [build.mul(j, strip.step)])
    return strip, start, build.icmp_signed("<", j, strip.whole)


def assume_whole(strip: Strip, j: int) -> None:
    """Promise that vector `j` has all its lanes, here and in strips as long: it needs no check."""


@lowers(assume_whole, StripType, Integer)
def _assume_whole(code: Emitter, value: Value, j: Value) -> None:
    code.builder.assume(_locate(code, value, j)[2])


@lowers(operator.getitem, StripType, Integer, returns=vector_like)
def _get(code: Emitter, value: Value, j: Value) -> Value:
    strip, start, whole = _locate(code, value, j)
    fill = code.splat(strip.fill, lane_count(code.result))
    result = cgutils.alloca_once(code.builder, fill.type)
    with code.builder.if_else(whole, likely=True) as (if_whole, if_partial):
        with if_whole:
            code.builder.store(code.load(start, fill.type), result)
        with if_partial:
            code.builder.store(code.load_first(start, strip.tail, fill), result)
    return code.builder.load(result)


@lowers(operator.setitem, StripType, Integer, VectorType)
def _set(code: Emitter, value: Value, j: Value, vector: Value) -> None:
    strip, start, whole = _locate(code, value, j)
    with code.builder.if_else(whole, likely=True) as (if_whole, if_partial):
        with if_whole:
            code.store(start, vector)
        with if_partial:
            code.store_first(start, strip.tail, vector)


def prefetch_following(strip: Strip, j: int) -> None:
    """Start loading vector `j` of the strip that follows in memory: the next row or rows."""


@lowers(prefetch_following, StripType, Integer)
def _prefetch_following(code: Emitter, value: Value, j: Value) -> None:
    strip, start, _ = _locate(code, value, j)
    width, build = cgutils.intp_t(lane_count(code.types[0].dtype)), code.builder
    start = build.gep(
        start, [build.select(strip.along, build.mul(strip.length, strip.step), width)]
    )
    for offset in range(0, VECTOR_BYTES, CACHE_LINE):
        code.prefetch(cgutils.pointer_add(code.builder, start, offset), cache_level=1)


def prefetch_ahead(strip: Strip, j: int) -> None:
    """Start loading what lies a memory latency beyond vector `j`."""


@lowers(prefetch_ahead, StripType, Integer)
def _prefetch_ahead(code: Emitter, value: Value, j: Value) -> None:
    start = _locate(code, value, j)[1]
    for offset in range(BYTES_IN_FLIGHT, BYTES_IN_FLIGHT + VECTOR_BYTES, CACHE_LINE):
        code.prefetch(cgutils.pointer_add(code.builder, start, offset), cache_level=2)


@inline
def along(start: Pointer, n_entries: int, fill: float) -> Strip:
    """One contiguous row."""
    width = lanes(start)
    length = (n_entries + width - 1) // width
    return Strip(start, width, length, n_entries // width, n_entries % width, fill, True)


@inline
def across(start: Pointer, step: int, n_entries: int, n_rows: int, fill: float) -> Strip:
    """Up to a vector's worth of neighbouring rows, whose entries are `step` apart."""
    whole = n_entries if n_rows >= lanes(start) else 0
    return Strip(start, step, n_entries, whole, n_rows, fill, False)


@inline
def row_sum(strip: Strip, by_lane: Vector) -> Vector:
    return sum_lanes(by_lane) if strip.along else by_lane


@inline
def row_max(strip: Strip, by_lane: Vector) -> Vector:
    return max_lanes(by_lane) if strip.along else by_lane
