"""`linear_scores`, against SciPy, in each loop."""

import dask.array as da
import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs

from ..helpers import fenced, make_problem, peak_bytes


def assert_scores_are_right(scores, X, y, coef, intercept, temperature=1.0, softcap=None):
    logits = X.astype(float) @ coef.astype(float).T + intercept
    logits = (softcap * np.tanh(logits / softcap) if softcap else logits) / temperature
    log_p, counts = scipy.special.log_softmax(logits, -1), y >= 0
    chosen = np.take_along_axis(log_p, (y * counts)[..., None], -1)[..., 0]
    exact = chosen, scipy.special.entr(np.exp(log_p)).sum(-1), scipy.special.logsumexp(logits, -1)
    for ours, theirs in zip(scores, exact, strict=False):
        assert_allclose(ours, theirs * counts, 0, 100 * np.finfo(ours.dtype).eps)
    assert_array_equal(scores.argmax, np.where(counts, logits.argmax(-1), -1))


@pytest.mark.parametrize("options", [{}, {"temperature": 0.6, "softcap": 3.0}], ids=str)
def test_every_ragged_size(rng, loop, dtype, options):
    sizes = [(n, 21, 70) for n in (1, 7, 17, 301)] + [(25, 9, k) for k in (1, 2, 16, 49, 257, 1100)]
    for size in sizes:
        X, y, *layer = map(fenced, make_problem(rng, *size, dtype))
        y[1::3] = -100
        padded = np.where(y[:, None] < 0, np.nan, X)
        scores = fs.linear_scores(padded, y, *layer, ignore_index=-100, **options)
        assert scores.entropy.dtype == dtype
        assert_scores_are_right(scores, X, y, *layer, **options)


def test_any_container_and_leading_dimensions(rng):
    X, y, *layer = make_problem(rng, 60, 5, 7)
    for form in X.tolist(), pd.DataFrame(X), scipy.sparse.csr_array(X), da.from_array(X, (25, 5)):
        assert_scores_are_right(fs.linear_scores(form, y, *layer), X, y, *layer)
    batches, tokens = X.reshape(3, 20, 5)[:, :-1], y.reshape(3, 20)[:, 1:]
    assert_scores_are_right(fs.linear_scores(batches, tokens, *layer), batches, tokens, *layer)
    assert_scores_are_right(fs.linear_scores(X[0], y[0], *layer), X[0], y[0], *layer)


def test_ties_go_to_the_lower_index(loop, dtype):
    for first in 0, 5, 16, 299:
        intercept = np.where(np.arange(700) < first, 0, np.arange(700) % 3 == first % 3)
        scores = fs.linear_scores(
            np.ones((20, 1), dtype), [0] * 20, np.ones((700, 1), dtype), intercept
        )
        assert_array_equal(scores.argmax, first)


def test_a_confident_row_keeps_its_digits(dtype):
    scores = fs.linear_scores(np.ones((1, 1), dtype), [0], np.array([[40], [0]], dtype))
    with mpmath.workdps(50):
        p = [1 / (1 + mpmath.exp(z)) for z in (-40, 40)]
        exact = [float(mpmath.log(p[0])), float(-sum(q * mpmath.log(q) for q in p))]
    assert_allclose([scores.log_p[0], scores.entropy[0]], exact, 4 * np.finfo(dtype).eps)


def test_a_million_classes_fit_the_cap_on_scratch(rng):
    X, coef = (rng.standard_normal((n, 2), np.float32) for n in (40, 10**6))
    y = rng.integers(10**6, size=40)
    assert peak_bytes(lambda: fs.linear_scores(X, y, coef, softcap=20.0)) < 32e6
    assert_scores_are_right(fs.linear_scores(X[:3], y[:3], coef), X[:3], y[:3], coef, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.eye(2)}, "one label for each row"),
        ({"y": [0, 2]}, "out of range"),
        ({"X": [[0.0], [np.nan]]}, "NaN|nan"),
        ({"temperature": 0}, "temperature"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        fs.linear_scores(**{"X": np.ones((2, 1)), "y": [0, 1], "coef": np.ones((2, 1))} | change)
