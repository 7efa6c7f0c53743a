"""Cox paths beside glmnet and adelie: python -m benchmarks.survival ADELIE_PYTHON [CASE ...].

Every tool gets the same 100 alphas and its own default tolerance, and must go to the last alpha.
The error is a tool's largest excess over the best objective found, relative to the null objective.
The case `store` is dprox alone: the passes of a default cross-validation from a Zarr array.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

CORES = 2
# Rows, columns, the share of entries that are stored, and where the path ends.
# For the dense cases, that is glmnet's default.
CASES = {
    "tall": (100_000, 100, 1.0, 1e-4),
    "wide": (400, 4_000, 1.0, 1e-2),
    "wider": (800, 12_000, 1.0, 1e-2),
    "sparse": (2_000, 8_000, 0.01, 5e-2),
}
GLMNET = """
suppressMessages(library(glmnet))
setwd(commandArgs(trailingOnly = TRUE))
doubles <- function(name) readBin(name, "double", file.size(name) / 8)
y <- matrix(doubles("y"), ncol = 2, byrow = TRUE, dimnames = list(NULL, c("time", "status")))
X <- if (file.exists("indices")) {
    sparseMatrix(doubles("indices"), p = doubles("indptr"), x = doubles("values"), index1 = FALSE)
} else matrix(doubles("values"), nrow(y))
alphas <- doubles("alphas")
clock <- system.time(fit <- glmnet(X, y, "cox", lambda = alphas, standardize = FALSE))
writeBin(as.vector(as.matrix(fit$beta)), "coefs")
cat(sprintf("[%f, %f]", clock[["elapsed"]], clock[["user.self"]] + clock[["sys.self"]]))
"""


def make(n_rows: int, n_columns: int, density: float) -> tuple[Any, np.ndarray]:
    """Neighbouring dense columns correlate by 0.5. Times are in days, and a third are censored."""
    rng = np.random.default_rng(0)
    if density < 1:
        X = sparse.random_array((n_rows, n_columns), density=density, format="csc", rng=rng)
    else:
        X = rng.normal(size=(n_columns, n_rows)).T
        for j in range(1, n_columns):
            X[:, j] = 0.5 * X[:, j - 1] + 0.75**0.5 * X[:, j]
    coef = np.zeros(n_columns)
    coef[rng.choice(n_columns, 30, replace=False)] = rng.normal(size=30)
    margins = X @ coef
    event = rng.exponential(np.exp(-1.5 * (margins - margins.mean()) / margins.std()))
    censored = rng.exponential(3, n_rows)
    return X, np.column_stack([np.ceil(1000 * np.minimum(event, censored)), event <= censored])


def objectives(X: Any, y: np.ndarray, coefs: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    _, times = np.unique(y[:, 0], return_inverse=True)
    events = np.bincount(times, y[:, 1])
    losses = []
    for coef in coefs:
        margins = X @ coef
        at_risk = np.cumsum(np.bincount(times, np.exp(margins))[::-1])[::-1]
        losses.append(events @ np.log(at_risk / np.maximum(events, 1)) - y[:, 1] @ margins)
    return np.array(losses) / len(y) + alphas[: len(coefs)] * np.abs(coefs).sum(axis=1)


def solve(tool: str, folder: Path) -> None:
    """In the tool's own process, with the matrix in the layout that it likes."""
    y, alphas = np.fromfile(folder / "y").reshape(-1, 2), np.fromfile(folder / "alphas")
    X: Any = np.fromfile(folder / "values")
    if (folder / "indices").exists():
        places = (np.fromfile(folder / name).astype(np.int32) for name in ("indices", "indptr"))
        X = sparse.csc_matrix((X, *places))
    else:
        X = X.reshape(-1, len(y)).T
    if tool == "dprox":
        import dprox

        X = X if sparse.issparse(X) else np.ascontiguousarray(X)

        def fit(alphas: np.ndarray) -> Any:
            return dprox.path(X, y, alphas, loss="cox").coefs
    else:
        import adelie

        def fit(alphas: np.ndarray) -> Any:
            wrap = adelie.matrix.sparse if sparse.issparse(X) else adelie.matrix.dense
            glm = adelie.glm.cox(np.zeros(len(y)), *y.T.copy(), tie_method="breslow")
            options = {"early_exit": False, "progress_bar": False, "n_threads": CORES}
            return adelie.grpnet(
                wrap(X, n_threads=CORES), glm, lmda_path=alphas, intercept=False, **options
            ).betas

    fit(alphas if tool == "dprox" else alphas[:2])  # loads the compiled code
    began = time.perf_counter(), time.process_time()
    coefs = fit(alphas)
    print(json.dumps([time.perf_counter() - began[0], time.process_time() - began[1]]))
    coefs.toarray().tofile(folder / "coefs")


