"""scikit-learn's coordinate descent, on the columns or on their Gram matrix."""

import numpy as np
from sklearn.linear_model import ElasticNetCV, enet_path

from benchmarks.problem import CORES, FOLDS, Problem, Solution
from benchmarks.tools.common import MANY_ITERATIONS, Centred, load_centred, tolerance

load = load_centred


def solve(data: Centred, problem: Problem, tol: float | None) -> Solution:
    gram = data.variant.startswith("gram")
    options = tolerance(tol, max_iter=MANY_ITERATIONS)
    options |= {"alphas": np.array(problem.alphas, data.X.dtype), "l1_ratio": problem.l1_ratio}
    if problem.task == "cv":
        jobs = 1 if gram else CORES  # the Gram product is already on every core
        model = ElasticNetCV(cv=FOLDS, precompute=gram, n_jobs=jobs, **options)
        return data.refit(model.fit(data.X, data.y))
    products = {"precompute": data.X.T @ data.X, "Xy": data.y @ data.X} if gram else {}
    options |= {"precompute": False, **products, **data.sparse_centring()}
    alphas, coefs, _ = enet_path(data.X, data.y, check_input=False, **options)
    return data.solution(alphas, coefs.T)
