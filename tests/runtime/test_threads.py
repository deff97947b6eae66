"""Living in other people's processes. Each scenario has its own."""

import os
import platform
import sys
from pathlib import Path

import pytest

from ..helpers import python, run_code

LIBRARIES = Path(sys.prefix, "lib")  # holds PyPI's tbb, and the loader does not search it
SEARCH = os.pathsep.join(filter(None, [str(LIBRARIES), os.environ.get("LD_LIBRARY_PATH")]))
EVERY_LAYER = "workqueue", "omp", "tbb"
# Each scenario runs under the layers whose faults it guards against.
SCENARIOS = {
    "python_threads": EVERY_LAYER,
    "fork": EVERY_LAYER,
    "fork_during_a_fit": ["omp"],
    "import_after_fork": ["omp"],
    "spawn_and_joblib": ["omp"],
    "inside_prange": ["workqueue"],
    "interrupt": ["workqueue"],
    "no_side_effects": ["omp", "tbb"],
}


@pytest.mark.parametrize(
    ("scenario", "layer"), [(name, layer) for name, layers in SCENARIOS.items() for layer in layers]
)
def test_scenario(scenario, layer):
    if layer != "workqueue" and (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("the test extra provides this layer only on Linux x86-64")
    variables = {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "3"}
    python("-m", "tests.runtime.scenarios", scenario, LD_LIBRARY_PATH=SEARCH, **variables)


def test_fork_after_another_library_started_openmp():
    pytest.importorskip("torch")
    python(
        "-m", "tests.runtime.scenarios", "beside_pytorch", timeout=400, NUMBA_THREADING_LAYER="omp"
    )


def test_kernels_release_the_gil():
    python("-m", "tests.runtime.scenarios", "gil_is_released")


def test_importing_and_small_calls_start_nothing():
    run_code(
        """
        import sys, threading, numba, numpy as np, pytest
        before = set(sys.modules)
        with numba.core.event.install_recorder("numba:compile") as compiled:
            import fastsoftmax as fs
        assert not compiled.buffer
        added = {name.partition(".")[0] for name in set(sys.modules) - before}
        assert not added & {"scipy", "sklearn", "pandas", "dask", "matplotlib", "tqdm", "joblib"}
        fs.softmax(np.ones(9))
        fs.fit([[0], [1]], [0, 1])
        assert threading.active_count() == 1
        with pytest.raises(ValueError, match="not initialized"):
            numba.threading_layer()
        """
    )
