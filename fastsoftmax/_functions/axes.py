"""Describing arrays of any shape and strides in the terms of `_kernels/memory/panels.py`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._kernels import block_sizes
from .._kernels.memory.blocks import ABSENT, Matrix
from .._kernels.memory.panels import OUTER_AXES, Panels, buffer_shape
from .._simd.convert import KINDS
from .._simd.pointer import data_address, lanes
from .._simd.target import CACHE_LINE

Operands = Sequence[NDArray | None]


class _Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # of each operand


def _merged_axes(
    shape: tuple[int, ...], strides: list[Sequence[int]], chosen: Sequence[int]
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
    """The operands' axes, as rows and entries. An operand's axis of length 1 is broadcast."""

    def __init__(
        self, operands: Operands, shape: tuple[int, ...], axes: tuple[int, ...], like: np.floating
    ) -> None:
        self.operands, self.like, self.width = operands, like, lanes(like)
        strides: list[Sequence[int]] = [
            (0,) * len(shape)
            if a is None
            else [s * (n > 1) for n, s in zip(a.shape, a.strides, strict=True)]
            for a in operands
        ]
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        self.rows = self._block_axis_first(_merged_axes(shape, strides, kept))
        self.entries = self._block_axis_first(_merged_axes(shape, strides, axes))
        row, entry = self.rows[0], self.entries[0]
        self.rows_are_closer = 0 < abs(row.strides[0]) < abs(entry.strides[0])
        if row.length < self.width:
            self.along = entry.length >= row.length
        else:
            self.along = entry.length > block_sizes.SHORT_ROW and not self.rows_are_closer

    def _block_axis_first(self, axes: list[_Axis]) -> list[_Axis]:
        """Blocks span the fastest axis that fills a vector, or else the longest."""
        best = max(range(len(axes)), key=lambda i: min(axes[i].length, self.width))
        return [axes[best], *axes[:best], *axes[best + 1 :]]

    def matrix(self, operand: int) -> Matrix:
        array = self.operands[operand]
        if array is None:
            return ABSENT
        steps = self.rows[0].strides[operand], self.entries[0].strides[operand]
        return Matrix(data_address(array), KINDS[array.dtype], *steps)

    def table(self) -> NDArray:
        outer = self.rows[1:] + self.entries[1:]
        lines = [
            (*self.matrix(i), *(axis.strides[i] for axis in outer))
            for i in range(len(self.operands))
        ]
        lengths = (0,) * OUTER_AXES + tuple(axis.length for axis in outer)
        return np.array([*lines, lengths], np.intp)

    def panels(self, whole_rows: bool = False) -> Panels:
        n_rows = self.rows[0].length
        n_entries = self.entries[0].length
        room = block_sizes.BLOCK_ELEMENTS
        along = self.along or (whole_rows and n_entries * self.width > room)
        if along:
            # Rows that share cache lines share a block, so that one transpose fetches them all.
            together = min(n_rows, block_sizes.PANEL_STRIPS) if self.rows_are_closer else 1
            chunk = n_entries if whole_rows else min(n_entries, max(1, room // together))
            panel = max(1, min(n_rows, room // chunk, block_sizes.PANEL_STRIPS))
        else:
            fitting = room // n_entries // self.width * self.width if whole_rows else n_rows
            panel = min(n_rows, fitting, block_sizes.PANEL_LANES)
            chunk = n_entries if whole_rows else min(n_entries, room // max(panel, self.width))
        n_panels = -(-n_rows // panel) * math.prod(axis.length for axis in self.rows[1:])
        n_chunks = -(-n_entries // chunk) * math.prod(axis.length for axis in self.entries[1:])
        outer_entries = OUTER_AXES + len(self.rows) - 1
        return Panels(along, n_rows, n_entries, panel, chunk, n_panels, n_chunks, outer_entries)

    def scratch(self, panels: Panels, n_shares: int, n_buffers: int) -> NDArray:
        size = n_buffers * math.prod(buffer_shape(panels, self.width)) + CACHE_LINE
        return np.empty((n_shares, size), self.like.dtype)
