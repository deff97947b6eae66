"""The columns of one Dask frame stay row for row, whatever reordered them."""

import collections

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold

import fastsoftmax as fs
from fastsoftmax._input import dask_table
from fastsoftmax.sklearn import SoftmaxRegression, SoftmaxRegressionCV

from ..helpers import make_problem

X, Y, COEF, INTERCEPT = make_problem(np.random.default_rng(3), 400, 3, 3)
FEATURES, CLASSES = list("abc"), ["0", "1", "2"]
FRAME = pd.DataFrame(np.c_[X, X[:, ::-1] ** 2], columns=FEATURES + CLASSES)
FRAME = FRAME.assign(y=Y, w=1.0 + np.arange(400) % 3, key=np.arange(400) % 23)
RENAMED = dict(zip(FEATURES, CLASSES, strict=True))
KEYS = pd.DataFrame({"key": range(23), "other": 1.0})
REORDERINGS = {
    "shuffle": lambda frame: frame.shuffle("key"),
    "merge": lambda frame: frame.merge(dd.from_pandas(KEYS, 4), on="key", broadcast=False),
    "set_index": lambda frame: frame.set_index("key"),
    "chance": lambda frame: frame.map_partitions(lambda part: part.sample(frac=1)),
}


def results(frame):
    features, options = frame[FEATURES], {"sample_weight": frame.w}
    model = fs.Model(COEF, INTERCEPT, np.arange(3))
    totals = fs.logsumexp(features.rename(columns=RENAMED), 1, offset=frame[CLASSES])
    return np.hstack(
        [
            fs.fit(features, frame.y, offset=frame[CLASSES[::-1]], **options).coef.ravel(),
            fs.loss_grad(features, frame.y, COEF, **options).loss,
            model.score(features, frame.y, offset=frame[CLASSES]),
            np.sort(np.asarray(totals)),
        ]
    )


@pytest.mark.parametrize(
    ("where", "method", "reordering"),
    [
        *[("threads", "disk", name) for name in REORDERINGS],
        ("threads", "tasks", "merge"),
        ("cluster", "disk", "set_index"),
        ("cluster", "tasks", "shuffle"),
        *[("cluster", "p2p", name) for name in ("merge", "chance")],
    ],
)
def test_a_reordered_frame_gives_what_it_gives_in_pandas(request, where, method, reordering):
    if where == "cluster":
        request.getfixturevalue("cluster")
    with dask.config.set({"dataframe.shuffle.method": method}):
        assert_allclose(
            results(REORDERINGS[reordering](dd.from_pandas(FRAME, 4))), results(FRAME), 1e-6
        )


def test_rows_stay_together_when_they_are_too_many_to_keep(monkeypatch):
    monkeypatch.setattr(dask_table, "memory_limit", lambda: 0)
    frame = dd.from_pandas(FRAME, 3)
    assert_allclose(results(REORDERINGS["chance"](frame)), results(FRAME), 1e-6)
    frame = frame.shuffle("key", shuffle_method="disk")
    with pytest.raises(ValueError, match=r"too large to keep.*persist\(\)"):
        fs.loss_grad(frame[FEATURES], frame.y, COEF)


def test_the_source_is_computed_once():
    def counted(block):
        calls[len(block)] += 1
        return block

    calls = collections.Counter()
    frame = dd.from_pandas(FRAME, chunksize=300).map_partitions(counted, meta=FRAME[:0])
    fs.fit(frame[FEATURES], frame.y, sample_weight=frame.w, offset=frame[CLASSES])
    array = da.from_array(np.c_[X, Y], ((150, 250), 4)).map_blocks(counted, meta=X[:0, :0])
    fs.fit(array[:, :3], array[:, 3])
    assert calls == {300: 1, 100: 1, 150: 1, 250: 1}


def test_columns_that_were_shuffled_apart_are_refused():
    frame = dd.from_pandas(FRAME, 3).shuffle("key", shuffle_method="disk")
    features = frame[FEATURES].to_dask_array()
    for y in frame.y.to_dask_array(), Y:
        for call in (
            lambda y: fs.loss_grad(features, y, COEF),
            lambda y: SoftmaxRegression().fit(features, y),
        ):
            with pytest.raises(ValueError, match=r"X and y do not come from the same.*persist\(\)"):
                call(y)
    with pytest.raises(ValueError, match="a and offset do not come from the same shuffle"):
        fs.logsumexp(features, 1, offset=frame[CLASSES].to_dask_array())
    backwards = dd.from_pandas(FRAME[::-1], 2, sort=False)
    with pytest.raises(ValueError, match="same labels in another order"):
        fs.loss_grad(dd.from_pandas(FRAME[FEATURES], 3), backwards.y, COEF)
    with pytest.raises(ValueError, match="indexes of a and offset"):
        fs.logsumexp(
            dd.from_pandas(FRAME.a[::-1][:200], 1), offset=backwards.b.partitions[0]
        ).compute()


def test_predictions_on_a_shuffled_frame_need_it_persisted():
    frame = dd.from_pandas(FRAME, 3).shuffle("key", shuffle_method="disk")
    model = fs.Model(COEF, INTERCEPT, np.arange(3))
    with pytest.raises(ValueError, match=r"persist\(\)"):
        model.predict(frame[FEATURES])
    frame = frame.persist()
    right = np.asarray(model.predict(frame[FEATURES])) == frame.y.compute()
    assert right.mean() == model.score(X, Y)


def test_groups_of_a_shuffled_frame_do_not_leak():
    """Each group has one label and a dummy of its own, so only a leak can predict anything."""
    groups = np.arange(400) % 40
    frame = pd.get_dummies(groups, prefix="g").assign(
        y=groups % 2, g=groups, key=np.arange(400) % 7
    )
    frame = dd.from_pandas(frame, 8).shuffle("key", shuffle_method="disk")
    search = SoftmaxRegressionCV(Cs=[10], cv=GroupKFold(4), use_legacy_attributes=False)
    search.fit(frame[list(frame.columns[:40])], frame.y, groups=frame.g)
    assert search.scores_.mean() <= 0.5


def test_blocks_that_differ_from_what_was_declared_are_refused():
    parts = FRAME[FEATURES][:200], FRAME[FEATURES[::-1]][200:]
    frame = dd.from_map(parts.__getitem__, [0, 1], meta=parts[0][:0], enforce_metadata=False)
    with pytest.raises(ValueError, match="blocks of X differ"):
        fs.fit(frame, Y)
    with pytest.raises(ValueError, match="order differs"):
        fs.fit(FRAME[FEATURES], Y).predict(frame).compute()
