"""The cross-entropy losses of `fastsoftmax.torch`, against PyTorch's own."""

import itertools

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import fastsoftmax.torch as ft
from fastsoftmax.torch import _linear_loss

from .helpers import REDUCTIONS, D, K, N, labels, leaves, unfused, with_gradients


def shared_options(is_soft):
    weights = None, torch.rand(K, dtype=torch.float64)
    for reduction, weight, smoothing in itertools.product(REDUCTIONS, weights, (0.0, 0.2)):
        ignoring = {"ignore_index": 2} if smoothing and not is_soft else {}
        yield {"reduction": reduction, "weight": weight, "label_smoothing": smoothing, **ignoring}


def target_for(shape, axis, is_soft, options):
    if is_soft:
        return torch.rand(shape, dtype=torch.float64)
    rows = shape[:axis] + shape[axis + 1 :]
    return labels(*rows, ignored=options.get("ignore_index", -100)) if rows else torch.tensor(3)


@pytest.mark.parametrize("is_soft", [False, True])
@pytest.mark.parametrize(("rows", "extra"), [((N,), ()), ((), ()), ((N,), (2, 3))])
def test_the_linear_loss_is_pytorchs(is_soft, rows, extra):
    if not hasattr(F, "linear_cross_entropy"):
        pytest.skip("this PyTorch has no linear_cross_entropy")
    tensors = x, layer, bias = leaves((*rows, D), (K, *extra, D), (K, *extra))
    for options in shared_options(is_soft):
        target = target_for((*rows, K, *extra), len(rows), is_soft, options)
        ours, theirs = (
            with_gradients(f(x, layer, target, linear_bias=bias, **options), tensors)
            for f in (ft.linear_cross_entropy, F.linear_cross_entropy)
        )
        assert_close(ours, theirs)


@pytest.mark.parametrize("is_soft", [False, True])
@pytest.mark.parametrize("shape", [(K,), (N, K), (N, K, 2, 3)])
def test_the_loss_of_logits_is_pytorchs(is_soft, shape):
    tensors = leaves(shape)
    for options in shared_options(is_soft):
        target = target_for(shape, min(1, len(shape) - 1), is_soft, options)
        ours, theirs = (f(*tensors, target, **options) for f in (ft.cross_entropy, F.cross_entropy))
        assert_close(with_gradients(ours, tensors), with_gradients(theirs, tensors))


@pytest.mark.parametrize("target", [torch.full((N,), -100), torch.zeros(0, dtype=torch.long)])
def test_a_batch_with_nothing_to_count(target):
    tensors = x, layer = leaves((len(target), D), (K, D))
    expected = with_gradients(unfused(x, layer, target), tensors)
    for loss in ft.linear_cross_entropy(x, layer, target), ft.cross_entropy(x @ layer.T, target):
        assert_close(with_gradients(loss, tensors), expected, equal_nan=True)


def test_leading_dimensions_a_cap_and_a_z_loss():
    tensors = x, layer = leaves((3, 5, D), (K, D))
    target, logits = labels(3, 4), 1.5 * torch.tanh(x[:, :-1] @ layer.T / 1.5)
    expected = F.cross_entropy(logits.movedim(-1, 1), target, reduction="none")
    expected = expected + 0.1 * logits.logsumexp(-1) ** 2 * (target >= 0)
    loss = ft.linear_cross_entropy(
        x[:, :-1], layer, target, reduction="none", softcap=1.5, z_loss=0.1
    )
    assert_close(with_gradients(loss, tensors), with_gradients(expected, tensors))


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_gradcheck(reduction):
    target, options = labels(), {"reduction": reduction, "label_smoothing": 0.1}
    assert torch.autograd.gradcheck(
        lambda x, w, b: ft.linear_cross_entropy(x, w, target, linear_bias=b, softcap=2, **options),
        leaves((N, D), (K, D), (K,)),
    )
    assert torch.autograd.gradcheck(
        lambda z: ft.cross_entropy(z, target, **options), leaves((N, K))
    )


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_opcheck(reduction):
    options, operators = (labels(), None, reduction, -100, 0.0, None, 0.0), torch.ops.fastsoftmax
    wanted = [reduction == "mean"] * 2 + [False]
    layer = (*leaves((N, D), (K, D)), None, *options, 0.0, wanted)
    torch.library.opcheck(operators.linear_cross_entropy.default, layer)
    torch.library.opcheck(operators.cross_entropy.default, (*leaves((N, K)), *options, True))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_it_compiles_as_one_graph(reduction):
    def step(x, layer, target):
        fused = ft.linear_cross_entropy(x.tanh(), layer, target, reduction=reduction)
        return 2 * fused + ft.cross_entropy(x @ layer.T, target, reduction=reduction)

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    for n in N, N + 2:
        tensors, target = leaves((n, D), (K, D)), labels(n)
        assert_close(*(with_gradients(f(*tensors, target), tensors) for f in (compiled, step)))


