"""dask-glm's proximal gradient, on Dask's threads."""

from pathlib import Path

import dask.array as da
import numpy as np
from dask_glm import algorithms, families, regularizers

from benchmarks.problem import Problem, Solution, read_matrix
from benchmarks.tools.common import MANY_ITERATIONS, tolerance


class L1ButLast(regularizers.L1):
    """Leaves the coefficient of the column of ones unpenalised."""

    def proximal_operator(self, beta: np.ndarray, t: float) -> np.ndarray:
        return super().proximal_operator(beta, t * (np.arange(len(beta)) < len(beta) - 1))


def load(problem: Problem, variant: str) -> tuple[da.Array, da.Array]:
    if problem.on_disk:
        X = da.from_zarr(str(Path(problem.matrix) / "X"))
    else:
        X = da.from_array(read_matrix(problem.matrix), chunks=("128MiB", -1), name=False)
    ones = da.ones((len(X), 1), dtype=X.dtype, chunks=(X.chunks[0], 1))
    X = da.hstack([X, ones]).rechunk({1: -1})
    y = da.from_array(problem.target(), chunks=(X.chunks[0],))
    return (X if problem.on_disk else X.persist()), y.persist()


def solve(data: tuple[da.Array, da.Array], problem: Problem, tol: float | None) -> Solution:
    X, y = data
    # Its losses are sums, and its squared loss is not halved.
    family, factor = (families.Normal, 2) if problem.loss == "squared" else (families.Logistic, 1)
    point = algorithms.proximal_grad(
        X,
        y,
        regularizer=L1ButLast(),
        lamduh=factor * len(y) * problem.alphas[0],
        family=family,
        normalize=False,
        **tolerance(tol, max_iter=MANY_ITERATIONS),
    )
    return Solution(problem.alphas, point[None, :-1], point[-1:])
