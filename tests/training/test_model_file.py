"""Saving and loading: a file gives the model that was saved, or an error."""

import dataclasses
import datetime
import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_equal

import fastsoftmax as fs

from ..helpers import DATA

VERSION_1 = {
    "coef": np.array([[0.5, -1.0], [0.0, 2.0], [-0.5, 0.0]]),
    "intercept": np.array([0.25, -1.0, 0.75]),
    "classes": np.array(["cat", "dog", "émeu"]),
    "feature_names": ["height", "weight"],
    "converged": True,
    "n_iter": 2,
    "history": np.array([1.0, 0.5]),
    "C": 2.0,
    "l1_ratio": 0.5,
    "class_weight": {"dog": 3.0},
    "fit_intercept": True,
    "gap": np.nan,
    "penalty_factor": None,
    "class_names": None,
    "has_offset": False,
}
VERSION_2 = VERSION_1 | {
    "classes": np.arange(3),
    "class_weight": {1: 3.0},
    "gap": 2.5e-7,
    "penalty_factor": np.array([0.0, 1.5]),
    "class_names": ["cat", "dog", "émeu"],
}
VERSION_3 = VERSION_2 | {"has_offset": True}


@pytest.fixture
def model():
    return fs.Model(**VERSION_3)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"class_weight": "balanced", "feature_names": None, "C": np.inf, "fit_intercept": False},
        {"classes": np.array([-1, 5, 2**60]), "class_weight": {5: 0.5}, "converged": False},
        {"classes": np.array(["2020", "2021", "2022"], "datetime64[ns]"), "class_weight": None},
        {"class_weight": {}, "gap": np.inf, "penalty_factor": None, "class_names": None},
        {"class_weight": {np.datetime64("2020", "ns"): 2.0}},
        VERSION_1,
    ],
)
def test_saving_and_pickling_keep_everything(model, tmp_path, changes):
    model = dataclasses.replace(model, **changes)
    model.save(tmp_path / "no-suffix")
    assert [path.name for path in tmp_path.iterdir()] == ["no-suffix"]
    for copy in fs.Model.load(str(tmp_path / "no-suffix")), pickle.loads(pickle.dumps(model)):
        assert_equal(vars(copy), vars(model))
        assert copy.classes.dtype == model.classes.dtype


def test_python_dates_are_saved_as_numpys(tmp_path):
    days = [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]
    fs.fit([[0], [1]], days).save(tmp_path / "m")
    assert fs.Model.load(tmp_path / "m").classes.tolist() == days


@pytest.mark.parametrize(("version", "expected"), [(1, VERSION_1), (2, VERSION_2), (3, VERSION_3)])
def test_every_format_version_still_loads(version, expected):
    assert_equal(vars(fs.Model.load(DATA / f"model-v{version}.npz")), expected)


@pytest.mark.parametrize(
    "changes",
    [
        {"penalty_factor": np.ones(3)},
        {"class_names": ["a"]},
        {"feature_names": ["a"]},
        {"class_weight": {1: 2.0, "1": 3.0}},
        {"classes": np.array([-1, 2**63, 2**63 + 1], object)},
    ],
)
def test_what_would_not_load_as_it_is_is_not_saved(model, tmp_path, changes):
    with pytest.raises((ValueError, TypeError), match=r"shapes do not agree|without pickle"):
        dataclasses.replace(model, **changes).save(tmp_path / "m")


@pytest.mark.parametrize("version", [1, 3, "large"])
def test_a_damaged_file_gives_the_right_model_or_an_error(rng, model, tmp_path, version):
    source, path = DATA / f"model-v{version}.npz", tmp_path / "damaged.npz"
    if version == "large":  # an entry that is not read in one go
        dataclasses.replace(model, history=rng.random(3000)).save(source := tmp_path / "m")
    good, expected = source.read_bytes(), vars(fs.Model.load(source))
    directory, header = good.index(b"PK\1\2"), good.index(b"'shape'", good.index(b"history"))
    # The directory and an array's shape are where damage is the easiest to overlook.
    bits = np.r_[
        rng.integers(8 * len(good), size=200),
        rng.integers(8 * directory, 8 * len(good), size=600),
        8 * header : 8 * (header + 20),
    ]
    errors = []
    for bit in bits:
        damaged = bytearray(good)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        try:
            loaded = fs.Model.load(path)
        except ValueError as error:
            errors.append(str(error))
        else:
            assert_equal(vars(loaded), expected)
    assert 0 < len(errors) < len(bits)
    assert all("damaged:" in error for error in errors)


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    path = tmp_path / "model.npz"
    path.write_text("old")
    with pytest.raises(TypeError, match="without pickle"):
        dataclasses.replace(model, classes=np.array([{1}, {2}, {3}])).save(path)

    def run_out_of_space(file, **entries):
        file.write(b"half")
        raise OSError("disk full")

    monkeypatch.setattr(np, "savez", run_out_of_space)
    with pytest.raises(OSError, match="disk full"):
        model.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_truncated_foreign_and_newer_files_are_refused(tmp_path):
    path, good = tmp_path / "model.npz", (DATA / "model-v1.npz").read_bytes()
    for content in *(good[:size] for size in range(0, len(good), 97)), pickle.dumps({}):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a fastsoftmax model, or is truncated"):
            fs.Model.load(path)
    with np.load(DATA / "model-v1.npz") as archive:
        entries = dict(archive)
    for changed, message in [
        ({"a": 1}, "other arrays"),
        (entries | {"classes": entries["classes"].astype(object)}, "pickle"),
        (entries | {"intercept": np.zeros(2)}, "shapes do not agree"),
        (entries | {"feature_names": np.empty((3 * 10**9, 0), str)}, "holds nothing"),
        (entries | {"class_weight": np.empty((3 * 10**9, 0))}, "holds nothing"),
        (entries | {"format_version": 4}, "version 4, which is newer"),
    ]:
        np.savez(path, **changed)
        with pytest.raises(ValueError, match=message):
            fs.Model.load(path)


@pytest.mark.parametrize("kind", ["StringDType", "bfloat16", "float8_e5m2", "int4"])
def test_classes_of_a_dtype_that_the_format_lacks_load_back(kind, tmp_path):
    dtype = np.dtypes.StringDType() if kind == "StringDType" else getattr(ml_dtypes, kind)
    classes = np.array([1, 3]).astype(dtype)
    fs.Model(np.array([[-1.0], [1.0]]), np.zeros(2), classes).save(tmp_path / "model")
    assert fs.Model.load(tmp_path / "model").predict([[-1], [1]]).tolist() == classes.tolist()
