"""Offsets and groups reach each block beside their own rows, in memory and on Dask."""

from math import inf, nan

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs
from fastsoftmax._input.read_samples import read_labelled, read_unlabelled

from ..helpers import make_problem

X, Y, COEF, INTERCEPT = make_problem(np.random.default_rng(0), 60, 4, 3)
OFFSET = np.random.default_rng(1).normal(size=(60, 3))
OFFSET[Y == 1, 0] = -inf
CLASSES = np.array(["bus", "car", "rail"])
MODEL = fs.Model(COEF, INTERCEPT, CLASSES)
STORAGES = {
    "dense": (np.asarray, np.asarray),
    "sparse": (scipy.sparse.csr_array, np.ndarray.tolist),
    "dask": (lambda a: da.from_array(a, (25, 3)), lambda a: da.from_array(a, 7)),
    "dask and numpy": (lambda a: da.from_array(a, (25, 4)), np.asarray),
}


@pytest.fixture(params=STORAGES)
def storage(request):
    return STORAGES[request.param]


def gathered(samples, part):
    return samples.reduce(part, lambda *parts: np.concatenate(parts))


def test_they_stay_with_their_rows(storage):
    features, column = storage
    groups = np.array(list("zyx"))[np.arange(60) % 3]
    samples = read_labelled(
        features(X), column(Y), None, offset=column(OFFSET), groups=column(groups)
    ).samples
    unweighted = samples.mapped(lambda b: type(b)(b.X, b.y, None, b.n_classes), 3)
    for each in samples, unweighted:
        assert_array_equal(gathered(each, lambda block: block.X.offset), OFFSET)
        assert_array_equal(each.group_labels[gathered(each, lambda block: block.groups)], groups)
    samples = read_unlabelled(features(X), 2.0, offset=column(OFFSET), classes=CLASSES).samples
    assert_array_equal(gathered(samples, lambda block: block.X.offset), OFFSET)


def test_a_model_takes_them_in_any_storage(storage):
    features, column = storage
    for method in MODEL.predict_proba, lambda *a, **k: MODEL.predict_top_k(*a, 2, **k)[1]:
        assert_allclose(method(features(X), offset=column(OFFSET)), method(X, offset=OFFSET))
    right = np.mean((X @ COEF.T + INTERCEPT + OFFSET).argmax(axis=1) == Y)
    assert MODEL.score(features(X), CLASSES[Y], offset=column(OFFSET)) == right


def spoilt(position, value):
    offset = OFFSET.copy()
    offset[position] = value
    return offset


@pytest.mark.parametrize(
    ("offset", "message"),
    [
        (OFFSET[:, 1], r"offset has shape .* must have shape \(n, K\)"),
        (OFFSET[:, 1:], r"offset has 2 columns, but must have shape \(n, 3\)"),
        (OFFSET[1:], "X has 60 rows, but offset has 59"),
        (spoilt((41, 2), nan), r"offset\[41, 2\] is nan"),
        (spoilt((41, 2), inf), r"offset\[41, 2\] is inf"),
        (spoilt(41, -inf), r"offset\[41\] is -inf for every class"),
    ],
)
def test_bad_offsets_are_named(storage, offset, message):
    features, column = storage
    with pytest.raises(ValueError, match=message):
        fs.fit(features(X), Y, offset=column(offset))
    with pytest.raises(ValueError, match=message):
        np.asarray(MODEL.predict(features(X), offset=column(offset)))


@pytest.mark.parametrize(("y", "role"), [(Y, "own label"), (np.eye(3)[Y] / 2, "share")])
def test_the_class_that_was_chosen_must_have_been_available(storage, y, role):
    features, column = storage
    with pytest.raises(ValueError, match=rf"offset\[41, {Y[41]}\] is -inf, but .*{role}"):
        fs.fit(features(X), y, offset=column(spoilt((41, Y[41]), -inf)))


