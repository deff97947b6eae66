"""The way in from Python to the loops that work where their operands lie.

Each argument adds to a small call, so there is a kernel for each dtype, made when it is first
wanted. It takes an array of `sizes` (rows, entries, each operand's step), and the operands' `id`.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..._runtime.jit import inline
from ..._runtime.threads import Threaded, share_of
from ..._simd.pointer import Pointer, pointer_at
from ..formulas.softmax import Operation
from ..memory.panels import data_of
from ..variants import variant
from .columns import ACROSS, SHORT
from .rows import ALONG


@inline
def element(like: float, array: int, offset: int) -> Pointer:
    return pointer_at(like, data_of(array)) + offset


def _forward(loop: Callable, dtype: np.dtype, side_by_side: bool) -> Threaded:
    like = dtype.type(1)

    @Threaded
    @variant(f"{loop.__name__}_{dtype}")
    def share_of_rows(
        share: int, n_shares: int, sizes: NDArray, x: int, out: int, inverse_temperature: float
    ) -> None:
        n_rows, n_entries, x_step, out_step = sizes[0], sizes[1], sizes[2], sizes[3]
        start, stop = share_of(n_rows, share, n_shares)
        rows = element(like, x, start if side_by_side else start * x_step), x_step
        results = element(like, out, start if side_by_side else start * out_step), out_step
        loop(stop - start, n_entries, rows, results, inverse_temperature)

    return share_of_rows


@functools.cache
def long_rows(operation: Operation, dtype: np.dtype) -> Threaded:
    return _forward(ALONG[operation], dtype, False)


@functools.cache
def short_rows(operation: Operation, dtype: np.dtype) -> Threaded:
    return _forward(SHORT[operation], dtype, False)


@functools.cache
def columns(operation: Operation, dtype: np.dtype) -> Threaded:
    return _forward(ACROSS[operation], dtype, True)
