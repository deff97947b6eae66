"""Frames and labels as people hold them give the same model as clean arrays."""

import datetime

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs

COLUMNS = {
    "age": [30, 40, 50, 60, 35, 45],
    "smokes": [True, False] * 3,
    "dose": [0.5, 1, 2, 4, 3, 0],
}
X, CODES = np.array(list(COLUMNS.values()), float).T, np.array([1, 0, 2, 2, 0, 1])
WORDS = ["b", "a", "c", "c", "a", "b"]
DAYS = [datetime.date(2020, 1, 1 + int(code)) for code in CODES]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS, index=range(6, 0, -1)).convert_dtypes(),
        pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
        pd.DataFrame(COLUMNS, dtype=object),
        pd.DataFrame(COLUMNS, dtype=float),
        pl.DataFrame(COLUMNS, strict=False),
        pl.DataFrame(COLUMNS, strict=False).cast({"age": pl.UInt8, "dose": pl.Decimal(4, 1)}),
        pa.table(COLUMNS),
        pa.record_batch(COLUMNS),
        formulaic.model_matrix("age + smokes + dose - 1", pd.DataFrame(COLUMNS, dtype=float)),
    ],
)
def test_frames(frame):
    model, expected = fs.fit(frame, CODES), fs.fit(X, CODES)
    assert model.feature_names == list(COLUMNS)
    assert expected.feature_names is None
    assert_allclose(model.coef, expected.coef)
    assert_allclose(model.predict_proba(frame), model.predict_proba(X))
    select = frame.select if hasattr(frame, "select") else frame.__getitem__
    with pytest.raises(ValueError, match="order differs"):
        model.predict(select(["dose", "age", "smokes"]))
    with pytest.raises(ValueError, match=r"\['dose'\] are missing"):
        model.predict(select(["age", "smokes"]))


@pytest.mark.parametrize(
    "make", [pd.DataFrame, lambda data: pd.DataFrame(data).convert_dtypes(), pl.DataFrame, pa.table]
)
@pytest.mark.parametrize(
    ("values", "error"),
    [
        (["x", "y"], TypeError),
        (["1", "2"], TypeError),
        (DAYS[:2], TypeError),
        ([1, None], ValueError),
        ([True, None], ValueError),
        ([1.5, np.nan], ValueError),
    ],
)
def test_a_text_column_or_missing_value_is_named(make, values, error):
    with pytest.raises(error, match="column 'odd'"):
        fs.fit(make({"fine": [1.0, 2.0], "odd": values}), [0, 1])


@pytest.mark.parametrize(
    "y",
    [
        WORDS,
        np.array(WORDS, "S"),
        pd.Series(WORDS),
        pd.DataFrame({"y": WORDS}),
        pd.Series(WORDS, dtype=pd.CategoricalDtype(["unused", "c", "b", "a"])),
        pd.Categorical(WORDS),
        pl.Series(WORDS),
        pl.Series(WORDS, dtype=pl.Enum(["unused", "c", "b", "a"])),
        pa.array(WORDS).dictionary_encode(),
        pa.chunked_array([pa.array(part).dictionary_encode() for part in (WORDS[:2], WORDS[2:])]),
        pd.Series(CODES * 10 - 7, dtype="Int64"),
        CODES + 2**60,
        CODES / 2 + 0.5,
        CODES[:, None],
        np.array(DAYS, "datetime64[ns]"),
        DAYS,
    ],
)
def test_labels_of_any_kind(y):
    model, labels = fs.fit(X, y, C=100), np.asarray(y).ravel()
    assert model.classes.tolist() == sorted(set(labels.tolist()))
    assert_allclose(model.coef, fs.fit(X, CODES, C=100).coef)
    assert_array_equal(model.predict(X), model.classes[model.predict_proba(X).argmax(axis=1)])
    assert model.score(X, y) == np.mean(model.predict(X) == labels)


def test_boolean_labels_and_class_weights_by_label():
    model = fs.fit(X, CODES > 0, class_weight={True: 3})
    assert model.predict(X).dtype == bool
    assert_allclose(model.coef, fs.fit(X, CODES > 0, sample_weight=1 + 2 * (CODES > 0)).coef)
    assert_allclose(
        fs.fit(X, np.eye(3)[CODES], class_weight={2: 5}).coef,
        fs.fit(X, WORDS, class_weight={"c": 5}).coef,
    )


@pytest.mark.parametrize(
    "y",
    [
        pd.Series(["a", None]),
        pd.Series([1, None], dtype="Int64"),
        pd.Categorical(["a", None]),
        pl.Series([True, None]),
        pd.Series([True, None], dtype="boolean"),
        pa.array(["a", None]).dictionary_encode(),
        pa.array(["a", None]).dictionary_encode(null_encoding="encode"),
        pa.chunked_array([pa.array([7, None]).dictionary_encode()]),
        pa.chunked_array([pa.array(["a", None]).dictionary_encode()]),
        pa.table({"y": pa.array(["a", None]).dictionary_encode()}),
        pa.table({"y": pa.array(["a", None]).dictionary_encode()})
        .to_pandas(types_mapper=pd.ArrowDtype)
        .y,
        pl.Series(["a", None], dtype=pl.Categorical),
        pl.DataFrame({"y": ["a", None]}),
        pd.Series([pd.Timestamp(0, tz="UTC"), None]),
        [2**63, np.nan],
        [b"a", np.nan],
    ],
)
def test_a_missing_label_is_named(y):
    with pytest.raises(ValueError, match=r"y\[1\].*missing"):
        fs.fit([[0], [1]], y)
