"""Every sum that the solvers ask for, in each loop and storage, beside NumPy."""

import numba
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose

import fastsoftmax as fs
from fastsoftmax._input.reading import as_design
from fastsoftmax._input.samples import Samples
from fastsoftmax._kernels.formulas.options import Options
from fastsoftmax._kernels.linear.call import Operands, Request, Shape, Task, describe, pack, unpack
from fastsoftmax._linear.engine import Linear
from fastsoftmax._linear.plan import Plan
from fastsoftmax._linear.sums import accumulate
from fastsoftmax._runtime import routes
from fastsoftmax._simd.convert import KINDS

from ..helpers import fenced, make_problem


@pytest.mark.parametrize("form", [fenced, scipy.sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("size", [(150, 300, 6), (290, 37, 210), (3, 2100, 5)], ids=str)
@pytest.mark.parametrize("soft", [False, True])
def test_every_task_with_a_centre_and_an_offset(rng, loop, dtype, form, size, soft):
    X, y, coef, intercept = make_problem(rng, *size, dtype)
    (n, d, n_classes), weights = size, np.arange(size[0]) % 3
    targets = rng.random((n, n_classes)) if soft else np.eye(n_classes)[y]
    centre, offset = rng.normal(size=d) * (np.arange(d) < 3), rng.normal(size=(n, n_classes))
    offset[1, y[1] - 1] = 0 if soft else -np.inf
    design = as_design(form(X)).with_offset(offset)
    samples = Samples(design, targets if soft else y, weights, n_classes)
    model = Linear(np.asfortranarray(coef), intercept, np.dtype(dtype), centre)
    second = Operands(second_coef=coef[::-1] * 2, second_intercept=intercept[::-1])

    X, masses = X - centre, (weights * targets.sum(axis=1))[:, None]
    p = scipy.special.softmax(X @ coef.T + intercept + offset, axis=1)
    change = X @ second.second_coef.T + second.second_intercept
    change -= (p * change).sum(axis=1, keepdims=True)
    kept = p * np.maximum(1 + change, 0)
    kept /= kept.sum(axis=1, keepdims=True)
    loss = -(weights[:, None] * scipy.special.xlogy(targets, p)).sum()
    divergence = (masses * (kept - p) ** 2 / np.where(p > 0, p, 1)).sum()
    for request, given, value, residuals, features in [
        (Request(Task.LOSS), Operands(), loss, masses * p - weights[:, None] * targets, X),
        (Request(Task.CURVATURE), Operands(), 0, masses * p * (1 - p), X),
        (Request(Task.CURVATURE, squares=True), Operands(), 0, masses * p * (1 - p), X**2),
        (Request(Task.HESSIAN_PRODUCT), second, 0, masses * p * change, X),
        (Request(Task.DUAL_STEP), second, divergence, masses * (kept - p), X),
    ]:
        expected = value, residuals.T @ features, residuals.sum(axis=0)
        for ours, theirs in zip(accumulate(samples, model, request, given), expected, strict=True):
            assert_allclose(ours, theirs, 0, 300 * np.finfo(dtype).eps * np.abs(theirs).max())


@pytest.mark.parametrize(
    ("size", "is_fused"),
    [((60_000, 784, 10), True), ((1024, 768, 50_000), False), ((20, 3_000_000, 10), False)],
)
def test_the_plan_follows_the_shape(size, is_fused):
    rows = np.empty((2, size[1]), np.float32)
    operands = Operands(rows, rows, grad_coef=rows)
    assert Plan(Shape(*size), rows.dtype, operands, Request(Task.LOSS)).is_fused == is_fused


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1, "C": 0.3}])
def test_a_fit_is_the_same_in_every_nest(rng, loop, dtype, options):
    X, y, _, _ = make_problem(rng, 900, 70, 25, dtype)
    model = fs.fit(X + dtype(100), y, **options)
    with routes.force(loop=None, piece_rows=None):
        expected = fs.fit(X, y, **options)
    assert model.converged
    assert_allclose(model.history[-1], expected.history[-1], rtol=2e-5)


def fields_of(call):
    arrays, shape, asked = unpack(call)
    numbers = asked.skip_below, asked.temperature, asked.beta, asked.scale, asked.l2
    flags = asked.task, asked.squares, asked.screens
    return arrays.X, arrays.coef, arrays.terms, shape, numbers, flags, asked.options


@pytest.mark.parametrize("read", [fields_of, numba.njit(fields_of)], ids=["python", "compiled"])
def test_a_kernel_reads_each_field_that_python_wrote(read):
    X, terms, options = np.ones((4, 6), "f4")[:, ::2], np.ones(4), Options(0.1, 2.0, 0.3, -7.0, 1.0)
    operands, shape = Operands(X, terms=terms), Shape(4, 3, 5)
    request = Request(Task.DUAL_STEP, 0.25, 3.0, 0.5, squares=False, screens=True, options=options)
    assert read(pack(describe(operands, shape, request), operands, 8.0, 9.0)) == (
        (X.ctypes.data, KINDS[X.dtype], 24, 8),
        (0, 0, 0, 0),
        (terms.ctypes.data, KINDS[terms.dtype], 0, 8),
        (4, 3, 5),
        (0.25, 3.0, 0.5, 8.0, 9.0),
        (Task.DUAL_STEP, 0, 1),
        options,
    )
