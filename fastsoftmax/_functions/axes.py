"""Describing arrays of any shape and strides in the terms of `_kernels/memory/panels.py`."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._kernels import block_sizes
from .._kernels.memory.blocks import ABSENT, Matrix, flipped, is_direct
from .._kernels.memory.panels import OUTER_AXES, Panels, block_size, buffer_shape, runs_along
from .._simd.convert import KINDS
from .._simd.pointer import lanes
from .._simd.target import CACHE_LINE


class Form(NamedTuple):
    """All that a plan may know of an array."""

    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def expanded(self, axes: Sequence[int]) -> "Form":
        """As `np.expand_dims` gives."""
        shape, strides = list(self.shape), list(self.strides)
        for axis in sorted(axes):
            shape.insert(axis, 1)
            strides.insert(axis, 0)
        return Form(self.dtype, tuple(shape), tuple(strides))

    def allocator(self) -> Callable[[], NDArray]:
        """What makes new arrays of a `dense_form`."""
        if 0 in self.shape or self == dense_form(self.dtype, self.shape):
            return functools.partial(np.empty, self.shape, self.dtype)  # which is quicker
        return lambda: np.ndarray(self.shape, self.dtype, strides=self.strides)


Operands = Sequence[NDArray | Form | None]


def dense_form(dtype: np.dtype, shape: tuple[int, ...], like: Form | None = None) -> Form:
    """With no gaps, and the axes in C's order or in the order that they have in `like`."""
    order = list(reversed(range(len(shape))))
    if like is not None:
        order.sort(key=lambda axis: abs(like.strides[axis]) or math.inf)
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in order:
        strides[axis], step = step, step * shape[axis]
    return Form(dtype, shape, tuple(strides))


def kept_shape(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple([1 if axis in axes else length for axis, length in enumerate(shape)])


def _broadcast_strides(operand: NDArray | Form | None, ndim: int) -> list[int]:
    pairs = () if operand is None else zip(operand.shape, operand.strides, strict=True)
    strides = [stride * (length > 1) for length, stride in pairs]
    return [0] * (ndim - len(strides)) + strides


class _Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # of each operand


def _merged_axes(
    shape: tuple[int, ...], strides: list[list[int]], chosen: Sequence[int]
) -> list[_Axis]:
    """Those axes, fastest first, with neighbours merged wherever every operand allows it."""
    columns = list(zip(*strides, strict=True))
    axes = [_Axis(shape[i], columns[i]) for i in chosen if shape[i] > 1]
    merged: list[_Axis] = []
    for axis in sorted(axes, key=lambda axis: abs(axis.strides[0]) or math.inf):
        last = merged[-1] if merged else None
        if last and axis.strides == tuple(last.length * step for step in last.strides):
            merged[-1] = _Axis(last.length * axis.length, last.strides)
        else:
            merged.append(axis)
    return merged or [_Axis(1, (0,) * len(strides))]


class Layout:
    """The operands' axes, as rows and entries. Each operand is broadcast to `shape`.

    It keeps neither the operands nor their addresses, so it serves every call on arrays like them.
    """

    def __init__(
        self, operands: Operands, shape: tuple[int, ...], axes: tuple[int, ...], like: np.floating
    ) -> None:
        self.like, self.width = like, lanes(like)
        self.kinds = [None if a is None else KINDS[a.dtype] for a in operands]
        strides = [_broadcast_strides(a, len(shape)) for a in operands]
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        self.rows = self._block_axis_first(_merged_axes(shape, strides, kept))
        self.entries = self._block_axis_first(_merged_axes(shape, strides, axes))
        self.n_rows = math.prod([axis.length for axis in self.rows])
        self.n_entries = math.prod([axis.length for axis in self.entries])
        row, entry = self.rows[0], self.entries[0]
        self.rows_are_closer = 0 < abs(row.strides[0]) < abs(entry.strides[0])
        self.along = runs_along(row.length, entry.length, self.rows_are_closer, self.width)

    def _block_axis_first(self, axes: list[_Axis]) -> list[_Axis]:
        """Blocks span the fastest axis that fills a vector, or else the longest."""
        best = max(range(len(axes)), key=lambda i: min(axes[i].length, self.width))
        return [axes[best], *axes[:best], *axes[best + 1 :]]

    def has(self, operand: int) -> bool:
        return self.kinds[operand] is not None

    def matrix(self, operand: int) -> Matrix:
        """Its address is 1, standing for one that is not known yet."""
        kind = self.kinds[operand]
        steps = self.rows[0].strides[operand], self.entries[0].strides[operand]
        return ABSENT if kind is None else Matrix(1, kind, *steps)

    def is_direct(self, operand: int, panels: Panels) -> bool:
        """Whether the operand's blocks are used where they lie."""
        block = self.matrix(operand)
        return is_direct(block if panels.along else flipped(block), self.like)

    def table(self) -> NDArray:
        """A call takes a copy of it, for the kernel to `bind` to that call's arrays."""
        outer = self.rows[1:] + self.entries[1:]
        lines = [
            (*self.matrix(i), *(axis.strides[i] for axis in outer)) for i in range(len(self.kinds))
        ]
        lengths = (0,) * OUTER_AXES + tuple(axis.length for axis in outer)
        return np.array([*lines, lengths], np.intp)

    def panels(self, whole_rows: bool = False) -> Panels:
        n_rows = self.rows[0].length
        n_entries = self.entries[0].length
        capacity = block_sizes.BLOCK_ELEMENTS
        along = self.along or (whole_rows and n_entries * self.width > capacity)
        if not whole_rows:
            sizes = n_rows, n_entries, self.rows_are_closer, self.width
            panel, chunk = block_size(along, *sizes, capacity)
        elif along:
            panel = max(1, min(n_rows, capacity // n_entries, block_sizes.PANEL_STRIPS))
            chunk = n_entries
        else:
            fitting = capacity // n_entries // self.width * self.width
            panel, chunk = min(n_rows, fitting, block_sizes.PANEL_LANES), n_entries
        outer_rows = math.prod(axis.length for axis in self.rows[1:])
        n_panels = -(-n_rows // panel) * outer_rows
        n_chunks = -(-n_entries // chunk) * math.prod(axis.length for axis in self.entries[1:])
        cuts = n_rows, n_entries, panel, chunk, n_panels, n_chunks
        return Panels(along, *cuts, OUTER_AXES + len(self.rows) - 1, self.n_rows)

    def scratch_size(self, panels: Panels, n_buffers: int) -> int:
        """The elements that each share needs."""
        return n_buffers * math.prod(buffer_shape(panels, self.width)) + CACHE_LINE
