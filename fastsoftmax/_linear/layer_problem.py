"""The arguments of `loss_grad` and `linear_cross_entropy`, read and checked."""

import math
import operator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input import loss as check_loss
from .._input.dense import Batches, Dense
from .._input.dtypes import FLOAT32, FLOAT64, gradient_dtype
from .._input.frames import column_labels, is_frame, take_columns
from .._input.matching import by_class, check_indexes, has_index, order_by_name
from .._input.out import check_out, check_writable, destination, overlaps
from .._input.read_samples import read_samples
from .._input.reading import as_numbers
from .._input.samples import AnySamples, Samples, add, over_blocks
from .._kernels.formulas.options import Options
from .._kernels.linear.call import Request, Task
from .._kernels.memory.blocks import matrix
from .._kernels.reductions import weights as weight_kernels
from .engine import Linear


@over_blocks(add)
def total_weight(block: Samples, class_weight: NDArray | None, options: Options) -> float:
    """The denominator of a mean."""
    shape, ignored = (len(block.y), block.n_classes), check_loss.ignored_label(options)
    is_soft = check_loss.are_targets(block.y.shape, shape, 1, ignored)
    if not is_soft and block.weights is class_weight is ignored is None:
        return len(block.y)
    outcomes, by_class = block.outcomes(), matrix(class_weight)
    return weight_kernels.total_weight(*shape, outcomes, by_class, options.ignore_index)


class LayerProblem:
    """`dtype` is that of the results. The `model`'s is wider if float32 could not hold a weight."""

    def __init__(
        self,
        inputs: tuple,
        options: Options,
        l2: float,
        reduction: str,
        dtype: Any,
        needs_dense: bool,
        temperature: float = 1.0,
    ) -> None:
        X, y, coef, intercept, sample_weight, class_weight = inputs
        self.options, self.l2, self.reduction = options, l2, reduction
        self.temperature = max(check.check_temperature(temperature), check_loss.SMALLEST)
        X, y, class_weight = _paired(X, y, coef, intercept, class_weight, needs_dense)
        coef, intercept = _read_layer(coef, intercept)
        self.samples, self.row_shape = _read_rows(X, y, sample_weight, coef.shape, options)
        if needs_dense and self.samples.is_sparse and is_frame(X):  # of sparse columns
            self.samples = replace(self.samples, X=Dense(as_numbers(X, 0, "X")))  # type: ignore[type-var]
        shape = len(coef), self.samples.shape[1]
        check.check_shape(coef, shape, "coef", "one column for each column of X")
        self.class_weight = check.weight_array(class_weight, shape[:1], "class_weight")

        self.dtype = working = gradient_dtype(self.samples.dtype, coef.dtype, dtype)
        self.total = total_weight(self.samples, self.class_weight, options)
        class_total = 0.0 if self.class_weight is None else self.class_weight.sum(dtype=FLOAT64)
        if working == FLOAT32 and not check_loss.suits_float32(
            options, self.total, class_total, max(l2, 1.0), self.temperature
        ):
            working = FLOAT64
        self.model = Linear(coef, intercept, working)

    def request(self, skip_below: float) -> Request:
        scale = check_loss.mean_scale(self.total) if self.reduction == "mean" else 1.0
        is_soft = isinstance(self.samples, Samples) and self.samples.y.ndim == 2
        if self.class_weight is not None and is_soft:  # no row has a class of its own
            skip_below *= float(self.class_weight.min())
        return Request(
            Task.LOSS,
            skip_below,
            self.temperature,
            screens=not self.options.strict,
            options=self.options,
            scale=scale,
            l2=self.l2,
        )

    def is_as_given(self, inputs: tuple) -> bool:
        """Whether the engine gets the caller's own arrays, and gives results in their dtype."""
        samples, model = self.samples, self.model
        if not (isinstance(samples, Samples) and type(samples.X) is Dense):
            return False
        read = samples.X.array, samples.y, *model[:2], samples.weights, self.class_weight
        return model.dtype == self.dtype and all(map(operator.is_, read, inputs))

    def _others(self) -> list[NDArray | None]:
        """The inputs in memory, except a dense `X`."""
        samples, arrays = self.samples, [self.model.coef, self.model.intercept, self.class_weight]
        return [*arrays, samples.y, samples.weights] if isinstance(samples, Samples) else arrays

    def place_for_grad_X(self, grad_X: Any) -> NDArray:
        """`grad_X`, or a new array if writing it could overwrite an input."""
        X = self.samples.X if isinstance(self.samples, Samples) else None
        if not isinstance(X, Dense):
            raise TypeError(
                "grad_X needs a dense X in memory, not a sparse matrix or a Dask collection"
            )
        shape = *self.row_shape, X.shape[1]
        in_place = (X.array.reshape(shape),)
        return destination(grad_X, shape, self.dtype, in_place, self._others(), "grad_X")

    def place_for_grad_coef(self, grad_coef: Any, grad_X: NDArray | None) -> NDArray | None:
        """`grad_coef`, if the kernels can write it where it lies."""
        check_writable(grad_coef, "grad_coef")
        check_out(grad_coef, self.model.coef.shape, self.dtype, "grad_coef")
        stored = vars(self.samples.X).values() if isinstance(self.samples, Samples) else ()
        inputs = [*self._others(), grad_X, *(a for a in stored if isinstance(a, np.ndarray))]
        if overlaps(grad_coef, (), inputs):
            raise ValueError("grad_coef overlaps another argument: give it memory of its own")
        is_direct = grad_coef.dtype == self.model.dtype and grad_coef.flags.aligned
        is_direct &= grad_coef.strides[1] == grad_coef.itemsize
        is_dense = isinstance(self.samples, Samples) and not self.samples.is_sparse
        return grad_coef if is_direct and is_dense else None

    def rounded(self, result: NDArray) -> NDArray:
        if result.dtype == self.dtype:
            return result
        with np.errstate(over="ignore"):
            return result.astype(self.dtype)

    def reduced(self, loss: Any) -> Any:
        if self.reduction == "none":
            return self.rounded(loss).reshape(self.row_shape)[()]
        return float(loss) if self.total or self.reduction == "sum" else math.nan


