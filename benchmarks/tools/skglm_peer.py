"""skglm's solvers, called directly so that nothing is copied or checked, with warm starts."""

from typing import Any

import numpy as np
from scipy import sparse
from skglm import datafits, penalties, solvers
from skglm.utils.data import grp_converter
from sklearn.model_selection import KFold

from benchmarks.problem import FOLDS, Problem, Solution
from benchmarks.tools.common import load_columns, tolerance

load = load_columns
DATAFITS = {
    "squared": datafits.Quadratic,
    "logistic": datafits.Logistic,
    "poisson": datafits.Poisson,
}


def solve(data: tuple[Any, np.ndarray], problem: Problem, tol: float | None) -> Solution:
    X, y = data
    y = 2 * y - 1 if problem.loss == "logistic" else y
    alphas = [_best_alpha(X, y, problem, tol)] if problem.task == "cv" else problem.alphas
    points = _path(X, y, problem, alphas, tol)
    return Solution(alphas, points[:, :-1], points[:, -1])


def _best_alpha(X: Any, y: np.ndarray, problem: Problem, tol: float | None) -> float:
    errors, datafit = np.zeros(len(problem.alphas)), DATAFITS[problem.loss]()
    for train, test in KFold(FOLDS).split(y):
        rows = X[train] if sparse.issparse(X) else X.T.take(train, axis=1).T
        points = _path(rows, y[train], problem, problem.alphas, tol)
        margins = X[test[0] : test[-1] + 1] @ points[:, :-1].T + points[:, -1]
        errors += [datafit.value(y[test], None, margin) for margin in margins.T]
    return problem.alphas[errors.argmin()]


def _path(X: Any, y: np.ndarray, problem: Problem, alphas: list, tol: float | None) -> np.ndarray:
    """Rows of coefficients, each followed by its intercept."""
    point, margins = np.zeros(X.shape[1] + 1, X.dtype), np.zeros_like(y)
    points = np.empty((len(alphas), len(point)), X.dtype)
    for k, alpha in enumerate(alphas):
        solver, datafit, penalty = _parts(problem, X.shape[1], alpha)
        solver = solver(fit_intercept=True, **tolerance(tol, max_iter=100))
        points[k] = solver.solve(X, y, datafit, penalty, point, margins)[0]
    return points


def _parts(problem: Problem, columns: int, alpha: float) -> tuple[type, Any, Any]:
    if problem.group_size > 1:
        indices, starts = grp_converter(problem.group_size, columns)
        weights = np.sqrt(np.diff(starts))
        penalty = penalties.WeightedGroupL2(alpha, weights, starts, indices)
        return solvers.GroupBCD, datafits.QuadraticGroup(starts, indices), penalty
    ratio = problem.l1_ratio
    penalty = penalties.L1(alpha) if ratio == 1 else penalties.L1_plus_L2(alpha, ratio)
    solver = solvers.AndersonCD if problem.loss == "squared" else solvers.ProxNewton
    return solver, DATAFITS[problem.loss](), penalty
