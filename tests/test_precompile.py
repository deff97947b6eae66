"""`precompile` reaches every kernel that a call can."""

from .helpers import run_code


def test_precompile_leaves_nothing_to_compile():
    """It counts what a new process has loaded, so a cache that other tests filled cannot help."""
    run_code(
        """
        import importlib, numba, numpy as np, scipy.sparse, fastsoftmax as fs
        from fastsoftmax._runtime.cache import UNITS
        from fastsoftmax._runtime.sources import SOURCES

        def loaded():
            return {(name, str(each)) for name, unit in UNITS.items() for each in unit.signatures}

        fs.precompile()
        for module in SOURCES:
            if module.startswith("fastsoftmax._kernels"):
                importlib.import_module(module)
        missed = [name for name, unit in UNITS.items() if not unit.signatures]
        assert not missed, missed

        before, rng = loaded(), np.random.default_rng(0)
        for dtype in "f4", "f8", "u1":
            X, y = (rng.random((3000, 500)) * 2).astype(dtype), rng.integers(3, size=3000)
            for x in X, X[:2], X[:, :4].copy(), X.T, X.ravel():
                fs.softmax(x, 0), fs.log_softmax(x, -1), fs.logsumexp(x, b=2)
                fs.softmax(x, -1, where=x > 0), fs.top_k(x, 2), fs.sample(x, top_p=0.5)
            fs.cross_entropy_grad(X, y, label_smoothing=0.1)
            fs.cross_entropy(X[:9], y[:9]), fs.log_softmax_backward(X[0], X[1], 0)
            fs.softmax_jacobian(X[:2]), fs.softmax_jacobian(X[:2, ::9])
            for rows in 5, 3000:
                for coef in X[:40, :99], X[:, :99]:
                    features, labels = X[:rows, :99], y[:rows]
                    fs.loss_grad(features, labels, coef)
                    fs.loss_grad(features, labels, coef, softcap=9.0, skip_below=1e-3, l2=1.0)
                    fs.linear_cross_entropy(features, labels, coef, reduction="none")
            for features in X, X[:, :30], scipy.sparse.csr_array(X):
                for l1_ratio in 0, 1:
                    model = fs.fit(features, y, C=0.01, l1_ratio=l1_ratio)
                    model.predict_proba(features), model.predict(features[:1])
            fs.summarize(fs.fit(X[:, :3], y, C=np.inf), X[:, :3], y, robust=True)
        inside = numba.njit(lambda x: (fs.softmax(x, temperature=2), fs.cross_entropy(x, 1)))
        inside(np.ones(3, "f4"))
        both = lambda x, i: (fs.segment_softmax(x, i), fs.segment_logsumexp(x, index=i))
        numba.njit(both)(np.ones(2), np.array([0, 2]))
        assert loaded() == before, loaded() - before
        """,
        timeout=1800,
    )
