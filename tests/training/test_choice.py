"""Tables that have fooled a search for `C`. Each is judged on rows that the search never saw."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import log_loss

import fastsoftmax as fs
from fastsoftmax.sklearn import SoftmaxRegressionCV


def prices(rng, n):
    """Yesterday's and today's; whether it rose."""
    price = 2000 * np.exp(np.cumsum(rng.normal(size=n + 1)) / 100)
    return np.c_[price[:-1], price[1:]], 1e6 * np.diff(price)


def start_and_end(rng, n):
    start, duration = 1.7e9 + 3e7 * rng.random(n), rng.normal(600, 100, n)
    return np.c_[start, start + duration], 3 * (duration - 600) / 100


def rate_beside_money(rng, n):
    rate = rng.normal(0.05, 0.01, n)
    return np.c_[np.exp(rng.normal(10, 1, (n, 20))), rate], 250 * (rate - 0.05)


def small_difference_beside_noise(rng, n):
    a, c = rng.normal(size=(2, n))
    return np.c_[a, a + 0.03 * c, rng.normal(size=(n, 20))], 5 * c


def loud_weak_and_quiet_strong(rng, n):
    a, b = rng.normal(size=(2, n))
    return np.c_[1e6 * a, 1e-1 * b], a / 2 + 4 * b


def three_scales(rng, n):
    Z = rng.normal(size=(n, 3))
    return Z * [1e7, 1, 1e-7], Z @ [1, 1, 4]


def powers_of_a_year(rng, n):
    year = rng.uniform(1990, 2020, n)
    return np.c_[year, year**2], ((year - 2005) / 5) ** 2 - 3


def parts_and_total(rng, n):
    """What is missing from the total decides."""
    parts, missing = np.exp(rng.normal(8, 1, (n, 5))), rng.normal(size=n)
    return np.c_[parts, parts.sum(axis=1) + missing], 3 * missing


def row_number_first(rng, n):
    x = rng.normal(size=n)
    return np.c_[1e5 * rng.permutation(n), x / 1000], 3 * x


def fill_values_in_noise(rng, n):
    X = rng.normal(size=(n, 4))
    X[::37, 1:] = -999999
    return X, 3 * X[:, 0]


def rare_and_decisive(rng, n):
    flag = rng.random(n) < 0.1
    return np.c_[300 * rng.normal(size=(n, 8)), flag], 8 * flag - 4


def nothing(rng, n):
    return rng.normal(size=(n, 40)) * 10 ** rng.uniform(-3, 3, 40), np.zeros(n)


TABLES = [
    *(prices, start_and_end, rate_beside_money, small_difference_beside_noise),
    *(loud_weak_and_quiet_strong, three_scales, powers_of_a_year, parts_and_total),
    *(row_number_first, fill_values_in_noise, rare_and_decisive, nothing),
]


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("table", TABLES)
def test_the_choice_comes_near_the_true_probabilities(rng, table, l1_ratio):
    X, log_odds = table(rng, 3600)
    y, is_test = rng.random(3600) < expit(log_odds), np.arange(3600) % 6 > 0
    model = fs.fit_cv(X[~is_test], y[~is_test], l1_ratio=l1_ratio).model
    best = log_loss(y[is_test], expit(log_odds[is_test]))
    assert log_loss(y[is_test], model.predict_proba(X[is_test])) < best + 0.05


def test_strong_correlated_predictors_are_not_shrunk(rng):
    X = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 20_000)
    y = rng.random(20_000) < expit(X @ [6, -6])
    assert_allclose(fs.fit_cv(X, y).model.coef, fs.fit(X, y, C=np.inf).coef, rtol=0.02)


@pytest.mark.parametrize("row", [0, 70, 149])
@pytest.mark.parametrize("column", [0, 2])
def test_one_wild_cell_does_not_choose_the_null_model(row, column):
    X, y = load_iris(return_X_y=True)
    X[row, column], others = 9999, np.arange(150) != row
    for model in fs.fit_cv(X, y).model, SoftmaxRegressionCV(scoring="neg_log_loss").fit(X, y):
        assert log_loss(y[others], model.predict_proba(X[others])) < 0.2


def levels(rng):
    """Sorted by a category of 40 levels, each with its own chance."""
    chances, level = expit(rng.normal(size=40)), np.repeat(np.arange(40), 50)
    return level, rng.random(2000) < chances[level], chances


def test_rows_that_are_sorted_by_a_category(rng):
    level, y, chances = levels(rng)
    model = fs.fit_cv(np.eye(40)[level], y).model
    assert 0.3 < model.C < 3  # the inverse of the levels' variance is the best
    assert abs(model.predict_proba(np.eye(40))[:, 1] - chances).mean() < 0.07


@pytest.mark.parametrize("dtype", [np.uint8, float])
def test_counts_choose_as_their_observations_do(rng, dtype):
    level, y, _ = levels(rng)
    counts = np.c_[np.bincount(level, ~y), np.bincount(level, y)].astype(dtype)
    by_rows, by_counts = fs.fit_cv(np.eye(40)[level], y), fs.fit_cv(np.eye(40), counts)
    assert 1 / 4 < by_counts.model.C / by_rows.model.C < 4
    assert_allclose(by_counts.scores.mean(axis=0).min(), by_rows.scores.mean(axis=0).min(), 0.02)


@pytest.mark.filterwarnings("ignore:The least populated")
def test_a_misspelt_label_does_not_change_the_choice():
    X, y = load_wine(return_X_y=True)
    clean, misspelt = (fs.fit_cv(X, each, rule="1se") for each in (y, np.r_[y[:-1], 9]))
    assert 1 / 11 < misspelt.model.C / clean.model.C < 11
    assert misspelt.scores.std(axis=0).min() < 0.1
