"""A conditional logit, in which each traveller chooses among their own set of modes.

The data is Greene and Hensher's survey of 210 trips between Sydney and Melbourne, which comes with
statsmodels. Greene's Econometric Analysis gives the first fit a log-likelihood of -199.1284.
"""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from statsmodels.datasets import modechoice

import fastsoftmax as fs


def fit(trips):
    """`trips` has a row for each traveller and each mode that is open to them."""
    air, train, bus = (trips["mode"] == mode for mode in (1, 2, 3))
    columns = {"cost": trips.gc, "wait": trips.ttme, "income by air": trips.hinc * air}
    features = pd.DataFrame({"air": air, "train": train, "bus": bus} | columns)
    X, chosen = features.to_numpy(float), trips.choice.to_numpy()
    traveller = pd.factorize(trips.individual)[0]

    def loss_and_gradient(coef):
        log_p = fs.segment_log_softmax(X @ coef, index=traveller)
        return -chosen @ log_p, (np.exp(log_p) - chosen) @ X

    result = minimize(loss_and_gradient, np.zeros(X.shape[1]), jac=True)
    print(f"{len(trips)} options, log-likelihood {-result.fun:.4f}")
    print(pd.Series(result.x, features.columns).round(5).to_string(), end="\n\n")


trips = modechoice.load_pandas().data
fit(trips)
# Suppose that no mode over 16 hours was considered unless it was taken: the sets are now ragged.
fit(trips[(trips.invt <= 16 * 60) | (trips.choice == 1)])
