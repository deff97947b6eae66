"""The C interface. `examples/c_caller.py` calls every function from C, through the header."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import fastsoftmax as fs
from fastsoftmax import cabi

from .helpers import make_problem

HEADER = Path(fs.get_include(), "fastsoftmax.h").read_text()
STATUS = {name: int(code) for name, code in re.findall(r"FASTSOFTMAX_(\w+) = (\d+)", HEADER)}


def call(family, dtype, *args):
    function = cabi.function(f"{family}_f{np.finfo(dtype).bits}").ctypes
    return function(
        *(
            a.ctypes.data_as(kind) if isinstance(a, np.ndarray) else a
            for a, kind in zip(args, function.argtypes, strict=True)
        )
    )


@pytest.mark.parametrize("name", cabi.NAMES)
def test_the_header_declares_each_signature(name):
    declared = name.removeprefix("log_")
    assert f"fastsoftmax_{name}" in HEADER
    parameters = re.search(rf"\(\*fastsoftmax_{declared}\)\((.*?)\)", HEADER, re.DOTALL)[1]
    kinds = {"int64_t": ctypes.c_int64, "float": ctypes.c_float, "double": ctypes.c_double}
    expected = [
        ctypes.POINTER(kinds[kind]) if star else kinds[kind]
        for kind, star in re.findall(r"(\w+) (\*?)\w+(?:,|$)", parameters)
    ]
    assert list(cabi.function(name).ctypes.argtypes) == expected


def test_array_functions_with_strides(rng, dtype):
    x = rng.normal(size=(5, 30)).astype(dtype)
    out = np.zeros((5, 25), dtype)
    totals = np.zeros(5, dtype)
    for name in "softmax", "log_softmax":
        assert call(name, dtype, 5, 21, x, 30, out, 25) == STATUS["OK"]
        assert_allclose(out[:, :21], getattr(scipy.special, name)(x[:, :21], axis=1), rtol=1e-5)
        assert not out[:, 21:].any()
    assert call("logsumexp", dtype, 5, 21, x, 30, totals) == STATUS["OK"]
    assert_allclose(totals, scipy.special.logsumexp(x[:, :21], axis=1), rtol=1e-5)


@pytest.mark.parametrize("optional", [True, False])
def test_losses(rng, dtype, optional):
    X, y, coef, intercept = make_problem(rng, 50, 9, 4, dtype)
    weights, intercept = (rng.random(50).astype(dtype), intercept) if optional else (None, None)
    loss = np.zeros(1)
    grad = np.zeros((4, 9), dtype)
    grad_intercept = np.zeros(4, dtype) if optional else None
    assert (
        call(
            "loss_grad",
            dtype,
            50,
            7,
            4,
            X,
            9,
            y,
            coef,
            9,
            intercept,
            weights,
            loss,
            grad,
            9,
            grad_intercept,
        )
        == 0
    )
    expected = fs.reference.loss_grad(X[:, :7], y, coef[:, :7], intercept, sample_weight=weights)
    assert_allclose(loss, expected.loss, rtol=1e-5)
    assert_allclose(grad, np.pad(expected.grad_coef, [(0, 0), (0, 2)]), atol=1e-6)
    if optional:
        assert_allclose(grad_intercept, expected.grad_intercept, atol=1e-6)
    expected = fs.cross_entropy_grad(X, y, sample_weight=weights)
    assert call("cross_entropy_grad", dtype, 50, 9, X, 9, y, weights, loss, X, 9) == 0
    assert_allclose(loss, expected[0], rtol=1e-5)
    assert_allclose(X, expected[1], atol=1e-7)


OUTPUTS = np.zeros(7)


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"rows": -1}, "BAD_SIZE"),
        ({"classes": 0}, "BAD_SIZE"),
        ({"ld": 2}, "BAD_STRIDE"),
        ({"logits": None}, "NULL_POINTER"),
        ({"labels": None}, "NULL_POINTER"),
        ({"loss": None}, "NULL_POINTER"),
        ({"labels": np.array([0, 3])}, "BAD_LABEL"),
        ({"weights": np.array([1, np.nan])}, "BAD_WEIGHT"),
        ({"logits": OUTPUTS}, "OVERLAP"),
    ],
)
def test_an_error_leaves_the_outputs_untouched(change, status):
    inputs = {
        "rows": 2,
        "classes": 3,
        "logits": np.ones(6),
        "ld": 3,
        "labels": np.arange(2),
        "weights": None,
    }
    arguments = inputs | {"loss": OUTPUTS[:1], "grad": OUTPUTS[1:], "ldgrad": 3} | change
    assert call("cross_entropy_grad", np.float64, *arguments.values()) == STATUS[status]
    assert not OUTPUTS.any()


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="softmax_f32, softmax_f64"):
        cabi.function("softmax")
