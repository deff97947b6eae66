"""What a new process pays: importing, compiling, loading from the cache."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from .contenders import ours

# The fit is too large for Newton's method, so it compiles the most.
FIRST_CALLS = {
    "softmax": "fs.softmax(X, axis=1)",
    "fit": "fs.fit(X, np.arange(len(X)) % 3)",
    "@njit caller": "numba.njit(lambda x: fs.softmax(x, out=x))(X[0])",
}
# Numba's own start-up and a caller's own compiling are not ours, so a like function goes first.
BEFOREHAND = {"@njit caller": "numba.njit(lambda x: x)(X[0])"}
SCRIPT = """
import time, numba, numpy as np
X = np.random.default_rng(0).random((600, 500), np.float32)
{}
start = time.perf_counter()
import fastsoftmax as fs
imported = time.perf_counter()
{}
print(imported - start, time.perf_counter() - imported)
"""


def first_call_seconds(name):
    """Measured on a copy of the package, whose cache starts empty. Bytecode is kept, as by pip."""
    package = Path(ours("__file__")).parent
    ours(name if name.isidentifier() else "cabi")  # which came with the support for @njit
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(
            package, Path(folder, package.name), ignore=shutil.ignore_patterns("*.kernel")
        )
        environment = os.environ | {"NUMBA_CACHE_DIR": folder, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-c", SCRIPT.format(BEFOREHAND.get(name, ""), FIRST_CALLS[name])]
        runs = [subprocess.check_output(command, cwd=folder, env=environment) for _ in range(4)]
    imports, calls = np.array([run.split() for run in runs], float).T
    return {
        "import, beyond Numba's": np.median(imports[1:]),
        f"first {name}, compiling": calls[0],
        f"first {name}, cached": np.median(calls[1:]),
    }


def startup_seconds():
    return {step: time for name in FIRST_CALLS for step, time in first_call_seconds(name).items()}


class Startup:
    params = (
        [
            "import, beyond Numba's",
            *(f"first {call}, {how}" for call in FIRST_CALLS for how in ("compiling", "cached")),
        ],
    )
    param_names, unit = ("step",), "seconds"

    def setup_cache(self):
        try:
            return startup_seconds()
        except NotImplementedError:
            return {}

    def setup(self, figures, step):
        if step not in figures:
            raise NotImplementedError

    def track_seconds(self, figures, step):
        return figures[step]
