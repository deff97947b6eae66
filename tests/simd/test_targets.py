"""The kernels' own tests again, compiled for other CPUs, and not compiled at all."""

import pytest

from fastsoftmax._simd import target

from ..helpers import python, run_code

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c"}
KERNEL_TESTS = ["tests/simd/test_simd.py", "tests/functions", "tests/regression/test_objective.py"]


@pytest.mark.parametrize(
    ("environment", "width"),
    [(AVX2, 32), ({"NUMBA_CPU_NAME": "generic"}, 16)],
    ids=["avx2", "generic"],
)
def test_other_vector_widths(environment, width):
    if width == 32 and "+avx2" not in target.FEATURES.split(","):
        pytest.skip("this CPU cannot run AVX2")
    code = "from fastsoftmax._simd.target import REGISTER_BYTES; print(REGISTER_BYTES)"
    assert int(run_code(code, **environment)) == width
    python("-m", "pytest", "-xq", "-p", "no:cacheprovider", *KERNEL_TESTS, **environment)


def test_answers_are_right_without_the_jit():
    run_code(
        """
        import numpy as np, scipy.sparse, scipy.special, fastsoftmax as fs
        from numpy.testing import assert_allclose
        from sklearn.linear_model import LogisticRegression
        from fastsoftmax._regression.solvers import limits
        from tests.helpers import make_problem

        rng = np.random.default_rng(0)
        for dtype, tolerance in ("f8", 1e-13), ("f4", 1e-5), ("f2", 5e-3):
            for shape, axis in ((3, 70), 1), ((300, 3), 1), ((5, 40), 0), ((3, 4, 5), (0, 2)):
                x = rng.normal(size=shape).astype(dtype)
                for name in "softmax", "log_softmax", "logsumexp":
                    exact = getattr(scipy.special, name)(x.astype(float), axis)
                    assert_allclose(getattr(fs, name)(x, axis), exact, tolerance, tolerance)
        assert fs.softmax([np.inf, 0, 9], where=[True, True, False]).tolist() == [1, 0, 0]
        assert_allclose(fs.logsumexp([0.0, 1.0], b=[3, -1]), -1.2668480994676242)

        for dtype in np.float32, np.float64:
            X, y, coef, intercept = make_problem(rng, 40, 70, 3, dtype)
            exact = fs.reference.loss_grad(X, y, coef, intercept, l2=0.1)
            for form in X, np.asfortranarray(X), scipy.sparse.csr_array(X):
                for a, b in zip(fs.loss_grad(form, y, coef, intercept, l2=0.1), exact):
                    assert_allclose(a, b, atol=1e-5)
            assert_allclose(fs.cross_entropy_grad(X, y)[0], fs.reference.cross_entropy(X, y), 1e-5)

        X = X[:, :2]
        exact = LogisticRegression(tol=1e-10).fit(X, y).predict_proba(X)
        assert_allclose(fs.fit(X, y).predict_proba(X), exact, atol=1e-6)
        assert fs.fit(X, y, l1_ratio=1).converged
        limits.NEWTON_PARAMETERS = limits.ALWAYS_NEWTON_PARAMETERS = 0
        for form in X, scipy.sparse.csr_array(X):
            assert_allclose(fs.fit(form, y).predict_proba(X), exact, atol=1e-3)
        """,
        NUMBA_DISABLE_JIT="1",
        PYTHONWARNINGS="error::RuntimeWarning",
    )
