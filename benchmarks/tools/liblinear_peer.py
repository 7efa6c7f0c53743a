"""LIBLINEAR's L1 logistic regression, through scikit-learn. It has no warm start."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from benchmarks.problem import Problem, Solution
from benchmarks.tools.common import MANY_ITERATIONS, load_columns, tolerance

INTERCEPT_SCALING = 100.0  # it penalises the intercept, by the inverse of this


def load(problem: Problem, variant: str) -> tuple[Any, np.ndarray]:
    X, y = load_columns(problem, variant)
    return X.tocsr() if sparse.issparse(X) else np.ascontiguousarray(X), y


def solve(data: tuple[Any, np.ndarray], problem: Problem, tol: float | None) -> Solution:
    X, y = data
    options = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": INTERCEPT_SCALING}
    options |= tolerance(tol, max_iter=MANY_ITERATIONS)
    fits = [LogisticRegression(C=1 / (a * len(y)), **options).fit(X, y) for a in problem.alphas]
    coefs = sparse.vstack([sparse.csr_matrix(fit.coef_) for fit in fits])
    return Solution(problem.alphas, coefs, np.array([fit.intercept_[0] for fit in fits]))
