"""The checks on what callers pass. Each error names the argument, the value and where it is."""

import contextlib
import inspect
import math
import numbers
import operator
import reprlib
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._simd.convert import KINDS

CHUNK_ELEMENTS = 1 << 20  # per-row temporaries outside the kernels are made this many at a time
_ITEMS_SHOWN = 10
_OWN_FRAMES = "fastsoftmax", "contextlib"
_has_conventions = ContextVar("has_conventions", default=False)


class DataWarning(UserWarning):
    """The result is right for the input as it was given, but that may not be what was meant."""


def warn(message: str) -> None:
    """Give a `DataWarning` at the caller's own line, however deep the check lies."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _OWN_FRAMES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DataWarning, stacklevel=level)


@contextlib.contextmanager
def sklearn_conventions() -> Iterator[None]:
    """scikit-learn pairs rows by position, and takes every column of numbers for a feature."""
    token = _has_conventions.set(True)
    try:
        yield
    finally:
        _has_conventions.reset(token)


def refuse_guess(message: str) -> None:
    """For input that could mean two things, unless scikit-learn's conventions say which."""
    if not _has_conventions.get():
        raise ValueError(message)
    warn(message)


def brief(items: Any) -> str:
    """A list for a message, cut short if it is long."""
    shown = items[:_ITEMS_SHOWN]
    more = len(items) - _ITEMS_SHOWN
    listed = shown.tolist() if isinstance(shown, np.ndarray) else list(shown)
    return f"{listed} and {more:,} more" if more > 0 else str(listed)


def is_dask(value: object) -> bool:
    kind: Any = type(value)
    # Wrappers such as xarray's have the method too, and return None if their data is in memory.
    return hasattr(kind, "__dask_graph__") and (
        kind.__module__.startswith("dask") or kind.__dask_graph__(value) is not None
    )


def is_sparse(value: object) -> bool:
    return hasattr(value.__class__, "tocsr")


def refuse_query(value: object, name: str) -> None:
    """Two queries that run apart need not return their rows in the same order."""
    if hasattr(value.__class__, "collect"):
        raise TypeError(
            f"{name} is a {type(value).__name__}, which has yet to run: call collect() on it, "
            "once, and take every argument from that result"
        )


def refuse_dask(value: object, name: str) -> None:
    if is_dask(value):
        raise TypeError(
            f"{name} is a Dask collection, which is not supported here: compute it first"
        )


def as_array(value: Any, name: str) -> NDArray:
    """`np.asarray`, except where that would silently compute, unmask or wrap its input."""
    if type(value) is np.ndarray:
        return value
    refuse_dask(value, name)
    if is_sparse(value):
        raise TypeError(f"{name} is sparse, which is not supported here: pass {name}.toarray()")
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(
            f"{name} is a masked array, whose mask would be ignored: pass {name}.data, and leave "
            f"entries out with where=~{name}.mask or rows with a sample_weight of 0"
        )
    if isinstance(value, list | tuple) and value and isinstance(value[0], np.ma.MaskedArray):
        as_array(value[0], f"{name}[0]")
    refuse_query(value, name)
    if _is_tensor(value):
        refuse_gradient(value, name)
        return _of_tensor(value)
    if hasattr(getattr(value, "type", None), "index_type"):
        # Arrow's own conversion of a dictionary turns each null into one of its entries.
        try:
            value = value.cast(value.type.value_type)
        except NotImplementedError:  # for the string views that Polars makes
            value = np.array(value.to_pylist(), object)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a regular array: {error}") from None


def _is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def refuse_gradient(value: Any, name: str) -> None:
    """Autograd would take the result for a constant, and the tensor would silently not learn."""
    if _is_tensor(value) and value.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            f"{name} requires a gradient, which this call does not give it: pass {name}.detach(), "
            "or call under torch.no_grad(). fastsoftmax.torch has the differentiable losses"
        )


def detached(value: Any) -> Any:
    """For the functions that only choose entries, of which nobody expects a gradient."""
    return value.detach() if _is_tensor(value) else value


