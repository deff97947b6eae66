"""Softmax over segments, beside the same from PyTorch's scatters."""

import pytest
import torch
from torch.testing import assert_close

import fastsoftmax.torch as ft

from .helpers import leaves, with_gradients

PTR = torch.tensor([0, 3, 3, 4, 9])
INDEX = torch.tensor([3, 0, 3, 2, 0, 3, 3, 0, 3])


def by_scatters(src, index):
    terms = src.exp()
    return terms / terms.new_zeros(4, *src.shape[1:]).index_add(0, index, terms)[index]


@pytest.mark.parametrize("shape", [(9,), (9, 3)], ids=str)
def test_values_and_gradients(shape):
    (src,) = tensors = leaves(shape)
    compiled = torch.compile(ft.segment_softmax, fullgraph=True, backend="aot_eager")
    for ours, index in [
        (ft.segment_softmax(src, INDEX), INDEX),
        (compiled(src, INDEX), INDEX),
        (ft.segment_softmax(src, ptr=PTR), INDEX.sort().values),
    ]:
        assert_close(
            with_gradients(ours, tensors), with_gradients(by_scatters(src, index), tensors)
        )


def test_opcheck():
    torch.library.opcheck(
        torch.ops.fastsoftmax.segment_softmax.default, (*leaves((9, 2)), INDEX, None)
    )


def test_one_of_index_and_ptr_is_needed():
    with pytest.raises(TypeError, match="exactly one of index and ptr"):
        ft.segment_softmax(torch.ones(9))
