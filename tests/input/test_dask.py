"""Dask input, on the local scheduler and on a cluster of worker processes."""

import os
import signal
from math import inf, nan

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs
from fastsoftmax._input.dask_blocks import task
from fastsoftmax._input.read_samples import read_samples
from fastsoftmax._input.samples import add
from fastsoftmax._runtime import threads

from ..helpers import make_problem, objective

X, Y, COEF, INTERCEPT = make_problem(np.random.default_rng(1), 900, 12, 4)
X, Y = X[np.argsort(Y)], np.sort(Y)  # so that most chunks lack some classes
CLUSTER = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
ROWS = (100, 0, 1, 399, *[50] * 8)
WEIGHTS = np.random.default_rng(2).random(900)


@pytest.fixture(params=["local", "cluster"])
def scheduler(request):
    return request.getfixturevalue("cluster") if request.param == "cluster" else None


def lazy(array, *chunks):
    return da.from_array(array, chunks=chunks or (ROWS, -1)[: array.ndim])


def with_unknown_chunks(array):
    return lazy(array)[lazy(np.ones(len(array), bool))]


FORMS = {
    "uneven": lambda: (lazy(X), lazy(Y), lazy(WEIGHTS)),
    "column chunks, NumPy y": lambda: (lazy(X, 200, 5), Y, WEIGHTS),
    "unknown sizes": lambda: (
        with_unknown_chunks(X),
        with_unknown_chunks(Y),
        lazy(WEIGHTS, 7 * 11),
    ),
    "csr": lambda: (lazy(X, ROWS, 7).map_blocks(scipy.sparse.csr_matrix), lazy(Y, 333), WEIGHTS),
    "frame": lambda: (dd.from_pandas(pd.DataFrame(X), 4), dd.from_pandas(pd.Series(Y), 3), WEIGHTS),
    "targets": lambda: (lazy(X), lazy(np.eye(4)[Y], 250, 3), WEIGHTS),
}


@pytest.mark.parametrize(
    ("scheduler", "form"),
    [*[("local", form) for form in FORMS], ("cluster", "unknown sizes"), ("cluster", "frame")],
    indirect=["scheduler"],
)
def test_every_form_of_input(scheduler, form):
    features, y, weights = FORMS[form]()
    options = {"sample_weight": WEIGHTS, "l2": 0.1}
    result = fs.loss_grad(features, y, COEF, INTERCEPT, sample_weight=weights, l2=0.1)
    for ours, theirs in zip(
        result, fs.reference.loss_grad(X, Y, COEF, INTERCEPT, **options), strict=True
    ):
        assert_allclose(ours, theirs, atol=1e-14)
    model = fs.fit(features, y, sample_weight=weights, class_weight="balanced")
    assert_allclose(
        model.coef, fs.fit(X, Y, sample_weight=WEIGHTS, class_weight="balanced").coef, atol=1e-9
    )
    assert model.score(features, y) == model.score(X, Y)
    for method in model.predict, model.predict_proba, model.predict_log_proba:
        assert isinstance(method(features), da.Array)
        assert_allclose(method(features).compute(), method(X))


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_a_fit_matches_the_one_in_memory(cluster, solver, form, l1_ratio):
    features, y = lazy(X, (100, 0, 1, 799), -1).map_blocks(form), lazy(Y, 333)
    model = fs.fit(features, y, C=0.1, l1_ratio=l1_ratio)
    expected = fs.fit(features.compute(), Y, C=0.1, l1_ratio=l1_ratio)
    assert_allclose(objective(model, X, Y), objective(expected, X, Y), rtol=1e-6)
    if form is np.asarray:  # sparse rows in memory have solvers of their own
        assert abs(model.n_iter - expected.n_iter) <= 3


def test_objective_path_and_summary(scheduler):
    ours, theirs = fs.Objective(lazy(X), lazy(Y), l2=0.1), fs.Objective(X, Y, l2=0.1)
    theta = np.c_[COEF, INTERCEPT].ravel()
    assert_array_equal(ours.loss_grad(theta)[1], ours.loss_grad(theta)[1])
    assert_allclose(ours.hessp(theta, theta), theirs.hessp(theta, theta))
    assert_allclose(ours.hessian(theta), theirs.hessian(theta))
    words = np.array(list("abcd"))[Y]
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("ABCDEFGHIJKL")).assign(y=words), 3)
    model = fs.fit_path(frame.drop(columns="y"), frame.y, [inf, 1])[0]
    assert (model.classes.tolist(), model.feature_names[0]) == (list("abcd"), "A")
    assert_allclose(
        fs.summarize(model, lazy(X), words).coef_se, fs.summarize(model, X, words).coef_se
    )


