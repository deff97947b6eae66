"""`linear_scores` and its gradients, against PyTorch's own operations in float64."""

import itertools

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import fastsoftmax.torch as ft

from .helpers import D, K, N, assert_rounded, labels, leaves, widened, with_gradients


def expected(x, layer, target, linear_bias=None, temperature=1.0, softcap=None):
    logits, counts = F.linear(x, layer, linear_bias), target >= 0
    logits = (softcap * torch.tanh(logits / softcap) if softcap else logits) / temperature
    log_p = logits.log_softmax(-1)
    chosen = log_p.gather(-1, (target * counts)[..., None])[..., 0]
    floats = chosen, -(log_p.exp() * log_p).sum(-1), logits.logsumexp(-1)
    return *(score * counts for score in floats), torch.where(counts, logits.argmax(-1), -1)


def assert_scores_are_right(tensors, target, **options):
    wide = widened(tensors)
    ours = ft.linear_scores(*tensors[:2], target, linear_bias=tensors[2], **options)
    theirs = expected(*wide[:2], target, wide[2], **options)
    assert ours.log_p.dtype == torch.promote_types(tensors[0].dtype, torch.float32)
    assert_close(ours.argmax, theirs[3])
    results = with_gradients(torch.stack(ours[:3]), tensors)
    assert_rounded(results, with_gradients(torch.stack(theirs[:3]), wide), ulps=100)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_scores_and_their_gradients(loop, dtype):
    shapes = [((1,), 3, 1), ((3, 7), 5, 2), ((70,), 9, 37), ((2, 150), 6, 300), ((5,), 20, 1100)]
    for (rows, d, k), options in itertools.product(
        shapes, [{}, {"temperature": 0.7, "softcap": 5}]
    ):
        tensors = leaves((*rows, d), (k, d), (k,), dtype=dtype)
        assert_scores_are_right(tensors, labels(*rows, n_classes=k), **options)


@pytest.mark.parametrize("temperature", [1.0, 1e35])
def test_a_chunked_gradient(loop, temperature, small_chunks):
    """The second temperature is too large for float32 arithmetic."""
    tensors = leaves((N, D), (37, D), (37,), dtype=torch.bfloat16)
    assert_scores_are_right(tensors, labels(n_classes=37), temperature=temperature)


def test_each_input_alone_may_need_a_gradient():
    tensors, target = leaves((N, D), (K, D), (K,)), labels()
    exact = with_gradients(expected(*tensors[:2], target, tensors[2])[1], tensors)[1:]
    for tensor, grad in zip(tensors, exact, strict=True):
        x, layer, bias = (t if t is tensor else t.detach() for t in tensors)
        entropy = ft.linear_scores(x, layer, target, linear_bias=bias).entropy
        assert_close(with_gradients(entropy, [tensor])[1], grad)


def test_a_confident_rows_gradient_does_not_cancel():
    layer = torch.tensor([[30.0], [0.0]], requires_grad=True)
    scores = ft.linear_scores(torch.ones(1, 1), layer, torch.tensor([0]))
    tail = torch.tensor([[1.0], [-1.0]]) * torch.tensor(-30.0).exp()
    for score, exact in (scores.log_p, tail), (scores.entropy, -30 * tail):
        assert_close(
            *torch.autograd.grad(score, layer, retain_graph=True), exact, atol=0, rtol=1e-5
        )


def test_banned_classes_and_unread_rows():
    (x, layer), target = leaves((N, D), (K + 1, D)), labels()
    bias = torch.tensor([0.0] * K + [-torch.inf])
    padded = torch.where((target >= 0)[:, None], x, torch.nan)
    ours = ft.linear_scores(padded, layer, target, linear_bias=bias)
    theirs = expected(x, layer[:K], target)
    assert_close(*(with_gradients(torch.stack(s[:3]), [x, layer]) for s in (ours, theirs)))


def test_opcheck():
    arguments = *leaves((N, D), (K, D), (K,)), labels(), None, 0.5, 3.0, -100, 0.0, [False] * 3
    torch.library.opcheck(torch.ops.fastsoftmax.linear_scores.default, arguments)
    layer = leaves((N, D), (K, D), (K,), dtype=torch.bfloat16)
    arguments = *layer, labels(), None, "mean", -100, 0.1, None, 0.0, 0.0, [False] * 3
    torch.library.opcheck(torch.ops.fastsoftmax.linear_cross_entropy_by_scores.default, arguments)


def test_no_rows():
    tensors = leaves((0, D), (K, D))
    scores = ft.linear_scores(*tensors, torch.zeros(0, dtype=torch.long))
    assert [score.shape for score in scores] == [(0,)] * 4
    assert not torch.autograd.grad(scores.entropy.sum(), tensors)[1].any()
