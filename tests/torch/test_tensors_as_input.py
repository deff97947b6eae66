"""The NumPy functions, given tensors."""

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs
import fastsoftmax.torch as fused


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16, torch.float8_e5m2])
def test_top_k_and_sample_take_any_float(dtype):
    logits = torch.randn(3, 4, 50, requires_grad=True).to(dtype)[:, :-1]
    wide = logits.detach().double()
    assert_array_equal(
        fs.top_k(logits, 5).indices, wide.argsort(descending=True, stable=True)[..., :5]
    )
    options = {"top_p": 0.9, "where": torch.arange(50) > 3, "rng": 0}
    assert_array_equal(fs.sample(logits, **options), fs.sample(wide.numpy(), **options))


def test_the_regression_functions_take_bfloat16():
    X, coef, y = torch.randn(60, 4).bfloat16(), torch.randn(3, 4).bfloat16(), torch.arange(60) % 3
    wide, model = X.float().numpy(), fs.fit(X, y)
    assert_allclose(model.predict_proba(X), fs.fit(wide, y.numpy()).predict_proba(wide), 1e-5)
    expected = fs.reference.loss_grad(wide, y.numpy(), coef.float().numpy())[1]
    assert_allclose(fs.loss_grad(X, y, coef).grad_coef, expected, atol=1e-6)
    assert fs.fit_cv(X, y, [1.0]).model.score(X, y) == model.score(X, y)


X, COEF, LABELS = torch.ones(2, 3), torch.eye(4, 3), torch.tensor([0, 3])
CALLS = {
    "x": lambda t: fs.softmax(t * X),
    "logits": lambda t: fs.cross_entropy(t * COEF[:, :2].T, LABELS),
    "coef": lambda t: fs.loss_grad(X, LABELS, t * COEF).loss,
    "temperature": lambda t: fs.log_softmax(COEF, temperature=t),
    "softcap": lambda t: fs.linear_cross_entropy(X, LABELS, COEF, softcap=t),
    "softcap of a loss": lambda t: fused.linear_cross_entropy(X, COEF, LABELS, softcap=t),
    "z_loss": lambda t: fused.linear_cross_entropy(X, COEF, LABELS, z_loss=t),
    "temperature of scores": lambda t: fused.linear_scores(X, COEF, LABELS, temperature=t).log_p,
    "beta": lambda t: fused.linear_kl_div(X, COEF, X, -COEF, beta=t),
    "label_smoothing": lambda t: fused.cross_entropy(COEF.T[:2], LABELS, label_smoothing=t),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_gradient_that_would_vanish_is_refused(name):
    learned = torch.nn.Parameter(torch.tensor(0.5))
    with pytest.raises(ValueError, match=f"{name.split()[0]} requires a gradient.*detach"):
        CALLS[name](learned)
    with torch.no_grad():
        for value in 0.5, 0.25:
            assert_allclose(CALLS[name](learned.fill_(value)), CALLS[name](value))


def test_choosing_takes_a_learned_temperature():
    learned = torch.nn.Parameter(torch.tensor(0.5))
    assert_allclose(fs.top_k(COEF, 2, temperature=learned).log_p, fs.top_k(2 * COEF, 2).log_p)
    assert_array_equal(fs.sample(COEF, temperature=learned, rng=0), fs.sample(2 * COEF, rng=0))
