"""Cases of all that runs the linear layer. A call is made twice, as the second may be quicker."""

import math

import numpy as np

import fastsoftmax as fs

from ..functions.oracle import by_the_formula
from .draws import BFLOAT16, FLOATS, INTEGERS, assert_within, epsilon, exact
from .formulas import (
    draw_ignored,
    draw_loss,
    draw_outcomes,
    draw_weights,
    log_softmax,
    logsumexp,
    row_masses,
)


class Layer:
    """`X`, `coef` and `intercept` as they are passed, and `x`, `w` and `z` in float64."""

    def __init__(self, draw, largest=(3000, 1200, 5000), most=3e6, may_be_batched=True):
        n, d, self.n_classes = draw.sizes("sizes", *largest, most=most)
        storage = draw.one_of("storage", "dense", "dense", "dense", "batches", "CSR", "repeats")
        self.is_dense = storage in ("dense", "batches")
        self.roundings = 40 if storage == "repeats" else 8
        self.rows = (2, -(-n // 2)) if storage == "batches" and may_be_batched else (n,)
        values = 2 * draw.rng.normal(size=(*self.rows, d))
        if self.is_dense:
            self.X = draw.array("X", values, *FLOATS, *FLOATS, *INTEGERS)
        else:
            values *= draw.rng.random(values.shape) < draw.one_of("density", 0.02, 0.3, 1)
            self.X = draw.csr(values, storage == "repeats")
        coef = draw.rng.normal(size=(self.n_classes, d)) * draw.one_of("size", 0.5, 3) / d**0.5
        self.coef, self.intercept = draw.array("coef", coef, *FLOATS), None
        if draw.flag("intercept"):
            self.intercept = draw.array("intercept", draw.rng.normal(size=len(coef)), *FLOATS)
        self.x, self.w = exact(self.X), exact(self.coef)
        self.b = np.zeros(len(coef)) if self.intercept is None else exact(self.intercept)
        self.z = self.x @ self.w.T + self.b

    def dtype(self, requested):
        """What the docs say that it is computed in."""
        kind, size = self.X.dtype.kind, self.X.dtype.itemsize
        is_narrow = size <= (4 if kind in "fV" else 1) and self.coef.dtype.type is np.float32
        return np.dtype(requested or ("f4" if is_narrow or self.coef.dtype == BFLOAT16 else "f8"))

    def error(self, dtype):
        """Of a logit, and so the relative error of a probability."""
        of_logit = self.roundings * epsilon(dtype) * (4 + (np.abs(self.x) @ np.abs(self.w).T).max())
        return of_logit + len(self.x) * epsilon("f8")  # sums over rows are plain ones in float64


def loss_and_gradients(draw):
    layer = Layer(draw)
    y, options, exact_y, exact_options = draw_loss(draw, layer.rows, layer.n_classes)
    options["dtype"] = draw.one_of("dtype", None, None, np.float32, np.float64)
    dtype, is_by_row = layer.dtype(options["dtype"]), options["reduction"] == "none"
    l2 = 0.0 if is_by_row else draw.one_of("l2", 0.0, 0.3)
    skip_below = draw.one_of("skip_below", 0.0, 0.0, 2.0**-16, 2.0**-24)
    wanted = {"grad_coef": draw.one_of("grad_coef", None, False, "given")}
    if wanted["grad_coef"]:
        wanted["grad_coef"] = draw.out("grad_coef", layer.w.shape, dtype)
    if layer.is_dense and draw.flag("grad_X", 0.4):
        wanted["grad_X"] = draw.out("grad_X", layer.x.shape, dtype)

    loss, residuals = by_the_formula(layer.z, exact_y, **exact_options)
    masses = row_masses(exact_y, exact_options, layer.z.shape)
    size = (1 + np.abs(layer.z).max()) * (1 + options["z_loss"] * np.abs(layer.z).max())
    of_loss = layer.error(dtype) * size * (masses if is_by_row else masses.sum())
    of_residual = layer.error(dtype) * (1 + options["z_loss"] * size) * masses.ravel()
    skipped = 2 * skip_below * masses.ravel()
    r, x = residuals.reshape(-1, layer.n_classes), layer.x.reshape(masses.size, -1)
    penalty = l2 / 2 * np.square(layer.w).sum()
    of_penalty = (20 * epsilon(dtype) + layer.w.size**0.5 * epsilon("f8")) * penalty

    arrays = layer.X, y, layer.coef, layer.intercept
    for _ in range(2):
        assert_within("the loss alone", fs.linear_cross_entropy(*arrays, **options), loss, of_loss)
        result = fs.loss_grad(*arrays, **options, **wanted, l2=l2, skip_below=skip_below)
        assert_within("loss", result.loss, loss + penalty, of_loss + of_penalty)
        if wanted["grad_coef"] is False:
            assert result.grad_coef is None
        else:
            assert result.grad_coef.dtype == dtype
            assert wanted["grad_coef"] is None or result.grad_coef is wanted["grad_coef"]
            error = (of_residual + skipped) @ np.abs(x) + 2 * epsilon(dtype) * l2 * np.abs(layer.w)
            assert_within("grad_coef", result.grad_coef, r.T @ x + l2 * layer.w, error)
        if layer.intercept is None:
            assert result.grad_intercept is None
        else:
            assert_within("grad_intercept", result.grad_intercept, r.sum(0), of_residual.sum())
        if "grad_X" in wanted:
            error = (of_residual + skipped * layer.n_classes) * np.abs(layer.w).max()
            assert_within(
                "grad_X", wanted["grad_X"], residuals @ layer.w, error.reshape(*layer.rows, 1)
            )
    assert (exact(layer.X) == layer.x).all()


def token_scores(draw):
    layer = Layer(draw)
    y = draw_outcomes(draw, layer.rows, layer.n_classes, may_be_soft=False)
    options = {
        "ignore_index": draw_ignored(draw, y, layer.rows),
        "temperature": draw.one_of("temperature", 1.0, 0.7),
        "softcap": draw.one_of("softcap", None, 3.0),
        "dtype": draw.one_of("dtype", None, np.float32, np.float64),
    }
    scores = fs.linear_scores(layer.X, y, layer.coef, layer.intercept, **options)
    z = 3 * np.tanh(layer.z / 3) if options["softcap"] else layer.z
    z, counts = z / options["temperature"], y != -100
    log_p, error = log_softmax(z), 2 * layer.error(layer.dtype(options["dtype"]))

    def at(values, labels):
        return np.take_along_axis(values, (labels * counts).astype(int)[..., None], -1)[..., 0]

    assert_within("log_p", scores.log_p, counts * at(log_p, y), error)
    assert_within("entropy", scores.entropy, -(np.exp(log_p) * log_p).sum(-1) * counts, 9 * error)
    assert_within("logsumexp", scores.logsumexp, counts * logsumexp(z), error)
    assert_within("the best logit", counts * at(z, scores.argmax), counts * z.max(-1), error)
    assert ((scores.argmax == -1) == ~counts).all()


def objective(draw):
    layer = Layer(draw, (3000, 150, 12), 3e5, may_be_batched=False)
    (n, d), n_classes = layer.x.shape, layer.n_classes
    y, weights = draw_outcomes(draw, (n,), n_classes), draw_weights(draw, "sample_weight", (n,))
    l2, dtype = draw.one_of("l2", 0.0, 0.3), draw.one_of("dtype", None, np.float64)
    options = {"sample_weight": weights, "reduction": draw.one_of("reduction", "mean", "sum")}
    has_intercept = layer.intercept is not None
    function = fs.Objective(
        layer.X, y, n_classes=n_classes, l2=l2, fit_intercept=has_intercept, dtype=dtype, **options
    )
    width = d + has_intercept
    theta, x = np.c_[layer.w, layer.b][:, :width], np.c_[layer.x, np.ones(n)][:, :width]
    v, l2s = draw.rng.normal(size=theta.shape) / math.sqrt(width), l2 * (np.arange(width) < d)

    options["sample_weight"] = exact(weights)
    loss, r = by_the_formula(layer.z, exact(y), **options)
    masses, p = row_masses(exact(y), options, layer.z.shape), np.exp(log_softmax(layer.z))
    is_narrow = layer.X.dtype.itemsize <= (4 if layer.X.dtype.kind in "fV" else 1)
    error = layer.error("f4" if is_narrow and not dtype else "f8")
    value, gradient = function.loss_grad(theta.ravel())
    loss += (l2s * theta**2).sum() / 2
    assert_within("loss", value, loss, error * (masses.sum() + loss))
    of_gradient = error * (masses @ np.abs(x) + l2)
    assert_within("gradient", gradient.reshape(v.shape), r.T @ x + l2s * theta, of_gradient)

    change = x @ v.T
    change = masses[:, None] * p * (change - (p * change).sum(axis=1, keepdims=True))
    product = function.hessp(theta.ravel(), v.ravel()).reshape(v.shape)
    of_product = of_gradient * (1 + (np.abs(x) @ np.abs(v).T).max())
    assert_within("hessp", product, change.T @ x + l2s * v, of_product)

    if theta.size <= 400:
        spread = (p[:, :, None] * x[:, None]).reshape(n, -1)
        hessian = np.diag(np.tile(l2s, n_classes)) - spread.T @ (masses[:, None] * spread)
        for k in range(n_classes):
            own = slice(k * width, (k + 1) * width)
            hessian[own, own] += x.T @ ((masses * p[:, k])[:, None] * x)
        error = layer.error("f8") * (masses @ np.abs(x).max(axis=1) ** 2 + l2)
        assert_within("hessian", function.hessian(theta.ravel()), hessian, error)


def predictions(draw):
    layer, z, offset = (layer := Layer(draw, may_be_batched=False)), layer.z, None
    if draw.flag("offset", 0.3):
        is_missing = (draw.rng.random(z.shape) < 0.2) & (np.arange(layer.n_classes) > 0)
        offset = np.where(is_missing, -np.inf, draw.rng.normal(size=z.shape))
        offset = draw.array("offset", offset, *FLOATS)
        z = z + exact(offset)
    model = fs.Model(layer.coef, layer.b, np.arange(layer.n_classes))
    error = layer.error("f4" if layer.X.dtype.type is np.float32 else "f8")
    k = int(draw.rng.integers(min(layer.n_classes, 5))) + 1
    for _ in range(2):
        assert_within("scores", model.decision_function(layer.X, offset=offset), z, error)
        log_p = log_softmax(z)
        assert_within("log_p", model.predict_log_proba(layer.X, offset=offset), log_p, error)
        p = np.exp(log_p)
        assert_within("p", model.predict_proba(layer.X, offset=offset), p, error * p)
        best = z[np.arange(len(z)), model.predict(layer.X, offset=offset)]
        assert_within("the best logit", best, z.max(axis=1), error)
    labels, top = model.predict_top_k(layer.X, k, offset=offset)
    assert_within("the top k", top, -np.sort(-p)[:, :k], error)
    assert_within("their labels", np.take_along_axis(p, labels, 1), -np.sort(-p)[:, :k], error)


CASES = *[loss_and_gradients] * 5, token_scores, objective, objective, predictions
