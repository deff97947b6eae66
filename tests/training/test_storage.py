"""A fit computes in the storage that suits the entries, and gives the same model in any."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, hstack
from sklearn.linear_model import LogisticRegression

import fastsoftmax as fs
from fastsoftmax._runtime import routes


def one_hot(rng, n, n_classes, levels=(3, 12, 40)):
    X = np.hstack([np.eye(count)[rng.integers(count, size=n)] for count in levels])
    X = np.c_[X, rng.normal(size=n)]
    logits = X @ rng.normal(size=(X.shape[1], n_classes))
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("n_classes", [2, 3, 8])
def test_newton_steps_on_a_one_hot_table_reach_scikit_learns_model(rng, n_classes):
    X, y = one_hot(rng, 3000, n_classes)
    weights = rng.integers(3, size=len(y))
    with routes.force() as stages:
        model = fs.fit(csr_array(X), y, sample_weight=weights)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y, weights)
    assert routes.methods(stages)[-1] == "newton"
    assert "sparse hessian" in stages
    assert model.n_iter <= 10
    assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}])
@pytest.mark.parametrize("is_mostly_zeros", [False, True])
def test_either_storage_takes_the_same_steps(rng, options, is_mostly_zeros):
    X, y = one_hot(rng, 3000, 3)
    X = X if is_mostly_zeros else X + rng.normal(size=X.shape)
    options = options | {"offset": rng.normal(size=(len(y), 3))}
    dense, sparse = fs.fit(X, y, **options), fs.fit(csr_array(X), y, **options)
    assert_array_equal(dense.coef, sparse.coef)
    assert (dense.coef.flags.c_contiguous, sparse.coef.flags.f_contiguous) == (True, True)
    with routes.force(without=["other storage"]):
        for given in X, csr_array(X):
            assert_allclose(fs.fit(given, y, **options).history[-1], dense.history[-1], rtol=1e-9)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("is_mostly_zeros", [False, True])
def test_a_bad_cell_is_named_after_a_change_of_storage(rng, form, is_mostly_zeros):
    X, y = one_hot(rng, 3000, 2)
    X += not is_mostly_zeros
    X[2345, 17] = np.nan
    with pytest.raises(ValueError, match=r"X\[2345, 17\] is nan"):
        fs.fit(form(X), y)


def test_columns_that_no_row_uses_change_nothing(rng):
    X, y = one_hot(rng, 500, 3)
    order = rng.permutation(5056)
    hashed = hstack([csr_array(X), csr_array((500, 5000))], format="csr")[:, order]
    factors = rng.uniform(0.5, 2, 5056)
    with routes.force() as stages:
        model = fs.fit(hashed, y, penalty_factor=factors[order])
    expected = np.c_[fs.fit(X, y, penalty_factor=factors[:56]).coef, np.zeros((3, 5000))]
    assert routes.methods(stages) == ["newton"]
    assert_allclose(model.coef, expected[:, order], atol=1e-7)
    assert fs.fit(hashed, y, penalty_factor=factors[order], start=model).n_iter == 1


def test_separation_names_the_column_as_it_was_given():
    X = csr_array(([1.0, 2, -1, -2], [7] * 4, range(5)), (4, 9))
    with pytest.warns(fs.ConvergenceWarning, match="feature 'x7'"):
        fs.fit(X, [0, 0, 1, 1], C=np.inf)
