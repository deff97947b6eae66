"""The arguments of the linear layer's kernels, and how they get there from Python."""

import enum
import struct
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np
from numba.types import Array, Tuple
from numpy.typing import NDArray

from ..._runtime.jit import inline
from ..._simd.addressed import AddressedType
from ..._simd.convert import KINDS
from ..._simd.lowering import INT32, Emitter, lowers
from ..._simd.pointer import pointer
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
    skip_below: float = 0.0
    temperature: float = 1.0  # of token scores and divergences
    beta: float = 0.0  # of a divergence
    squares: int = 0  # whether the gradient of `coef` takes `X**2`
    screens: int = 0  # whether `X` is yet to be checked for NaN
    options: Options = PLAIN
    # Calls that differ only in these two share a plan.
    scale: float = 1.0  # of every weight
    l2: float = 0.0  # on the second layer if there is one, else on the first


# Numba takes tens of microseconds to read named tuples. So Python passes one array, which has the
# fields of the operands, the shape and the request as they lie in memory, and each operand's `id`.
Call: TypeAlias = NDArray[np.int64]
N_OPERANDS, N_FIELDS = len(Operands._fields), len(Matrix._fields)
SHAPE = N_OPERANDS * N_FIELDS
REQUEST = SHAPE + len(Shape._fields)
_FIXED = struct.Struct("q3d2q5d")  # the request, up to its last two fields
SCALE = REQUEST + _FIXED.size // 8
IDS = SCALE + 2
_VARYING = [struct.Struct(f"2d{n_ids}q") for n_ids in range(N_OPERANDS + 1)]
_OPERANDS, _SHAPE, _REQUEST = _PARTS = numba.typeof(
    (Operands(*[ABSENT] * N_OPERANDS), Shape(0, 0, 0), Request(0))
)


def describe(operands: Operands, shape: Shape, request: Request) -> Call:
    """What is the same in all calls of one plan. An address is 1 if there is one."""
    forms: Any = np.zeros(IDS + N_OPERANDS, np.int64)
    for start, array in zip(range(0, SHAPE, N_FIELDS), operands, strict=True):
        if array is not None:
            forms[start : start + N_FIELDS] = 1, KINDS[array.dtype], *(0, *array.strides)[-2:]
    forms[SHAPE:REQUEST] = shape
    _FIXED.pack_into(forms, 8 * REQUEST, *request[:-3], *request.options)
    return forms


def pack(forms: Call, operands: tuple, scale: float, l2: float) -> Call:
    """The caller keeps the `operands` alive. It may leave out absent ones at the end."""
    call: Any = forms.copy()
    _VARYING[len(operands)].pack_into(call, 8 * SCALE, scale, l2, *map(id, operands))
    return call


def parts_of(call: Call) -> tuple[Operands, Shape, Request]:
    fixed, n_options = _FIXED.unpack(call[REQUEST:SCALE].tobytes()), len(Options._fields)
    scale, l2 = call[SCALE:IDS].view(np.float64)
    return (
        Operands(*map(Matrix._make, call[:SHAPE].reshape(-1, N_FIELDS).tolist())),
        Shape(*call[SHAPE:REQUEST].tolist()),
        Request._make([*fixed[:-n_options], Options(*fixed[-n_options:]), scale, l2]),
    )


@lowers(parts_of, Array, returns=Tuple([AddressedType(_OPERANDS), _SHAPE, AddressedType(_REQUEST)]))
def _parts_of(code: Emitter, call: Any) -> Any:
    build = code.builder
    start = code.context.make_array(code.types[0])(code.context, build, call).data
    start = build.bitcast(start, code.llvm(_PARTS).as_pointer())
    arrays, shape, request = (build.gep(start, [INT32(0), INT32(part)]) for part in range(3))
    return code.pack([arrays, build.load(shape), request])


@inline
def unpack(call: Call) -> tuple[Operands, Shape, Request]:
    """It first fills in the addresses. Each share writes the same."""
    words = pointer(call)
    for i in range(N_OPERANDS):
        if words[N_FIELDS * i]:
            words[N_FIELDS * i] = data_of(words[IDS + i])
    return parts_of(call)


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
