"""Hand the fused objective to SciPy's optimisers."""

import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import load_iris

import fastsoftmax as fs

X, y = load_iris(return_X_y=True)
objective = fs.Objective(X, y, l2=1 / len(X))  # the same as C=1
start = np.zeros(objective.n_params)

results = {
    "L-BFGS-B": minimize(objective.loss_grad, start, jac=True, method="L-BFGS-B", tol=1e-12),
    "trust-ncg": minimize(
        objective.loss_grad, start, jac=True, hessp=objective.hessp, method="trust-ncg", tol=1e-7
    ),
}
for method, result in results.items():
    coef, intercept = objective.unpack(result.x)
    accuracy = np.mean((X @ coef.T + intercept).argmax(axis=1) == y)
    print(f"{method}: objective {result.fun:.7f}, accuracy {accuracy:.3f}")
