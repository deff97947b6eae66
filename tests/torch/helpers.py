import torch
from torch.nn import functional as F

N, D, K = 9, 4, 6
REDUCTIONS = ["mean", "sum", "none"]


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def widened(tensors):
    return [tensor.detach().double().requires_grad_() for tensor in tensors]


def labels(*shape, ignored=-100, n_classes=K):
    target = torch.randint(n_classes, shape or (N,))
    target.view(-1)[1::4] = ignored
    return target


def with_gradients(loss, tensors):
    """The rows' factors have both signs, and a scalar's is not 1. Any float holds them exactly."""
    factors = (torch.arange(loss.numel()) * 5 % 8 / 2 - 1.5).to(loss.dtype).reshape(loss.shape)
    return loss, *torch.autograd.grad(loss, tensors, factors)


def unfused(input, linear_weight, target, linear_bias=None, **options):
    logits = F.linear(input, linear_weight, linear_bias)
    return F.cross_entropy(logits.movedim(-1, 1), target, **options)


def assert_rounded(results, exact, ulps=40):
    """Within the rounding of its own dtype, and of arithmetic in float32 at least."""
    for ours, theirs in zip(results, exact, strict=True):
        working = torch.finfo(torch.promote_types(ours.dtype, torch.float32)).eps
        atol = ulps * working * max(theirs.detach().abs().max().item(), 1)
        rtol = torch.finfo(ours.dtype).eps
        torch.testing.assert_close(ours.double(), theirs, atol=atol, rtol=rtol)
