"""Input that could be misread is read rightly, refused, or warned of."""

import dataclasses
import io
import re

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs

from ..helpers import make_problem, peak_bytes, run_code

X, Y, COEF, INTERCEPT = make_problem(np.random.default_rng(0), 60, 3, 3)
FRAME = pd.DataFrame(X, columns=list("abc"))
MODEL = fs.fit(FRAME, Y, C=np.inf)
CALLS = {
    "fit": lambda X, y: fs.fit(X, y).coef,
    "fit_path": lambda X, y: fs.fit_path(X, y, [1])[0].coef,
    "loss_grad": lambda X, y: fs.loss_grad(X, y, COEF).grad_coef,
    "Objective": lambda X, y: fs.Objective(X, y).loss_grad(np.ones(12))[1],
    "summarize": lambda X, y: fs.summarize(MODEL, X, y).coef_se,
    "fit_cv": lambda X, y: fs.fit_cv(X, y, [1], folds=2).scores,
    "score": lambda X, y: MODEL.score(X, y),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@each_call
@pytest.mark.parametrize("form", [pd.DataFrame, pa.table, lambda frame: dd.from_pandas(frame, 2)])
def test_a_categorical_of_numbers_is_refused(call, form):
    with pytest.raises(ValueError, match=r"\['b'\] of X are categorical.*get_dummies"):
        call(form(FRAME.astype({"b": "category"})), Y)


@each_call
def test_an_index_is_no_feature(call):
    labelled = FRAME.set_axis(pd.Index(Y * 100 + np.arange(60), name="id"))
    for table in pa.table(labelled), pa.table(labelled.rename_axis(None)):
        assert table.num_columns == 4
        assert_allclose(call(table, Y), call(X, Y))
    text = labelled.rename_axis(None).to_csv()
    for frame in pl.DataFrame(table), pd.read_csv(io.StringIO(text)), pl.read_csv(text.encode()):
        with pytest.raises(ValueError, match="were a pandas index"):
            call(frame, Y)


@pytest.mark.parametrize(
    "labels",
    [
        [-1, 2**63, 2**63 + 1],
        [0.5, 2**53, 2**53 + 1],
        [np.int64(-1), np.uint64(2**63), np.uint64(2**63 + 1)],
        [0, 2**64, 2**64 + 1],
        ["a", "a\0", "b"],
        [b"a", b"a\0", b"b"],
    ],
)
@pytest.mark.parametrize("form", [list, lambda y: pd.Series(y, dtype=object)])
def test_labels_that_numpy_would_merge_stay_apart(labels, form):
    y, expected = form([labels[code] for code in Y]), fs.fit(X, Y)
    model = fs.fit(X, y)
    assert model.classes.tolist() == labels
    assert_array_equal(model.coef, expected.coef)
    assert model.score(X, y) == expected.score(X, Y)


def test_big_integers_are_not_rounded_to_be_compared():
    model = fs.Model(np.array([[-1.0], [1]]), np.zeros(2), np.array([2**53, 2**53 + 1]))
    assert model.score([[1], [-1]], np.array([2.0**53] * 2)) == 0.5
    blocks = [np.array([-1]), np.array([2**63, 2**63 + 1], np.uint64)]
    y = da.from_array(np.arange(3), ((1, 2),)).map_blocks(lambda b: blocks[b[0]], dtype=int)
    assert fs.fit(da.eye(3), y).classes.tolist() == [-1, 2**63, 2**63 + 1]


@pytest.mark.parametrize("y", [[1, "1"], [1, b"1"], ["a", b"a"]])
def test_labels_of_two_kinds_are_refused(y):
    with pytest.raises(TypeError, match="mixes labels"):
        fs.fit([[0], [1]], y)


@pytest.mark.parametrize("y", [Y.astype(str), Y.astype("S"), Y.astype("M8[D]")])
def test_labels_that_could_equal_no_class_are_refused(y):
    for call in CALLS["score"], CALLS["summarize"]:
        with pytest.raises(TypeError, match="labels like"):
            call(X, y)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Y + 0.1, np.float32(Y + 0.1)),
        (Y.astype("M8[D]").tolist(), pd.Series(Y.astype("M8[D]").astype("M8[ns]"))),
        (Y.astype("m8[s]"), pd.Series(list(Y.astype("m8[s]").astype("m8[ns]")), dtype=object)),
        (Y, Y * 1.0),
    ],
)
def test_a_label_equals_its_class_in_another_type(first, second):
    for fitted, scored in (first, second), (second, first):
        model = fs.fit(X, fitted, C=np.inf)
        assert model.score(X, scored) == MODEL.score(X, Y)
        assert_allclose(fs.summarize(model, X, scored).coef_se, CALLS["summarize"](X, Y))


