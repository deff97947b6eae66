"""Prediction, and saving and loading."""

import dataclasses
import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.datasets import load_iris

import fastsoftmax as fs

from ..helpers import DATA, fenced, make_problem, peak_bytes


@pytest.fixture
def model():
    X = pd.DataFrame({"größe": [0, 1, 2, 3], "b": [1, 0, 0, 2]})
    return fs.fit(X, ["né", "yes", "né", "maybe"], C=3, l1_ratio=0.25, class_weight={"yes": 2})


@pytest.mark.parametrize("size", [(0, 3, 2), (1, 1, 2), (35, 19, 3), (3000, 70, 21)])
@pytest.mark.parametrize("form", [fenced, np.asfortranarray, scipy.sparse.csr_array])
def test_predictions_agree_with_scipy(rng, dtype, size, form):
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


def test_scores_far_below_zero_and_ties():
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
    with pytest.raises(ValueError, match="must have shapes"):
        dataclasses.replace(model, intercept=np.zeros(1)).predict([[1, 1]])


def test_repr(model):
    assert "3 classes, 2 features, C=3, l1_ratio=0.25" in repr(model)
    assert f"converged in {model.n_iter} iterations" in repr(model)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"class_weight": "balanced", "feature_names": None, "C": np.inf, "fit_intercept": False},
        {"classes": np.array([-1, 5, 2**60]), "class_weight": {5: 0.5}, "converged": False},
        {"classes": np.array(["2020", "2021", "2022"], "datetime64[ns]"), "class_weight": None},
        {"class_weight": {}},
    ],
)
def test_saving_and_pickling_keep_everything(model, tmp_path, changes):
    model = dataclasses.replace(model, **changes)
    model.save(tmp_path / "no-suffix")
    assert [path.name for path in tmp_path.iterdir()] == ["no-suffix"]
    for copy in fs.Model.load(str(tmp_path / "no-suffix")), pickle.loads(pickle.dumps(model)):
        assert_equal(vars(copy), vars(model))
        assert copy.classes.dtype == model.classes.dtype


def test_python_dates_are_saved_as_numpys(tmp_path):
    days = [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]
    fs.fit([[0], [1]], days).save(tmp_path / "m")
    assert fs.Model.load(tmp_path / "m").classes.tolist() == days


def test_format_version_1_still_loads():
    assert_equal(
        vars(fs.Model.load(DATA / "model-v1.npz")),
        {
            "coef": np.array([[0.5, -1.0], [0.0, 2.0], [-0.5, 0.0]]),
            "intercept": np.array([0.25, -1.0, 0.75]),
            "classes": np.array(["cat", "dog", "émeu"]),
            "feature_names": ["height", "weight"],
            "converged": True,
            "n_iter": 2,
            "history": np.array([1.0, 0.5]),
            "C": 2.0,
            "l1_ratio": 0.5,
            "class_weight": {"dog": 3.0},
            "fit_intercept": True,
        },
    )


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    path = tmp_path / "model.npz"
    path.write_text("old")
    with pytest.raises(TypeError, match="without pickle"):
        dataclasses.replace(model, classes=np.array([{1}, {2}, {3}])).save(path)

    def run_out_of_space(file, **entries):
        file.write(b"half")
        raise OSError("disk full")

    monkeypatch.setattr(np, "savez", run_out_of_space)
    with pytest.raises(OSError, match="disk full"):
        model.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_truncated_foreign_and_newer_files_are_refused(tmp_path):
    path, good = tmp_path / "model.npz", (DATA / "model-v1.npz").read_bytes()
    for content in *(good[:size] for size in range(0, len(good), 97)), pickle.dumps({}):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a fastsoftmax model, or is truncated"):
            fs.Model.load(path)
    with np.load(DATA / "model-v1.npz") as archive:
        entries = dict(archive)
    for changed, message in [
        ({"a": 1}, "other arrays"),
        (entries | {"classes": entries["classes"].astype(object)}, "pickle"),
        (entries | {"intercept": np.zeros(2)}, "shapes do not agree"),
        (entries | {"format_version": 2}, "version 2, which is newer"),
    ]:
        np.savez(path, **changed)
        with pytest.raises(ValueError, match=message):
            fs.Model.load(path)
