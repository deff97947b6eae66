"""What training does to the operations, each beside PyTorch's unfused equivalent."""

import gc
import itertools
import math

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import fastsoftmax.torch as ft

from .helpers import (
    REDUCTIONS,
    D,
    K,
    N,
    assert_rounded,
    labels,
    leaves,
    unfused,
    widened,
    with_gradients,
)


def reduced(losses, target, reduction):
    if reduction == "none":
        return losses
    return losses.sum() / ((target >= 0).sum() if reduction == "mean" else 1)


def of_logits(x, layer, target, reduction="mean"):
    logits = (x.double() @ layer.T.double()).movedim(-1, 1)
    return ft.cross_entropy(logits, target, reduction=reduction)


def by_scores(x, layer, target, reduction="mean"):
    return reduced(-ft.linear_scores(x, layer, target).log_p, target, reduction)


def by_divergence(x, layer, target, reduction="mean"):
    """From a teacher that is sure of the label, the divergence is the cross-entropy."""
    sure = 1000 * F.one_hot(target.clamp(min=0), K).float()
    return ft.linear_kl_div(x, layer, sure, torch.eye(K), where=target >= 0, reduction=reduction)


LOSSES = [ft.linear_cross_entropy, of_logits, by_scores, by_divergence]
each_loss = pytest.mark.parametrize("fused", LOSSES, ids=lambda f: f.__name__)


@each_loss
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    "use",
    [
        lambda loss, counts: (loss("none").sum(1) / counts).nanmean(),
        lambda loss, counts: loss("none").sqrt().sum(),
        lambda loss, counts: (loss("none") * torch.where(counts > 0, -2, math.nan)[:, None]).sum(),
    ],
)
def test_an_ignored_rows_upstream_gradient_is_never_read(fused, dtype, use, small_chunks):
    tensors, target = leaves((3, 5, D), (K, D), dtype=dtype), labels(3, 5)
    target[1] = -100
    wide, counts = widened(tensors), (target >= 0).sum(1)
    ours = use(lambda r: fused(*tensors, target, reduction=r).double(), counts)
    theirs = use(lambda r: unfused(*wide, target, reduction=r), counts)
    for result, exact in zip(
        *map(torch.autograd.grad, (ours, theirs), (tensors, wide)), strict=True
    ):
        tolerance = 4 * torch.finfo(dtype).eps * exact.abs().max().item() + 1e-12
        assert_close(result.double(), exact, atol=tolerance, rtol=0)


@each_loss
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_sum_over_a_count_of_zero_has_no_gradient(fused, dtype, small_chunks):
    tensors = leaves((N, D), (K, D), dtype=dtype)
    loss = fused(*tensors, torch.full((N,), -100), reduction="sum") / 0
    assert not any(grad.any() for grad in torch.autograd.grad(loss, tensors))


@each_loss
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_any_upstream_gradient(fused, reduction, dtype, small_chunks):
    tensors, target = leaves((N, D), (K, D), dtype=dtype), labels()
    wide = widened(tensors)
    _, *grads = with_gradients(fused(*tensors, target, reduction=reduction), tensors)
    assert_rounded(grads, with_gradients(unfused(*wide, target, reduction=reduction), wide)[1:])


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_a_chunked_gradient_has_every_option(reduction, loop, small_chunks):
    tensors, target = leaves((N, D), (K, D), (K,), dtype=torch.bfloat16), labels()
    wide, weights = widened(tensors), (None, torch.rand(K).double())
    for choice in itertools.product(weights, (0.0, 0.3, 1.0), (None, 2.0), (0.0, 0.1)):
        options = dict(zip(("weight", "label_smoothing", "softcap", "z_loss"), choice, strict=True))
        options |= {"reduction": reduction, "loss_dtype": torch.float32}
        ours, exact = (
            with_gradients(ft.linear_cross_entropy(*t[:2], target, linear_bias=t[2], **options), t)
            for t in (tensors, wide)
        )
        assert_rounded(ours, [tensor.double() for tensor in exact])


@each_loss
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("broken", ["the label's logit", "input"])
def test_an_overflow_makes_gradscaler_skip_the_step(fused, dtype, broken, small_chunks):
    (layer,), x, target = leaves((K, D), dtype=dtype), torch.ones(N, D, dtype=dtype), labels()
    x[0, 0] = math.inf if broken == "input" else 3e38
    with torch.no_grad():
        layer[:, 0] = 0.0
        layer[target[0], 0] = 9.0
    before, loss = layer.detach().clone(), fused(x, layer, target)
    if fused is of_logits:
        loss = ft.cross_entropy(x @ layer.T, target)
    assert loss.isnan()
    scaler = torch.amp.GradScaler("cpu", init_scale=4.0)
    scaler.scale(loss).backward()
    scaler.step(torch.optim.SGD([layer], lr=1.0))
    scaler.update()
    assert (torch.equal(layer, before), scaler.get_scale()) == (True, 2.0)


def trained(loss, wrap=lambda step: step):
    """A model with tied weights, after some steps that each accumulate three scaled batches."""
    torch.manual_seed(1)
    table, mixer = tensors = leaves((K, D), (D, D))
    optimiser, scaler = torch.optim.Adam(tensors, 0.1), torch.amp.GradScaler("cpu")
    step = wrap(lambda tokens, y: loss((table[tokens] @ mixer).tanh(), table, y, reduction="sum"))
    for _ in range(4):
        for n in 3, 5, 3:
            scaler.scale(step(torch.randint(K, (2, n)), labels(2, n)) / 20).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
    return tensors


WRAPPERS = {
    "eager": lambda step: step,
    "checkpoint": lambda step: lambda *batch: checkpoint(step, *batch, use_reentrant=False),
    "compile": lambda step: torch.compile(step, fullgraph=True, backend="aot_eager"),
}


@each_loss
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_training_follows_pytorchs(fused, wrapper):
    torch.compiler.reset()
    assert_close(trained(fused, WRAPPERS[wrapper]), trained(unfused))


@each_loss
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_chunks_keep_no_gradients(fused, reentrant):
    def n_like_the_layer():
        gc.collect()
        tensors = [one for one in gc.get_objects() if type(one) is torch.Tensor]
        return sum(tensor.shape == (K, 23) for tensor in tensors)

    (x, layer), target = leaves((12, 23), (K, 23)), labels(12)
    before, step = n_like_the_layer(), lambda *chunk: fused(*chunk, reduction="sum")
    chunks = zip(x.split(3), [layer] * 4, target.split(3), strict=True)
    loss = sum(checkpoint(step, *chunk, use_reentrant=reentrant) for chunk in chunks)
    assert n_like_the_layer() == before
    loss.backward()
    assert_close(
        layer.grad, *torch.autograd.grad(unfused(x, layer, target, reduction="sum"), layer)
    )


@each_loss
def test_storage_can_be_freed_as_fsdp_does(fused):
    x, layer = leaves((N, D), (K, D))
    fused(x, layer, labels()).backward()
    for tensor in x.grad, layer.grad, x, layer:
        assert not tensor.untyped_storage().resize_(0).nbytes()
    if fused is not of_logits:
        with pytest.raises(RuntimeError, match=r"freed|out of bounds"):
            fused(x, layer, labels())


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_logits_may_change_after_their_loss(reduction):
    (z,), target, results = leaves((N, K)), labels(), []
    for loss in ft.cross_entropy, F.cross_entropy:
        value = loss(logits := z * 2, target, reduction=reduction)
        logits.zero_()
        results.append(with_gradients(value, [z]))
    assert_close(*results)
