"""float16 and bfloat16, which the kernels convert bit by bit."""

import numba
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs
from fastsoftmax._kernels.memory.blocks import matrix, read_block, write_block
from fastsoftmax._simd.pointer import pointer

from ..helpers import run_code

bfloat16 = pytest.importorskip("ml_dtypes").bfloat16


@numba.njit
def convert(source, singles, target):
    read_block(source, 1, len(singles), (pointer(singles), 0))
    write_block(target, 1, len(singles), (pointer(singles), 0))


@pytest.mark.parametrize("half", [np.float16, bfloat16])
@pytest.mark.parametrize("step", [1, -1], ids=["vectors", "scalars"])
@pytest.mark.parametrize("flush", [False, True])
def test_every_value_is_read_and_every_tie_is_rounded(half, step, flush):
    halves = np.arange(1 << 16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        exact = halves.astype(np.float32)
        ties = exact[:-1] / 2 + exact[1:] / 2
        near = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        near[0] = np.uint32(0x7FFFFFFF).view(np.float32)  # a NaN that carries when it is rounded
        cases = [(halves, exact, exact), (near, near, near.astype(half).astype(np.float32))]
    set_flush = pytest.importorskip("torch").set_flush_denormal if flush else bool
    for source, read, written in cases:
        singles, target = np.empty(len(source), np.float32), np.empty(len(source), half)
        set_flush(True)
        try:
            convert(matrix(source[::step]), singles, matrix(target[::step]))
        finally:
            set_flush(False)
        assert_array_equal(singles[::step], read)
        assert_array_equal(target.astype(np.float32), written)


def test_bfloat16_is_computed_in_float32(rng):
    x = rng.normal(size=(40, 70)).astype(bfloat16)
    result = fs.softmax(x, axis=1)
    assert result.dtype == bfloat16
    assert_allclose(result.astype(float), scipy.special.softmax(x.astype(float), axis=1), 2.0**-8)


def test_ml_dtypes_is_not_imported_and_may_be_imported_later():
    run_code("""
        import sys, numpy as np, fastsoftmax as fs
        assert "ml_dtypes" not in sys.modules
        import ml_dtypes
        assert fs.softmax(np.zeros(2, ml_dtypes.bfloat16)).tolist() == [0.5, 0.5]
    """)