def test_a_mask_is_not_taken_for_an_offset():
    with pytest.raises(TypeError, match=r"pass np.where\(offset, 0, -np.inf\)"):
        MODEL.predict(X, offset=np.isfinite(OFFSET))


def test_bad_groups_are_named(storage):
    features, column = storage
    for groups, message in (Y[1:], "cluster has 59"), (np.r_[Y[1:], nan], r"cluster\[59\] is nan"):
        with pytest.raises(ValueError, match=message):
            read_labelled(features(X), Y, None, groups=column(groups), groups_name="cluster")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_of_offsets_and_targets_are_matched_by_name(storage, frame):
    def named(array, order=(2, 0, 1)):
        return frame({str(CLASSES[k]): array[:, k] for k in order})

    features, targets = storage[0](X), np.eye(3)[Y]
    by_label = read_labelled(features, CLASSES[Y], None, offset=named(OFFSET))
    by_name = read_labelled(features, named(targets, range(3)), None, offset=named(OFFSET))
    assert (by_label.class_names, by_name.class_names) == (None, list(CLASSES))
    again = read_labelled(
        features,
        named(targets),
        None,
        offset=OFFSET,
        classes=np.arange(3),
        class_names=CLASSES.tolist(),
    )
    assert_array_equal(gathered(again.samples, lambda block: block.y), targets)
    for data in by_label, by_name:
        assert_array_equal(gathered(data.samples, lambda block: block.X.offset), OFFSET)
    for model in MODEL, fs.Model(COEF, INTERCEPT, np.arange(3), class_names=list(CLASSES)):
        expected = MODEL.score(X, CLASSES[Y], offset=OFFSET)
        assert model.score(features, named(targets), offset=named(OFFSET)) == expected


def test_columns_that_do_not_name_the_classes():
    def predict(columns, classes=CLASSES, order=(0, 1, 2)):
        offset = pd.DataFrame(OFFSET[:, order], columns=columns)
        result = fs.Model(COEF, INTERCEPT, np.asarray(classes)).predict_proba(X, offset=offset)
        assert_array_equal(result, MODEL.predict_proba(X, offset=OFFSET))

    predict(None)
    predict(None, classes=[1, 2, 3])
    predict([3, 1, 2], classes=[1.0, 2.0, 3.0], order=(2, 0, 1))
    days = pd.date_range("2020-01-01", periods=3)
    predict(days[::-1], classes=days, order=(2, 1, 0))
    for columns in ["Bus", "Car", "Rail"], ["car", "bus", "train"], ["bus", "bus", "rail"]:
        with pytest.raises(ValueError, match="give it exactly those names"):
            predict(columns)


def test_a_model_that_was_fitted_with_an_offset_needs_one(storage):
    features, column = storage
    model = fs.fit(features(X), Y, C=inf, offset=column(OFFSET))
    summary, bare = (
        fs.summarize(model, X, Y, offset=OFFSET),
        fs.Model(model.coef, model.intercept, model.classes),
    )
    assert model.has_offset
    assert_array_equal(model.predict_proba(X, offset=0), bare.predict_proba(X))
    assert_allclose(
        summary.marginal_effects(X, offset=0), summary.marginal_effects(X, offset=0 * X[:, :3])
    )
    for call in [
        model.predict_proba,
        model.predict,
        model.decision_function,
        model.predict_log_proba,
        lambda X: model.predict_top_k(X, 1),
        lambda X: model.score(X, Y),
        lambda X: fs.summarize(model, X, Y),
        summary.marginal_effects,
    ]:
        with pytest.raises(ValueError, match=r"fitted with an offset.*offset=0"):
            call(X)
    assert fs.fit_cv(X, Y, [1], offset=OFFSET).model.has_offset
    for offset in None, 0, np.where(np.isfinite(OFFSET), 0, -inf):
        assert not fs.fit(X, Y, offset=offset).has_offset
