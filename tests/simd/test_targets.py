"""The kernels' own tests again, compiled for other CPUs, and not compiled at all."""

import platform

import pytest

from fastsoftmax._simd import target

from ..helpers import python, run_code

# Each pairing of a register's bytes and the number of registers, and the features to compile for.
# AVX-512's and ARM's shapes are feigned, and LLVM lowers them to this processor's instructions.
AVX2 = "+sse4.1,+avx,+avx2,+fma,+f16c,+bmi2"
TARGETS = {
    "avx512": ((64, 32), target.FEATURES),
    "avx2": ((32, 16), AVX2 if "+avx2" in target.FEATURES else target.FEATURES),
    "sse2": ((16, 16), ""),
    "neon": ((16, 32), ""),
}
# The last two have the same vectors, so they take a precision each.
SELECTED = {"sse2": "TestTiles or float64", "neon": "TestTiles or float32"}


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="imitated on x86-64")
@pytest.mark.parametrize("name", TARGETS)
def test_the_kernels_for_another_processor(name):
    registers, features = TARGETS[name]
    if (registers, features) == ((target.REGISTER_BYTES, target.REGISTERS), target.FEATURES):
        pytest.skip("every other test runs that code")
    environment = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    environment["FASTSOFTMAX_TEST_REGISTERS"] = "{} {}".format(*registers)
    code = "from fastsoftmax._simd import target; print((target.REGISTER_BYTES, target.REGISTERS))"
    assert run_code(code, **environment).strip() == str(registers)
    files = "tests/simd/test_simd.py", "tests/simd/test_kernels.py"
    selected = "-k", f"test_simd or {SELECTED.get(name, 'Test')}"
    python("-m", "pytest", "-xq", "-p", "no:cacheprovider", *files, *selected, **environment)


def test_answers_are_right_without_the_jit():
    run_code(
        """
        import numpy as np, scipy.sparse, scipy.special, fastsoftmax as fs
        from numpy.testing import assert_allclose
        from sklearn.linear_model import LogisticRegression
        from fastsoftmax._runtime import routes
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
            forms = X, np.asfortranarray(X), scipy.sparse.csr_array(X)
            for form, loop in zip(forms, ["fused", "pieces", None]):
                with routes.force(loop=loop):
                    results = fs.loss_grad(form, y, coef, intercept, l2=0.1)
                for a, b in zip(results, exact):
                    assert_allclose(a, b, atol=1e-5)
            assert_allclose(fs.cross_entropy_grad(X, y)[0], fs.reference.cross_entropy(X, y), 1e-5)

        X = X[:, :2]
        exact = LogisticRegression(tol=1e-10).fit(X, y).predict_proba(X)
        assert_allclose(fs.fit(X, y).predict_proba(X), exact, atol=1e-6)
        assert fs.fit(X, y, l1_ratio=1).converged
        for form in X, scipy.sparse.csr_array(X):
            with routes.force(large=True):
                assert_allclose(fs.fit(form, y).predict_proba(X), exact, atol=1e-3)
        """,
        NUMBA_DISABLE_JIT="1",
        PYTHONWARNINGS="error::RuntimeWarning",
    )