def _paired(
    X: Any, y: Any, coef: Any, intercept: Any, class_weight: Any, has_grad_X: bool
) -> tuple:
    """`X`, `y` and `class_weight` in the order of `coef`, which its gradient has to keep."""
    names = list(coef.index) if has_index(coef) else None
    if is_frame(X) and is_frame(coef) and len(column_labels(X)) == len(column_labels(coef)):
        whose = "the columns of X"
        order = order_by_name(column_labels(coef), "coef", whose, column_labels(X))
        if order and has_grad_X:
            raise ValueError("coef has the columns of X in another order: pass X[coef.columns]")
        X = take_columns(X, np.argsort(order).tolist()) if order else X
    if names is not None:
        check_indexes(coef=coef, intercept=intercept)
        y = by_class(y, "y", np.arange(len(names)), names) if is_frame(y) else y
    if has_index(class_weight):
        class_weight = by_class(class_weight, "class_weight", np.arange(len(class_weight)), names)
    return X, y, class_weight


def _read_layer(coef: Any, intercept: Any) -> tuple[NDArray, NDArray | None]:
    coef = as_numbers(coef, 0, "coef")
    if coef.ndim != 2 or len(coef) == 0:
        raise ValueError(f"coef must have shape (classes, features), but has shape {coef.shape}")
    if intercept is None:
        return coef, None
    intercept = check.real_array(intercept, "intercept")
    check.check_shape(intercept, (len(coef),), "intercept", "one for each row of coef")
    return coef, intercept


def _read_rows(
    X: Any, y: Any, sample_weight: Any, coef_shape: tuple[int, ...], options: Options
) -> tuple[AnySamples, tuple[int, ...]]:
    """The samples, and the shape of `X` without its features."""
    n_classes, ignored = coef_shape[0], check_loss.ignored_label(options)
    X = check.as_array(X, "X") if isinstance(X, list | tuple) else X
    ndim = getattr(X, "ndim", 2)
    is_one_row = ndim == 1 and X.shape == coef_shape[1:] and np.shape(y) in ((), (n_classes,))
    if ndim <= 2 and not (is_one_row and X.dtype != object):
        samples = read_samples(X, y, sample_weight, n_classes, ignored)
        return samples, samples.shape[:1]

    design, y = Batches(check.real_array(X, "X")), check.real_array(y, "y")
    (n_samples, _), row_shape = design.shape, design.row_shape
    check.check_has_rows(n_samples)
    soft = check_loss.are_targets(y.shape, (*row_shape, n_classes), len(row_shape), ignored)
    check_loss.check_outcomes(y, soft, n_classes, options)
    weights = check.weight_array(sample_weight, row_shape, "sample_weight")
    y = y.reshape((n_samples, n_classes) if soft else n_samples)
    weights = None if weights is None else weights.reshape(n_samples)
    return Samples(design, y, weights, n_classes), row_shape
