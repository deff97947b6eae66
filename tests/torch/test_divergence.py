"""`linear_kl_div` and its gradients, against PyTorch's own operations in float64."""

import itertools
import math

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import fastsoftmax.torch as ft

from .helpers import REDUCTIONS, D, K, N, assert_rounded, leaves, widened, with_gradients

BETAS = [0.0, 0.1, 0.5, 1.0]


def expected(logits, teacher_logits, temperature=1.0, beta=0.0, where=None, reduction="mean"):
    log_s, log_t = ((z / temperature).log_softmax(-1) for z in (logits, teacher_logits.detach()))

    def kl(log_p, log_q):
        return F.kl_div(log_q, log_p, reduction="none", log_target=True).sum(-1)

    if beta in (0, 1):
        losses = kl(log_s, log_t) if beta else kl(log_t, log_s)
    else:
        log_m = torch.logaddexp(log_t + math.log(beta), log_s + math.log(1 - beta))
        losses = beta * kl(log_t, log_m) + (1 - beta) * kl(log_s, log_m)
    where = torch.ones_like(losses, dtype=torch.bool) if where is None else where
    return losses * where if reduction == "none" else getattr(losses[where], reduction)()


def assert_divergence_is_right(rows, d, k, dtype, **options):
    student = leaves((*rows, d), (k, d), (k,), dtype=dtype)
    teacher, wide = leaves((*rows, 3), (k, 3), (k,), dtype=torch.float16), widened(student)
    biases = {"linear_bias": student[2], "teacher_bias": teacher[2]}
    ours = ft.linear_kl_div(*student[:2], *teacher[:2], **biases, **options)
    theirs = expected(F.linear(*wide), F.linear(*widened(teacher)), **options)
    assert ours.dtype == torch.promote_types(dtype, torch.float32)
    assert_rounded(with_gradients(ours, student), with_gradients(theirs, wide), ulps=100)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_the_divergence_and_its_gradients(loop, dtype):
    shapes = [((1,), 3, 1), ((3, 7), 5, 2), ((70,), 9, 37), ((2, 150), 6, 300), ((5,), 20, 1100)]
    for (rows, d, k), beta, reduction in itertools.product(shapes, BETAS, REDUCTIONS):
        where = None if reduction == "sum" else torch.arange(math.prod(rows)).reshape(rows) % 3 < 2
        options = {"temperature": 1.5, "beta": beta, "where": where, "reduction": reduction}
        assert_divergence_is_right(rows, d, k, dtype, **options)


@pytest.mark.parametrize("temperature", [1.0, 1e35])
def test_a_chunked_gradient(loop, temperature, small_chunks):
    for beta, reduction in itertools.product(BETAS, REDUCTIONS):
        options = {"temperature": temperature, "beta": beta, "reduction": reduction}
        assert_divergence_is_right((N,), D, 37, torch.bfloat16, **options)


@pytest.mark.parametrize("beta", BETAS)
def test_a_close_student_keeps_the_digits_of_its_divergence(beta):
    teacher = 3 * torch.randn(5000, 1)
    student, x = teacher + 0.01 * torch.randn(5000, 1), torch.ones(1, 1)
    exact = expected(student.T.double(), teacher.T.double(), beta=beta)
    ours = ft.linear_kl_div(x, student, x, teacher, beta=beta)
    assert_close(ours.double(), exact, rtol=5e-3, atol=0)


@pytest.mark.parametrize("beta", BETAS)
def test_banned_classes_unread_rows_and_a_teacher_without_gradient(beta):
    x, layer, teacher = leaves((N, D), (K + 1, D), (K + 1, D))
    bias, where = torch.tensor([0.0] * K + [-torch.inf]), torch.arange(N) % 3 > 0
    padded, options = torch.where(where[:, None], x, torch.nan), {"beta": beta, "where": where}
    biases = {"linear_bias": bias, "teacher_bias": bias}
    ours = ft.linear_kl_div(padded, layer, padded, teacher, **biases, **options)
    assert torch.autograd.grad(ours, teacher, retain_graph=True, allow_unused=True) == (None,)
    theirs = expected(x @ layer[:K].T, x @ teacher[:K].T, **options)
    assert_close(with_gradients(ours, [x, layer]), with_gradients(theirs, [x, layer]))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_opcheck(reduction):
    teacher = torch.randn(N, 3), torch.randn(K, 3), None, torch.arange(N) > 1
    arguments = (
        *leaves((N, D), (K, D), (K,)),
        *teacher,
        2.0,
        0.5,
        reduction,
        [reduction == "mean"] * 3,
    )
    torch.library.opcheck(torch.ops.fastsoftmax.linear_kl_div.default, arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"teacher_weight": torch.ones(K + 1, 3)}, "teacher_weight has shape"),
        ({"teacher_input": torch.ones(N + 1, 3)}, "teacher_input has shape"),
        ({"where": torch.ones(N)}, "where must be boolean"),
        ({"beta": 1.5}, "beta"),
        ({"temperature": 0.0}, "temperature"),
        ({"reduction": "average"}, "reduction must be one of"),
    ],
)
def test_bad_input_is_named(change, message):
    student = {"input": torch.ones(N, D), "linear_weight": torch.ones(K, D)}
    teacher = {"teacher_input": torch.ones(N, 3), "teacher_weight": torch.ones(K, 3)}
    with pytest.raises((TypeError, ValueError), match=message):
        ft.linear_kl_div(**student | teacher | change)


@pytest.mark.parametrize("rows", [(N,), (2, N)])
def test_batchmean_is_pytorchs(rows):
    input, weight, teacher_weight = leaves((*rows, D), (K, D), (K, D))
    log_s, t = F.linear(input, weight).log_softmax(-1), F.linear(input, teacher_weight).softmax(-1)
    for where in None, torch.rand(rows) < 0.7:
        ours = ft.linear_kl_div(
            input, weight, input, teacher_weight, where=where, reduction="batchmean"
        )
        counted = ... if where is None else where
        assert_close(ours, F.kl_div(log_s[counted], t[counted], reduction="batchmean"))
