"""What the peers' runners share."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from benchmarks.problem import Problem, Solution, read_matrix

MANY_ITERATIONS = 100_000


class Centred(NamedTuple):
    """Dense columns for the squared loss come centred, which spares a peer its intercept."""

    X: Any
    y: np.ndarray
    column_means: np.ndarray
    target_mean: float
    variant: str

    def solution(self, alphas: Any, coefs: np.ndarray) -> Solution:
        return Solution(alphas, coefs, self.target_mean - coefs @ self.column_means)

    def refit(self, model: Any) -> Solution:
        return self.solution([model.alpha_], model.coef_[None])

    def sparse_centring(self) -> dict[str, np.ndarray]:
        """The options by which scikit-learn and celer centre a sparse matrix on the fly."""
        if not sparse.issparse(self.X):
            return {}
        return {"X_offset": self.column_means, "X_scale": np.ones_like(self.column_means)}


def load_columns(problem: Problem, variant: str) -> tuple[Any, np.ndarray]:
    dtype = variant.rpartition("-")[2]
    X = read_matrix(problem.matrix, problem.on_disk)
    return X.astype(dtype, copy=False), problem.target().astype(dtype)


def load_centred(problem: Problem, variant: str) -> Centred:
    X, y = load_columns(problem, variant)
    means = np.asarray(X.mean(0, dtype=float)).ravel().astype(X.dtype)
    if not sparse.issparse(X):
        X -= means
    return Centred(X, y - y.mean(), means, float(y.mean()), variant)


def tolerance(tol: float | None, **with_it: Any) -> dict[str, Any]:
    """No options for a run at the defaults."""
    return {} if tol is None else {"tol": tol, **with_it}
