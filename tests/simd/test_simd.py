"""The vector layer, at whatever width this process compiles for."""

import re

import mpmath
import numba
import numpy as np
import pytest

import fastsoftmax as fs
from fastsoftmax._kernels.formulas.outcomes import Outcomes
from fastsoftmax._kernels.linalg.products import multiply_rows, multiply_tile
from fastsoftmax._kernels.memory.blocks import ABSENT, matrix
from fastsoftmax._kernels.reductions.weights import BAD_LABEL, total_weight
from fastsoftmax._simd import elementary, target
from fastsoftmax._simd.convert import KINDS
from fastsoftmax._simd.pointer import pointer
from fastsoftmax._simd.strip import along

from ..helpers import assembly


def elementwise(function):
    @numba.njit
    def loop(x):
        out = np.empty_like(x)
        source, result = along(pointer(x), len(x), 1.0), along(pointer(out), len(x), 0.0)
        for j in range(len(source)):
            result[j] = function(source[j])
        return x, out

    return loop


exp, log, log1p = map(elementwise, (elementary.exp, elementary.log, elementary.log1p))


def worst_ulps(function, exact, x):
    results = function(x)[1]
    with mpmath.workprec(200):
        errors = [abs(float(r) - exact(float(v))) for v, r in zip(x, results, strict=True)]
        return max(e / float(s) for e, s in zip(errors, np.spacing(abs(results)), strict=True))


def test_exp_is_within_three_ulps(rng, dtype):
    lowest = np.log(np.finfo(dtype).tiny) + 1e-3
    x = np.r_[rng.uniform(lowest, 0, 3000), -np.geomspace(1e-20, 1, 500), lowest].astype(dtype)
    assert worst_ulps(exp, mpmath.exp, x) < 3


def test_exp_of_special_values(dtype):
    x = np.array([0, -np.inf, np.nan, -1e30, -1000, -np.nan], dtype)
    np.testing.assert_array_equal(exp(x)[1], [1, 0, np.nan, 0, 0, np.nan])


def test_logarithms_are_within_three_ulps(rng, dtype):
    limits = np.finfo(dtype)
    wide = np.geomspace(float(limits.smallest_subnormal), float(limits.max) / 2, 2000)
    assert worst_ulps(log, mpmath.log, np.r_[wide, rng.uniform(0.5, 2, 2000)].astype(dtype)) < 3
    near_zero = np.r_[np.geomspace(1e-30, 1e9, 2000), rng.uniform(-0.5, 2, 2000)].astype(dtype)
    assert worst_ulps(log1p, mpmath.log1p, near_zero) < 3


def test_logarithms_of_special_values(dtype):
    x = np.array([1, 0, np.inf, np.nan, -1], dtype)
    np.testing.assert_array_equal(log(x)[1], [0, -np.inf, np.inf, np.nan, np.nan])
    np.testing.assert_array_equal(log1p(np.array([0, np.nan], dtype))[1], [0, np.nan])


def test_every_float16_is_read_and_written_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)[:, None]
    np.testing.assert_array_equal(fs.logsumexp(halves, axis=1), halves[:, 0])


@pytest.mark.parametrize("stored", [*KINDS])
def test_the_first_element_of_every_dtype_is_read(stored):
    """An offset of 0 is where a load can be optimised away: see `Emitter.to_pointer`."""
    labels, weights = np.zeros(3, stored), np.ones(3, stored)
    assert (
        total_weight(3, 1, Outcomes(matrix(labels), ABSENT, matrix(weights)), ABSENT, np.nan) == 3
    )
    labels[0] = 1
    assert total_weight(3, 1, Outcomes(matrix(labels), ABSENT, ABSENT), ABSENT, np.nan) == BAD_LABEL


def test_float16_results_are_rounded_as_numpy_rounds(rng):
    x = np.r_[rng.normal(size=(300, 70)) * 6, rng.choice([-6e4, 6e4], (2, 70))].astype(np.float16)
    for function in fs.softmax, fs.log_softmax:
        single = function(x.astype(np.float32), axis=1, where=True)
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(function(x, axis=1), single.astype(np.float16))


@pytest.mark.skipif("+fma" not in target.FEATURES.split(","), reason="reads x86 assembly with FMA")
@pytest.mark.skipif(
    target.REGISTERS > 16 and "+avx512f" not in target.FEATURES, reason="feigned registers spill"
)
def test_the_tiles_do_not_spill_and_exp_is_not_a_call():
    x = np.ones(1, np.float32)
    fs.loss_grad(np.ones((9, 99), np.float32), np.zeros(9, int), np.ones((9, 99), np.float32))
    for routine in multiply_tile, multiply_rows:
        blocks = re.split(r"\n\.LBB", assembly(routine))
        tiles = [block for block in blocks if "prefetch" in block and block.count("vfmadd") >= 10]
        assert tiles
        assert not any(re.search(r"[yz]mm\d+, -?\d*\(%rsp", tile) for tile in tiles)
    exp(x)
    text = exp.inspect_asm(exp.signatures[0])
    assert re.search(r"vfm\w+p[sd]\s.*%[yz]mm", text)
    assert not re.search(r"\bexpf?\b", text)
