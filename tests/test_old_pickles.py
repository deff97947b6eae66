"""What release 0.1.0 pickled loads, and answers as it did then."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastsoftmax as fs

from .helpers import DATA, run_code

FOLDER = DATA / "pickles-0.1.0"
ANSWERS = dict(np.load(FOLDER / "answers.npz"))


def load(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def test_a_model(tmp_path):
    model = load("model")
    assert np.isnan(model.gap)
    assert model.penalty_factor is model.class_names is None
    model.save(tmp_path / "model.npz")
    for each in model, fs.Model.load(tmp_path / "model.npz"):
        assert_allclose(each.predict_proba(ANSWERS["X"]), ANSWERS["model"], rtol=1e-12)


def test_a_summary():
    summary = load("summary")
    assert_allclose(summary.covariance, ANSWERS["covariance"], rtol=0)
    assert set(str(ANSWERS["summary"]).splitlines()) <= set(str(summary).splitlines())


@pytest.mark.parametrize("name", ["dense_objective", "sparse_objective"])
def test_an_objective(name):
    objective, theta = load(name), ANSWERS["theta"]
    curvature = objective.hessp(theta, theta), objective.hessian(theta).ravel()
    assert_allclose(np.hstack([*objective.loss_grad(theta), *curvature]), ANSWERS[name], atol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_the_estimator_predicts_and_refits():
    estimator, X = load("estimator"), ANSWERS["X"]
    assert_allclose(estimator.predict_proba(X), ANSWERS["estimator"], rtol=1e-12)
    assert "C=2.0" in repr(estimator)
    refitted = estimator.fit(X, ANSWERS["y"])
    assert_allclose(refitted.predict_proba(X), ANSWERS["estimator"], atol=1e-6)


def test_functions_results_and_warnings():
    assert all(item is getattr(fs, name) for name, item in load("functions").items())
    assert_allclose(load("loss_grad").grad_coef, ANSWERS["loss_grad"], rtol=0)
    assert all(isinstance(warning, fs.ConvergenceWarning) for warning in load("warnings"))


def test_a_process_that_has_not_imported_the_package_can_load_them():
    code = (
        f"import pickle; print(pickle.load(open({str(FOLDER / 'dense_objective.pickle')!r}, 'rb')))"
    )
    assert "fastsoftmax.Objective" in run_code(code)


def test_new_pickles_name_only_the_package():
    for name in set(fs.__all__) - {"reference"}:
        assert b"fastsoftmax." not in pickle.dumps(getattr(fs, name))
