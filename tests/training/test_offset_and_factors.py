"""`offset` and `penalty_factor`, each beside an equivalent fit that does without it."""

from math import inf

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import fastsoftmax as fs

from ..helpers import make_problem
from ..solvers.witness import Exact

each_form = pytest.mark.parametrize("form", [np.asarray, csr_array])


@each_form
def test_a_linear_offset_is_taken_off_the_coefficients(rng, solver, form):
    X, y, coef, _ = make_problem(rng, 300, 4, 3)
    coef -= coef.mean(axis=0)
    plain = fs.fit(X, y, C=inf)
    model = fs.fit(form(X), y, C=inf, offset=X @ coef.T + [2000, 0, 0], tol=1e-12)
    assert_allclose(model.coef + coef, plain.coef, atol=1e-5)


@each_form
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_classes_that_were_not_available(rng, solver, form, l1_ratio):
    X, y, _, _ = make_problem(rng, 200, 4, 4)
    offset = np.where((rng.random((200, 4)) < 0.4) & (y[:, None] != np.arange(4)), -inf, 0)
    model = fs.fit(form(X), y, l1_ratio=l1_ratio, offset=offset)
    assert Exact(X, y, l1_ratio=l1_ratio, offset=offset).gap(model) <= model.gap <= 1e-5
    assert not model.predict_proba(X, offset=offset)[offset < 0].any()


@each_form
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("l1_ratio", "power"), [(0, 0.5), (1, 1)])
def test_a_factor_is_a_change_of_scale(rng, solver, form, n_classes, l1_ratio, power):
    X, y, _, _ = make_problem(rng, 300, 4, n_classes)
    factors, options = np.array([0.01, 1, 7, 3000]), {"C": 0.1, "l1_ratio": l1_ratio, "tol": 1e-12}
    model = fs.fit(form(X), y, penalty_factor=factors, **options)
    assert_allclose(
        model.coef * factors**power, fs.fit(X / factors**power, y, **options).coef, atol=1e-5
    )
    assert_array_equal(model.penalty_factor, factors)


@each_form
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_zero_factor_leaves_a_feature_unpenalised(rng, solver, form, l1_ratio):
    X, y, _, _ = make_problem(rng, 300, 4, 3)
    model = fs.fit(form(X), y, C=1e-9, l1_ratio=l1_ratio, penalty_factor=[0, 1, 1, 1], tol=1e-12)
    assert_allclose(model.coef[:, :1], fs.fit(X[:, :1], y, C=inf).coef, atol=1e-5)
    assert_allclose(model.coef[:, 1:], 0, atol=1e-6)


def test_a_series_of_factors_is_matched_by_name(rng):
    X, y, _, _ = make_problem(rng, 100, 2, 3)
    model = fs.fit(
        pd.DataFrame(X, columns=["a", "b"]), y, penalty_factor=pd.Series({"b": 5, "a": 0})
    )
    assert_allclose(model.coef, fs.fit(X, y, penalty_factor=[0, 5]).coef)


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ([1, -1], r"penalty_factor\[1\] is -1"),
        ([np.nan, 1], r"penalty_factor\[0\] is nan"),
        ([1, inf], r"penalty_factor\[1\] is inf"),
        ([1, 1, 1], r"penalty_factor.*\(2,\)"),
    ],
)
def test_a_bad_factor_is_named(factors, message):
    with pytest.raises(ValueError, match=message):
        fs.fit([[0, 1], [1, 1], [2, 0]], [0, 1, 1], penalty_factor=factors)
