"""Answers computed without dprox: in dense float64 NumPy, or by CVXPY."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logsumexp, xlogy


def make_data(loss="squared", n=120, p=8, seed=0):
    """Correlated columns, of which the first three matter."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    signal = X[:, :3] @ np.array([1.5, -1.0, 0.5])[:p] + 0.3
    if loss in ("logistic", "hinge"):
        return X, (rng.random(n) < expit(signal)).astype(int)
    if loss == "multinomial":
        return X, (X[:, :3] + rng.gumbel(size=(n, 3))).argmax(axis=1)
    if loss == "poisson":
        return X, rng.poisson(np.exp(0.4 * signal))
    return X, signal + rng.normal(size=n)


@dataclass
class Problem:
    X: Any
    y: Any
    alpha: float
    loss: str = "squared"
    l1_ratio: float = 1.0
    weights: Any = 1.0
    factors: Any = 1.0
    offset: Any = 0.0
    positive: bool = False
    fit_intercept: bool = True
    standardize: bool = False

    def __post_init__(self):
        self.X = np.asarray(self.X, dtype=np.float64)
        n, p = self.X.shape
        self.w = np.full(n, self.weights, dtype=np.float64)
        self.w /= self.w.sum()
        self.factors = np.full(p, self.factors, dtype=np.float64)
        self.excluded = np.isinf(self.factors)
        self.factors[self.excluded] = 1
        deviations = np.sqrt(self.w @ (self.X - self.w @ self.X) ** 2)
        scales = deviations if self.standardize else 1
        self.l1 = self.alpha * self.l1_ratio * self.factors * scales
        self.l2 = self.alpha * (1 - self.l1_ratio) * self.factors * scales**2

    def objective(self, coef, intercept):
        coef = np.atleast_2d(coef)
        margin = np.squeeze(self.X @ coef.T + intercept) + self.offset
        penalty = np.sum(np.abs(coef) @ self.l1 + coef**2 @ self.l2 / 2)
        return float(self.w @ np.atleast_1d(self._losses(margin)) + penalty)

    def objective_of(self, model):
        return self.objective(model.coef_, model.intercept_)

    def _losses(self, m):
        y = self.y
        match self.loss:
            case "squared":
                return (m - y) ** 2 / 2
            case "logistic":
                return np.logaddexp(0, m) - y * m
            case "multinomial":
                return logsumexp(m, axis=1) - m[np.arange(len(y)), y]
            case "poisson":
                return np.exp(m) - y * m + xlogy(y, y) - y
            case "huber":
                return np.where(abs(m - y) < 1, (m - y) ** 2 / 2, abs(m - y) - 0.5)
            case "absolute":
                return abs(m - y)
            case "hinge":
                return np.maximum(0, 1 - (2 * y - 1) * m)

    def solve(self):
        """CVXPY's coefficients and intercept."""
        import cvxpy as cp

        width = self.y.max() + 1 if self.loss == "multinomial" else 1
        sizes = np.abs(self.X).max(axis=0) + (np.abs(self.X).max(axis=0) == 0)
        scaled, intercept = cp.Variable((len(sizes), width)), cp.Variable((1, width))
        margin = (self.X / sizes) @ scaled + np.ones((len(self.y), 1)) @ intercept
        penalty = cp.sum((self.l1 / sizes) @ cp.abs(scaled))
        if self.l2.any():
            penalty += cp.sum((self.l2 / sizes**2) @ cp.square(scaled)) / 2
        limits = [scaled[column] == 0 for column in np.flatnonzero(self.excluded)]
        limits += [scaled >= 0] * self.positive + [intercept == 0] * (not self.fit_intercept)
        objective = cp.Minimize(self.w @ self._symbolic_losses(cp, margin) + penalty)
        cp.Problem(objective, limits).solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10)
        coef = scaled.value.T / sizes * ~self.excluded
        return np.maximum(coef, 0) if self.positive else coef, intercept.value[
            0
        ] * self.fit_intercept

    def _symbolic_losses(self, cp, margins):
        y, m = self.y, margins[:, 0] + self.offset
        match self.loss:
            case "squared":
                return cp.square(m - y) / 2
            case "logistic":
                return cp.logistic(m) - cp.multiply(y, m)
            case "multinomial":
                observed = cp.multiply(np.eye(margins.shape[1])[y], margins)
                return cp.log_sum_exp(margins, axis=1) - cp.sum(observed, axis=1)
            case "poisson":
                return cp.exp(m) - cp.multiply(y, m)
            case "huber":
                return cp.huber(m - y, 1) / 2
            case "absolute":
                return cp.abs(m - y)
            case "hinge":
                return cp.pos(1 - cp.multiply(2 * y - 1, m))

    def lasso_gap(self, coef, intercept):
        """The textbook gap of the Lasso with an intercept, for squared or logistic loss."""
        margin = self.X @ coef + intercept
        if self.loss == "squared":
            residual = self.y - margin - self.w @ (self.y - margin)
            residual *= self._feasible_share(residual)
            bound = self.w @ (residual * self.y - residual**2 / 2)
        else:
            for _ in range(5):  # the best intercept makes the residuals sum to zero
                chance = expit(margin)
                margin = margin + self.w @ (self.y - chance) / (self.w @ (chance - chance**2))
            residual = self.y - expit(margin)
            chance = self.y - self._feasible_share(residual) * residual
            bound = -self.w @ (xlogy(chance, chance) + xlogy(1 - chance, 1 - chance))
        return self.objective(coef, intercept) - bound

    def _feasible_share(self, residual):
        return 1 / max(1, np.max(np.abs((self.w * residual) @ self.X) / self.l1))


def assert_optimal(model, problem, tol=1e-6):
    """The model is as good as CVXPY's, and its gap is small and covers the difference."""
    result = model.result_
    scale = result.null_objective
    reached, best = problem.objective_of(model), problem.objective(*problem.solve())
    assert result.converged
    assert abs(result.objective - reached) <= 1e-9 * scale + 1e-20
    assert reached - best <= model.dual_gap_ + 1e-11 * scale + 1e-20
    assert model.dual_gap_ <= tol * scale + 1e-20
