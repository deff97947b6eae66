"""A short row held in one vector of its own width, as a strip that any formula takes.

The strip's length is a constant, so a formula's loops and its trips through memory all fold away.
Entries are moved one by one: that serves any stride, and a vector load of what the caller has just
stored as scalars would wait for the stores to reach the cache.
"""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite.ir import Value
from numba.types import Integer, IntegerLiteral, Number, Type

from .._runtime.jit import inline
from .._runtime.numba_internals import cgutils, llvm_value
from .lowering import INT32, Emitter, PointerType, VectorType, dtype_of, lowers, vector_like
from .pointer import Pointer, lanes, stack
from .strip import HeldStripType, Strip, prefetch_following
from .vector import Vector, splat

MOST_HELD = 16  # entries; a longer row hides the waits of a loop over ordinary vectors


def held(like: Any, width: int) -> Strip:
    """Scratch for up to `width` entries, a power of two. It lives as long as its caller."""
    return Strip(stack(like, lanes(like)), 0, 1, 1, 0, 0.0, True)


@lowers(
    held, Type, IntegerLiteral, returns=lambda a, b: HeldStripType(dtype_of(a), b.literal_value)
)
def _held(code: Emitter, like: Value, width: Value) -> Value:
    strip = cgutils.create_struct_proxy(code.result)(code.context, code.builder)  # all zeros
    slot = cgutils.alloca_once(code.builder, code.llvm(vector_like(code.result)))
    strip.start = code.builder.bitcast(slot, strip.start.type)
    strip.length = strip.whole = cgutils.intp_t(1)
    strip.along = cgutils.true_bit
    return llvm_value(strip)


lowers(prefetch_following, HeldStripType, Integer)(lambda code, strip, j: None)


def _each_lane(
    code: Emitter, start: Value, step: Value, count: Value, width: int
) -> Iterator[tuple[Value, Value]]:
    """The number and address of each lane, in code that is left after `count` of them."""
    build, done = code.builder, code.builder.append_basic_block()
    for lane in range(width):
        if lane:
            more = build.append_basic_block()
            build.cbranch(build.icmp_signed(">", count, count.type(lane)), more, done)
            build.position_at_end(more)
        yield INT32(lane), build.gep(start, [build.mul(step, step.type(lane))])
    build.branch(done)
    build.position_at_end(done)


def load_lanes(like: Any, start: Pointer, step: int, count: int, fill: float) -> Vector:
    """At least one entry, converted into a vector like `like`, and then `fill`."""
    vector = splat(like, fill)
    vector[:count] = [start[lane * step] for lane in range(count)]
    return vector


@lowers(load_lanes, Type, PointerType, Integer, Integer, Number, returns=vector_like)
def _load_lanes(
    code: Emitter, like: Value, start: Value, step: Value, count: Value, fill: Value
) -> Value:
    build, vector = code.builder, code.as_vector(fill, code.types[4], code.result)
    result = cgutils.alloca_once(build, vector.type)
    for lane, address in _each_lane(code, start, step, count, vector.type.count):
        entry = build.load(address, align=1)
        entry = code.context.cast(build, entry, code.types[1].dtype, code.result.dtype)
        vector = build.insert_element(vector, entry, lane)
        build.store(vector, result)
    return build.load(result)


def store_lanes(start: Pointer, step: int, count: int, vector: Vector) -> None:
    """At least one lane."""
    for lane in range(count):
        start[lane * step] = vector[lane]


@lowers(store_lanes, PointerType, Integer, Integer, VectorType)
def _store_lanes(code: Emitter, start: Value, step: Value, count: Value, vector: Value) -> None:
    for lane, address in _each_lane(code, start, step, count, vector.type.count):
        code.store(address, code.builder.extract_element(vector, lane))


def on_held_strips(step: Callable[[Strip, Strip, int, Any], Any]) -> Callable[..., Any]:
    """From `step(a, b, n, args)`, one of `(like, n, args)` that makes two strips for `n` entries.

    Each halving of the width takes a shuffle and its wait out of every maximum and sum.
    """

    @inline
    def at_its_width(like: Any, n: int, args: Any) -> Any:
        if n <= 2:
            return step(held(like, 2), held(like, 2), n, args)
        if n <= 4:
            return step(held(like, 4), held(like, 4), n, args)
        if n <= 8:
            return step(held(like, 8), held(like, 8), n, args)
        return step(held(like, MOST_HELD), held(like, MOST_HELD), n, args)

    return at_its_width
