"""The peers of `benchmarks.family`. Each one's docstring names it in the table."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from skglm import datafits, penalties, solvers
from skglm.utils.data import grp_converter
from sklearn import linear_model
from sklearn.svm import LinearSVC


class Problem(NamedTuple):
    X: np.ndarray
    columns: np.ndarray  # X again, in Fortran order: no peer is charged for that copy
    y: np.ndarray
    loss: Any
    penalty: Any
    alphas: np.ndarray
    patience: float  # seconds, after which a slow peer is given up on


Point = tuple[np.ndarray, Any]  # the coefficients, with a row for each column, and the intercept
Peer = Callable[[Problem, float], list[Point]]  # at a tolerance; no points if it gave up


def _skglm(problem: Problem, solver: Any, datafit: Any, penalty: Callable) -> list[Point]:
    point, margins = np.zeros(problem.X.shape[1] + 1), np.zeros(len(problem.y))
    points = []
    for alpha in problem.alphas:
        point = solver.solve(problem.columns, problem.y, datafit, penalty(alpha), point, margins)[0]
        points.append((point[:-1].copy(), point[-1]))
    return points


def _refitted(problem: Problem, model: Any, X: np.ndarray, name: str, values: Any) -> list[Point]:
    points, deadline = [], perf_counter() + problem.patience
    for value in values:
        if perf_counter() > deadline:
            return []
        model.set_params(**{name: value}).fit(X, problem.y)
        points.append((np.squeeze(model.coef_.T).copy(), np.copy(model.intercept_)))
    return points


def huber(problem: Problem, tol: float) -> list[Point]:
    """skglm"""
    datafit = datafits.Huber(problem.loss.delta)
    return _skglm(problem, solvers.AndersonCD(tol=tol), datafit, penalties.L1)


def poisson(problem: Problem, tol: float) -> list[Point]:
    """skglm"""
    return _skglm(problem, solvers.ProxNewton(tol=tol), datafits.Poisson(), penalties.L1)


def mcp(problem: Problem, tol: float) -> list[Point]:
    """skglm"""
    solver, gamma = solvers.AndersonCD(tol=tol, ws_strategy="fixpoint"), problem.penalty.gamma
    return _skglm(problem, solver, datafits.Quadratic(), lambda a: penalties.MCPenalty(a, gamma))


def scad(problem: Problem, tol: float) -> list[Point]:
    """skglm"""
    solver, gamma = solvers.AndersonCD(tol=tol, ws_strategy="fixpoint"), problem.penalty.gamma
    return _skglm(problem, solver, datafits.Quadratic(), lambda a: penalties.SCAD(a, gamma))


def group(problem: Problem, tol: float) -> list[Point]:
    """skglm"""
    sizes = np.bincount(problem.penalty.groups)
    indices, starts = grp_converter(sizes.tolist(), problem.X.shape[1])
    return _skglm(
        problem,
        solvers.GroupBCD(tol=tol, fit_intercept=True),
        datafits.QuadraticGroup(starts, indices),
        lambda alpha: penalties.WeightedGroupL2(alpha, np.sqrt(sizes), starts, indices),
    )


def multi_task(problem: Problem, tol: float) -> list[Point]:
    """MultiTaskLasso"""
    model = linear_model.MultiTaskLasso(tol=tol, warm_start=True)
    return _refitted(problem, model, problem.columns, "alpha", problem.alphas)


def ridge(problem: Problem, tol: float) -> list[Point]:
    """Ridge"""
    alphas = problem.alphas * len(problem.y)
    return _refitted(problem, linear_model.Ridge(), problem.X, "alpha", alphas)


def multinomial(problem: Problem, tol: float) -> list[Point]:
    """LogisticRegression (SAGA)"""
    epochs = int(3e7 * problem.patience / problem.X.size) + 1  # it has no time limit
    model = linear_model.LogisticRegression(
        l1_ratio=1, solver="saga", tol=tol, max_iter=epochs, warm_start=True
    )
    return _refitted(problem, model, problem.X, "C", 1 / (problem.alphas * len(problem.y)))


def svm(problem: Problem, tol: float) -> list[Point]:
    """LinearSVC"""
    model = LinearSVC(loss="hinge", fit_intercept=False, tol=tol, max_iter=5000)
    return _refitted(problem, model, problem.X, "C", 1 / (problem.alphas * len(problem.y)))


def quantile(problem: Problem, tol: float) -> list[Point]:
    """QuantileRegressor"""
    level = getattr(problem.loss, "quantile", None)  # the absolute loss is twice the median's
    limit = {"time_limit": problem.patience}
    model = linear_model.QuantileRegressor(quantile=level or 0.5, solver_options=limit)
    try:
        return _refitted(problem, model, problem.X, "alpha", problem.alphas / (1 if level else 2))
    except TypeError:  # what it raises when HiGHS runs out of time
        return []


def box(problem: Problem, tol: float) -> list[Point]:
    """SciPy's L-BFGS-B"""
    X, y = problem.X, problem.y

    def fun(coef: np.ndarray) -> tuple[float, np.ndarray]:
        residual = X @ coef - y
        return residual @ residual / (2 * len(y)), residual @ X / len(y)

    bounds = [(problem.penalty.lower, problem.penalty.upper)] * X.shape[1]
    found = minimize(fun, np.zeros(X.shape[1]), jac=True, bounds=bounds, tol=tol / 100)
    return [(found.x, 0.0)]
