"""Rows are paired only if their indexes allow it, and columns are paired by name."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

import fastsoftmax as fs
from fastsoftmax.sklearn import SoftmaxRegression

from ..functions.oracle import by_the_formula
from .test_misreads import COEF, FRAME, INTERCEPT, MODEL, X, Y, each_call

ROWS = np.arange(60)
SHUFFLED = np.random.default_rng(0).permutation(60)
each_form = pytest.mark.parametrize("form", [pd.DataFrame, lambda f: dd.from_pandas(f, 3, False)])
BY_NAME = pd.Series({"c": 3.0, "a": 1.0, "b": 0.0})
IN_ORDER = np.array([1.0, 0.0, 3.0])


@each_call
@each_form
@pytest.mark.parametrize(
    ("of_X", "of_y", "fault"),
    [
        (SHUFFLED, ROWS, "the same labels in another order"),
        (ROWS, SHUFFLED, "the same labels in another order"),
        (SHUFFLED + 5, ROWS + 5, "the same labels in another order"),
        (np.delete(np.arange(61), 7), np.delete(np.arange(61), 30), "different labels"),
    ],
)
def test_indexes_that_differ_are_refused(call, form, of_X, of_y, fault):
    with pytest.raises(ValueError, match=rf"X and y hold {fault}.*y.loc\[X.index\]"):
        call(form(FRAME.set_axis(of_X)), pd.Series(Y, of_y))


@each_call
@each_form
def test_row_numbers_go_with_any_other_labels(call, form):
    expected = call(X, Y)
    for of_X, of_y in (ROWS, ROWS + 1), (2 * SHUFFLED, ROWS), (SHUFFLED, SHUFFLED):
        assert_allclose(call(form(FRAME.set_axis(of_X)), pd.Series(Y, of_y)), expected)


def test_dasks_row_numbers_start_again_in_each_block():
    features = dd.from_pandas(FRAME, 3).reset_index(drop=True)
    labels = dd.from_pandas(pd.Series(Y), 2).reset_index(drop=True)
    for y in labels, pd.Series(Y), pd.Series(Y, ROWS + 9):
        assert_allclose(fs.fit(features, y).coef, fs.fit(X, Y).coef)
    with pytest.raises(ValueError, match="indexes of X and y"):
        fs.fit(features, pd.Series(Y, SHUFFLED))


def test_every_pair_of_indexes_is_compared():
    backwards = pd.Series(Y, ROWS[::-1])
    for names, call in {
        "y and sample_weight": lambda: fs.fit(X, pd.Series(Y), sample_weight=backwards),
        "X and offset": lambda: MODEL.predict(
            FRAME, offset=FRAME.set_axis([0, 1, 2], axis=1)[::-1]
        ),
        "X and cluster": lambda: fs.summarize(MODEL, FRAME, Y, cluster=backwards),
        "logits and y": lambda: fs.cross_entropy(FRAME, backwards),
        "a and b": lambda: fs.logsumexp(FRAME, b=FRAME[::-1]),
        "x and where": lambda: fs.softmax(FRAME.a, where=backwards),
        "logits and where": lambda: fs.top_k(FRAME, 1, where=FRAME[::-1] > -9),
        "coef and intercept": lambda: fs.loss_grad(X, Y, FRAME[:3], pd.Series(0, [2, 1, 0])),
    }.items():
        with pytest.raises(ValueError, match=f"indexes of {names} hold the same labels"):
            call()


@each_form
def test_the_estimators_go_by_position_as_scikit_learn_does(form):
    features = FRAME.astype({"b": "category"}).rename(columns={"c": "Unnamed: 0"})
    labels = pd.Series(Y, SHUFFLED)
    with pytest.warns(fs.DataWarning) as caught:
        ours = SoftmaxRegression().fit(form(features), labels)
    assert [warning.filename for warning in caught] == [__file__] * 3
    assert_allclose(ours.coef_, LogisticRegression(tol=1e-10).fit(features, labels).coef_, 1e-5)


@each_form
def test_the_array_functions_pair_columns_by_name(form):
    frame, mask = form(FRAME), IN_ORDER > 0
    expected = scipy.special.softmax(X + IN_ORDER, axis=1)
    assert_allclose(fs.softmax(frame, 1, offset=BY_NAME), expected)
    assert_allclose(fs.softmax(frame, 1, offset=pd.Series(IN_ORDER)), expected)
    assert_allclose(fs.softmax(frame, 1, offset=frame[list("cab")]), fs.softmax(2 * X, 1))
    assert_allclose(fs.logsumexp(frame, 1, b=BY_NAME), scipy.special.logsumexp(X, 1, IN_ORDER))
    assert_allclose(fs.softmax(frame, 1, where=BY_NAME > 0), fs.softmax(X, 1, where=mask))


def test_so_do_the_other_functions():
    p = fs.softmax(X, 1)
    assert_allclose(fs.softmax(FRAME.iloc[0], offset=BY_NAME), fs.softmax(X[0] + IN_ORDER))
    assert 1 not in fs.sample(FRAME, where=BY_NAME > 0, rng=0)
    for form in pd.DataFrame, pl.DataFrame, pa.table:
        grad = fs.softmax_backward(form(FRAME * 0 + p), form(FRAME[list("cab")]), 1)
        assert_allclose(grad, p * (X - (p * X).sum(axis=1, keepdims=True)))
        loss = fs.cross_entropy(form(FRAME), form(FRAME.abs()[list("cab")]))
        assert_allclose(loss, by_the_formula(X, np.abs(X))[0])
    kept = fs.fit(FRAME, Y, C=1e-4, l1_ratio=1, penalty_factor=BY_NAME)
    assert kept.coef.any(axis=0).tolist() == [False, True, False]


def test_a_series_of_class_weights_is_paired_with_the_classes():
    by_label, expected = BY_NAME.set_axis([2, 0, 1]), by_the_formula(X, Y, class_weight=IN_ORDER)[0]
    for logits, weights in (FRAME, BY_NAME), (FRAME, by_label), (X, by_label):
        assert_allclose(fs.cross_entropy(logits, Y, class_weight=weights), expected)
    assert_allclose(fs.cross_entropy(FRAME.T, Y, class_weight=BY_NAME, axis=0), expected)
    assert_allclose(fs.linear_cross_entropy(X, Y, np.eye(3), class_weight=by_label), expected)
    labels = np.array(list("abc"))[Y]
    ours, theirs = (fs.fit(X, labels, class_weight=w) for w in (BY_NAME, BY_NAME.to_dict()))
    assert_array_equal(ours.coef, theirs.coef)
    assert ours.class_weight == theirs.class_weight


def test_the_gradient_of_a_frame_of_coefficients_is_in_its_order():
    coef = pd.DataFrame(COEF, columns=list("abc"))[list("cab")]
    expected = fs.reference.loss_grad(X, Y, COEF, INTERCEPT)[1]
    assert_allclose(fs.loss_grad(FRAME, Y, coef, INTERCEPT).grad_coef, expected[:, [2, 0, 1]])
    with pytest.raises(ValueError, match=r"pass X\[coef.columns\]"):
        fs.loss_grad(FRAME, Y, coef, grad_X=X.copy())


@pytest.mark.parametrize("names", [list("Abc"), list("abd"), list("aab"), [3, 1, 2]])
def test_other_names_are_refused(names):
    series, frame = pd.Series(IN_ORDER, names), FRAME.abs().set_axis(names, axis=1)
    labels = np.array(list("abc"))[Y]
    for name, call in [
        ("offset", lambda: fs.softmax(FRAME, 1, offset=series)),
        ("where", lambda: fs.sample(FRAME, where=series > 0)),
        ("y", lambda: fs.cross_entropy(FRAME, frame)),
        ("class_weight", lambda: fs.cross_entropy(FRAME, Y, class_weight=series)),
        ("class_weight", lambda: fs.fit(X, labels, class_weight=series)),
        ("penalty_factor", lambda: fs.fit(FRAME, Y, penalty_factor=series)),
        ("offset", lambda: fs.fit(X, labels, offset=frame)),
        ("coef", lambda: fs.loss_grad(FRAME, Y, frame[:3])),
    ]:
        with pytest.raises(ValueError, match=rf"{name} is labelled .*np.asarray\({name}\)"):
            call()


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, lambda f: dd.from_pandas(f, 2)])
@pytest.mark.parametrize("names", [[1, 2, 3], [2, 10, 300], [-1.0, 0.0, 1.0]])
def test_dummies_of_numbers_have_those_numbers_as_their_classes(form, names):
    labels = np.array(names)[Y]
    targets = pd.get_dummies(labels).iloc[:, [1, 2, 0]]
    features = dd.from_pandas(FRAME, 2) if isinstance(form(targets), dd.DataFrame) else X
    model = fs.fit(features, form(targets), C=np.inf)
    assert model.classes.tolist() == names
    assert model.score(X, labels) == model.score(features, form(targets)) == MODEL.score(X, Y)
    assert f"class {names[2]}" in str(fs.summarize(model, X, labels))


def test_labels_are_not_taken_for_the_positions_of_named_targets():
    model = fs.fit(X, pd.get_dummies(Y + 1, prefix="y"))
    with pytest.raises(ValueError, match="y has labels beyond 0 to 2"):
        model.score(X, Y + 1)
