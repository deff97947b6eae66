"""A model's per-row methods."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris

import fastsoftmax as fs

from ..helpers import fenced, make_problem, peak_bytes


@pytest.fixture
def model():
    X = pd.DataFrame({"größe": [0, 1, 2, 3], "b": [1, 0, 0, 2]})
    return fs.fit(X, ["né", "yes", "né", "maybe"], C=3, l1_ratio=0.25, class_weight={"yes": 2})


@pytest.mark.parametrize(
    "size", [(0, 3, 2), (1, 1, 2), (35, 19, 3), (3000, 70, 21), (150, 300, 530)]
)
@pytest.mark.parametrize("form", [fenced, np.asfortranarray, scipy.sparse.csr_array])
def test_predictions_agree_with_scipy(rng, loop, dtype, size, form):
    X, _, coef, intercept = make_problem(rng, *size, dtype)
    model = fs.Model(coef.astype(float), intercept.astype(float), np.arange(size[2]) * 2)
    scores = X @ model.coef.T + intercept
    for method, expected in [
        (model.decision_function, scores),
        (model.predict_proba, scipy.special.softmax(scores, axis=1)),
        (model.predict_log_proba, scipy.special.log_softmax(scores, axis=1)),
    ]:
        assert method(form(X)).dtype == dtype
        assert_allclose(method(form(X)), expected, 0, 100 * np.finfo(dtype).eps)
    assert_array_equal(model.predict(form(X)), 2 * scores.argmax(axis=1))


@pytest.mark.parametrize("shift", [0, 1e4])
@pytest.mark.parametrize("size", [(2000, 37, 11), (300, 9, 150), (300, 20, 700), (90, 2100, 200)])
def test_a_few_rows_get_the_bits_that_they_get_among_many(rng, dtype, size, shift):
    X, _, coef, intercept = make_problem(rng, *size, dtype)
    model = fs.Model(
        fenced(coef.astype(float)), intercept.astype(float) + shift, np.arange(size[2])
    )
    for method in model.decision_function, model.predict_proba, model.predict:
        for rows in slice(1), slice(3, 60, 2):
            assert_array_equal(method(X[rows]), method(X)[rows], strict=True)


def test_scores_far_below_zero_and_ties(loop):
    model = fs.Model(np.ones((3, 1)), np.array([0.0, -1, -2]), np.arange(3))
    assert_allclose(model.predict_proba([[-1000]]), [[0.665240956, 0.244728471, 0.090030573]])
    assert dataclasses.replace(model, intercept=np.array([0.0, 1, 1])).predict([[0]]) == 1


def test_the_log_of_an_underflowed_probability():
    X, y = load_iris(return_X_y=True)
    log_p = fs.fit(X, y).predict_log_proba(X[:1] * 200)[0]
    assert_allclose(log_p, [-759, -39.4, 0], 5e-3, 1e-15)


def test_predict_forms_no_matrix_of_scores(rng):
    X, _, coef, intercept = make_problem(rng, 50_000, 4, 200)
    model = fs.Model(coef, intercept, np.arange(200))
    assert peak_bytes(lambda: model.predict(X)) < 50_000 * 200
    assert peak_bytes(lambda: model.predict_top_k(X, 3)) < 50_000 * 200


def test_score_with_counts():
    model = fs.Model(np.array([[-1.0], [1]]), np.zeros(2), np.arange(2))
    assert model.score([[-1], [1]], [[3, 1], [2, 4]]) == 0.7


def test_bad_input_is_named(model):
    with pytest.raises(ValueError, match="X has 3 features, but the model was fitted on 2"):
        model.predict(np.ones((1, 3)))
    with pytest.raises(ValueError, match=r"X\[1, 0\] is nan"):
        model.predict([[1, 1], [np.nan, 1]])
    with pytest.raises(TypeError, match="labels like"):
        model.score([[1, 1]], [0])
    with pytest.raises(ValueError, match=r"intercept\[1\] is nan"):
        dataclasses.replace(model, intercept=np.array([0, np.nan, 0])).predict(np.ones((1, 2)))
    for name in "coef", "intercept", "classes":
        with pytest.raises(ValueError, match="must have shapes"):
            dataclasses.replace(model, **{name: getattr(model, name)[1:]}).predict(np.ones((1, 2)))


def test_repr(model):
    assert "3 classes, 2 features, C=3, l1_ratio=0.25" in repr(model)
    assert f"converged in {model.n_iter} iterations" in repr(model)


def test_an_offset_is_added_to_the_logits(rng, loop, dtype):
    X, y, coef, intercept = make_problem(rng, 70, 5, 4, dtype)
    model = fs.Model(coef.astype(float), intercept.astype(float), np.arange(4))
    offset = rng.normal(size=(70, 4)) + 1e6  # which float32 would round away
    offset[::3, 1] = -np.inf
    scores = X @ model.coef.T + intercept + offset
    for form in np.asarray, scipy.sparse.csr_array:
        for method, expected in [
            (model.decision_function, scores),
            (model.predict_proba, scipy.special.softmax(scores, axis=1)),
            (model.predict_log_proba, scipy.special.log_softmax(scores, axis=1)),
            (model.predict, scores.argmax(axis=1)),
        ]:
            assert_allclose(method(form(X), offset=offset), expected, 1e-6)
        assert model.score(form(X), y, offset=offset) == np.mean(scores.argmax(axis=1) == y)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("n", "k"), [(0, 2), (5, 1), (1000, 300)])
def test_top_k_is_the_start_of_the_sorted_probabilities(rng, form, n, k):
    X, _, coef, intercept = make_problem(rng, n, 5, 300)
    model, offset = fs.Model(coef, intercept, np.arange(300) * 2), rng.normal(size=(n, 300))
    offset[:, 7:9] = -np.inf
    p = scipy.special.softmax(X @ coef.T + intercept + offset, axis=1)
    best = np.argsort(-p, axis=1, kind="stable")[:, :k]
    labels, probabilities = model.predict_top_k(form(X), k, offset=offset)
    assert_array_equal(labels, 2 * best)
    assert_allclose(probabilities, np.take_along_axis(p, best, 1))


def test_top_k_refuses_a_bad_k_and_names_a_bad_row(model):
    for k, message in (0, "at least 1"), (4, "only 3 classes"):
        with pytest.raises(ValueError, match=message):
            model.predict_top_k([[1, 1]], k)
    X = np.ones((100_000, 2))
    X[90_000, 1] = np.nan
    with pytest.raises(ValueError, match=r"X\[90000, 1\] is nan"):
        model.predict_top_k(X, 2)


@pytest.mark.parametrize("form", [np.float32, scipy.sparse.csr_array])
@pytest.mark.parametrize("order", "CF")
def test_one_row_makes_no_copy_of_coef(rng, form, order):
    X, _, coef, intercept = make_problem(rng, 1, 768, 970)
    X, model = X * (X > 2), fs.Model(np.array(coef, order=order), intercept, np.arange(970))
    row = form(X)
    assert peak_bytes(lambda: model.predict_proba(row)) < coef.nbytes / 20
    assert peak_bytes(lambda: model.predict_top_k(row, 3)) < coef.nbytes / 20
    assert_allclose(model.decision_function(row), X @ coef.T + intercept, atol=1e-5)


def test_a_model_that_is_changed_in_place_is_read_again(rng):
    X, _, coef, intercept = make_problem(rng, 3, 5, 4)
    X, model = X.astype(np.float32), fs.Model(coef, intercept, np.arange(4))
    before = [model.predict_proba(X) for _ in range(2)][-1]
    intercept += 1e6  # which float32 could not add to a logit
    assert_allclose(model.predict_proba(X), before, atol=1e-6)
    intercept[2] = np.nan
    with pytest.raises(ValueError, match=r"intercept\[2\] is nan"):
        model.predict_proba(X)


def test_two_classes_show_each_non_zero_coefficient_once():
    model = fs.Model(np.array([[-1.0, 0, 2], [1, 0, -2]]), np.zeros(2), np.arange(2), l1_ratio=1)
    assert "2 non-zero" in repr(model)
