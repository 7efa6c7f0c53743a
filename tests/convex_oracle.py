"""The convex losses and penalties, written a second time in CVXPY, and small problems for them."""

import cvxpy as cp
import numpy as np
from scipy.special import xlogy

from dprox import losses, penalties

N_COLUMNS = 6
SMOOTH_LOSSES = {
    "squared": losses.Squared(),
    "logistic": losses.Logistic(),
    "multinomial": losses.Multinomial(),
    "poisson": losses.Poisson(),
    "huber": losses.Huber(0.7),
}
KINKED_LOSSES = {
    "hinge": losses.Hinge(),
    "absolute": losses.Absolute(),
    "quantile": losses.Quantile(0.8),
}
LOSSES = SMOOTH_LOSSES | KINKED_LOSSES
FACTORS = [0, 1, np.inf, 2, 0.5, 1]
GROUPS = [[0, 3], [1, 2, 5], [4]]
PENALTIES = {
    "l1": penalties.L1(),
    "l1-factors": penalties.L1(factors=FACTORS),
    "l1-positive": penalties.L1(positive=True),
    "elastic-net": penalties.ElasticNet(2.0, 0.3),
    "elastic-net-factors": penalties.ElasticNet(factors=FACTORS, positive=True),
    "ridge": penalties.Ridge(),
    "group": penalties.GroupL1(GROUPS),
    "group-weights": penalties.GroupL1(GROUPS, weights=[1.5, np.inf, 0]),
    "nuclear": penalties.Nuclear(),
    "box": penalties.Box(-0.2, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]),
    "box-one-sided": penalties.Box(lower=0),
    "simplex": penalties.Simplex(1.5),
    "l1-ball": penalties.L1Ball(0.8),
    "l2-ball": penalties.L2Ball(0.5),
    "none": penalties.Zero(),
}


def make_problem(loss, n_rows=80, seed=0):
    """Columns of unequal means and scales, and targets that suit the loss."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, N_COLUMNS)) * [1, 0.5, 2, 1, 1.5, 1] + [0, 0.5, 0, -0.5, 0, 0]
    signal = X @ [0.6, -0.8, 0.3, 0, 0, 0.4] + 0.4
    noisy = signal + rng.logistic(size=n_rows) * 0.7
    if loss.coupled:
        return X, np.digitize(noisy, [-0.7, 0.7]).astype(float)
    if loss.classifies:
        return X, (noisy > 0).astype(float)
    return X, rng.poisson(np.exp(signal / 2)).astype(float) if loss == losses.Poisson() else noisy


def row_losses(loss, y, margins):
    """One expression per row; `margins` has a column per class, or a single one."""
    m = margins[:, 0]
    match loss:
        case losses.Squared():
            return cp.square(m - y) / 2
        case losses.Logistic():
            return cp.logistic(m) - cp.multiply(y, m)
        case losses.Multinomial():
            observed = np.eye(margins.shape[1])[y.astype(int)]
            return cp.log_sum_exp(margins, axis=1) - cp.sum(cp.multiply(observed, margins), axis=1)
        case losses.Poisson():
            return cp.exp(m) - cp.multiply(y, m) + xlogy(y, y) - y
        case losses.Huber(delta):
            return cp.huber(m - y, delta) / 2
        case losses.Hinge():
            return cp.pos(1 - cp.multiply(2 * y - 1, m))
        case losses.Absolute():
            return cp.abs(m - y)
        case losses.Quantile(q):
            return cp.maximum(q * (y - m), (1 - q) * (m - y))


def penalty_terms(penalty, x):
    """The penalty's expression and its constraints; `x` has a row per column of the data."""
    match penalty:
        case penalties.ElasticNet():
            factors = np.ones(x.shape[0]) if penalty.factors is None else penalty.factors
            ratio = penalty.l1_ratio
            terms = ratio * cp.abs(x) + (1 - ratio) / 2 * cp.square(x)
            total = penalty.strength * cp.sum(np.where(np.isinf(factors), 0, factors) @ terms)
            excluded = [x[column] == 0 for column in np.flatnonzero(np.isinf(factors))]
            return total, excluded + [x >= 0] * penalty.positive
        case penalties.GroupL1():
            parts = [x[np.flatnonzero(penalty.groups == g)] for g in np.unique(penalty.groups)]
            sizes = np.sqrt([part.shape[0] for part in parts])
            weights = sizes if penalty.weights is None else penalty.weights
            return _weighted(penalty.strength, weights, [cp.norm(p, "fro") for p in parts], parts)
        case penalties.Nuclear(strength):
            return strength * cp.normNuc(x), []
        case penalties.Box(lower, upper):
            bounds = [(1, np.reshape(upper, (-1, 1))), (-1, np.reshape(lower, (-1, 1)))]
            return 0, [s * x <= s * bound for s, bound in bounds if np.isfinite(bound).all()]
        case penalties.Simplex(total):
            return 0, [x >= 0, cp.sum(x) == total]
        case penalties.L1Ball(radius):
            return 0, [cp.sum(cp.abs(x)) <= radius]
        case penalties.L2Ball(radius):
            return 0, [cp.norm(x, "fro") <= radius]


def _weighted(strength, weights, terms, parts):
    total = sum(w * term for w, term in zip(weights, terms, strict=True) if np.isfinite(w))
    excluded = [part == 0 for w, part in zip(weights, parts, strict=True) if np.isinf(w)]
    return strength * total, excluded


class Oracle:
    """The objective in dprox's scaling, and its optimum to within `ACCURACY`."""

    ACCURACY = 2e-7

    def __init__(self, X, y, loss, penalty, alpha, *, intercept=True, weights=None, offset=0.0):
        width = int(y.max()) + 1 if loss.coupled else 1
        self.coef, self.intercept = cp.Variable((X.shape[1], width)), cp.Variable((1, width))
        margins = (
            X @ self.coef + np.ones((len(y), 1)) @ self.intercept + np.reshape(offset, (-1, 1))
        )
        weights = np.ones(len(y)) if weights is None else weights
        term, self.constraints = penalty_terms(penalty, self.coef)
        self.expression = row_losses(loss, y, margins) @ (weights / weights.sum()) + alpha * term
        self.constraints += [self.intercept == 0] * (not intercept)
        self.optimum = cp.Problem(cp.Minimize(self.expression), self.constraints).solve(cp.CLARABEL)

    def error(self, coef, intercept=0.0):
        """How far a feasible point, with a row of `coef` per column, is above the optimum."""
        self.coef.value = np.reshape(coef, self.coef.shape)
        self.intercept.value = np.broadcast_to(intercept, self.intercept.shape)
        assert all(np.max(constraint.violation()) < 1e-9 for constraint in self.constraints)
        return self.expression.value - self.optimum


def mean_loss(X, y, loss):
    """The mean loss of `X @ x` as a function for `minimize`, with a start."""

    def fun(x):
        values, slopes = loss.value_and_derivative(y[:, None], X @ x)
        return values.mean(), X.T @ slopes / len(y)

    return fun, np.zeros((X.shape[1], int(y.max()) + 1 if loss.coupled else 1))
