"""Folds that run side by side give what they would one after another, and stop when told to."""

import signal
import threading
import time

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import random_array

import fastsoftmax as fs
from fastsoftmax._training import search, trainer
from fastsoftmax.sklearn import SoftmaxRegressionCV

pytestmark = pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="it needs two threads")

RNG = np.random.default_rng(0)
X = random_array((3000, 4000), density=0.004, rng=RNG, format="csr")
Y = (X @ RNG.normal(size=(4000, 4)) + RNG.gumbel(size=(3000, 4)) / 2).argmax(axis=1)


@pytest.fixture
def fitters(monkeypatch):
    """The thread of each fit."""
    threads, fit = [], trainer.Trainer.fit

    def watched(*args):
        threads.append(threading.current_thread())
        return fit(*args)

    monkeypatch.setattr(trainer.Trainer, "fit", watched)
    return threads


def workers():
    return [each for each in threading.enumerate() if each.name.startswith("fastsoftmax")]


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1, "Cs": [0.3, 1]}])
def test_threads_give_the_same_bits_each_time_and_the_scores_of_one(fitters, options):
    first, second = (fs.fit_cv(X, Y, **options) for _ in range(2))
    assert len(set(fitters)) > 2
    assert not workers()
    assert_array_equal(first.scores, second.scores)
    assert_array_equal(first.model.coef, second.model.coef)
    fitters.clear()
    in_turn = fs.fit_cv(X, Y, callback=lambda model: None, **options)
    assert set(fitters) == {threading.current_thread()}
    assert_allclose(in_turn.scores, first.scores, 1e-3)


def test_the_estimator_shares_the_driver(fitters):
    folds = [(np.arange(3000) % 3 != k, np.arange(3000) % 3 == k) for k in range(3)]
    estimator = SoftmaxRegressionCV(Cs=[3, 1], cv=folds, scoring="neg_log_loss").fit(X, Y)
    assert len(set(fitters)) > 2
    expected = fs.fit_cv(X, Y, [3, 1], folds=np.arange(3000) % 3).scores
    assert_allclose(-estimator.scores_[0], expected, 1e-4)


def test_little_memory_takes_one_fold_at_a_time_and_keeps_none(fitters, monkeypatch):
    expected = fs.fit_cv(X, Y, [1, 3]).scores
    monkeypatch.setattr(search, "memory_limit", lambda: 1e6)
    monkeypatch.setattr(search, "MOST_BYTES", 0)
    fitters.clear()
    assert_allclose(fs.fit_cv(X, Y, [1, 3]).scores, expected, 1e-5)
    assert set(fitters) == {threading.current_thread()}


def test_ctrl_c_stops_every_fold_within_an_iteration(monkeypatch):
    steps, main = [], threading.main_thread().ident

    def slow(problem, start, tol):
        for _ in range(1000):
            steps.append(threading.current_thread())
            if len(steps) == 20:
                signal.pthread_kill(main, signal.SIGINT)
            time.sleep(0.005)
            yield trainer.Iterate(start.theta, 1.0)

    monkeypatch.setattr(trainer, "minimise", slow)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    try:
        with pytest.raises(KeyboardInterrupt):
            fs.fit_cv(X, Y, [1, 2, 3])
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(set(steps)) > 1
    assert len(steps) < 500
    assert not workers()


def test_a_scorer_that_fails_leaves_no_thread():
    with pytest.raises(ZeroDivisionError):
        SoftmaxRegressionCV(scoring=lambda *_: 1 / 0).fit(X, Y)
    assert not workers()


def test_a_walk_has_one_bar(capsys):
    fs.fit_cv(X, Y, progress=True)
    shown = capsys.readouterr().err
    assert "100%" in shown
    assert shown.count("\n") == 1