def test_gradients_accumulate_over_repeated_backward_passes():
    (x, layer), target = leaves((N, D), (K, D)), labels()
    (expected,) = torch.autograd.grad(unfused(x, layer, target), layer)
    loss = ft.linear_cross_entropy(x, layer, target) + ft.cross_entropy(x @ layer.T, target)
    for factor in 1, 2, 4:
        (factor * loss).backward(retain_graph=True)
    assert_close(layer.grad, 14 * expected)


def test_one_pass_computes_only_what_is_needed_on_the_tensors_own_memory(monkeypatch):
    calls, real = [], _linear_loss.evaluate
    monkeypatch.setattr(_linear_loss, "evaluate", lambda *a: calls.append(a) or real(*a))
    (x, layer), target = leaves((N, D), (K, D), dtype=torch.bfloat16), labels()
    with torch.no_grad():
        ft.linear_cross_entropy(x, layer, target)
    ft.linear_cross_entropy(x, layer.detach(), target).backward()
    ft.linear_cross_entropy(x.detach(), layer, target).backward()
    assert [(call[5].X, call[5].coef) for call in calls] == [(0, 0), (1, 0), (0, 1)]
    assert all(call[0][2].ctypes.data == layer.data_ptr() for call in calls)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_narrow_floats_round_only_the_results(dtype):
    tensors, target = leaves((N, D), (K, D), (N, K), dtype=dtype), labels()
    wide = [tensor.detach().double().requires_grad_() for tensor in tensors]
    for ours, theirs, which in [
        (ft.linear_cross_entropy, unfused, slice(2)),
        (ft.cross_entropy, F.cross_entropy, slice(2, 3)),
    ]:
        expected = with_gradients(theirs(*wide[which], target), wide[which])
        results = with_gradients(ours(*tensors[which], target), tensors[which])
        assert_close(results, [tensor.to(dtype) for tensor in expected])


def test_autocast():
    (x, first, layer), target = leaves((N, D), (D, D), (K, D), dtype=torch.float32), labels()
    with torch.autocast("cpu"):
        hidden = x @ first
        losses = [f(hidden, layer, target) for f in (ft.linear_cross_entropy, unfused)]
        for logits in hidden @ layer.T, (hidden @ layer.T).detach():
            assert_close(ft.cross_entropy(logits, target), F.cross_entropy(logits, target))
    grads = [torch.autograd.grad(loss, (x, layer), retain_graph=True) for loss in losses]
    assert_close((losses[0], grads[0]), (losses[1], grads[1]), atol=0.03, rtol=0.03)


@pytest.mark.parametrize("options", [{}, {"bias": True, "out_features": (2,)}], ids=str)
def test_the_module_takes_pytorchs_state(options):
    if not hasattr(torch.nn, "LinearCrossEntropyLoss"):
        pytest.skip("this PyTorch has no LinearCrossEntropyLoss")
    ours, theirs = (
        module.LinearCrossEntropyLoss(D, K, weight=torch.rand(K), label_smoothing=0.1, **options)
        for module in (ft, torch.nn)
    )
    ours.load_state_dict(theirs.state_dict())
    x, target = torch.randn(N, D), labels(N, *options.get("out_features", ()))
    assert_close(*(with_gradients(m(x, target), list(m.parameters())) for m in (ours, theirs)))


