"""Marginal effects of the variables behind a formula, against R's marginaleffects."""

from math import inf

import numpy as np
import pandas as pd
import polars as pl
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose

import fastsoftmax as fs

from ..helpers import DATA

ANES = pd.read_csv(DATA / "anes96.csv")
PEOPLE = ANES.assign(
    school=pd.cut(ANES.educ, [0, 3, 5, 7], labels=["high", "college", "graduate"]),
    town=np.where(ANES.logpopul > 2, "large", "small"),
    rich=ANES.income > 19,
    name=[f"person {i}" for i in range(944)],
    notes=np.nan,
)
PARTY, WEIGHTS = np.digitize(ANES.PID, [2, 5]), 1 + np.arange(944) % 3
# From nnet 7.3 and marginaleffects 0.32: the three classes' effects, and then their errors.
R_EFFECTS = {
    "selfLR": [-0.15335173, -0.01213196, 0.16548369, 0.00461540, 0.00539081, 0.00406641],
    "age": [0.001409762, -0.001031702, -0.000378060, 0.000606564, 0.000692240, 0.000611571],
    "school[college]": [-0.06830297, -0.03616610, 0.10446906, 0.02419475, 0.02529856, 0.02291093],
    "school[graduate]": [-0.10563167, -0.00301851, 0.10865019, 0.02353456, 0.02500863, 0.02243050],
    "town[small]": [-0.07670568, 0.03616799, 0.04053769, 0.01974762, 0.02097597, 0.01830169],
    "rich[True]": [-0.17959951, 0.10867638, 0.07092314, 0.02092366, 0.02265946, 0.02027409],
}


def effects_of(formula, frame=PEOPLE, weights=None):
    X = model_matrix(formula, frame)
    columns = X.drop(columns="Intercept")
    model = fs.fit(columns, PARTY, C=inf, sample_weight=weights)
    summary = fs.summarize(model, columns, PARTY, sample_weight=weights)
    return summary.marginal_effects(
        frame, sample_weight=weights, design=X.model_spec.get_model_matrix
    )


def test_it_agrees_with_nnet_and_marginaleffects_of_r():
    """The numbers are what `tests/files/anes96.R` prints."""
    effects = effects_of("age + I(age**2) + selfLR * town + school + rich", weights=WEIGHTS)
    assert effects.index.unique("feature").tolist() == list(R_EFFECTS)
    for name, expected in R_EFFECTS.items():
        assert_allclose(
            effects.xs(name, level="feature")[["coef", "se"]].T.to_numpy().ravel(), expected, 2e-4
        )


def test_a_design_that_only_selects_gives_the_plain_effects(rng):
    X, offset = PEOPLE[["selfLR", "age"]], rng.normal(size=(944, 3))
    summary = fs.summarize(
        fs.fit(X, PARTY, C=inf, offset=offset), X, PARTY, offset=offset, robust=True
    )
    expected, polars = summary.marginal_effects(X, offset=offset), pl.from_pandas(ANES)
    for frame, design in [
        (PEOPLE, lambda frame: frame[["selfLR", "age"]]),
        (ANES, lambda frame: frame.to_numpy()[:, 2:4]),
        (polars, lambda frame: frame.select("selfLR", "age")),
        (polars.to_arrow(), lambda table: table.select(["selfLR", "age"])),
    ]:
        effects = summary.marginal_effects(frame, offset=offset, design=design)
        pd.testing.assert_frame_equal(effects, expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("formula", "same"),
    [
        ("age + I(age**2) + I(age**3)", "bs(age, df=3)"),
        ("age + I(age**2)", "poly(age, 2)"),
        ("age * selfLR", "scale(age) * center(selfLR)"),
        ("np.log(age)", "np.log(1e6 * age)"),
    ],
)
def test_another_basis_for_one_model_has_the_same_effects(formula, same):
    pd.testing.assert_frame_equal(effects_of(formula), effects_of(same), rtol=1e-5, atol=1e-9)


def test_a_number_that_is_coded_as_a_factor_has_contrasts():
    frame = PEOPLE.assign(educ=PEOPLE.educ.clip(3))
    as_factor = effects_of("C(educ) + age", frame)
    assert as_factor.index.unique("feature")[1] == "educ[4]"
    pd.testing.assert_frame_equal(as_factor, effects_of("educ + age", frame.astype({"educ": str})))