def test_scoring_labels_of_another_coding_warns():
    assert MODEL.score(X, np.where(Y, Y, 7)) < MODEL.score(X, Y)
    with pytest.warns(fs.DataWarning, match="no label of y is among"):
        assert MODEL.score(X, Y + 10) == 0


def test_categories_that_dask_has_yet_to_see_are_refused_too():
    with pytest.raises(ValueError, match="categorical"):
        MODEL.predict(dd.from_pandas(FRAME, 2).astype({"a": "category"}))


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (list(np.ma.masked_less(X, 0)), "masked"),
        (da.ma.masked_less(da.from_array(X, 2), 0), "X is a masked"),
        (pd.DataFrame({"a": np.fromiter(np.complex64(Y), object)}), "not numeric"),
        (np.fromiter(Y.astype("m8[ns]"), object)[:, None], "real numbers"),
        (FRAME.to_dict("list"), r"real numbers.{,600}$"),
    ],
)
def test_what_is_no_real_number_is_refused(features, message):
    with pytest.raises(TypeError, match=message):
        fs.fit(features, Y)


@pytest.mark.parametrize("shape", [(60,), (60, 1)])
@pytest.mark.parametrize("dtype", [int, bool, np.uint8])
def test_log_odds_with_binary_labels_are_refused(shape, dtype):
    log_odds, y = X[:, 0].reshape(shape), (Y == 1).astype(dtype).reshape(shape)
    for loss in fs.cross_entropy, fs.cross_entropy_grad:
        with pytest.raises(ValueError, match="binary loss") as error:
            loss(log_odds, y)
    advised = eval(
        re.search("pass (.*) as the logits", str(error.value))[1], {"np": np, "z": log_odds}
    )
    assert_allclose(fs.cross_entropy(advised, y), np.mean(np.logaddexp(0, log_odds) - y * log_odds))
    with pytest.raises(ValueError, match="binary loss"):
        fs.loss_grad(X, y.reshape(-1, 1), COEF[:1])


def test_a_frame_of_targets_is_matched_by_name():
    targets = pd.get_dummies(pd.Series(np.array(["x", "y", "z"])[Y]))
    model = dataclasses.replace(MODEL, class_names=list(targets))
    assert model.score(X, targets[["z", "x", "y"]]) == MODEL.score(X, Y)
    assert MODEL.score(X, pd.get_dummies(Y)[[2, 0, 1]]) == MODEL.score(X, Y)
    with pytest.raises(ValueError, match=r"y is labelled \['x', 'z'\]"):
        model.score(X, targets[["x", "z"]])
    with pytest.raises(ValueError, match=r"y\[0, 0\] is nan"):
        model.score(X, np.full((60, 3), np.nan))


@pytest.mark.parametrize(
    ("y", "kind", "cause"),
    [
        (Y / 2, ValueError, r"proportions: pass np.c_\[1 - y, y\]"),
        (np.arange(60) % 35 / 10, ValueError, "a continuous"),
        (np.arange(60), fs.DataWarning, "an identifier"),
        ([f"user {i}" for i in range(60)], fs.DataWarning, "an identifier"),
    ],
)
@pytest.mark.parametrize("form", [np.asarray, da.from_array])
def test_labels_that_are_no_classes_are_noticed_before_the_work(y, kind, cause, form):
    with pytest.raises(kind, match=f"classes for 60 rows, .* looks like {cause}"):
        fs.fit(form(X), y, callback=lambda model: pytest.fail("it began"))


def test_many_real_classes_do_not_warn_but_a_stray_label_does():
    assert len(fs.fit(np.ones((120, 1)), np.arange(120.0) % 40).classes) == 40
    with pytest.warns(fs.DataWarning, match="1,000,000 classes for 2 rows"):
        fs.Objective([[0], [1]], [0, 999_999])


def spoilt(form, part, change):
    matrix = getattr(scipy.sparse, f"{form}_array")(X)
    if form == "bsr":
        matrix = matrix.tobsr((2, 1))
    setattr(matrix, part, change(getattr(matrix, part)))
    return matrix


