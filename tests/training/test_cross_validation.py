"""`fit_cv`, against separate fits on copies of each fold."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import accuracy_score

import fastsoftmax as fs
from fastsoftmax._input.read_samples import read_labelled
from fastsoftmax._training.folds import Shuffled, shuffled_folds

from ..helpers import floored_log_loss, make_problem, peak_bytes

X, Y, *_ = make_problem(np.random.default_rng(0), 150, 12, 3)
CS, FOLDS = [100, 0.001, 0.3], np.array(["b", "c", "a"])[np.arange(150) % 3]


@pytest.mark.filterwarnings("ignore:The best C")
@pytest.mark.parametrize("scoring", ["log_loss", "accuracy"])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1, "class_weight": "balanced"}], ids=str)
def test_scores_are_those_of_separate_fits(rng, scoring, options):
    weights, offset = rng.integers(4, size=150), rng.normal(size=(150, 3))
    per_row = {"sample_weight": weights, "offset": offset}
    result = fs.fit_cv(X, Y, CS, folds=FOLDS, scoring=scoring, **per_row, **options)
    for name, scores in zip("abc", result.scores, strict=True):
        train, test = name != FOLDS, name == FOLDS
        part = {key: value[train] for key, value in per_row.items()}
        for C, score in zip(CS, scores, strict=True):
            model = fs.fit(X[train], Y[train], C=C, **part, **options)
            p = model.predict_proba(X[test], offset=offset[test])
            metric, guess = (
                (floored_log_loss, p) if scoring == "log_loss" else (accuracy_score, p.argmax(1))
            )
            assert score == pytest.approx(metric(Y[test], guess, sample_weight=weights[test]), 1e-4)
    best = CS[(np.argmin if scoring == "log_loss" else np.argmax)(result.scores.mean(axis=0))]
    assert (result.model.C, result.Cs.tolist(), result.model.converged) == (best, CS, True)
    assert_allclose(result.model.coef, fs.fit(X, Y, C=best, **per_row, **options).coef, atol=1e-4)
    assert pickle.loads(pickle.dumps(result)).scoring == scoring


@pytest.mark.parametrize("n_folds", [2, 5, 7])
def test_each_class_is_dealt_evenly_in_a_shuffled_order_however_it_is_chunked(rng, n_folds):
    y = np.sort(rng.choice(6, 30_000, p=[0.0002, 0.6, 0.1, 0.2, 0.0498, 0.05]))
    samples = read_labelled(np.ones((len(y), 1)), y, None).samples
    folds = Shuffled(samples, n_folds, needs_weight=False)(samples)
    table = pd.crosstab(y, folds).to_numpy()
    assert max(np.ptp(table, axis=1).max(), np.ptp(table.sum(axis=0))) <= 1
    for lag in 1, n_folds:
        assert (folds[lag:] == folds[:-lag]).mean() == pytest.approx(1 / n_folds, abs=0.02)
    lazy = read_labelled(da.ones((len(y), 1), chunks=7001), y, None).samples
    fold_of = Shuffled(lazy, n_folds, needs_weight=False)
    assert_array_equal(lazy.reduce(fold_of, lambda *parts: np.concatenate(parts)), folds)


@pytest.mark.parametrize("form", [np.asarray, lambda X: da.from_array(X, (60, -1))])
def test_every_count_is_held_out_once(rng, form):
    counts = rng.poisson(3, (150, 3))
    folds = shuffled_folds(read_labelled(form(X), counts, None), 4)
    parts = [
        [part.reduce(lambda block: block.y, lambda *ys: np.concatenate(ys)) for part in split]
        for split in map(folds.split, range(4))
    ]
    assert_array_equal(sum(test for _, test in parts), counts)
    for train, test in parts:
        assert_array_equal(train + test, counts)
        assert test.sum() == pytest.approx(counts.sum() / 4, rel=0.2)


def test_few_counts_fill_the_folds_or_are_refused():
    assert fs.fit_cv([[0.0], [1]], [[6, 2], [2, 6]], [1]).scores.shape == (5, 1)
    with pytest.raises(ValueError, match="folds=5 is more than the 4 observations"):
        fs.fit_cv([[0.0], [1]], [[2, 0], [0, 2]], [1])


@pytest.mark.parametrize("folds", [3, FOLDS], ids=["count", "labels"])
def test_every_storage_gives_the_same_scores(folds):
    expected = fs.fit_cv(X, Y, CS[1:], folds=folds).scores
    for rows, y in [
        (scipy.sparse.csr_array(X), Y),
        (da.from_array(X, (100, -1)), da.from_array(Y, 40)),
        (X.tolist(), np.eye(3)[Y]),
    ]:
        assert_allclose(fs.fit_cv(rows, y, CS[1:], folds=folds).scores, expected, 1e-5)


def test_fold_labels_stay_with_the_rows_of_a_shuffled_dask_frame():
    frame = dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(y=Y, fold=FOLDS), 2).shuffle("x0")
    result = fs.fit_cv(frame.drop(columns=["y", "fold"]), frame.y, [1], folds=frame.fold)
    assert_allclose(result.scores, fs.fit_cv(X, Y, [1], folds=FOLDS).scores, 1e-5)


def test_zero_weights_leave_the_folds_as_they_were():
    weights, samples = np.arange(150) % 7 * (np.arange(150) > 9), read_labelled(X, Y, None).samples
    folds = Shuffled(samples, 5, needs_weight=False)(samples)
    results = (fs.fit_cv(X, Y, CS, folds=given, sample_weight=weights) for given in (5, folds))
    assert_allclose(*(result.scores for result in results))


def test_if_that_leaves_a_fold_no_weight_the_other_rows_are_split_alone():
    samples = read_labelled(X, Y, None).samples
    used = Shuffled(samples, 5, needs_weight=False)(samples) > 0
    padded = fs.fit_cv(np.where(used[:, None], X, 1e9), Y, CS, sample_weight=used)
    assert_allclose(padded.scores, fs.fit_cv(X[used], Y[used], CS).scores, 1e-5)


def test_a_tie_goes_to_the_stronger_penalty():
    result = fs.fit_cv(np.c_[Y], Y, [1000, 100, 1e4], scoring="accuracy")
    assert (result.scores == 1).all()
    assert result.model.C == 100


def test_the_features_are_not_copied(rng):
    X, y, *_ = make_problem(rng, 100_000, 100, 2)
    assert peak_bytes(lambda: fs.fit_cv(X, y, [1], folds=2, tol=1e-3)) < X.nbytes / 2


def test_one_bar_counts_all_the_fits(capsys):
    fs.fit_cv(X, Y, CS, folds=2, progress=True)
    shown = capsys.readouterr().err
    assert "7/7" in shown
    assert shown.count("\n") == 1


def test_fits_that_fall_short_share_a_warning():
    with pytest.warns(fs.ConvergenceWarning) as caught:
        fs.fit_cv(X, Y, [1], max_iter=1)
    of_folds, of_refit = (str(warning.message) for warning in caught)
    assert of_folds.startswith("At C=1, with fold 0 left out")
    assert "4 more" in of_folds
    assert "on all the rows" in of_refit


def test_a_rare_class_gets_scikit_learns_warning():
    with pytest.warns(fs.DataWarning, match="least populated class in y has only 1 members"):
        result = fs.fit_cv(X, np.r_[9, Y[1:]], CS)
    assert np.isfinite(result.scores).all()
    assert result.model.classes.tolist() == [0, 1, 2, 9]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds must be at least 2"),
        ({"folds": 2.5}, "folds must be an integer"),
        ({"folds": 100}, "folds=100 is more than the number of rows in any class"),
        ({"folds": 10**12}, "is more than the number of rows in any class"),
        ({"folds": ["a"] * 150}, "only one label"),
        ({"folds": [0, 1]}, "150 rows, but folds has 2"),
        ({"folds": Y == 2}, "fold False holds every row of the class 0"),
        ({"folds": FOLDS, "sample_weight": FOLDS != "b"}, "fold 'b' has no row with any weight"),
        ({"scoring": "f1"}, "scoring must be one of"),
        ({"Cs": []}, "Cs is empty"),
        ({"Cs": 10.0}, "Cs must be a list"),
        ({"Cs": [1, -1]}, r"Cs\[1\] must be positive"),
        ({"C": 1}, "no argument C"),
        ({"X": np.where(X > 3, np.nan, X)}, r"^X\[\d+, \d+\] is nan"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fs.fit_cv(**{"X": X, "y": Y, "Cs": CS} | options)
