"""`precompile` reaches every kernel that a call can."""

from .helpers import run_code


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
