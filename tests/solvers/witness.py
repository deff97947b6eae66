"""A slow judge of fits that shares no code with them.

It takes many Newton steps from a model, each by a QR factorisation of the Hessian's square root
and an exact line search. It rounds the L1 penalty's corner, ever less.
"""

import numpy as np
import scipy.linalg
import scipy.special
from threadpoolctl import threadpool_limits


class Exact:
    def __init__(
        self,
        X,
        y,
        C=1.0,
        l1_ratio=0.0,
        fit_intercept=True,
        sample_weight=None,
        offset=None,
        penalty_factor=None,
    ):
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        used, self.classes = weights > 0, np.unique(y[weights > 0] if fit_intercept else y)
        n_classes = len(np.unique(y))
        X, self.weights = np.asarray(X[used], float), weights[used] / weights.sum()
        self.targets = y[used, None] == self.classes
        self.offset = 0 if offset is None else offset[used][:, self.classes]
        self.centre = np.median(X, axis=0) * fit_intercept
        self.X = np.c_[X - self.centre, np.full(len(X), float(fit_intercept))]
        factors = np.ones(X.shape[1]) if penalty_factor is None else penalty_factor
        strength = np.r_[factors, 0][:, None] / (C * weights.sum())
        # With two classes the penalty is on their difference, whose square is twice their own.
        self.l1, self.l2 = strength * l1_ratio, strength * (1 - l1_ratio) * (1 + (n_classes == 2))

    def logits(self, theta):
        return self.X.astype(np.longdouble) @ theta + self.offset

    def value(self, theta):
        z = self.logits(theta)
        margins = np.where(self.targets, -np.inf, z - z[self.targets][:, None])
        losses = np.logaddexp(0, np.logaddexp.reduce(margins, axis=1))
        return self.weights @ losses + (self.l1 * abs(theta) + self.l2 / 2 * theta**2).sum()

    def own_rounding(self, theta):
        """How far `value` may be off, once steps have drifted along a flat direction."""
        slopes = abs(self.residuals(self.logits(theta))[1])
        return np.finfo(np.longdouble).eps * (slopes * (abs(self.X) @ abs(theta))).sum()

    def fits_rounding_errors(self, theta):
        """Unpenalised terms this large are beyond what the docs say that the proof assumes."""
        sizes = np.median(abs(self.X), axis=0)[:, None]
        return (sizes * abs(theta) * (self.l1 + self.l2 == 0)).max() > 1e8

    def residuals(self, z):
        p = scipy.special.softmax(z, axis=1)
        others = np.where(self.targets, 0, p)
        return p, self.weights[:, None] * (others - self.targets * others.sum(axis=1)[:, None])

    def pull(self, theta, corner):
        return self.l2 * theta + self.l1 * theta / np.hypot(theta, corner)

    def newton_step(self, theta, z, corner):
        p, residuals = self.residuals(z)
        gradient = self.X.T @ residuals + self.pull(theta, corner)
        roots = np.sqrt(self.weights[:, None] * p)[:, :, None] * (np.eye(p.shape[1]) - p[:, None])
        rows = (roots[:, :, None, :] * self.X[:, None, :, None]).reshape(-1, theta.size)
        bend = self.l2 + self.l1 * (corner / np.hypot(theta, corner)) ** 2 / np.hypot(theta, corner)
        lengths = np.sqrt((rows**2).sum(axis=0) + bend.ravel()) + 1e-150
        floor = np.diag(np.sqrt(bend.ravel()) / lengths + 1e-10)
        root = np.linalg.qr(np.r_[rows / lengths, floor], mode="r")
        step = scipy.linalg.cho_solve((root, False), gradient.ravel() / lengths, check_finite=False)
        return -(step / lengths).reshape(theta.shape)

    def line_search(self, theta, z, step, corner):
        moves, low, high, length = self.X @ step, 0.0, np.inf, 1.0
        for _ in range(100):
            slope = (self.residuals(z + length * moves)[1] * moves).sum()
            slope += (self.pull(theta + length * step, corner) * step).sum()
            low, high = (length, high) if slope < 0 else (low, length)
            if high - low < 1e-3 * low or length > 1e6:
                break
            length = 4 * low if high == np.inf else (low + high) / 2 if low else high / 10
        return low

    def best_from(self, theta):
        best = self.value(theta)
        widths = [1e-3, 1e-5, 1e-7, 1e-9] if self.l1.any() else [1]
        for width in widths:  # the share of the objective that the rounded corners may add
            corner = float(width * best) / theta.size / np.where(self.l1 > 0, self.l1, 1) + 1e-150
            idle, last = 0, np.inf
            for _ in range(120 // len(widths)):
                z = self.logits(theta).astype(float)
                step = self.newton_step(theta, z, corner)
                step *= self.line_search(theta, z, step, corner)
                theta = theta + step
                value = self.value(theta)
                is_still = abs(self.X @ step).max() < 1e-3 and not last - value > 1e-10 * value
                if not self.fits_rounding_errors(theta):
                    best = min(best, value + self.own_rounding(theta))
                last, idle = value, (idle + 1) * is_still
                if idle == 2:
                    break
        return best

    def theta(self, model):
        coef, intercept = model.coef[self.classes], model.intercept[self.classes]
        return np.r_[coef.T, [intercept + coef.astype(np.longdouble) @ self.centre]]

    def gap(self, model, rivals=()):
        """The model's relative distance from the best found, beyond the rounding of its logits."""
        theta = self.theta(model)
        with np.errstate(all="ignore"), threadpool_limits(1, "blas"):
            best = min(self.best_from(self.theta(each).astype(float)) for each in (model, *rivals))
            rounding = 1e-15 * (abs(self.X) + np.r_[abs(self.centre), 0]) @ abs(theta)
            p = self.residuals(self.logits(theta))[0]
            blur = self.weights @ (p * (1 - p) * rounding**2).sum(axis=1)
            return float((self.value(theta) - blur - best) / best) - 1e-10
