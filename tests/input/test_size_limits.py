"""What cannot fit in memory is refused before it starts. Each case runs in a capped process."""

import json
import sys

import numpy as np
import pytest
import scipy.sparse

import fastsoftmax as fs

from ..helpers import peak_bytes, run_code

CAP = 4_000_000_000
# Each call, and the sizes that its refusal has to give.
TOO_LARGE = {
    "fit(csr_array((100, 10**9)), np.arange(100) % 50)": "50 classes and 1,000,000,000 features",
    "fit(csr_array((100, 10**8)), np.arange(100) % 2)": "2 classes and 100,000,000 features",
    "fit(coo_array((100, 10**12)), np.arange(100) % 2)": "1,000,000,000,000 features",
    "fit(zeros(3000, 10**6), np.arange(3000) % 300)": "300 classes and 1,000,000 features",
    "fit_path(zeros(3000, 10**6), np.arange(3000) % 300, [1])": "300,000,300 parameters",
    "fit_cv(zeros(3000, 10**6), np.arange(3000) % 300, [1])": "300,000,300 parameters",
    "Objective(zeros(100, 999), np.arange(100)).hessian(np.zeros(10**5))": "100,000 parameters",
    "summarize(model(100, 999), zeros(2000, 999), np.arange(2000) % 100)": "100 classes x 999",
    "model(10**4, 1).predict_proba(zeros(10**6, 1))": "1,000,000 rows and 10,000 classes",
    "softmax_jacobian(np.zeros(10**5))": "(100000, 100000)",
    "softmax(zeros(10**6, 10**6), 1)": "(1000000, 1000000)",
    "cross_entropy_grad(zeros(10**6, 10**6), zeros(10**6))": "(1000000, 1000000)",
    "cross_entropy(zeros(10**12, 2), zeros(10**12), reduction='none')": "(1000000000000,)",
    "loss_grad(zeros(1, 10**6), [0], zeros(10**6, 10**6))": "(1000000, 1000000)",
    "sample([0, 1], size=10**12)": "(1000000000000,)",
    "sample(zeros(2**31))": "2,147,483,648 entries",
    "top_k(zeros(10**12, 2), 1)": "(1000000000000, 1)",
}


@pytest.fixture(scope="module")
def refusals():
    """Each call's error, and the most memory that it had asked for by then."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a cap on a process's data")
    code = f"""
        import json, resource, tracemalloc
        import numpy as np
        from scipy.sparse import coo_array, csr_array
        from fastsoftmax import *

        def zeros(*shape):
            return np.broadcast_to(0.0, shape)

        def model(K, d):
            return Model(np.zeros((K, d)), np.zeros(K), np.arange(K), C=np.inf, converged=True)

        resource.setrlimit(resource.RLIMIT_DATA, ({CAP}, {CAP}))
        found = {{}}
        for call in {list(TOO_LARGE)}:
            tracemalloc.start()
            try:
                eval(call)
            except MemoryError as error:
                found[call] = isinstance(error, ValueError), str(error)
                found[call] += (tracemalloc.get_traced_memory()[1],)
            tracemalloc.stop()
        print(json.dumps(found))
    """
    return json.loads(run_code(code, OPENBLAS_NUM_THREADS="1"))


@pytest.mark.parametrize("call", TOO_LARGE)
def test_the_refusal_comes_before_the_work_and_gives_the_sizes(refusals, call):
    is_value_error, message, peak = refusals[call]
    assert is_value_error
    assert TOO_LARGE[call] in message
    assert "can have only 4.0 GB" in message
    assert peak < CAP / 4  # sparse input first takes a number for each column


def test_more_classes_than_float32_can_count_are_refused():
    coef = np.broadcast_to(np.float32(0), (2**24 + 1, 1))
    with pytest.raises(ValueError, match="16,777,217 classes, but the most is 16,777,216"):
        fs.linear_cross_entropy(np.ones((1, 1), np.float32), [0], coef)
    for loss in fs.cross_entropy, fs.cross_entropy_grad:
        with pytest.raises(ValueError, match="2,147,483,648 classes, but the most is 16,777,216"):
            loss(np.broadcast_to(0.0, 2**31), 0)


@pytest.mark.parametrize("Cs", [10**8, range(1, 10**8)])
@pytest.mark.parametrize("function", [fs.fit_path, fs.fit_cv])
def test_a_huge_grid_is_refused(function, Cs):
    with pytest.raises(ValueError, match="more than 10,000 values of C"):
        function([[0], [1]], [0, 1], Cs)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_the_history_of_a_long_fit_with_many_classes_is_capped(rng, form):
    X = rng.normal(size=(800, 4000)) * (rng.random((800, 4000)) < 0.02)
    X, y, models = form(X), np.arange(800) % 400, []

    def fit():
        with pytest.warns(fs.ConvergenceWarning):
            models.append(fs.fit(X, y, C=1e4, tol=0, max_iter=15))

    # Fifteen pairs of history alone would be thirty times the coefficients.
    assert peak_bytes(fit) < 18 * models[0].coef.nbytes
