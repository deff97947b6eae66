"""The likelihood-ratio test and the Wald test."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_DEPENDENT = 1e-13  # a singular value of unit rows that their rounding errors could explain


class LikelihoodRatioTest(NamedTuple):
    """Twice the gain in log-likelihood, the coefficients that bought it, and the chi-squared p."""

    statistic: float
    df: int
    p: float


class WaldTest(NamedTuple):
    """The estimates' squared distance from zero in standard errors, their number, and its p."""

    statistic: float
    df: int
    p: float


def likelihood_ratio_test(value: float, null_value: float, df: int) -> LikelihoodRatioTest:
    statistic = float(np.maximum(0, 2 * (value - null_value)))
    return LikelihoodRatioTest(statistic, df, _tail(statistic, df))


def wald_test(estimates: NDArray, root: NDArray, rank: float) -> WaldTest:
    """Their covariance is `root @ root.T`, of that `rank` at most. If it is singular, NaN."""
    errors, df = np.hypot.reduce(root, axis=1), len(estimates)
    if df > rank or not (errors > 0).all():
        return WaldTest(math.nan, df, math.nan)
    vectors, values, _ = np.linalg.svd(root / errors[:, None], full_matrices=False)
    if (values <= _DEPENDENT).any():
        return WaldTest(math.nan, df, math.nan)
    statistic = float(np.square(estimates / errors @ vectors / values).sum())
    return WaldTest(statistic, df, _tail(statistic, df))


def _tail(x: float, df: int) -> float:
    from scipy.special import chdtrc

    return float(chdtrc(df, x)) if df else 1.0
