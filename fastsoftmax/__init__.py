"""Fused SIMD kernels for softmax and softmax regression."""

import importlib as _importlib
import pathlib as _pathlib
import types as _types

from . import _overloads as _overloads  # makes the names below work inside @njit
from . import reference
from ._losses import cross_entropy, cross_entropy_grad
from ._model import Model
from ._objective import Objective, loss_grad
from ._precompile import precompile
from ._special import (
    log_softmax,
    log_softmax_backward,
    logsumexp,
    softmax,
    softmax_backward,
    softmax_jacobian,
)
from ._summary import Summary, summarize
from ._trainer import ConvergenceWarning, fit, fit_path

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "Model",
    "Objective",
    "Summary",
    "cross_entropy",
    "cross_entropy_grad",
    "fit",
    "fit_path",
    "get_include",
    "log_softmax",
    "log_softmax_backward",
    "logsumexp",
    "loss_grad",
    "precompile",
    "reference",
    "softmax",
    "softmax_backward",
    "softmax_jacobian",
    "summarize",
]


def get_include() -> str:
    """The folder that holds `fastsoftmax.h`."""
    return str(_pathlib.Path(__file__).parent / "include")


def __getattr__(name: str) -> _types.ModuleType:
    if name in ("cabi", "plot", "sklearn"):  # imported on first use, with what they depend on
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
