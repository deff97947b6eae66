"""The memory of a bfloat16 layer."""

import torch
from torch.profiler import profile

import fastsoftmax.torch as ft

from ..helpers import peak_bytes
from .helpers import labels, leaves


def test_a_large_layers_gradient_is_never_whole_in_float32():
    (x, layer), target = leaves((16, 128), (100_000, 128), dtype=torch.bfloat16), labels(16)

    def step():
        layer.grad = None
        ft.linear_cross_entropy(x, layer, target).backward()

    with profile(profile_memory=True) as record:
        step()
    assert max(event.self_cpu_memory_usage for event in record.events()) < 1.3 * layer.nbytes
    assert peak_bytes(step) < layer.nbytes / 2
