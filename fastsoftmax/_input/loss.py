"""The checks on what every cross-entropy takes: its options, labels and weights."""

import functools
import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._kernels.formulas.options import Options
from . import checks as check
from .dtypes import safe_in_float32
from .memory import check_class_count

REDUCTIONS = "mean", "sum", "none"
_CONSTANT = {float, int, type(None)}  # unlike a tensor, these cannot change once they are a key
SMALLEST = sys.float_info.min  # a smaller divisor may have no inverse


def loss_options(label_smoothing: Any, softcap: Any, z_loss: Any, ignore_index: Any) -> Options:
    given = label_smoothing, softcap, z_loss, ignore_index
    return _remembered(*given) if _CONSTANT.issuperset(map(type, given)) else _checked(*given)


def _checked(label_smoothing: Any, softcap: Any, z_loss: Any, ignore_index: Any) -> Options:
    if softcap is not None:
        softcap = check.number(softcap, "softcap", "positive and finite", _is_positive)
    return Options(
        check.fraction(label_smoothing, "label_smoothing"),
        0.0 if softcap is None else max(softcap, SMALLEST),
        check.non_negative(z_loss, "z_loss"),
        math.nan if ignore_index is None else float(check.integer(ignore_index, "ignore_index")),
    )


_remembered = functools.lru_cache(typed=True)(_checked)


def _is_positive(number: float) -> bool:
    return 0 < number < math.inf


def ignored_label(options: Options) -> int | None:
    return None if math.isnan(options.ignore_index) else int(options.ignore_index)


def class_axis(shape: tuple[int, ...], axis: Any) -> int:
    """Counted from 0, for logits of that shape."""
    axes = check.normalise_axes(check.integer(axis, "axis"), len(shape))
    if not axes or shape[axes[0]] == 0:
        raise ValueError(
            f"logits must have at least one class on axis {axis}, but has shape {shape}"
        )
    check_class_count(shape[axes[0]])
    return axes[0]


def are_targets(
    y_shape: tuple[int, ...], shape: tuple[int, ...], axis: int, ignore_index: int | None
) -> bool:
    """Whether `y` is soft targets for logits of that shape. If not, it must be labels.

    Labels may keep the class axis, with length 1.
    """
    if y_shape == shape:
        if ignore_index is not None:
            raise ValueError(
                "ignore_index needs integer labels: to ignore a row of targets, zero it"
            )
        return True
    before, after = shape[:axis], shape[axis + 1 :]
    if y_shape not in (before + after, (*before, 1, *after)):
        raise ValueError(
            f"y has shape {y_shape}, but must have shape {before + after}, "
            f"for labels, or {shape} for targets"
        )
    return False


def refuse_binary_labels(of_y: np.dtype) -> None:
    """For a `y` in the shape of logits that are one vector or one column, as log-odds would be."""
    if of_y.kind in "biu":
        raise ValueError(
            "y holds integers in the shape of the logits, like the labels of a binary loss, but a "
            "softmax needs a logit for each class. For log-odds z, pass np.c_[0 * z, z] as the "
            "logits. If y really is targets, pass y.astype(float)"
        )


def check_outcomes(y: NDArray, soft: bool, n_classes: int, options: Options) -> None:
    if soft:
        check.check_non_negative(y, "y")
    else:
        check.check_labels(y, n_classes, ignored_label(options))


def mean_scale(total: float) -> float:
    """What a mean multiplies each weight by. A mean of nothing has no gradient."""
    if total and not SMALLEST <= total < math.inf:
        raise ValueError(f"the weights add up to {total}, which is out of range: rescale them")
    return 1 / total if total else 0.0


def suits_float32(options: Options, *weight_totals: float) -> bool:
    """Whether float32 can hold these numbers and their products. If not, compute in float64."""
    return all(map(safe_in_float32, (options.softcap, options.z_loss, *weight_totals)))