def _of_tensor(tensor: Any) -> NDArray:
    """NumPy takes neither a tensor that has a gradient, nor PyTorch's narrowest floats."""
    import torch

    if tensor.dtype == torch.bfloat16:
        import ml_dtypes

        return np.asarray(tensor.detach().view(torch.int16)).view(ml_dtypes.bfloat16)
    is_float8 = tensor.is_floating_point() and tensor.itemsize == 1
    return np.asarray(tensor.detach().float() if is_float8 else tensor.detach())


def is_real(item: object) -> bool:
    """NumPy's text, times and complex numbers have a `__float__` too."""
    if isinstance(item, np.generic | np.ndarray):
        return item.size == 1 and item.dtype.kind not in "USMmc"
    return hasattr(item, "__float__") and not isinstance(item, complex | str)


def real_array(value: Any, name: str) -> NDArray:
    """An array of a dtype that the kernels can read."""
    array = as_array(value, name)
    if array.dtype in KINDS:
        return array
    if array.dtype.kind == "O":
        for position, item in np.ndenumerate(array):
            if not is_real(item):
                is_row = isinstance(item, list | np.ndarray)
                hint = ": join such rows with np.stack" if is_row else ""
                raise TypeError(
                    f"{name} must hold real numbers, but {element(name, position)} is "
                    f"{reprlib.repr(item)}{hint}"
                )
        return array.astype(np.float64)
    remedy = {
        "c": f"pass {name}.real or abs({name})",
        "f": f"long double is not supported, so pass {name}.astype(np.float64)",
    }.get(array.dtype.kind, "convert it to numbers first")
    family = "complex dtype" if array.dtype.kind == "c" else "dtype"
    raise TypeError(f"{name} must hold real numbers, but has {family} {array.dtype}: {remedy}")


def element(name: str, position: Sequence[int]) -> str:
    return f"{name}[{', '.join(map(str, position))}]" if len(position) else name


def row_chunks(n_rows: int, row_size: int) -> Iterator[slice]:
    """Consecutive slices of rows, each small enough to make temporaries from."""
    step = max(1, CHUNK_ELEMENTS // max(row_size, 1))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def find_first(array: NDArray, is_bad: Callable[[NDArray], NDArray]) -> tuple[int, ...] | None:
    """The position of the first bad element. Reads the array in order, a chunk at a time."""
    if array.ndim == 0:
        return () if is_bad(array) else None
    for rows in row_chunks(len(array), math.prod(array.shape[1:])):
        bad = is_bad(array[rows])
        if bad.any():
            row, *others = np.unravel_index(bad.argmax(), bad.shape)
            return (rows.start + int(row), *map(int, others))
    return None


def refuse_any(
    array: NDArray, is_bad: Callable[[NDArray], NDArray], name: str, rule: str, first_row: int = 0
) -> None:
    """Raise at the first bad element. `first_row` is where `array` starts in a larger whole."""
    position = find_first(array, is_bad)
    if position is not None:
        in_whole = (position[0] + first_row, *position[1:]) if position else ()
        raise ValueError(f"{element(name, in_whole)} is {array[position]}, but {rule}")


def check_non_negative(array: NDArray, name: str, first_row: int = 0) -> None:
    if array.size and not 0 <= array.min() <= array.max() < math.inf:
        rule = f"{name} must be finite and non-negative"
        refuse_any(array, lambda part: ~((part >= 0) & (part < math.inf)), name, rule, first_row)


def highest_index(integers: NDArray) -> int:
    """Negative if any is. As unsigned, a negative number is a huge one, so one pass is enough."""
    highest = integers.view(integers.dtype.str.replace("i", "u")).max()
    return int(highest.astype(integers.dtype))


def check_labels(
    y: NDArray, n_classes: int, ignore_index: int | None = None, first_row: int = 0, name: str = "y"
) -> None:
    if y.size == 0 or (y.dtype.kind in "iu" and 0 <= highest_index(y) < n_classes):
        return

    def is_bad(labels: NDArray) -> NDArray:
        labels = labels.astype(np.float64)
        valid = (labels >= 0) & (labels < n_classes) & (labels == np.floor(labels))
        return np.asarray(~valid if ignore_index is None else ~valid & (labels != ignore_index))

    rule = f"that is out of range: labels must be integers from 0 to {n_classes - 1}"
    refuse_any(y, is_bad, name, rule, first_row)


def check_shape(array: Any, shape: tuple[int, ...], name: str, reason: str) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but must have shape {shape}, {reason}")


def check_rows(count: int, n_samples: int, name: str) -> None:
    if count != n_samples:
        raise ValueError(f"mismatched shapes: X has {n_samples} rows, but {name} has {count}")


def weight_array(
    value: Any, shape: tuple[int, ...], name: str, first_row: int = 0
) -> NDArray | None:
    """Optional non-negative weights of this shape. A single number stands for all of them."""
    if value is None:
        return None
    weights = real_array(value, name)
    if weights.shape == (*shape, 1):
        weights = weights[..., 0]
    check_non_negative(weights, name, first_row)
    if weights.ndim == 0:
        return np.broadcast_to(weights, shape)
    check_shape(weights, shape, name, "one weight for each " + name.removesuffix("_weight"))
    return weights


def broadcast(array: NDArray, shape: tuple[int, ...], name: str) -> NDArray:
    try:
        return array if array.shape == shape else np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {array.shape}, which does not broadcast to {shape}"
        ) from None


