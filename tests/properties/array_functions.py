"""Cases of the array functions, the cross-entropy of logits, `top_k` and `sample`."""

import numpy as np
import pytest

import fastsoftmax as fs

from ..functions.oracle import by_the_formula
from .draws import FLOATS, INTEGERS, assert_within, epsilon, exact
from .formulas import draw_loss, log_softmax, logsumexp, row_masses, total


class Rows:
    """An array with its axes and mask. Every row keeps an entry."""

    def __init__(self, draw, dtypes=(*FLOATS, *FLOATS, *INTEGERS), axes=None):
        largest = draw.one_of("axes", [200_000], [3000, 20_000], [3000, 3000], [60, 300, 60])
        self.shape = shape = tuple(draw.sizes("shape", *largest, most=2e5))
        ndim = len(shape)
        axes = axes or [None, *range(-ndim, ndim), *[(0, ndim - 1)] * (ndim > 1)]
        self.axis = draw.one_of("axis", *axes)
        self.array = draw.array("x", 4 * draw.rng.normal(size=shape), *dtypes)
        self.where, self.mask = None, np.ones(shape, bool)
        if draw.flag("where", 0.3):
            mask = draw.rng.random(self.broadcast_shape(draw)) < 0.7
            mask |= ~np.broadcast_to(mask, shape).any(self.axis, keepdims=True).all()
            self.where = draw.array("where", mask, np.dtype(bool), np.dtype("i4"))
            self.mask = np.broadcast_to(mask, shape)
        kind = self.array.dtype.kind
        self.dtype = np.dtype(self.array.dtype.type if kind in "fV" else float)
        self.eps = min(epsilon(self.dtype), epsilon("f4"))

    def broadcast_shape(self, draw):
        shape = [length if draw.rng.random() < 0.7 else 1 for length in self.shape]
        return draw.note("broadcast", shape[draw.rng.integers(len(shape)) :])

    def draw_offset(self, draw):
        if not draw.flag("offset", 0.3):
            return None
        return draw.array("offset", draw.rng.normal(size=self.broadcast_shape(draw)), self.dtype)

    def logits(self, offset=None, temperature=1.0):
        z = exact(self.array) + (0 if offset is None else exact(offset))
        return np.where(self.mask, z / temperature, -np.inf)

    def draw_out(self, draw, *inputs):
        place = draw.one_of("out", None, "apart", "in place")
        same = [a for a in inputs if (a.dtype.type, a.shape) == (self.dtype.type, self.shape)]
        if place == "in place" and same:
            return same[-1]
        return place and draw.out("out", self.shape, self.dtype)

    def error(self, z):
        return self.eps * (8 + 4 * np.abs(z).max(where=self.mask, initial=0))


def normalisation(draw):
    rows, name = Rows(draw), draw.one_of("function", "softmax", "log_softmax")
    offset, temperature = rows.draw_offset(draw), draw.one_of("temperature", 1.0, 1.0, 0.6)
    z = rows.logits(offset, temperature)
    totals, error = logsumexp(z, rows.axis), rows.error(z)
    options = {"where": rows.where, "offset": offset, "temperature": temperature}
    options["out"] = rows.draw_out(draw, rows.array)
    if draw.flag("logsumexp_out", 0.3):
        dtype = draw.one_of("logsumexp_out", "f4", "f8")
        options["logsumexp_out"] = draw.out("logsumexp_out", totals.shape, dtype)
    result = getattr(fs, name)(rows.array, rows.axis, **options)
    assert result.dtype.type is rows.dtype.type
    assert options["out"] is None or result is options["out"]
    log_p = log_softmax(z, rows.axis)
    if name == "softmax":
        assert_within(name, result, np.exp(log_p), error * np.exp(log_p))
    else:
        assert_within(name, result, log_p, error)
    if "logsumexp_out" in options:
        assert_within("logsumexp_out", options["logsumexp_out"], totals, error)


def log_of_a_sum(draw):
    rows = Rows(draw)
    options = {"where": rows.where, "offset": rows.draw_offset(draw)}
    options["keepdims"], has_sign = draw.flag("keepdims"), draw.flag("return_sign", 0.3)
    options["temperature"] = draw.one_of("temperature", 1.0, 1.0, 0.6)
    z = rows.logits(options["offset"], options["temperature"])
    b = draw.one_of("b", None, None, 2.0, "array")
    if b == "array":
        weights = draw.rng.integers(-has_sign, 3, rows.broadcast_shape(draw))
        b = draw.array("b", weights, rows.dtype)
    top = z.max(rows.axis, keepdims=True)
    terms = np.exp(z - top) * (1 if b is None else exact(b))
    sums, size = (total(a, rows.axis, options["keepdims"]) for a in (terms, np.abs(terms)))
    if draw.flag("out", 0.3):
        options["out"] = draw.out("out", sums.shape, rows.dtype)
    result = fs.logsumexp(rows.array, rows.axis, b, return_sign=has_sign, **options)
    value, sign = result if has_sign else (result, 1)
    assert np.shape(value) == sums.shape
    found = exact(sign) * np.exp(exact(value) - top.reshape(sums.shape))
    rounding = epsilon(rows.dtype) * np.abs(np.where(np.isfinite(exact(value)), exact(value), 0))
    assert_within("the sum", found, sums, (rows.error(z) + 2 * rounding) * size)


