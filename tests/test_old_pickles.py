"""What each release pickled loads, and answers as it did then."""

import io
import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs

from .helpers import DATA, run_code

FIRST, SECOND, THIRD = "0.1.0", "f55ae48", "aab6bad"
each_release = pytest.mark.parametrize("release", [FIRST, SECOND, THIRD])
each_later_release = pytest.mark.parametrize("release", [SECOND, THIRD])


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
    assert not model.has_offset
    model.save(tmp_path / "model.npz")
    for each in model, fs.Model.load(tmp_path / "model.npz"):
        assert_allclose(each.predict_proba(answer(release, "X")), answer(release, "model"), 1e-12)


@each_release
def test_a_summary(release):
    summary = load(release, "summary")
    assert_array_equal(summary.covariance, answer(release, "covariance"))
    # The second release printed the likelihood ratio for a robust summary, which now has none.
    for line in str(answer(release, "summary")).splitlines():
        assert line.partition("LR chi2")[0] in str(summary)
    assert np.isnan(summary.lr_test.p)


def test_the_tests_and_marginal_effects_of_a_robust_summary():
    effects = load(SECOND, "summary").marginal_effects(answer(SECOND, "X"))
    assert_allclose(effects, answer(SECOND, "effects"), 1e-9)
    summary, weights = load(THIRD, "summary"), 1.5 + np.arange(60) % 4
    effects = summary.marginal_effects(answer(THIRD, "X"), sample_weight=weights)
    assert_allclose(effects, answer(THIRD, "effects"), 1e-9)
    assert_allclose(summary.wald_test(), answer(THIRD, "wald"), 1e-9)


@each_later_release
def test_a_cross_validation(release):
    model, Cs, scores = result = load(release, "cross_validation")
    assert (type(result), result.scoring) == (fs.CrossValidation, "accuracy")
    assert Cs.tolist() == [0.01, 1, 100]
    assert_array_equal(scores, answer(release, "scores"))
    assert_allclose(model.predict_proba(answer(release, "X")), answer(release, "cross_validation"))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    ("release", "name"),
    [(FIRST, "estimator"), *itertools.product([SECOND, THIRD], ["estimator", "cv_estimator"])],
)
def test_an_estimator_predicts_and_refits(release, name):
    estimator, X = load(release, name), answer(release, "X")
    assert_allclose(estimator.predict_proba(X), answer(release, name), rtol=1e-12)
    assert "2.0" in repr(estimator)
    refitted = estimator.fit(X, answer(release, "y"))
    assert_allclose(refitted.predict_proba(X), answer(release, name), atol=1e-6)


@each_later_release
def test_the_pytorch_module(release):
    torch = pytest.importorskip("torch")
    module = load(release, "torch_module")
    module.zero_grad()
    loss = module(*(torch.from_numpy(answer(release, name)) for name in "Xy"))
    loss.backward()
    results = np.r_[loss.item(), module.linear.weight.grad.numpy().ravel()]
    assert_allclose(results, answer(release, "torch_module"), 1e-12)


def test_a_process_that_has_not_imported_the_package_can_load_them():
    code = f"import pickle; print(pickle.load(open({str(path_of(FIRST, 'model'))!r}, 'rb')))"
    assert "fastsoftmax.Model" in run_code(code)


def modules_in_the_pickle_of(value):
    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    modules = set()
    Recorder(io.BytesIO(pickle.dumps(value))).load()
    return {module for module in modules if module.startswith("fastsoftmax")}


def test_new_pickles_name_only_public_modules():
    X, y = answer(THIRD, "X"), answer(THIRD, "y")
    offset = np.outer(X[:, 0] ** 2, [0, 0.1, 0.2])
    model = fs.fit(X, y, C=np.inf, class_weight="balanced", offset=offset)
    summary = fs.summarize(model, X, y, offset=offset)
    results = summary.wald_test(), summary.lr_test, fs.loss_grad(X, y, model.coef), fs.top_k(X, 1)
    classes = [getattr(fs, name) for name in fs.__all__ if name != "reference"]
    assert modules_in_the_pickle_of([model, summary, fs.fit_cv(X, y), *results, *classes]) == {
        "fastsoftmax"
    }
    for estimator in fs.sklearn.SoftmaxRegression(), fs.sklearn.SoftmaxRegressionCV(Cs=2):
        assert modules_in_the_pickle_of(estimator.fit(X, y)) == {
            "fastsoftmax",
            "fastsoftmax.sklearn",
        }
    pytest.importorskip("torch")
    assert modules_in_the_pickle_of(fs.torch.LinearCrossEntropyLoss(2, 3)) == {"fastsoftmax.torch"}


def test_an_objective_pickles_within_one_version():
    objective = fs.Objective(answer(THIRD, "X"), answer(THIRD, "y"))
    theta, content = np.arange(objective.n_params), pickle.dumps(objective)
    assert pickle.loads(content).loss_grad(theta)[0] == objective.loss_grad(theta)[0]
    version = objective.__getstate__()["_source"].encode()
    with pytest.raises(ValueError, match="another version"):
        pickle.loads(content.replace(version, version[::-1]))
