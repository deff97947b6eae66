"""L1 paths beside glmnet, which runs in R, and on sparse text."""

import functools
import shutil
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np

from ..benchmarks.contenders import ours
from .fits import WORDNET, objective, small, wordnet
from .real_data import nci60
from .report import Section, duration, ratio, table

HEADER = ["L1 path", "Time", "glmnet's time", "Speed-up", "Our objective over glmnet's, at worst"]


def glmnet(X, y, Cs):
    """Its time, and its `coef` and `intercept` at each `C` that it reached."""
    with tempfile.TemporaryDirectory() as folder:
        for name, array in {"X": X, "y": y, "Cs": Cs}.items():
            np.asarray(array, float).tofile(Path(folder, name))
        script = Path(__file__).with_name("glmnet.R")
        subprocess.run(["Rscript", script, folder, *map(str, X.shape)], check=True)
        result = np.fromfile(Path(folder, "result"))
    rows = result[1:].reshape(y.max() + 1, -1, X.shape[1] + 1).swapaxes(0, 1)
    return result[0], [(each[:, 1:], each[:, 0]) for each in rows]


def random_dense():
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(5000, 500)), rng.normal(size=(500, 10))
    coef *= rng.random(coef.shape) < 0.05
    return X, (X @ coef + rng.gumbel(size=(5000, 10))).argmax(axis=1)


def _beside_glmnet(name, X, y, Cs):
    call = functools.partial(ours("fit_path"), X, y, Cs, l1_ratio=1)
    models, seconds = call(), np.median(timeit.repeat(call, number=1, repeat=3))
    its_seconds, its_models = glmnet(X, y, Cs)
    excess = max(
        objective(model.coef, model.intercept, X, y, model.C, l1=True)
        / objective(*its, X, y, model.C, l1=True)
        for model, its in zip(models, its_models, strict=False)
    )
    times = duration(seconds), duration(its_seconds), ratio(its_seconds / seconds)
    return [name, *times, f"{excess:.7f}"]


def _on_text():
    X, y = wordnet()
    ours("fit")(X, y, C=0.01, l1_ratio=1)
    call = functools.partial(ours("fit_path"), X, y, np.geomspace(0.01, 1, 20), l1_ratio=1)
    return f"The path on WordNet, from 0.01 to 1, takes {duration(timeit.timeit(call, number=1))}."


def measure():
    if not shutil.which("Rscript"):
        return "Not measured: it needs R, with `glmnet`."
    rows = [
        _beside_glmnet("digits", *small("digits"), np.geomspace(0.001, 1, 20)),
        _beside_glmnet("Random, 5,000 x 500 x 10", *random_dense(), np.geomspace(0.001, 1, 20)),
        _beside_glmnet("NCI60, 57 x 6,830 x 8", *nci60(), np.geomspace(0.03, 3, 20)),
    ]
    body = [table(HEADER, rows), *([_on_text()] if WORDNET.exists() else [])]
    return Section("\n\n".join(body), [("An L1 path on digits", "glmnet", rows[0][3])])
