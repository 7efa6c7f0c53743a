"""dprox through its estimators, on threads."""

from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import dprox
from benchmarks.problem import FOLDS, Problem, Solution, read_matrix

_matrix = lru_cache(maxsize=1)(read_matrix)  # successive workloads often share one


class Data(NamedTuple):
    X: Any
    y: np.ndarray | None
    columns: int | None = None  # known for data in memory


def load(problem: Problem, variant: str) -> Data:
    path = Path(problem.matrix)
    if path.name == "plink":
        return Data(path / "genotypes.bed", problem.target())
    if problem.on_disk:
        return Data(path, None)
    X = _matrix(path)
    return Data(X, problem.target(), X.shape[1])


def solve(data: Data, problem: Problem, tol: None) -> Solution:
    options = {"loss": problem.loss, "memory": problem.memory, **_penalty(problem, data.columns)}
    if problem.task == "path":
        path = dprox.path(data.X, data.y, alphas=problem.alphas, **options)
        return Solution(path.alphas, path.coefs, path.intercepts, _passes(path.result))
    if problem.task == "cv":
        model = dprox.GeneralizedLinearModelCV(alphas=problem.alphas, cv=FOLDS, **options)
    else:
        model = dprox.GeneralizedLinearModel(alpha=problem.alphas[0], **options)
    model.fit(data.X, data.y)
    coefs = model.coef_.T.reshape(1, -1)
    return Solution([model.alpha_], coefs, model.intercept_, _passes(model.result_))


def _passes(result: Any) -> float:
    """With partial reads, such as the pilot sample."""
    return max([result.n_passes, *(record.passes for record in result.history)])


def _penalty(problem: Problem, columns: int | None) -> dict[str, Any]:
    if problem.group_size > 1 or problem.loss == "multinomial":
        return {"penalty": dprox.penalties.GroupL1(np.arange(columns) // problem.group_size)}
    return {"l1_ratio": problem.l1_ratio}