@each_call
@pytest.mark.parametrize(
    ("form", "part", "change"),
    [
        *[(form, "indices", lambda a: a + 10**9) for form in ("csr", "csc", "bsr")],
        *[(form, "indices", lambda a: a - 1) for form in ("csr", "csc", "bsr")],
        *[(form, "indptr", lambda a: a * 1000) for form in ("csr", "csc", "bsr")],
        *[(form, "indptr", lambda a: a[:-1]) for form in ("csr", "csc", "bsr")],
        *[(form, "data", lambda a: a[:1]) for form in ("csr", "csc", "bsr", "coo", "dia", "lil")],
        ("coo", "row", lambda a: a + 10**9),
        ("coo", "col", lambda a: a - 1),
        ("lil", "rows", lambda a: np.fromiter(([0] for _ in a), object)),
        ("lil", "rows", lambda a: np.fromiter(([0, 1, 10**9] for _ in a), object)),
    ],
)
def test_a_malformed_sparse_matrix_is_refused(call, form, part, change):
    with pytest.raises(ValueError, match="malformed"):
        call(spoilt(form, part, change), Y)


def test_sparse_columns_stay_sparse(rng):
    n, d = 20_000, 300
    frame = pd.DataFrame({"x": rng.normal(size=n), "shop": rng.integers(d, size=n)})
    frame = pd.get_dummies(frame, columns=["shop"], sparse=True)
    model = fs.Model(rng.normal(size=(2, d + 1)), np.zeros(2), np.arange(2), list(frame))
    assert peak_bytes(lambda: model.predict(frame)) < n * d
    assert_allclose(model.decision_function(frame[:99]), frame[:99].to_numpy(float) @ model.coef.T)
    with pytest.raises(ValueError, match=r"column 'a' of X is sparse.*X.fillna\(0\)"):
        MODEL.predict(gappy := FRAME[FRAME > 0].astype(pd.SparseDtype(float)))
    assert_array_equal(MODEL.predict(gappy.fillna(0)), MODEL.predict(X.clip(0)))


@each_call
def test_a_query_that_has_not_run_is_refused(call):
    frame = pl.DataFrame(FRAME.assign(y=Y))
    for arguments in (frame.lazy().drop("y"), Y), (X, frame.lazy().select("y")):
        with pytest.raises(TypeError, match=r"LazyFrame.*collect\(\)"):
            call(*arguments)


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ([[1.0, 2], None], "row 1 holds None"),
        ([[1.0, 2], [3.0]], r"row 1 holds an array of shape \(1,\)"),
        ([[1.0, 2], [3.0, None]], r"column 'e\[1\]'"),
    ],
)
def test_a_gap_in_a_column_of_embeddings_is_named(vectors, message):
    with pytest.raises(ValueError, match=message):
        fs.fit(pl.DataFrame({"e": vectors}), [0, 1])


@pytest.mark.parametrize(
    ("frame", "reorder"),
    [
        (FRAME, lambda X: X.iloc[:, ::-1].assign(new=0)),
        (pd.DataFrame(X), lambda X: X.iloc[:, ::-1]),
        (
            FRAME.set_axis(pd.MultiIndex.from_product([["x"], [1, 2, 3]]), axis=1),
            lambda X: X.iloc[:, ::-1],
        ),
        (pl.DataFrame(FRAME), lambda X: X.select("c", "a", "b")),
        (pa.table(FRAME), lambda X: X.select([2, 0, 1])),
        (dd.from_pandas(pd.DataFrame(X), 2), lambda X: X[[2, 0, 1]]),
    ],
)
def test_the_advice_on_columns_runs(frame, reorder):
    model = fs.fit(frame, Y)
    with pytest.raises(ValueError, match="feature_names") as error:
        model.predict(reorder(frame))
    mended = eval(str(error.value).split("; pass ")[1], {"X": reorder(frame), "model": model})
    assert_array_equal(model.predict(mended), model.predict(X))


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        list,
        pd.Series,
        pl.Series,
        pa.array,
        scipy.sparse.coo_array,
        da.from_array,
        lambda v: dd.from_pandas(pd.Series(v), 2),
    ],
)
def test_the_advice_on_a_vector_runs(form):
    with pytest.raises(ValueError, match="must be 2-D") as error:
        MODEL.predict(form(X[0]))
    advice = re.search("use (.*) for one feature, or (.*) for one", str(error.value)).groups()
    column, row = (eval(code, {"X": form(X[0]), "np": np}) for code in advice)
    assert column.shape == (3, 1)
    assert_array_equal(MODEL.predict(row), MODEL.predict(X[:1]))


def test_a_long_list_in_a_message_is_cut_short():
    wide = pd.DataFrame(np.ones((1, 5000)))
    with pytest.raises(ValueError, match=r"'9'\] and 4,990 more are new"):
        MODEL.predict(wide)


def test_importing_the_package_imports_no_library_of_frames():
    heavy = "pandas", "polars", "pyarrow", "dask", "sklearn", "matplotlib", "scipy.sparse"
    assert run_code(f"import sys, fastsoftmax; print(set({heavy}) & set(sys.modules))") == "set()\n"
