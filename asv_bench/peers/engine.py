"""The linear layer's other callers, each beside `loss_grad`, the loss alone or NumPy."""

import functools

import numpy as np

from ..benchmarks.contenders import ours
from ..benchmarks.timing import largest_error, median_times
from ..benchmarks.workloads import regression
from .report import duration, ratio, table


def _model(coef, intercept):
    """In float64, as a fit leaves it."""
    return ours("Model")(coef.astype(float), intercept.astype(float), np.arange(len(coef)))


def _loss_alone(*layer):
    return [functools.partial(ours(name), *layer) for name in ("linear_cross_entropy", "loss_grad")]


def _pass_of_a_fit(X, y, coef, intercept):
    from fastsoftmax._input.read_samples import read_labelled
    from fastsoftmax._training.trainer import Settings, Trainer

    data = Trainer(read_labelled(X, y, None), Settings()).data
    problem = data.problem(1.0, 0.0)
    theta = data.to_theta(problem, coef, intercept)
    return functools.partial(problem.at, theta), _loss_alone(X, y, coef, intercept)[1]


def _log_probabilities(X, y, coef, intercept):
    call = functools.partial(_model(coef, intercept).predict_log_proba, X)
    return call, _loss_alone(X, y, coef, intercept)[0]


def _probabilities(X, y, coef, intercept):
    model = _model(coef, intercept)

    def naive():
        logits = X @ model.coef.T + model.intercept
        exps = np.exp(logits - logits.max(1, keepdims=True))
        return exps / exps.sum(1, keepdims=True)

    if not largest_error(model.predict_proba(X), naive()) < 1e-4:
        raise AssertionError("a wrong answer has no speed")
    return functools.partial(model.predict_proba, X), naive


RACES = [
    ("The loss alone", (60_000, 784, 10), "`loss_grad`", _loss_alone),
    ("A pass inside `fit`", (25_000, 768, 500), "`loss_grad`", _pass_of_a_fit),
    ("`predict_log_proba`", (256, 768, 8000), "the loss alone", _log_probabilities),
    ("`predict_proba`", (50_000, 200, 10), "naive NumPy", _probabilities),
    ("`predict_proba`", (1, 768, 970), "naive NumPy", _probabilities),
]


def measure():
    rows = []
    for work, shape, other, prepare in RACES:
        calls = dict(enumerate(prepare(*regression(*shape, "f32"))))
        seconds, its = median_times(calls, rounds=7, turn=0.2, pause=0.15).values()
        size = " x ".join(f"{length:,}" for length in shape)
        rows.append([work, size, duration(seconds), other, ratio(its / seconds)])
    return table(["Work", "Shape", "Time", "Compared with", "Speed-up"], rows)