def compare(case: str, commands: dict[str, list[str]], limit: float) -> None:
    *shape, eps = CASES[case]
    X, y = make(*shape)
    import dprox

    alphas = dprox.path(X, y, 1, loss="cox").alphas[0] * np.geomspace(1, eps, 100)
    arrays = {"y": y, "alphas": alphas, "values": X.data if sparse.issparse(X) else X.T}
    if sparse.issparse(X):
        arrays |= {"indices": X.indices, "indptr": X.indptr}
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            values.astype(np.float64).tofile(Path(folder, name))
        for tool, command in commands.items():
            try:
                clocks = json.loads(subprocess.check_output([*command, folder], timeout=limit))
            except subprocess.TimeoutExpired:
                print(f"{case:7}{tool:7} stopped after {limit:g} s", flush=True)
                continue
            coefs = np.fromfile(Path(folder, "coefs")).reshape(-1, X.shape[1])
            found[tool] = clocks, objectives(X, y, coefs, alphas)
    for tool, ((seconds, cpu), own) in found.items():
        others = [values[: len(own)] for _, values in found.values() if len(values) >= len(own)]
        error = (own - np.min(others, axis=0)).max() / own[0]
        print(
            f"{case:7}{tool:7}{seconds:7.2f} s {cpu:7.2f} CPU s",
            f"{len(own):4} alphas, error {error:.0e}",
            flush=True,
        )


def from_store(n_rows: int) -> None:
    import zarr

    import dprox

    X, y = make(n_rows, 50, 1.0)
    with tempfile.TemporaryDirectory() as folder:
        store = zarr.create_array(
            folder, data=X.astype(np.float32), chunks=(10_000, 50), compressors=None
        )
        result = dprox.GeneralizedLinearModelCV(loss="cox", memory="1GB").fit(store, y).result_
    print(f"store  dprox  {result.seconds:7.2f} s {result.n_passes} passes, {result.status.value}")


def main() -> None:
    if sys.argv[1:2] == ["--solve"]:
        return solve(sys.argv[2], Path(sys.argv[3]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adelie_python")
    parser.add_argument("cases", nargs="*", default=[*CASES, "store"])
    parser.add_argument("--store-rows", type=int, default=100_000)
    parser.add_argument("--tools", nargs="+", default=["dprox", "adelie", "glmnet"])
    parser.add_argument("--limit", type=float, default=35, help="seconds for each tool's process")
    arguments = parser.parse_args()
    own = ["-m", "benchmarks.survival", "--solve"]
    commands = {
        "dprox": [sys.executable, *own, "dprox"],
        "adelie": [arguments.adelie_python, *own, "adelie"],
        "glmnet": ["Rscript", "-e", GLMNET],
    }
    for case in arguments.cases:
        if case == "store":
            from_store(arguments.store_rows)
        else:
            compare(case, {tool: commands[tool] for tool in arguments.tools}, arguments.limit)


if __name__ == "__main__":
    main()
