"""celer's Lasso. Its logistic regression has no intercept, so it solves another problem."""

import numpy as np
from celer import celer_path
from sklearn import config_context

from benchmarks.problem import Problem, Solution
from benchmarks.tools.common import Centred, load_centred, tolerance

load = load_centred
ESTIMATOR_DEFAULTS = {"tol": 1e-4, "max_iter": 100, "prune": True}


@config_context(assume_finite=True)
def solve(data: Centred, problem: Problem, tol: float | None) -> Solution:
    options = (
        ESTIMATOR_DEFAULTS | tolerance(tol) | {"alphas": np.array(problem.alphas, data.X.dtype)}
    )
    alphas, coefs, _ = celer_path(data.X, data.y, "lasso", **options, **data.sparse_centring())
    return data.solution(alphas, coefs.T)
