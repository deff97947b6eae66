"""scikit-learn estimators. They need the `sklearn` extra."""

from ._base import ConvergenceWarning
from ._cross_validated import SoftmaxRegressionCV
from ._estimator import SoftmaxRegression

__all__ = ["ConvergenceWarning", "SoftmaxRegression", "SoftmaxRegressionCV"]

# So that pickles name this module, which never moves.
for _name in __all__:
    globals()[_name].__module__ = __name__