def backward(draw):
    rows, name = Rows(draw, FLOATS), draw.one_of("function", "softmax", "log_softmax")
    log_p = log_softmax(rows.logits(), rows.axis)
    given = draw.array("p", np.exp(log_p) if name == "softmax" else log_p, rows.array.dtype)
    grad = draw.array("grad", draw.rng.normal(size=rows.shape), rows.array.dtype)
    temperature, g = draw.one_of("temperature", 1.0, 0.6), exact(grad) * rows.mask
    if name == "softmax":
        p = exact(given)
        expected = p * (g - total(p * g, rows.axis))
        size = p * (np.abs(g) + (p * np.abs(g)).sum(rows.axis, keepdims=True))
    else:
        p = np.exp(exact(given))
        expected = g - p * total(g, rows.axis)
        size = np.abs(g) + p * np.abs(g).sum(rows.axis, keepdims=True)
    options = {"temperature": temperature, "where": rows.where}
    options["out"] = rows.draw_out(draw, given, grad)
    result = getattr(fs, f"{name}_backward")(given, grad, rows.axis, **options)
    assert_within(name, result, expected / temperature, rows.error(log_p) * size)


def jacobian(draw):
    shape = draw.sizes("shape", 300, 70, most=3000)
    p = draw.array("p", np.exp(log_softmax(draw.rng.normal(size=shape))), *FLOATS)
    temperature, q = draw.one_of("temperature", 1.0, 0.6), exact(p)[..., None]
    expected = q * (np.eye(shape[1]) - q.swapaxes(1, 2)) / temperature
    error = 8 * min(epsilon(p.dtype), epsilon("f4")) * q
    assert_within("the Jacobian", fs.softmax_jacobian(p, temperature=temperature), expected, error)


def cross_entropy(draw):
    rows = Rows(draw, axes=[-1, -1, 0])
    z = np.moveaxis(exact(rows.array), rows.axis, -1)
    y, options, exact_y, exact_options = draw_loss(draw, z.shape[:-1], z.shape[-1])
    loss, grad = by_the_formula(z, exact_y, **exact_options)
    masses = row_masses(exact_y, exact_options, z.shape)
    error = rows.error(exact(rows.array)) * (1 + options["z_loss"] * np.abs(z).max()) * masses
    of_loss = error if options["reduction"] == "none" else error.sum()
    y = np.moveaxis(y, -1, rows.axis) if y.shape == z.shape else y
    if y.shape == rows.shape and y.dtype.kind in "biu" and (z.ndim == 1 or z.shape[-1] == 1):
        with pytest.raises(ValueError, match="like the labels of a binary loss"):
            fs.cross_entropy(rows.array, y, axis=rows.axis, **options)
        y = y.astype(float)
    alone = fs.cross_entropy(rows.array, y, axis=rows.axis, **options)
    assert_within("the loss alone", alone, loss, 4 * of_loss)
    out = rows.draw_out(draw, rows.array)
    result = fs.cross_entropy_grad(rows.array, y, axis=rows.axis, out=out, **options)
    assert_within("loss", result[0], loss, 4 * of_loss)
    assert_within("grad", np.moveaxis(result[1], rows.axis, -1), grad, error[..., None])


def choosing(draw):
    rows, temperature = Rows(draw, axes=[-1]), draw.one_of("temperature", 1.0, 0.6)
    z = rows.logits(temperature=temperature)
    log_p, order = log_softmax(z), np.argsort(-z, kind="stable")
    k = draw.note("k", int(rows.shape[-1] ** draw.rng.random()))
    options = {"temperature": temperature, "where": rows.where}
    top = fs.top_k(rows.array, k, **options)
    assert (top.indices == order[..., :k]).all()
    assert_within("log_p", top.log_p, np.take_along_axis(log_p, top.indices, -1), rows.error(z))

    filters = {"top_k": draw.one_of("top_k", None, k), "min_p": draw.one_of("min_p", None, 0.1)}
    filters |= {"top_p": draw.one_of("top_p", None, 0.5), "size": draw.one_of("size", None, 3)}
    draws = fs.sample(rows.array, **options, **filters, rng=0).reshape(-1, *z.shape[:-1], 1)
    for drawn in (np.take_along_axis(log_p, each, -1) for each in draws):
        assert (drawn > -np.inf).all()
        if filters["top_k"]:
            assert ((log_p > drawn).sum(axis=-1) < k).all()
        if filters["min_p"]:
            assert (np.exp(drawn - log_p.max(axis=-1, keepdims=True)) > 0.0999).all()
        if filters["top_p"]:
            assert (np.exp(log_p).sum(axis=-1, where=log_p > drawn) < 0.5001).all()


CASES = *[normalisation, cross_entropy] * 3, *[log_of_a_sum, backward] * 2, jacobian, choosing
