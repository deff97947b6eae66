"""summarize."""

from math import inf

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastsoftmax as fs

from ..helpers import DATA

ANES = pd.read_csv(DATA / "anes96.csv")
X, Y = ANES.drop(columns="PID"), ANES["PID"]
# Stata 11's mlogit, for classes 1 and 6: the coefficients, then their standard errors.
STATA = """
-0.01153598 0.29771435 -0.024945 0.08249144 0.00519655 -0.37340167
0.03428237 0.0936268 0.00652486 0.07358658 0.01763369 0.62983763
-0.14088069 2.0700801 -0.00943265 0.3219257 0.10889408 -12.105751
0.04213805 0.14340891 0.00813386 0.09109799 0.02530089 1.05995482
"""


def summary_of(X, y, reference=None, sample_weight=None, **options):
    model = fs.fit(X, y, C=inf, sample_weight=sample_weight, **options)
    return fs.summarize(model, X, y, reference=reference, sample_weight=sample_weight)


def test_reproduces_stata_to_the_last_digit():
    summary = summary_of(X, Y)
    estimates = np.c_[summary.coef, summary.intercept]
    errors = np.c_[summary.coef_se, summary.intercept_se]
    ours = np.r_[estimates[0], errors[0], estimates[5], errors[5]]
    for value, printed in zip(ours, STATA.split(), strict=True):
        unit = 10.0 ** -len(printed.partition(".")[2])
        assert abs(round(value / unit) - round(float(printed) / unit)) <= 1
    assert abs(summary.log_likelihood + 1461.922747) < 1e-6
    assert summary.classes.tolist() == [1, 2, 3, 4, 5, 6]
    assert_allclose(np.diag(summary.covariance), errors.ravel() ** 2)


def test_the_table_has_z_p_and_intervals():
    line = next(line for line in str(summary_of(X, Y)).splitlines() if "selfLR" in line)
    assert_allclose(
        np.array(line.split()[1:], float),
        [0.297714, 0.093627, 3.18, 0.001, 0.114209, 0.481220],
        atol=1e-6,
    )


def test_a_two_by_two_table_has_the_textbook_error():
    expected = np.sqrt(1 / 20 + 1 / 10 + 1 / 5 + 1 / 15)
    assert_allclose(
        summary_of([[1e9], [1e9 + 1]], [[20, 10], [5, 15]]).coef_se, expected, rtol=1e-6
    )
    rows, labels = [[0], [0], [1], [1]], ["a", "b", "a", "b"]
    assert_allclose(summary_of(rows, labels, sample_weight=[20, 10, 5, 15]).coef_se, expected)
    weighted = summary_of(rows, labels, sample_weight=[4, 10, 1, 15], class_weight={"a": 5})
    assert_allclose(weighted.coef_se, expected)
    through_zero = summary_of([[1]], [[5, 15]], fit_intercept=False)
    assert_allclose(through_zero.covariance, [[1 / 5 + 1 / 15]])


def test_another_reference_mirrors_the_contrast():
    first, last = summary_of(X, Y), summary_of(X, Y, reference=6)
    assert_allclose(last.coef[0], -first.coef[5])
    assert_allclose(last.coef_se[0], first.coef_se[5])


@pytest.mark.parametrize(
    ("extra", "named"),
    [(X.age + 2 * X.educ, "'age', 'educ', 'extra'"), (5, "'extra', 'intercept'"), (0, "'extra'")],
)
def test_a_singular_design_names_the_columns(extra, named):
    with pytest.raises(ValueError, match=rf"singular: the columns \[{named}\]"):
        summary_of(X.assign(extra=extra), Y)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="unpenalised"):
        fs.summarize(fs.fit(X, Y), X, Y)
    with pytest.raises(ValueError, match="reference is 9"):
        summary_of(X, Y, reference=9)
    with pytest.raises(ValueError, match=r"y\[0\] is 7, which is not one of the classes"):
        fs.summarize(fs.fit(X, Y, C=inf), X, Y + 1)
    with pytest.warns(fs.ConvergenceWarning, match="unreliable"):
        summary_of(X, Y, callback=lambda model: True)
