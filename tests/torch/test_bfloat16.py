"""Products of bfloat16 pairs, and the memory of a bfloat16 layer."""

import platform

import pytest
import torch
from torch.profiler import profile

import fastsoftmax.torch as ft
from fastsoftmax._runtime import routes

from ..helpers import peak_bytes, run_code
from .helpers import assert_rounded, labels, leaves, unfused, widened, with_gradients


def assert_no_less_accurate_than_pytorch(n, d, k, reduction):
    tensors, target = leaves((n, d), (k, d), dtype=torch.bfloat16), labels(n, n_classes=k)
    wide, options = widened(tensors), {"reduction": reduction}
    exact = with_gradients(unfused(*wide, target, **options), wide)
    theirs = with_gradients(unfused(*tensors, target, **options), tensors)

    def results(pairs):
        with pytest.MonkeyPatch.context() as patch, routes.force(nest="classes"):
            patch.setenv("FASTSOFTMAX_BFLOAT16", pairs)
            loss = ft.linear_cross_entropy(*tensors, target, loss_dtype=torch.float32, **options)
            return with_gradients(loss, tensors)

    ours = results("1")
    assert_rounded(ours[:1], exact[:1])
    assert not torch.equal(ours[2], results("0")[2])  # so the residuals were rounded
    for i in 1, 2:
        assert (ours[i] - exact[i]).norm() < (theirs[i] - exact[i]).norm()


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(
    "shape", [(65, 33, 301), (130, 600, 77), (601, 16, 1100), (99, 64, 20_000)]
)
def test_pairs_are_no_less_accurate_than_pytorch(shape, reduction):
    assert_no_less_accurate_than_pytorch(*shape, reduction)


def test_pairs_through_the_primitives_python_form():
    code = f"import {__name__} as t; t.assert_no_less_accurate_than_pytorch(65, 33, 70, 'mean')"
    run_code(code, NUMBA_DISABLE_JIT="1")


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="an x86 instruction")
def test_the_instruction_assembles(tmp_path):
    """The tile is compiled and never called, so any processor will do."""
    code = """
        import numba, numpy as np
        from fastsoftmax._simd.pairs import pair_tile
        from fastsoftmax._simd.pointer import pointer

        @numba.njit("void(float32[::1], intp)")
        def tile(x, n):
            rows = pointer(x), n
            pair_tile(rows, True, rows, 1, rows, (n, n, n), (0, 0, 0))

        print(tile.inspect_asm(tile.signatures[0]))
    """
    features = "+sse4.1,+avx,+avx2,+fma,+f16c,+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512bf16"
    environment = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    text = run_code(code, **environment, NUMBA_CACHE_DIR=str(tmp_path))
    assert "vdpbf16ps" in text
    assert "vfmadd" not in text


def test_a_large_layers_gradient_is_never_whole_in_float32():
    (x, layer), target = leaves((16, 128), (100_000, 128), dtype=torch.bfloat16), labels(16)

    def step():
        layer.grad = None
        ft.linear_cross_entropy(x, layer, target).backward()

    with profile(profile_memory=True) as record:
        step()
    assert max(event.self_cpu_memory_usage for event in record.events()) < 1.3 * layer.nbytes
    assert peak_bytes(step) < layer.nbytes / 2
