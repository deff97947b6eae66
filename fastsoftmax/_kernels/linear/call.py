"""The arguments of the linear layer's kernels, and how they get there from Python."""

import enum
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np
from numpy import intp
from numpy.typing import NDArray

from ..._runtime.jit import inline
from ..._simd.convert import KINDS
from ..._simd.lowering import Emitter, PointerType, lowers
from ..._simd.pointer import Pointer, pointer, stack
from ..formulas.options import PLAIN, Options
from ..memory.blocks import ABSENT, Matrix
from ..memory.panels import data_of
from ..reductions.block import Given


class Task(enum.IntEnum):
    """What a pass over the samples is for."""

    # With the formula `cross_entropy`:
    LOSS = enum.auto()
    # With `curvature`, where `h = w p (1 - p)`:
    CURVATURE = enum.auto()  # The residuals are `h`.
    HESSIAN_PRODUCT = enum.auto()  # They are the change that the second layer makes in `w p`.
    DUAL_STEP = enum.auto()  # The same, but no probability is taken below zero.
    # With the formulas of those names in `token_formulas`:
    TOKEN_SCORES = enum.auto()
    SCORE_RESIDUALS = enum.auto()
    DIVERGENCE = enum.auto()
    # With `predictions`:
    SCORES = enum.auto()
    PROBABILITIES = enum.auto()
    LOG_PROBABILITIES = enum.auto()
    BEST_CLASS = enum.auto()


class Shape(NamedTuple):
    n_rows: int
    n_features: int
    n_classes: int


class Operands(NamedTuple):
    """Each is an array or None in Python, and a `Matrix` in a kernel. A vector is a single row."""

    X: Any = None  # dense, or the values of a CSR matrix
    coef: Any = None
    intercept: Any = None
    results: Any = None  # a row for each sample, of what the formula gives
    labels: Any = None
    targets: Any = None
    weights: Any = None
    class_weight: Any = None
    grad_coef: Any = None  # contiguous along a class for dense rows, and along a feature for CSR
    grad_intercept: Any = None
    grad_X: Any = None
    offset: Any = None
    centre: Any = None
    second_coef: Any = None  # of a second layer, such as a Hessian-vector product's vector
    second_intercept: Any = None
    indices: Any = None
    indptr: Any = None
    terms: Any = None  # what a formula is given for each row, from an earlier pass


class Request(NamedTuple):
    """What to do with the operands."""

    task: int  # a `Task`
    scale: float = 1.0  # of every weight
    l2: float = 0.0  # on the second layer if there is one, else on the first
    skip_below: float = 0.0
    temperature: float = 1.0  # of token scores and divergences
    beta: float = 0.0  # of a divergence
    squares: bool = False  # The gradient of `coef` takes `X**2`.
    screens: bool = False  # `X` is yet to be checked for NaN.
    options: Options = PLAIN


# Numba takes tens of microseconds to read named tuples, so Python passes plain ones: what
# `describe` gives, each operand's `id`, the numbers of the request, and its options.
Call: TypeAlias = tuple[NDArray, tuple[int, ...], tuple, tuple[float, ...]]
N_OPERANDS, N_FIELDS = len(Operands._fields), len(Matrix._fields)
TABLE = N_OPERANDS * N_FIELDS
_NO_IDS = (0,) * N_OPERANDS


def describe(operands: Operands, shape: Shape, task: int) -> NDArray:
    """Each one's `Matrix`, with an address of 1 if it is present; and then the shape and task."""
    forms = np.zeros((N_OPERANDS + 1, N_FIELDS), np.intp)
    for i, array in enumerate(operands):
        if array is not None:
            forms[i] = 1, KINDS[array.dtype], *(0, *array.strides)[-2:]
    forms[-1] = *shape, task
    return forms


def pack(forms: NDArray, operands: tuple, request: Request) -> Call:
    """The caller keeps the `operands` alive. It may leave out absent ones at the end."""
    ids = *map(id, operands), *_NO_IDS[len(operands) :]
    return forms, ids, request[1:-1], request.options[:]


def _matrices(table: Pointer) -> tuple[Matrix, ...]:
    """One for each operand, from their fields side by side."""
    return tuple(Matrix(*fields) for fields in table.window(TABLE).reshape(-1, N_FIELDS).tolist())


@lowers(_matrices, PointerType, returns=numba.typeof((ABSENT,) * N_OPERANDS))
def _load_matrices(code: Emitter, table: Any) -> Any:
    return code.load(table, code.llvm(code.result))


@inline
def bind(forms: NDArray, arrays: tuple) -> Operands:
    table = stack(intp(0), TABLE)
    for i in range(TABLE):
        table[i] = pointer(forms)[i]
    for i in range(N_OPERANDS):
        if forms[i, 0]:
            table[N_FIELDS * i] = data_of(arrays[i])
    return Operands(*_matrices(table))


@inline
def unpack(call: Call) -> tuple[Operands, Shape, Request]:
    forms, arrays, numbers, options = call
    shape, task = Shape(forms[-1, 0], forms[-1, 1], forms[-1, 2]), forms[-1, 3]
    scale, l2, skip_below, temperature, beta, squares, screens = numbers
    request = Request(
        task, scale, l2, skip_below, temperature, beta, squares, screens, Options(*options)
    )
    return bind(forms, arrays), shape, request


@inline
def given_of(arrays: Operands) -> Given:
    return Given(
        arrays.labels,
        arrays.weights,
        arrays.class_weight,
        arrays.targets,
        arrays.terms,
        arrays.results,
    )


@inline
def wants_residuals(arrays: Operands) -> bool:
    return (arrays.grad_coef.address | arrays.grad_intercept.address | arrays.grad_X.address) != 0
