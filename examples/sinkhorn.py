"""Optimal transport by Sinkhorn's iterations in the log domain, beside the same with SciPy."""

import time

import numpy as np
import scipy.special

import fastsoftmax as fs


def fused(log_kernel, potential, axis):
    return fs.logsumexp(log_kernel, axis, offset=potential, keepdims=True)


def with_scipy(log_kernel, potential, axis):
    return scipy.special.logsumexp(log_kernel + potential, axis, keepdims=True)


def transport_cost(cost, blur, logsumexp, n_steps):
    """Between two uniform distributions (Cuturi, 2013)."""
    (n, m), log_kernel = cost.shape, -cost / blur
    g = np.zeros((1, m))
    for _ in range(n_steps):
        f = -np.log(n) - logsumexp(log_kernel, g, 1)
        g = -np.log(m) - logsumexp(log_kernel, f, 0)
    return (np.exp(log_kernel + f + g) * cost).sum()


rng = np.random.default_rng(0)
sources, targets = rng.normal(size=(800, 1, 2)), rng.random((1000, 2)) + 1
cost = ((sources - targets) ** 2).sum(axis=2)
for name, logsumexp in ("fastsoftmax", fused), ("SciPy", with_scipy):
    transport_cost(cost, 0.1, logsumexp, 1)  # compiles the kernel, or loads it
    start = time.perf_counter()
    result = transport_cost(cost, 0.1, logsumexp, 40)
    print(f"{name:12} cost {result:.9f} in {time.perf_counter() - start:.3f} s")
