"""Each family of kernels at sizes around every vector and tile, beside SciPy and NumPy.

`test_targets.py` repeats this file for other processors, so it compiles as little as will do.
"""

import dataclasses

import numba
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs
from fastsoftmax._input.read_samples import read_labelled
from fastsoftmax._runtime import routes
from fastsoftmax._solvers.cached_hessian import CachedHessian
from fastsoftmax._training.training_set import TrainingSet

from ..helpers import fenced, make_problem

SIZES = 1, 2, 3, 5, 8, 13, 16, 31, 33, 64, 71


def assert_close(result, exact, dtype, slack=1):
    scale = np.abs(exact).max(initial=1e-30, where=np.isfinite(exact))
    assert_allclose(result, exact, 0, 100 * slack * np.finfo(dtype).eps * scale)


def layer_gradients(X, y, coef, intercept):
    X, coef, intercept = (a.astype(float) for a in (X, coef, intercept))
    log_p = scipy.special.log_softmax(X @ coef.T + intercept, axis=1)
    residuals = np.exp(log_p)
    residuals[np.arange(len(y)), y] -= 1
    loss = -log_p[np.arange(len(y)), y].sum()
    return loss, residuals.T @ X, residuals.sum(axis=0), residuals @ coef


class TestVectors:
    """These depend on the width of a vector alone."""

    def test_rows_and_columns(self, rng, dtype):
        for shape in [(n_rows, n) for n_rows in (1, 9, 70) for n in (*SIZES, 300)]:
            x = fenced(rng.normal(size=shape).astype(dtype))
            for axis in 0, 1:
                for name in "softmax", "logsumexp":
                    exact = getattr(scipy.special, name)(x.astype(float), axis)
                    assert_close(getattr(fs, name)(x, axis), exact, dtype)

    def test_streams_with_masks_and_conversions(self, rng, dtype):
        narrower = np.float16 if dtype is np.float32 else np.int16
        for n in *SIZES, 9000:
            x, where = fenced((3 * rng.normal(size=(5, n))).astype(narrower)), rng.random(n) < 0.8
            where[0] = True
            exact = scipy.special.log_softmax(np.where(where, x.astype(float), -np.inf), axis=1)
            result = fs.log_softmax(x, 1, where=fenced(where))
            assert_allclose(result, exact, 8 * np.finfo(result.dtype).eps, 1e-7)

    def test_cross_entropy(self, rng, dtype):
        for n in SIZES[1:]:
            logits, y = fenced(rng.normal(size=(37, n)).astype(dtype)), rng.integers(n, size=37)
            loss, *_, grad = layer_gradients(logits, y, np.eye(n), np.zeros(n))
            for targets in y, np.eye(n)[y]:
                results = fs.cross_entropy_grad(logits, targets, reduction="sum")
                for result, exact in zip(results, (loss, grad), strict=True):
                    assert_close(result, exact, dtype)

    def test_choosing(self, rng, dtype):
        for n in *SIZES, 5000:
            logits = fenced(rng.normal(size=(3, n)).astype(dtype))
            order, top = np.argsort(-logits)[:, :7], fs.top_k(logits, min(n, 7))
            assert_array_equal(top.indices, order)
            log_p = scipy.special.log_softmax(logits.astype(float), axis=1)
            assert_close(top.log_p, np.take_along_axis(log_p, order, 1), dtype)
            assert_array_equal(fs.sample(logits, top_p=1e-9, rng=0), order[:, 0])

    def test_short_rows_inside_njit(self, rng, dtype):
        inside = numba.njit(lambda x: fs.log_softmax(x))
        for n in SIZES[1:]:
            x = fenced(rng.normal(size=n).astype(dtype))
            assert_close(inside(x), scipy.special.log_softmax(x.astype(float)), dtype)


class TestTiles:
    """These depend on the number of registers too."""

    @pytest.mark.parametrize("form", [fenced, scipy.sparse.csr_array], ids=["dense", "sparse"])
    def test_loss_grad(self, rng, loop, dtype, form):
        for n_features in SIZES:
            for n_classes in 2, 3, 5, 7, 10, 17, 33, 53:
                X, y, *model = make_problem(rng, rng.integers(1, 300), n_features, n_classes, dtype)
                results = fs.loss_grad(form(X), y, *map(fenced, model), reduction="sum")
                for result, exact in zip(results, layer_gradients(X, y, *model), strict=False):
                    assert_close(result, exact, dtype, slack=5)

    def test_products_with_a_cached_hessian(self, rng):
        for n_classes in 2, 17, 70:
            X, y, coef, intercept = make_problem(rng, 99, 13, n_classes, np.float64)
            X, weights = X * (rng.random(X.shape) < 0.3), rng.integers(3, size=99)
            data = read_labelled(scipy.sparse.csr_array(X), np.eye(n_classes)[y], weights)
            problem = TrainingSet(data, None, False, None, None).problem(1.0, 1.0)
            hessian = CachedHessian(dataclasses.replace(problem, scale=1.0))
            v = rng.normal(size=(14, n_classes)) * (rng.random((14, n_classes)) < 0.7)
            hessian.move_to(np.vstack([coef.T, intercept]), np.flatnonzero(v))
            p, X = scipy.special.softmax(X @ coef.T + intercept, axis=1), np.c_[X, np.ones(99)]
            change = p * (X @ v - (p * (X @ v)).sum(axis=1, keepdims=True))
            assert_close(hessian.times(v[v != 0]), (weights * X.T @ change)[v != 0], np.float32)

    def test_many_classes(self, rng, dtype):
        for n, n_features, n_classes in (3, 5, 4001), (70, 33, 2003), (37, 130, 701):
            X, y, *model = make_problem(rng, n, n_features, n_classes, dtype)
            model[0] *= 8  # so sure of itself that few residuals are large
            for skip_below in 0, 1e-7:
                grad_X = fenced(X)
                options = {"reduction": "sum", "grad_X": grad_X, "skip_below": skip_below}
                with routes.force(loop="pieces"):
                    results = *fs.loss_grad(fenced(X), y, *map(fenced, model), **options), grad_X
                for result, exact in zip(results, layer_gradients(X, y, *model), strict=True):
                    error = np.linalg.norm(result - exact) / np.linalg.norm(exact)
                    assert error < (1e-3 if skip_below else 1000 * np.finfo(dtype).eps)

    def test_a_fit_is_where_the_gradient_vanishes(self, rng, dtype, solver):
        for n_features, n_classes in (3, 2), (13, 3), (33, 7):
            X, y, *_ = make_problem(rng, 301, n_features, n_classes, dtype)
            model = fs.fit(X, y, tol=1e-7)
            penalty = model.coef * (2 if n_classes == 2 else 1)  # of the difference, for two
            gradient = layer_gradients(X, y, model.coef, model.intercept)[1] + penalty
            assert model.converged
            assert np.abs(gradient).max() < 1e-3 * len(X)
            exact = scipy.special.softmax(X @ model.coef.T + model.intercept, axis=1)
            assert_allclose(model.predict_proba(X), exact, atol=1e-5)
