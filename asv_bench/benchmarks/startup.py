"""What a new process pays: importing, compiling, loading from the cache. And one row's cost."""

import os
import shutil
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

from .contenders import ours

# The fit is too large for Newton's method, so it compiles the most.
FIRST_CALLS = {
    "softmax": "fs.softmax(X, axis=1)",
    "fit": "fs.fit(X, np.arange(len(X)) % 3)",
}
SCRIPT = """
import time, numba, numpy as np
X = np.random.default_rng(0).random((600, 500), np.float32)
start = time.perf_counter()
import fastsoftmax as fs
imported = time.perf_counter()
{}
print(imported - start, time.perf_counter() - imported)
"""


def startup_seconds():
    """Measured on a copy of the package, whose cache starts empty. Bytecode is kept, as by pip."""
    package, figures = Path(ours("__file__")).parent, {}
    for name, call in FIRST_CALLS.items():
        ours(name)
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(
                package, Path(folder, package.name), ignore=shutil.ignore_patterns("*.kernel")
            )
            environment = os.environ | {"NUMBA_CACHE_DIR": folder, "PYTHONDONTWRITEBYTECODE": ""}
            command = [sys.executable, "-c", SCRIPT.format(call)]
            runs = np.array(
                [
                    subprocess.check_output(command, cwd=folder, env=environment).split()
                    for _ in range(4)
                ],
                float,
            )
        figures["import, beyond Numba's"] = np.median(runs[1:, 0])
        figures[f"first {name}, compiling"] = runs[0, 1]
        figures[f"first {name}, cached"] = np.median(runs[1:, 1])
    return figures


def one_row_inside_njit():
    """Seconds for the softmax of 16 numbers, called from compiled code."""
    import numba

    softmax, repeats = ours("softmax"), 100_000

    @numba.njit
    def loop(x, out):
        for _ in range(repeats):
            softmax(x, out=out)

    x = np.linspace(0, 1, 16, dtype=np.float32)
    return np.median(timeit.repeat(lambda: loop(x, x.copy()), number=1, repeat=15)) / repeats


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


class Embedded:
    unit = "seconds"

    def setup(self):
        ours("cabi")  # which came with the support for @njit

    def track_one_row_inside_njit(self):
        return one_row_inside_njit()
