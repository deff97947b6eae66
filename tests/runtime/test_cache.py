"""The compile cache, on a copy of the package."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fastsoftmax as fs

from ..helpers import run_code

PROBE = """
import numpy as np, fastsoftmax as fs
from fastsoftmax._kernels.reductions.direct import LONG_ROWS
kernel = next(iter(LONG_ROWS.values())).serial
print(fs.softmax(np.zeros(4, "{}"))[0], "hit" if kernel.stats.cache_hits else "miss")
"""


@pytest.fixture
def package(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(fs.__file__).parent, tmp_path / "fastsoftmax", ignore=ignored)


def probe(package, dtype="f4", **environment):
    variables = {
        "NUMBA_CACHE_DIR": "",
        "XDG_CACHE_HOME": str(package.parent / "home"),
    } | environment
    return run_code(PROBE.format(dtype), cwd=package.parent, **variables).strip()


def test_it_hits_survives_damage_and_is_never_stale(package):
    assert [probe(package), probe(package)] == ["0.25 miss", "0.25 hit"]
    (entry,) = package.rglob("*.kernel")
    for size in 0, entry.stat().st_size // 2:
        entry.write_bytes(entry.read_bytes()[:size])
        assert probe(package) == "0.25 miss"
    assert probe(package) == "0.25 hit"
    callee = package / "_kernels" / "formulas" / "softmax.py"
    callee.write_text(callee.read_text().replace("(peak - 1.0) + rest", "(peak + 3.0) + rest"))
    assert probe(package) == "0.125 miss"
    assert not entry.exists()


def test_processes_that_start_together(package):
    dtypes = ["f4", "f8"] * 2
    with ThreadPoolExecutor(4) as pool:
        assert {out.split()[0] for out in pool.map(lambda d: probe(package, d), dtypes)} == {"0.25"}
    assert [probe(package, "f4"), probe(package, "f8")] == ["0.25 hit"] * 2


def test_a_read_only_install(package):
    # A file where the folder should be stops even root from writing there.
    (package / "__pycache__").touch()
    assert [probe(package), probe(package)] == ["0.25 miss", "0.25 hit"]
    (entry,) = (package.parent / "home").rglob("*.kernel")
    assert probe(package, XDG_CACHE_HOME=str(entry)) == "0.25 miss"


def test_a_cache_that_was_filled_at_install_time_is_read_from_there(package, tmp_path):
    probe(package)
    assert probe(package, NUMBA_CACHE_DIR=str(tmp_path / "elsewhere")) == "0.25 hit"


def test_precompile_leaves_nothing_to_compile():
    run_code("import fastsoftmax; fastsoftmax.precompile()")
    run_code(
        """
        import numpy as np, scipy.sparse, fastsoftmax as fs
        from fastsoftmax._runtime.cache import KernelCache

        def refuse(cache, signature, result):
            raise AssertionError(f"{cache.name} was compiled for {signature}")

        KernelCache.save_overload = refuse
        rng = np.random.default_rng(0)
        for dtype in "f4", "f8", "u1":
            X, y = (rng.random((3000, 500)) * 2).astype(dtype), rng.integers(3, size=3000)
            for x in X, X[:2], X[:, :4].copy(), X.T, X.ravel():
                fs.softmax(x, 0), fs.log_softmax(x, -1), fs.logsumexp(x, b=2)
            fs.cross_entropy_grad(X, y, label_smoothing=0.1)
            fs.cross_entropy(X[:9], y[:9]), fs.log_softmax_backward(X[0], X[1], 0)
            fs.softmax_jacobian(X[:2]), fs.softmax_jacobian(X[:2, ::9])
            for rows in 5, 3000:
                fs.loss_grad(X[:rows, :9], y[:rows], X[:40, :9])
            for features in X, X[:, :30], scipy.sparse.csr_array(X):
                for l1_ratio in 0, 1:
                    fs.fit(features, y, C=0.01, l1_ratio=l1_ratio).predict_proba(features)
        """
    )