def test_second_and_forward_mode_derivatives_are_refused():
    (x, layer), target = leaves((N, D), (K, D)), labels()
    for loss in ft.linear_cross_entropy(x, layer, target), ft.cross_entropy(x @ layer.T, target):
        (grad,) = torch.autograd.grad(loss, x, create_graph=True)
        with pytest.raises(RuntimeError, match="no second derivative"):
            (loss + grad.square().sum()).backward()
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        torch.func.jvp(lambda x: ft.linear_cross_entropy(x, layer, target), (x,), (x,))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": torch.ones(N, D, device="meta")}, "input is on the device meta"),
        ({"input": torch.ones(N, D, dtype=torch.long)}, "input must have a float dtype"),
        ({"input": torch.ones(N, D + 1)}, "must have shapes"),
        ({"target": [0] * N}, "target must be a tensor"),
        ({"target": torch.full((N,), K)}, "out of range"),
        ({"target": torch.ones(N + 1, dtype=torch.long)}, "target has shape"),
        ({"target": torch.ones(N, K, requires_grad=True)}, "target requires a gradient"),
        ({"target": torch.ones(N, K), "ignore_index": 0}, "ignore_index is for labels"),
        ({"linear_bias": torch.ones(1)}, "linear_bias has shape"),
        ({"reduction": "max"}, "reduction must be one of"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"input": torch.ones(N, D), "linear_weight": torch.ones(K, D), "target": labels()}
    with pytest.raises((TypeError, ValueError), match=message):
        ft.linear_cross_entropy(**arguments | change)


def test_errors_name_pytorchs_arguments():
    x, layer, target = torch.ones(N, D), torch.ones(K, D), torch.full((N,), K)
    for call in ft.linear_cross_entropy, ft.linear_scores, lambda x, _, y: ft.cross_entropy(x, y):
        with pytest.raises(ValueError, match="target") as error:
            call(x, layer, target)
        assert not {"X", "y"} & set(str(error.value).replace("[", " ").split())


@pytest.mark.filterwarnings("ignore:size_average")
def test_it_takes_what_pytorch_takes():
    (x, layer), target, weight = leaves((N, D), (K, D)), labels(ignored=2), torch.rand(K).double()
    logits = x @ layer.T
    for legacy in itertools.product([None, True, False], repeat=2):
        arguments = logits, target, weight, legacy[0], 2, legacy[1], "sum", 0.1
        assert_close(ft.cross_entropy(*arguments), F.cross_entropy(*arguments))
    assert_close(ft.cross_entropy(logits[0], target[:1]), F.cross_entropy(logits[0], target[:1]))
    assert_close(ft.linear_cross_entropy(x, layer, target, options=None), unfused(x, layer, target))


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_a_vectorised_jacobian(reduction):
    tensors, target = tuple(leaves((N, D), (K, D))), labels()
    losses = (
        lambda x, w: unfused(x, w, target, reduction=reduction),
        lambda x, w: ft.linear_cross_entropy(x, w, target, reduction=reduction),
        lambda x, w: ft.cross_entropy(x @ w.T, target, reduction=reduction),
    )
    theirs, *ours = (torch.autograd.functional.jacobian(f, tensors, vectorize=True) for f in losses)
    assert_close(ours, [theirs] * 2)


def test_loss_dtype_leaves_a_narrow_models_loss_unrounded():
    head = ft.LinearCrossEntropyLoss(D, K, dtype=torch.bfloat16, loss_dtype=torch.float32)
    x, layer, target = torch.randn(N, D).bfloat16(), head.linear.weight, labels()
    assert_close(head(x, target), unfused(x.float(), layer.float(), target))
    assert ft.linear_cross_entropy(x, layer, target).dtype == torch.bfloat16
    with pytest.raises(TypeError, match="loss_dtype must be"):
        ft.linear_cross_entropy(x, layer, target, loss_dtype=torch.long)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_a_uint8_label_is_not_mistaken_for_the_ignored_one(reduction):
    target = torch.tensor([156, 3, 255], dtype=torch.uint8)  # -100 wraps round to the first
    input, weight = tensors = leaves((3, D), (256, D))
    expected = with_gradients(unfused(input, weight, target.long(), reduction=reduction), tensors)
    for loss in (
        ft.linear_cross_entropy(input, weight, target, reduction=reduction),
        ft.cross_entropy(F.linear(input, weight), target, reduction=reduction),
    ):
        assert_close(with_gradients(loss, tensors), expected)
