"""Living in other people's processes. Each scenario has its own, under each threading layer."""

import os
import sys
from pathlib import Path

import pytest

from ..helpers import python, run_code

LIBRARIES = Path(sys.prefix, "lib")  # holds PyPI's tbb, and the loader does not search it
SEARCH = {
    "LD_LIBRARY_PATH": os.pathsep.join(
        [str(LIBRARIES), *os.environ.get("LD_LIBRARY_PATH", "").split()]
    )
}


@pytest.fixture(scope="module", params=["workqueue", "omp", "tbb"])
def environment(request):
    variables = SEARCH | {"NUMBA_THREADING_LAYER": request.param, "NUMBA_NUM_THREADS": "3"}
    try:
        run_code("import numba; numba.get_num_threads()", **variables)
    except AssertionError:
        pytest.skip(f"Numba cannot load the {request.param} layer here")
    return variables


@pytest.mark.parametrize(
    "scenario",
    [
        "python_threads",
        "fork",
        "import_after_fork",
        "spawn_and_joblib",
        "inside_prange",
        "interrupt",
        "no_side_effects",
    ],
)
def test_scenario(environment, scenario):
    python("-m", "tests.runtime.scenarios", scenario, timeout=400, **environment)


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
        assert not added & {"scipy", "sklearn", "pandas", "dask", "matplotlib", "tqdm"}
        fs.softmax(np.ones(9))
        fs.fit([[0], [1]], [0, 1])
        assert threading.active_count() == 1
        with pytest.raises(ValueError, match="not initialized"):
            numba.threading_layer()
        """
    )
