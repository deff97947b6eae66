"""The NumPy functions, given tensors."""

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs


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
    assert_allclose(fs.loss_grad(X, y, torch.nn.Parameter(coef)).grad_coef, expected, atol=1e-6)
    assert fs.fit_cv(X, y, [1.0]).model.score(X, y) == model.score(X, y)
