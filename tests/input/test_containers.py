"""One data set, in whatever container, gives one model."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs


def by_column(array):
    return {f"c{j}": np.ascontiguousarray(column) for j, column in enumerate(array.T)}


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def half_sparse(X):
    frame = pd.DataFrame(X)
    return frame.astype(dict.fromkeys(frame.columns[1:], pd.SparseDtype(float, 0)))


FEATURES = {
    "lists": np.ndarray.tolist,
    "rows": list,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
    "swapped bytes": lambda X: X.astype(">f8"),
    "unaligned": unaligned,
    "int16": lambda X: X.astype(np.int16),
    "objects": lambda X: X.astype(object),
    "pandas": pd.DataFrame,
    "repeated names": lambda X: pd.DataFrame(X, columns=["x"] * X.shape[1]),
    "nullable": lambda X: pd.DataFrame(X).convert_dtypes(),
    "pandas on Arrow": lambda X: pd.DataFrame(X).convert_dtypes(dtype_backend="pyarrow"),
    "sparse pandas": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "sparse pandas that omits ones": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 1)),
    "half sparse pandas": half_sparse,
    "pandas vectors": lambda X: pd.Series(list(X)),
    "Polars": lambda X: pl.DataFrame(by_column(X)),
    "Polars Array": lambda X: pl.DataFrame({"first": X[:, 0], "rest": X[:, 1:]}),
    "Polars List": lambda X: pl.DataFrame({"all": X.tolist()}),
    "Polars series": pl.Series,
    "Arrow": lambda X: pa.Table.from_batches(pa.table(by_column(X)).to_batches(7)),
    "Arrow vectors": lambda X: pa.table(
        {"all": pa.array(list(X), pa.list_(pa.float64(), X.shape[1]))}
    ),
    "Dask array": lambda X: da.from_array(X, (17, 2)),
    "Dask CSC": lambda X: da.from_array(X, (17, -1)).map_blocks(scipy.sparse.csc_matrix),
    "Dask frame": lambda X: dd.from_pandas(pd.DataFrame(by_column(X)), 3),
    "SciPy matrix": scipy.sparse.csc_matrix,
} | {
    form: getattr(scipy.sparse, f"{form}_array")
    for form in ("csr", "csc", "coo", "bsr", "dia", "lil", "dok")
}
COLUMNS = {
    "list": np.ndarray.tolist,
    "tuple": lambda v: tuple(v),
    "column": lambda v: v[:, None],
    "strided": lambda v: v[::-1].copy()[::-1],
    "objects": lambda v: v.astype(object),
    "pandas": pd.Series,
    "pandas frame": pd.DataFrame,
    "nullable": lambda v: pd.Series(v).convert_dtypes(),
    "categorical": pd.Categorical,
    "Polars": pl.Series,
    "Polars frame": lambda v: pl.DataFrame({"v": v}),
    "Arrow": pa.array,
    "Arrow dictionary": lambda v: pa.chunked_array([pa.array(v).dictionary_encode()]),
    "Arrow table": lambda v: pa.table({"v": v}),
}
CLASSES = [np.array(["a", "né", "z z"]), np.array([-5, 0, 2**62]), np.array([0.5, 1.5, 2.0])]


def data_set(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(12, 50), rng.integers(2, 6)
    X = rng.integers(-4, 5, (n, d)) * (rng.random((n, d)) < 0.4) * 1.0
    return X, rng.permutation(n) % 3, rng.integers(1, 5, n) / 2


@pytest.mark.parametrize("features", FEATURES)
@settings(max_examples=4)
@given(
    seed=st.integers(0, 2**32),
    classes=st.sampled_from(CLASSES),
    labels=st.sampled_from(list(COLUMNS)),
    weights=st.sampled_from(list(COLUMNS)),
)
def test_every_container_of_features_gives_the_same(features, seed, classes, labels, weights):
    X, codes, w = data_set(seed)
    held, expected = FEATURES[features](X), fs.fit(X, codes, sample_weight=w, tol=1e-10)
    y, sample_weight = COLUMNS[labels](classes[codes]), COLUMNS[weights](w)
    model = fs.fit(held, y, sample_weight=sample_weight, tol=1e-10)
    assert_array_equal(model.classes, classes)
    assert_allclose(model.coef, expected.coef, atol=1e-4)
    assert_allclose(model.predict_proba(held), model.predict_proba(X))
    assert model.score(held, y) == model.score(X, classes[codes])
    parameters = model.coef, model.intercept
    assert_allclose(
        fs.loss_grad(held, COLUMNS[labels](codes), *parameters, sample_weight=sample_weight)[1],
        fs.reference.loss_grad(X, codes, *parameters, sample_weight=w)[1],
        atol=1e-12,
    )


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("classes", CLASSES, ids=["text", "integers", "floats"])
def test_every_container_of_labels_and_weights_gives_the_same(column, classes):
    (X, codes, w), form = data_set(0), COLUMNS[column]
    model = fs.fit(X, form(classes[codes]), sample_weight=form(w))
    assert_array_equal(model.classes, classes, strict=True)
    assert_array_equal(model.coef, fs.fit(X, codes, sample_weight=w).coef)
    assert fs.cross_entropy(X, codes % 2, sample_weight=form(w)) == fs.cross_entropy(
        X, codes % 2, sample_weight=w
    )


def test_a_polars_categorical_through_arrow_is_labels():
    def column(labels):
        return pa.table(pl.DataFrame({"y": pl.Series(labels, dtype=pl.Categorical)}))["y"]

    assert fs.fit([[0], [1], [2]], column(["b", "a", "a"])).classes.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match=r"y\[1\] is None"):
        fs.fit([[0], [1], [2]], column(["b", None, "a"]))
