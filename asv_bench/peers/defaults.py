"""Small jobs beside scikit-learn's defaults, which stop early. Each loss shows what it bought."""

import functools
import warnings

import numpy as np
from threadpoolctl import threadpool_limits

from ..benchmarks import fits
from ..benchmarks.contenders import ours
from ..benchmarks.timing import median_times
from . import real_data
from .fits import WORDNET
from .report import Section, duration, ratio, table

HEADER = ["Job", "Time", "Loss", "Compared with", "Its time", "Its loss", "Speed-up"]


def _times(call, peer, rounds):
    """The peer gets one thread or all of them, whichever is faster: BLAS often loses by threads."""
    with warnings.catch_warnings(action="ignore"):
        seconds, threaded = median_times({0: call, 1: peer}, rounds, pause=0.15).values()
        with threadpool_limits(1):
            return seconds, min(threaded, *median_times({0: peer}, rounds, pause=0.15).values())


def _fit(X, y):
    from sklearn.linear_model import LogisticRegression

    def objective(coef, intercept):
        loss = ours("reference.cross_entropy")(X @ coef.T + intercept, y)
        return loss + (coef**2).sum() / 2 / len(y)

    call, peer = functools.partial(ours("fit"), X, y), LogisticRegression()
    times, model = _times(call, lambda: peer.fit(X, y), 3), call()
    losses = objective(model.coef, model.intercept), objective(peer.coef_, peer.intercept_)
    return "`fit`", "`LogisticRegression`", times, losses


def _validation(X, y):
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.model_selection import PredefinedSplit

    from .choosing import shuffled_folds

    folds = PredefinedSplit(shuffled_folds(y))
    results, peer = [], LogisticRegressionCV(scoring="neg_log_loss", cv=folds)
    # Its threads take ten times as long on this job, so it is given one.
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas"):
        calls = {0: lambda: results.append(ours("fit_cv")(X, y)), 1: lambda: peer.fit(X, y)}
        times = tuple(median_times(calls, 5 if X.size < 1e6 else 1, pause=0.15).values())
    scores = peer.scores_[0] if isinstance(peer.scores_, dict) else peer.scores_
    losses = results[0].scores.mean(axis=0).min(), -np.mean(scores, axis=0).max()
    return "`fit_cv`", "`LogisticRegressionCV`", times, losses


def measure():
    results = {"digits": [race(*fits.digits()) for race in (_fit, _validation)]}
    if WORDNET.exists():
        results["5,000 sentences"] = [_validation(*(part[:5000] for part in real_data.sentences()))]
    genes, kinds = real_data.nci60()
    results["NCI60's first 2,000 genes"] = [_validation(genes[:, :2000], kinds)]
    rows = [
        [
            f"{job} on {data}",
            duration(a),
            f"{loss:.5f}",
            peer,
            duration(b),
            f"{its:.5f}",
            ratio(b / a),
        ]
        for data, races in results.items()
        for job, peer, (a, b), (loss, its) in races
    ]
    return Section(table(HEADER, rows), [("Cross-validating `C` on digits", *rows[1][3::3])])
