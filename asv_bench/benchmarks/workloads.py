"""The table of jobs and their contenders, for asv and the comparison with peers."""

import functools
import math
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
    flops: float = 0  # the arithmetic, and the memory traffic, that no contender can avoid
    reads: int = 0
    writes: int = 0
    exponentials: int = 0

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


def loss_grad(n, d, n_classes, dtype, layout="", convert=lambda X: X):
    def make():
        X, *others = regression(n, d, n_classes, dtype)
        return convert(X), *others

    case, size = f"{n:,} x {d:,} x {n_classes:,} {layout}".strip(), np.dtype(DTYPES[dtype]).itemsize
    flops, reads = 4 * n * d * n_classes, n * d * size
    return Workload(
        "loss_grad", case, dtype, contenders.LOSS_GRAD, make, flops, reads, 0, n * n_classes
    )


def array_function(name, shape, dtype, axis=-1, with_out=False):
    def make():
        x = normal(shape, dtype)
        return (
            name,
            x,
            axis,
            np.ones_like(x[:, 0] if name == "logsumexp" else x) if with_out else None,
        )

    case = " x ".join(f"{n:,}" for n in shape) + ", axis 0" * (axis == 0) + ", out=" * with_out
    reads = math.prod(shape) * np.dtype(DTYPES[dtype]).itemsize
    writes = 0 if name == "logsumexp" else reads
    return Workload(
        name, case, dtype, contenders.ARRAY_FUNCTION, make, 0, reads, writes, math.prod(shape)
    )


LOSS_GRAD = [
    loss_grad(*shape, dtype)
    for shape in [
        (60_000, 784, 10),
        (1_000_000, 32, 10),
        (500_000, 64, 5),
        (20_000, 512, 100),
        (10_000, 256, 1000),
    ]
    for dtype in DTYPES
]

# The three functions share their loops, so softmax alone stands for float64.
ARRAY_FUNCTIONS = [
    array_function(name, shape, dtype, **options)
    for name in ("softmax", "log_softmax", "logsumexp")
    for shape, options in [
        ((100_000, 8), {}),
        ((8192, 128), {}),
        ((1024, 1000), {}),
        ((64, 50_257), {}),
        ((16_384, 1000), {"with_out": True}),
        ((1024, 1000), {"axis": 0}),
        ((10_000_000,), {}),
        ((16,), {}),
    ]
    for dtype in (DTYPES if name == "softmax" else ["f32"])
]

IN_PLACE = Workload(
    "cross_entropy_grad",
    "2,048 x 32,000, in place",
    "f32",
    contenders.CROSS_ENTROPY,
    lambda: (normal((2048, 32_000), "f32"), labels(2048, 32_000)),
    reads=2048 * 32_000 * 4,
    writes=2048 * 32_000 * 4,
    exponentials=2048 * 32_000,
)

RACED = [*LOSS_GRAD, *ARRAY_FUNCTIONS, IN_PLACE]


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
    def call():
        logits = X @ coef.T + intercept
        exps = np.exp(logits - logits.max(1, keepdims=True))
        return exps / exps.sum(1, keepdims=True)

    return call


def _predict_proba(n, d, n_classes, dtype):
    table = {OURS: _predict, NAIVE: _naive_predict}
    make = functools.partial(regression, n, d, n_classes, dtype)
    return Workload("predict_proba", f"{n:,} x {d} x {n_classes}", dtype, table, make)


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
    _predict_proba(50_000, 200, 10, "f32"),
]


def _choice(name, table, n_rows, setting):
    """Logits with about the spread of a language model's."""
    make = lambda: (3 * normal((n_rows, 50_257), "f32"),)  # noqa: E731
    return Workload(name, f"{n_rows} x 50,257, {setting}", "f32", table, make)


TOP_K = [_choice("top_k", contenders.TOP_K, n_rows, "k=50") for n_rows in (1, 64)]
SAMPLE = [_choice("sample", contenders.SAMPLE, n_rows, "top_p=0.9") for n_rows in (1, 64)]


def _short_call(case, step=1, **options):
    def make():
        return normal(16 * step, "f32")[::step], options

    return Workload("softmax", f"16, {case}", "f32", contenders.WITH_OPTIONS, make)


SHORT_CALLS = [
    _short_call("temperature=2", temperature=2),
    _short_call("masked", where=np.arange(16) % 3 > 0),
    _short_call("strided", step=2),
    _predict_proba(1, 64, 10, "f64"),
]


def sweep():
    """Shapes between and beyond the others, to look for cliffs."""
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
                        yield loss_grad(n, d, k, "f32", layout, convert)
