"""sample inside `@njit`."""

from functools import cache
from math import inf
from typing import Any

import numpy as np
from numba import types

from .._functions import sampling as public
from .._functions.sampling import FLOAT32_TEMPERATURE
from .._input.dtypes import FLOAT32, FLOAT64
from .._kernels.embedded.draw import draw_one
from .._kernels.memory.blocks import corner, matrix
from .._kernels.reductions import sampling
from .._kernels.reductions.sampling import CHUNK, UNDEFINED, Filters, Logits, lay_out, sample_places
from .._runtime.jit import step
from .._simd.pointer import stack
from .arguments import (
    FLOATS,
    WHOLE_NUMBERS,
    broadcasts,
    check_array,
    check_number,
    check_optional,
    numpy_dtype,
    shape_of,
    spread,
)
from .calls import Unsupported, compiles, constant, is_none
from .errors import error_check

_kernel = sampling.sample.serial


@cache
def _drawer(dtype: np.dtype) -> Any:
    least, most = float(np.finfo(dtype).tiny), float(np.finfo(dtype).max)

    def draw(
        logits: Any, temperature: Any, filters: Any, where: Any, seeds: Any, draws: Any
    ) -> None:
        n_rows, n_entries = shape_of(logits)
        like = dtype.type(min(max(1 / temperature, least), most))
        x, mask = matrix(logits), spread(where)
        block_rows, line, n_values = lay_out(x, mask, n_rows, n_entries, like)
        memory, places = np.empty((1, n_values), dtype), np.empty((1, sample_places(line)), np.intp)
        rows, outer = Logits(x, mask, n_rows, n_entries, block_rows), np.empty((3, 0), np.intp)
        _kernel(0, 1, rows, outer, like, memory, places, filters, seeds, draws)

    return step(draw, allocates=True)


@cache
def _sampler(
    dtype: np.dtype, is_matrix: bool, has_size: bool, may_widen: bool, is_plain: bool
) -> Any:
    draw, draw_in_float64 = _drawer(dtype), _drawer(FLOAT64)
    may_raise = error_check()

    def sample(
        logits: Any,
        temperature: Any,
        top_k: Any,
        top_p: Any,
        min_p: Any,
        where: Any,
        rng: Any,
        size: Any,
    ) -> Any:
        n_rows, n_entries = shape = shape_of(logits)
        n_draws = np.intp(size) if has_size else 1
        if n_entries == 0:
            raise ValueError("logits must have at least one class on its last axis")
        if not broadcasts(shape_of(where), shape):
            raise ValueError("where does not broadcast to the shape of the input")
        if n_draws < 0:
            raise ValueError("size must be at least 0")
        filters = Filters(
            n_entries if top_k is None else min(int(np.intp(top_k)), n_entries),
            1.0 if top_p is None else np.float64(top_p),
            0.0 if min_p is None else np.float64(min_p),
        )
        is_valid = filters.top_k > 0 and 0 <= filters.top_p <= 1 and 0 <= filters.min_p <= 1
        if not is_valid and may_raise():
            raise ValueError("top_k must be at least 1, and top_p and min_p between 0 and 1")
        if not 0 < temperature < inf and may_raise():
            raise ValueError("temperature must be positive and finite")

        is_usual = 1 / FLOAT32_TEMPERATURE < temperature < FLOAT32_TEMPERATURE
        if is_plain and is_usual and n_entries <= CHUNK:
            found = np.empty(n_rows, np.intp) if is_matrix else stack(np.intp(0), 1)
            for i in range(n_rows):
                x, mask = corner(matrix(logits), i, 0), corner(spread(where), i, 0)
                found[i] = draw_one(
                    n_entries, x, mask, 1 / temperature, rng.random(), dtype.type(0)
                )
                if found[i] == UNDEFINED and may_raise():
                    raise ValueError("a row of logits has no probabilities to choose by")
            return found if is_matrix else found[0]

        seeds, draws = np.empty(n_rows), np.full((max(n_draws, 1), n_rows), UNDEFINED, np.intp)
        for i in range(n_rows):
            seeds[i] = rng.random()
        arguments = logits, np.float64(temperature), filters, where, seeds.view(np.uint64), draws
        if is_valid and 0 < temperature < inf:
            if may_widen and not is_usual:
                draw_in_float64(*arguments)
            else:
                draw(*arguments)
        for i in range(n_rows):
            if draws[0, i] == UNDEFINED and may_raise():
                raise ValueError("a row of logits has no probabilities to choose by")
        if has_size:
            return draws[:n_draws] if is_matrix else draws.reshape(-1)[:n_draws]
        return draws[0] if is_matrix else draws[0, 0]

    return step(sample, allocates=True)


@compiles(public.sample)
def _sample(
    logits: Any,
    temperature: Any,
    top_k: Any,
    top_p: Any,
    min_p: Any,
    where: Any,
    rng: Any,
    size: Any,
) -> Any:
    check_array("logits", logits, (1, 2), FLOATS)
    check_number("temperature", temperature)
    for name, kind in ("top_p", top_p), ("min_p", min_p):
        if not is_none(kind):
            check_number(name, kind)
    for name, kind in ("top_k", top_k), ("size", size):
        if not (is_none(kind) or isinstance(kind, types.Integer)):
            raise Unsupported(f"{name} must be None or an integer, not {kind}")
    check_optional("where", where, range(logits.ndim + 1), WHOLE_NUMBERS)
    if not isinstance(rng, types.NumPyRandomGeneratorType):
        raise Unsupported(f"rng must be a np.random.Generator, not {rng}")
    dtype = numpy_dtype(logits)
    may_widen = dtype == FLOAT32 and constant(temperature) != 1
    is_plain = all(map(is_none, (top_k, top_p, min_p, size)))
    is_plain &= is_none(where) or numpy_dtype(where).itemsize == 1
    return _sampler(dtype, logits.ndim == 2, not is_none(size), may_widen, is_plain)