def mask_array(where: Any, shape: tuple[int, ...]) -> NDArray | None:
    if where is None:
        return None
    mask = as_array(where, "where")
    if mask.size and mask.dtype.kind not in "biu":
        raise TypeError(f"where must be boolean, but has dtype {mask.dtype}")
    return broadcast(mask, shape, "where")


def integer(value: Any, name: str, least: float = -math.inf) -> int:
    try:
        whole = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if whole < least:
        raise ValueError(f"{name} must be at least {least}, not {whole}")
    return whole


def number(value: Any, name: str, rule: str, is_valid: Callable[[float], bool]) -> float:
    if not isinstance(value, float | numbers.Real):
        refuse_gradient(value, name)
        if getattr(value, "shape", None) != ():
            raise TypeError(f"{name} must be a number, not {value!r}")
        value = detached(value)
    if not is_valid(float(value)):
        raise ValueError(f"{name} must be {rule}, not {value}")
    return float(value)


def non_negative(value: Any, name: str) -> float:
    return number(value, name, "finite and non-negative", lambda x: 0 <= x < math.inf)


def fraction(value: Any, name: str) -> float:
    return number(value, name, "between 0 and 1", lambda x: 0 <= x <= 1)


def check_temperature(value: Any) -> float:
    return number(value, "temperature", "positive and finite", lambda x: 0 < x < math.inf)


def check_choice(value: Any, name: str, choices: tuple) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def normalise_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """The axes to reduce, counted from 0. As in NumPy, a scalar has an axis 0 or -1."""
    if axis is None:
        return tuple(range(ndim))
    given = [integer(one, "axis") for one in (axis if isinstance(axis, tuple | list) else [axis])]
    limit = max(ndim, 1)
    for one in given:
        if not -limit <= one < limit:
            raise np.exceptions.AxisError(one, ndim)
    axes = tuple(one % limit for one in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis={axis} names an axis twice")
    return axes if ndim else ()


def check_matrix(shape: tuple, X: object = None) -> None:
    """`X`, as the caller gave it, decides how the advice is spelled."""
    if len(shape) != 2:
        array = "X" if X is None or isinstance(X, np.ndarray) else "np.asarray(X)"
        feature, sample = f"{array}[:, None]", f"{array}[None]"
        if is_sparse(X):
            feature, sample = "X.reshape(-1, 1)", "X.reshape(1, -1)"
        hint = (
            f": use {feature} for one feature, or {sample} for one sample"
            if len(shape) == 1
            else ""
        )
        raise ValueError(f"X must be 2-D, samples by features, but has shape {shape}{hint}")


def check_has_rows(n_samples: int) -> None:
    if n_samples == 0:
        raise ValueError("X has no rows: at least one sample is needed")
