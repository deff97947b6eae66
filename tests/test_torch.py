"""`fastsoftmax.torch`, against PyTorch's own losses."""

import itertools
import re
import runpy
import sys

import pytest

torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402
from torch.testing import assert_close  # noqa: E402

import fastsoftmax.torch as ft  # noqa: E402
from fastsoftmax.torch import _operators  # noqa: E402

from .helpers import ROOT  # noqa: E402

N, D, K = 9, 4, 6
REDUCTIONS = ["mean", "sum", "none"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def labels(*shape, ignored=-100):
    target = torch.randint(K, shape or (N,))
    target.view(-1)[1::4] = ignored
    return target


def with_gradients(loss, tensors):
    """The rows' factors have both signs, and a scalar's is not 1."""
    factors = torch.linspace(-1.5, 2, loss.numel(), dtype=loss.dtype).reshape(loss.shape)
    return loss, *torch.autograd.grad(loss, tensors, factors)


def unfused(input, linear_weight, target, linear_bias=None, **options):
    return F.cross_entropy(F.linear(input, linear_weight, linear_bias), target, **options)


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
    calls, real = [], _operators.fused.loss_grad
    monkeypatch.setattr(_operators.fused, "loss_grad", lambda **a: calls.append(a) or real(**a))
    (x, layer), target = leaves((N, D), (K, D), dtype=torch.bfloat16), labels()
    with torch.no_grad():
        ft.linear_cross_entropy(x, layer, target)
    ft.linear_cross_entropy(x, layer.detach(), target).backward()
    ft.linear_cross_entropy(x.detach(), layer, target).backward()
    frozen_layer, frozen_input = calls
    assert (frozen_layer["grad_coef"], frozen_input["grad_X"]) == (False, None)
    assert frozen_layer["coef"].ctypes.data == layer.data_ptr()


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


def test_the_language_model_example_agrees_with_pytorch(monkeypatch, capsys):
    transformers = pytest.importorskip("transformers")
    try:
        transformers.AutoConfig.from_pretrained("distilbert/distilgpt2")
    except OSError:
        pytest.skip("distilgpt2 cannot be downloaded")
    monkeypatch.setattr(sys, "argv", ["language_model.py", "--tokens=40", "--steps=2"])
    runpy.run_path(str(ROOT / "examples" / "language_model.py"), run_name="__main__")
    output = capsys.readouterr().out
    for label in "perplexity", "last loss":
        theirs, ours = map(float, re.findall(rf"{label} ([\d.]+)", output))
        assert ours == pytest.approx(theirs, 1e-3)
    assert len(re.findall(r"a draw: .The softmax function is.{12}", output)) == 2