def test_a_killed_worker_changes_nothing():
    def kill_a_worker(model):
        if model.n_iter == 2:
            held = client.has_what()
            killed.append(max(held, key=lambda worker: len(held[worker])))
            os.kill(client.run(os.getpid)[killed[0]], signal.SIGKILL)

    killed = []
    with LocalCluster(**CLUSTER) as cluster, Client(cluster) as client:
        expected = fs.fit(lazy(X, 200, -1) + 0, lazy(Y))
        model = fs.fit(lazy(X, 200, -1) + 0, lazy(Y), callback=kill_a_worker)
        assert killed[0] not in client.nthreads()
    assert_array_equal(model.coef, expected.coef)


def spoilt(array, position, value):
    array = array.astype(type(value))
    array[position] = value
    return array


@pytest.mark.parametrize(
    "call",
    [
        lambda form: fs.fit(form(spoilt(X, ([612, 800], 3), nan)), Y),
        lambda form: fs.fit(form(X), form(spoilt(Y, 612, nan))),
        lambda form: fs.fit(form(X), Y, sample_weight=form(spoilt(WEIGHTS, 612, -1.0))),
        lambda form: fs.loss_grad(form(X), form(spoilt(Y, 612, 9)), COEF),
        lambda form: fs.loss_grad(form(spoilt(X, (612, 3), inf)), Y, COEF),
        lambda form: np.asarray(fs.fit(X, Y).predict(form(spoilt(X, (612, 3), nan)))),
    ],
)
def test_errors_are_those_in_memory(scheduler, call):
    with pytest.raises(ValueError, match=r"\[612") as in_memory:
        call(np.asarray)
    with pytest.raises(ValueError, match=r"\[612") as spread:
        call(lazy)
    assert str(spread.value) == str(in_memory.value)


def test_mismatched_rows_are_refused():
    with pytest.raises(ValueError, match="X has 900 rows, but y has 899"):
        fs.fit(lazy(X), lazy(Y[1:], 100))


def test_tasks_use_one_thread(scheduler):
    assert task(threads.count_shares)(10**12, 64).compute() == 1
    samples = read_samples(lazy(X, 450, -1), Y, None, 4)
    assert samples.reduce(lambda block: threads.count_shares(10**12, 64), max) == 1


def test_blocks_are_reduced_in_order_and_a_failure_is_raised(cluster):
    samples = read_samples(lazy(X, 300, -1), Y, None, 4)
    assert samples.reduce(lambda block: [block.X.first_row], add) == [0, 300, 600]
    with pytest.raises(ZeroDivisionError):
        samples.reduce(lambda block: 1 / block.X.first_row, add)


@pytest.mark.parametrize("chunks", [(3, -1), (3, 4), ((2, 0, 5), 9)])
@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("masked", [False, True])
def test_array_functions_are_lazy_and_agree(rng, dtype, chunks, axis, masked):
    x = (rng.normal(size=(7, 9)) * 20 + 1e4).astype(dtype)
    if axis is not None:
        x[0, 0], x[1, 1], x[2, 2:4], x[3] = nan, inf, inf, -inf
    where, b = (
        (rng.random(9) < 0.8, rng.normal(size=(7, 1)).astype(dtype)) if masked else (None, None)
    )
    for function, options in [
        (fs.softmax, {"temperature": 3}),
        (fs.log_softmax, {}),
        (fs.logsumexp, {"b": b}),
        (fs.logsumexp, {"b": b, "keepdims": True, "return_sign": True}),
    ]:
        with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("it was computed")):
            result = function(lazy(x, *chunks), axis, where=where, **options)
        (result,), expected = dask.compute(result), function(x, axis, where=where, **options)
        assert (np.shape(result), np.asarray(result).dtype) == (np.shape(expected), dtype)
        assert_allclose(result, expected, 200 * np.finfo(dtype).eps, np.finfo(dtype).tiny)


def test_array_functions_with_unknown_chunks():
    for function in fs.softmax, fs.logsumexp:
        for axis in 0, 1:
            assert_allclose(function(with_unknown_chunks(X), axis).compute(), function(X, axis))


@pytest.mark.parametrize(
    "call",
    [
        lambda: fs.softmax(lazy(X), out=X),
        lambda: fs.logsumexp(lazy(X), out=X),
        lambda: fs.softmax(X, where=lazy(X) > 0),
        lambda: fs.cross_entropy(lazy(X), Y),
        lambda: fs.softmax_jacobian(lazy(X)),
        lambda: fs.fit(X, lazy(Y)),
        lambda: fs.loss_grad(lazy(X), Y, COEF, grad_X=np.empty(X.shape)),
    ],
)
def test_what_cannot_be_lazy_is_refused(call):
    with pytest.raises(TypeError, match="Dask"):
        call()
