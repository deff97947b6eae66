"""The table of jobs, their contenders and their targets, for asv and the comparison with peers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import contenders
from .contenders import NAIVE, OURS, beside_naive, ours

DTYPES = {"f32": np.float32, "f64": np.float64}


@dataclass(frozen=True)
class Workload:
    family: str
    case: str
    dtype: str
    contenders: dict[str, Callable]
    make: Callable[[], tuple]
    target: float | None = None  # the least speed-up over the fastest peer
    flops: float = 0  # the arithmetic, and the memory traffic, that no contender can avoid
    bytes: float = 0

    @property
    def name(self):
        return f"{self.family} {self.case} {self.dtype}"

    def arguments(self):
        return _arguments(self.make)

    def prepare(self, contender):
        return self.contenders[contender](*self.arguments())


@functools.lru_cache(maxsize=1)
def _arguments(make):
    return make()


def normal(shape, dtype):
    return np.random.default_rng(0).standard_normal(shape, DTYPES[dtype])


def labels(n, n_classes):
    return np.random.default_rng(1).integers(n_classes, size=n)


def regression(n, d, n_classes, dtype):
    coef = np.random.default_rng(2).standard_normal((n_classes, d + 1), DTYPES[dtype]) / d**0.5
    return normal((n, d), dtype), labels(n, n_classes), coef[:, 1:].copy(), coef[:, 0].copy()


def loss_grad(n, d, n_classes, dtype, target=None, layout="", convert=lambda X: X):
    def make():
        X, *others = regression(n, d, n_classes, dtype)
        return convert(X), *others

    case, size = f"{n:,} x {d:,} x {n_classes:,} {layout}".strip(), np.dtype(DTYPES[dtype]).itemsize
    return Workload(
        "loss_grad",
        case,
        dtype,
        contenders.LOSS_GRAD,
        make,
        target,
        4 * n * d * n_classes,
        n * d * size,
    )


def array_function(name, shape, dtype, target=None, axis=-1, with_out=False):
    def make():
        x = normal(shape, dtype)
        return (
            name,
            x,
            axis,
            np.ones_like(x[:, 0] if name == "logsumexp" else x) if with_out else None,
        )

    case = " x ".join(f"{n:,}" for n in shape) + ", axis 0" * (axis == 0) + ", out=" * with_out
    traffic = np.prod(shape) * np.dtype(DTYPES[dtype]).itemsize * (1 if name == "logsumexp" else 2)
    return Workload(name, case, dtype, contenders.ARRAY_FUNCTION, make, target, 0, traffic)


LOSS_GRAD = [
    loss_grad(*shape, dtype, target)
    for shape, targets in [
        ((60_000, 784, 10), (2.5, 1.8)),
        ((1_000_000, 32, 10), (7, 7)),
        ((500_000, 64, 5), (5, 5)),
        ((20_000, 512, 100), (1.3, 1.2)),
        ((10_000, 256, 1000), (1.1, 1.1)),
    ]
    for dtype, target in zip(DTYPES, targets, strict=True)
]

ARRAY_FUNCTIONS = [
    array_function(name, shape, dtype, target, **options)
    for name in ("softmax", "log_softmax", "logsumexp")
    for shape, targets, options in [
        ((100_000, 8), (2, 2), {}),
        ((8192, 128), (1.2, 1.5), {}),
        ((1024, 1000), (1.2, 1.5), {}),
        ((64, 50_257), (1.2, 1.5), {}),
        ((16_384, 1000), (1, 1.2), {"with_out": True}),
        ((1024, 1000), (1, 1), {"axis": 0}),
        ((10_000_000,), (1, 1), {}),
        ((16,), (0.8, 0.8), {}),
    ]
    for dtype, target in zip(DTYPES, targets, strict=True)
]

IN_PLACE = Workload(
    "cross_entropy_grad",
    "2,048 x 32,000, in place",
    "f32",
    contenders.CROSS_ENTROPY,
    lambda: (normal((2048, 32_000), "f32"), labels(2048, 32_000)),
    target=2,
    bytes=2 * 2048 * 32_000 * 4,
)

TARGETED = [*LOSS_GRAD, *ARRAY_FUNCTIONS, IN_PLACE]


def _probabilities(shape):
    return ours("reference.softmax")(normal(shape, "f32"), -1)


def _sparse_regression():
    import scipy.sparse

    n, d, per_row = 100_000, 20_000, 12
    entries = normal(n * per_row, "f64"), labels(n * per_row, d), np.arange(n + 1) * per_row
    return scipy.sparse.csr_array(entries, (n, d)), labels(n, 20), normal((20, d), "f64") / 4


def _naive_sparse(X, y, coef):
    residuals = ours("reference.softmax")(X @ coef.T, 1)
    loss = -np.log(residuals[np.arange(len(y)), y]).mean()
    residuals[np.arange(len(y)), y] -= 1
    return loss, (X.T @ residuals).T / len(y)


def _naive_hessp(X, y, coef, intercept):
    p, u = ours("reference.softmax")(X @ coef.T, 1), X @ coef.T
    return (p * (u - (p * u).sum(1, keepdims=True))).T @ X / len(y)


def _hessp(X, y, coef, intercept):
    objective, theta = ours("Objective")(X, y, fit_intercept=False), coef.ravel()
    return lambda: objective.hessp(theta, theta).reshape(coef.shape)


def _predict(X, y, coef, intercept):
    return functools.partial(ours("Model")(coef, intercept, np.arange(len(coef))).predict_proba, X)


def _naive_predict(X, y, coef, intercept):
    return lambda: ours("reference.softmax")(X @ coef.T + intercept, 1)


OTHER_KERNELS = [
    Workload(
        "softmax_backward",
        "1,024 x 1,000",
        "f32",
        beside_naive(
            "softmax_backward", lambda p, g, axis: p * (g - (p * g).sum(axis, keepdims=True))
        ),
        lambda: (_probabilities((1024, 1000)), normal((1024, 1000), "f32"), 1),
    ),
    Workload(
        "log_softmax_backward",
        "1,024 x 1,000",
        "f32",
        beside_naive(
            "log_softmax_backward", lambda z, g, axis: g - np.exp(z) * g.sum(axis, keepdims=True)
        ),
        lambda: (np.log(_probabilities((1024, 1000))), normal((1024, 1000), "f32"), 1),
    ),
    Workload(
        "softmax_jacobian",
        "100 x 100",
        "f32",
        beside_naive(
            "softmax_jacobian", lambda p: p[..., None] * (np.eye(100, dtype="f") - p[:, None])
        ),
        lambda: (_probabilities((100, 100)),),
    ),
    Workload(
        "cross_entropy",
        "200,000 x 10",
        "f32",
        beside_naive("cross_entropy", lambda *args: ours("reference.cross_entropy")(*args)),
        lambda: (normal((200_000, 10), "f32"), labels(200_000, 10)),
    ),
    Workload(
        "loss_grad",
        "100,000 x 20,000 x 20 CSR",
        "f64",
        beside_naive("loss_grad", _naive_sparse),
        _sparse_regression,
    ),
    Workload(
        "hessp",
        "50,000 x 200 x 10",
        "f32",
        {OURS: _hessp, NAIVE: lambda *args: functools.partial(_naive_hessp, *args)},
        lambda: regression(50_000, 200, 10, "f32"),
    ),
    Workload(
        "predict_proba",
        "50,000 x 200 x 10",
        "f32",
        {OURS: _predict, NAIVE: _naive_predict},
        lambda: regression(50_000, 200, 10, "f32"),
    ),
]


def sweep():
    """Shapes between and beyond the targets', to look for cliffs."""
    sizes = (2, 7, 60, 1000, 100_000)
    layouts = {
        "": np.asarray,
        "Fortran": np.asfortranarray,
        "uint8": lambda X: (X > 0).astype("u1"),
    }
    for n in (1, 10, 300, 10_000, 1_000_000):
        for k in sizes:
            for axis in (-1, 0):
                if n * k <= 10**7:
                    yield array_function("softmax", (n, k), "f32", axis=axis)
            for d in sizes:
                if n * d * k <= 10**9 and max(n * d, n * k, d * k) <= 10**7:
                    for layout, convert in layouts.items():
                        yield loss_grad(n, d, k, "f32", None, layout, convert)
