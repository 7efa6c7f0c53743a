"""adelie's group elastic net, on its dense, sparse or SNP matrix."""

from pathlib import Path
from typing import Any

import adelie
import numpy as np
from scipy import sparse

from benchmarks.problem import CORES, FOLDS, Problem, Solution, read_matrix
from benchmarks.tools.common import load_columns, tolerance

FAMILIES = {
    "squared": adelie.glm.gaussian,
    "logistic": adelie.glm.binomial,
    "poisson": adelie.glm.poisson,
    "multinomial": adelie.glm.multinomial,
}


def load(problem: Problem, variant: str) -> tuple[Any, np.ndarray]:
    if Path(problem.folder).name in ("genotypes", "polygenic"):
        return _snp_matrix(Path(problem.matrix), variant), problem.target().astype(variant)
    X, y = load_columns(problem, variant)
    if problem.loss == "multinomial":
        y = (y[:, None] == np.unique(y)).astype(y.dtype)
    wrap = adelie.matrix.sparse if sparse.issparse(X) else adelie.matrix.dense
    return wrap(X, n_threads=CORES), y


def _snp_matrix(calls: Path, dtype: str) -> Any:
    file, draft = calls.with_suffix(".snpdat"), calls.with_suffix(".draft")
    if not file.exists():
        adelie.io.snp_unphased(str(draft)).write(read_matrix(calls, True), n_threads=CORES)
        draft.rename(file)
    reader = adelie.io.snp_unphased(str(file))
    reader.read()
    return adelie.matrix.snp_unphased(reader, n_threads=CORES, dtype=np.dtype(dtype).type)


def solve(data: tuple[Any, np.ndarray], problem: Problem, tol: float | None) -> Solution:
    X, y = data
    glm, groups = FAMILIES[problem.loss](y), np.arange(0, X.cols(), problem.group_size)
    classes = y[0].size  # adelie divides the loss by their number
    alphas = np.array(problem.alphas) / classes
    options = tolerance(tol, irls_tol=tol) | {
        "groups": groups,
        "penalty": np.full(len(groups), problem.group_size**0.5, y.dtype),
        "alpha": problem.l1_ratio,
        "n_threads": CORES,
        "early_exit": False,
        "progress_bar": False,
    }
    if problem.task == "cv":
        grid = {"min_ratio": alphas[-1] / alphas[0], "lmda_path_size": len(alphas)}
        best = adelie.cv_grpnet(X, glm, n_folds=FOLDS, seed=0, **grid, **options).best_idx
        alphas = alphas[best : best + 1]
    state = adelie.grpnet(X, glm, lmda_path=alphas, **options)
    if len(state.lmdas) < len(alphas):
        raise RuntimeError(f"adelie gave up after {len(state.lmdas)} alphas")
    return Solution(alphas * classes, state.betas, state.intercepts)
