"""What each release pickled loads, and answers as it did then."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs

from .helpers import DATA, run_code

FIRST, SECOND = "0.1.0", "f55ae48"
each_release = pytest.mark.parametrize("release", [FIRST, SECOND])


def path_of(release, name):
    return DATA / f"pickles-{release}" / f"{name}.pickle"


def load(release, name):
    return pickle.loads(path_of(release, name).read_bytes())


def answer(release, name):
    with np.load(DATA / f"pickles-{release}" / "answers.npz") as answers:
        return answers[name]


@each_release
def test_a_model(release, tmp_path):
    model = load(release, "model")
    assert np.isnan(model.gap) == (release == FIRST)
    assert model.penalty_factor is model.class_names is None
    model.save(tmp_path / "model.npz")
    for each in model, fs.Model.load(tmp_path / "model.npz"):
        assert_allclose(each.predict_proba(answer(release, "X")), answer(release, "model"), 1e-12)


@each_release
def test_a_summary(release):
    summary = load(release, "summary")
    assert_array_equal(summary.covariance, answer(release, "covariance"))
    # A robust summary prints a Wald test, where that release printed the likelihood ratio.
    for line in str(answer(release, "summary")).splitlines():
        kept, _, test = line.partition("LR chi2")
        assert kept in str(summary)
        assert not test or test == "({1}) {0:.2f}, p {2:.3g}".format(*summary.lr_test)


def test_the_marginal_effects_of_a_robust_summary():
    effects = load(SECOND, "summary").marginal_effects(answer(SECOND, "X"))
    assert_allclose(effects, answer(SECOND, "effects"), 1e-9)


def test_a_cross_validation():
    model, Cs, scores = result = load(SECOND, "cross_validation")
    assert (type(result), result.scoring) == (fs.CrossValidation, "accuracy")
    assert Cs.tolist() == [0.01, 1, 100]
    assert_array_equal(scores, answer(SECOND, "scores"))
    assert_allclose(model.predict_proba(answer(SECOND, "X")), answer(SECOND, "cross_validation"))


@pytest.mark.parametrize(
    ("release", "storage"),
    [(FIRST, "dense"), (FIRST, "sparse"), (SECOND, "dense"), (SECOND, "sparse"), (SECOND, "dask")],
)
def test_an_objective(release, storage):
    objective, theta = load(release, f"{storage}_objective"), answer(release, "theta")
    expected = answer(release, f"{storage.replace('dask', 'dense')}_objective")
    curvature = objective.hessp(theta, theta), objective.hessian(theta).ravel()
    assert_allclose(np.hstack([*objective.loss_grad(theta), *curvature]), expected, atol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    ("release", "name"), [(FIRST, "estimator"), (SECOND, "estimator"), (SECOND, "cv_estimator")]
)
def test_an_estimator_predicts_and_refits(release, name):
    estimator, X = load(release, name), answer(release, "X")
    assert_allclose(estimator.predict_proba(X), answer(release, name), rtol=1e-12)
    assert "2.0" in repr(estimator)
    refitted = estimator.fit(X, answer(release, "y"))
    assert_allclose(refitted.predict_proba(X), answer(release, name), atol=1e-6)


def test_the_pytorch_module():
    torch = pytest.importorskip("torch")
    module = load(SECOND, "torch_module")
    module.zero_grad()
    loss = module(*(torch.from_numpy(answer(SECOND, name)) for name in "Xy"))
    loss.backward()
    results = np.r_[loss.item(), module.linear.weight.grad.numpy().ravel()]
    assert_allclose(results, answer(SECOND, "torch_module"), 1e-12)


@each_release
def test_functions_results_and_warnings(release):
    assert all(item is getattr(fs, name) for name, item in load(release, "functions").items())
    assert_array_equal(load(release, "loss_grad").grad_coef, answer(release, "loss_grad"))
    assert all(isinstance(warning, fs.ConvergenceWarning) for warning in load(release, "warnings"))


def test_an_error_that_a_worker_sent():
    error = load(SECOND, "too_large")
    assert isinstance(error, MemoryError)
    assert isinstance(error, ValueError)


@each_release
def test_a_process_that_has_not_imported_the_package_can_load_them(release):
    path = str(path_of(release, "dense_objective"))
    code = f"import pickle; print(pickle.load(open({path!r}, 'rb')))"
    assert "fastsoftmax.Objective" in run_code(code)


def test_new_pickles_name_only_the_package():
    for name in set(fs.__all__) - {"reference"}:
        assert b"fastsoftmax." not in pickle.dumps(getattr(fs, name))
