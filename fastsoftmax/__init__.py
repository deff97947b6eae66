"""Fused SIMD kernels for softmax and softmax regression."""

import importlib as _importlib
import pathlib as _pathlib
import types as _types

from . import _njit as _njit  # makes the names below work inside @njit
from . import _old_paths as _old_paths
from . import reference
from ._functions.cross_entropy import cross_entropy, cross_entropy_grad
from ._functions.sampling import TopK, sample, top_k
from ._functions.segments import (
    segment_log_softmax,
    segment_logsumexp,
    segment_softmax,
    segment_softmax_backward,
)
from ._functions.softmax import (
    log_softmax,
    log_softmax_backward,
    logsumexp,
    softmax,
    softmax_backward,
    softmax_jacobian,
)
from ._inference.chi_squared import LikelihoodRatioTest, WaldTest
from ._inference.summarize import summarize
from ._inference.summary import Summary
from ._input.checks import DataWarning
from ._linear.loss_grad import LossGrad, linear_cross_entropy, loss_grad
from ._linear.objective import Objective
from ._linear.scores import Scores, linear_scores
from ._precompile import precompile
from ._training.cross_validation import CrossValidation, fit_cv
from ._training.fit import ConvergenceWarning, fit, fit_path
from ._training.model import Model

__version__ = "0.2.0"

__all__ = [
    "ConvergenceWarning",
    "CrossValidation",
    "DataWarning",
    "LikelihoodRatioTest",
    "LossGrad",
    "Model",
    "Objective",
    "Scores",
    "Summary",
    "TopK",
    "WaldTest",
    "cross_entropy",
    "cross_entropy_grad",
    "fit",
    "fit_cv",
    "fit_path",
    "get_include",
    "linear_cross_entropy",
    "linear_scores",
    "log_softmax",
    "log_softmax_backward",
    "logsumexp",
    "loss_grad",
    "precompile",
    "reference",
    "sample",
    "segment_log_softmax",
    "segment_logsumexp",
    "segment_softmax",
    "segment_softmax_backward",
    "softmax",
    "softmax_backward",
    "softmax_jacobian",
    "summarize",
    "top_k",
]


def get_include() -> str:
    """The folder that holds `fastsoftmax.h`."""
    return str(_pathlib.Path(__file__).parent / "include")


# So that pickles name this module, which never moves.
for _name in set(__all__) - {"reference"}:
    globals()[_name].__module__ = __name__


def __getattr__(name: str) -> _types.ModuleType:
    if name in (
        "cabi",
        "plot",
        "sklearn",
        "torch",
    ):  # imported on first use, with what they depend on
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
