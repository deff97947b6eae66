import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from fastsoftmax._runtime import routes, threads

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# The default count is read once. Read it now, since a Dask cluster sets OMP_NUM_THREADS=1 here too.
threads._default_count()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.fixture(params=[*routes.LOOPS, "as planned"])
def loop(request):
    """Send the linear layer through one loop, in several pieces, or leave it to the plan."""
    forced = {} if request.param == "as planned" else {"loop": request.param, "piece_rows": 130}
    with routes.force(**forced):
        yield request.param


@pytest.fixture(params=["newton", "lbfgs"])
def solver(request):
    """Run a test with each solver, by making every problem count as large for the second."""
    forced = {"large": True, "without": ("newton", "dual")} if request.param == "lbfgs" else {}
    with routes.force(**forced):
        yield request.param


def pytest_collection_modifyitems(items):
    """Start the two long compiles first, on a worker each. Then all other tests share the cache."""
    items.sort(key=lambda item: item.path.name not in ("test_targets.py", "test_precompile.py"))