def test_a_design_that_has_no_such_effects_is_refused():
    with pytest.raises(ValueError, match="jumps as 'age' changes"):
        effects_of("age + I(age > 65)")
    X = model_matrix("0 + scale(age)", PEOPLE)
    summary = fs.summarize(fs.fit(X, PARTY, C=inf), X, PARTY)
    for frame, design, message in [
        (
            PEOPLE,
            lambda frame: model_matrix("0 + scale(age)", frame),
            "must keep the levels, centres",
        ),
        (
            PEOPLE.assign(age=np.r_[np.nan, PEOPLE.age[1:]]),
            X.model_spec.get_model_matrix,
            "943 rows for 944",
        ),
        (PEOPLE, lambda frame: frame[["age", "educ"]], "columns|features"),
        (PEOPLE, "age", "design must be a function"),
        (ANES.to_numpy(), np.asarray, "X must be a frame"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            summary.marginal_effects(frame, design=design)


def summary_of(X, y=PARTY):
    return fs.summarize(fs.fit(X, y, C=inf), X, y)


@pytest.mark.parametrize(
    ("formula", "term"),
    [
        ("age + I(age**2)", "square of 'age'"),
        ("selfLR + age + I(age**2 / 100)", "square of 'age'"),
        ("poly(age, 2)", "square of"),
        ("age * rich", "product of 'age' and 'rich"),
        ("town * rich", "product of"),
        ("scale(age) + selfLR + center(age):center(selfLR)", "product of"),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_effects_of_columns_that_move_together_need_the_design(formula, term, dtype):
    X = model_matrix(formula, PEOPLE).drop(columns="Intercept").astype(dtype)
    for rows in X, X.mean().to_frame().T:
        with pytest.raises(ValueError, match=f"include the {term}.*design="):
            summary_of(X).marginal_effects(rows)


def test_dummies_that_exclude_or_contain_each_other_are_no_products():
    X = model_matrix("age + school + I(educ > 6) + I(income > 9) + I(income > 19)", PEOPLE)
    X = X.drop(columns="Intercept").assign(
        time=1.7e9 + np.arange(944), cell=1e6 * (ANES.index == 5) + ANES.selfLR
    )
    assert summary_of(X).marginal_effects(X).notna().all(axis=None)


SCHOOLS = ["school_graduate", "school_high"]


def dummies(frame):
    columns = pd.get_dummies(frame[["age", "school"]], drop_first=True)
    return columns.reindex(columns=["age", *SCHOOLS], fill_value=False)


@pytest.mark.parametrize("levels", [None, ["absent", "college", "graduate", "high", "none"]])
def test_a_design_that_finds_the_levels_in_its_input(levels):
    text = PEOPLE.astype({"school": str})
    frame = text.assign(school=pd.Categorical(text.school, levels)) if levels else text
    effects = summary_of(dummies(text)).marginal_effects(frame, design=dummies)
    pd.testing.assert_frame_equal(effects, effects_of("age + school", text))


def test_a_design_of_codes():
    def codes(frame):
        return frame.school.astype("category").cat.codes.to_frame("code")

    text = PEOPLE.astype({"school": str})
    model = fs.fit(codes(text), PARTY, C=inf)
    effects = summary_of(codes(text)).marginal_effects(text, design=codes)
    p = model.predict_proba([[0], [1], [2]])
    assert_allclose(effects.coef, (p[1:] - p[0]).T.ravel(), 1e-6)

    def in_order_of_appearance(frame):
        return pd.DataFrame({"code": pd.factorize(frame.school[::-1])[0][::-1]})

    with pytest.raises(ValueError, match="depend on the other rows"):
        summary_of(codes(text)).marginal_effects(text, design=in_order_of_appearance)
    with pytest.raises(ValueError, match="has one level in X"):
        summary_of(codes(text)).marginal_effects(text[text.school == "high"], design=codes)


def test_a_polars_frame_keeps_the_order_of_its_enum():
    frame = pl.from_pandas(PEOPLE[["age", "school"]].astype({"school": str}))
    frame = frame.cast({"school": pl.Enum(["high", "college", "graduate"])})
    expected, X = effects_of("age + school"), model_matrix("age + school", frame)

    def by_hand(frame):
        code = frame["school"].to_physical()
        return frame.select("age", college=code == 1, graduate=code == 2)

    for columns, design in (
        (by_hand(frame), by_hand),
        (X.drop("Intercept"), X.model_spec.get_model_matrix),
    ):
        effects = summary_of(columns).marginal_effects(frame, design=design)
        pd.testing.assert_frame_equal(effects, expected)


@pytest.mark.parametrize("ends", [(1, 1e9), (1e-9, 1e9)])
def test_the_slope_of_a_logarithm_over_many_decades(rng, ends):
    frame = pd.DataFrame({"x": np.geomspace(*ends, 944)})
    model = fs.fit(np.log(frame), y := PARTY == 0, C=inf)
    p = model.predict_proba(np.log(frame)).prod(axis=1)
    effects = summary_of(np.log(frame), y).marginal_effects(frame, design=np.log)
    assert_allclose(effects.coef.iloc[1], np.diff(model.coef[:, 0]) * np.mean(p / frame.x), 1e-4)


@pytest.mark.parametrize("x", [ANES.age - 19, ANES.educ - 1])
def test_an_infinite_slope_is_refused(x):
    frame = x.to_frame("x")
    with pytest.raises(ValueError, match="no finite derivative where 'x' is 0"):
        summary_of(np.sqrt(frame)).marginal_effects(frame, design=np.sqrt)
