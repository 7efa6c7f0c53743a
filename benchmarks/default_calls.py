"""One tool's cross-validated Lasso with five folds and otherwise its own defaults.

It runs in the tool's environment: `python -m benchmarks.default_calls TOOL LOSS FOLDER`. Each call
returns a function that gives the margins of held-out rows, and what else there is to report.
"""

import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.measuring import PeakMemory, timed

FOLDS = 5
CORES = 2
Called = tuple[Callable[[Any], np.ndarray], dict[str, Any]]


def dprox(X: Any, y: np.ndarray, loss: str) -> Called:
    from dprox import LassoCV, SparseLogisticRegressionCV

    model = (LassoCV if loss == "squared" else SparseLogisticRegressionCV)().fit(X, y)
    facts = {
        "gap": float(np.max(model.path_.gaps) / model.result_.null_objective),
        "converged": model.result_.converged,
        "passes": model.n_passes_,
        "alphas": len(model.alphas_),
    }
    return model.predict if loss == "squared" else model.decision_function, facts


def sklearn(X: Any, y: np.ndarray, loss: str, solver: str = "saga") -> Called:
    from sklearn.linear_model import LassoCV, LogisticRegressionCV

    if loss == "squared":
        return LassoCV(cv=FOLDS).fit(X, y).predict, {}
    model = LogisticRegressionCV(l1_ratios=[1], solver=solver, cv=FOLDS, scoring="neg_log_loss")
    return model.fit(X, y).decision_function, {}


def liblinear(X: Any, y: np.ndarray, loss: str) -> Called:
    return sklearn(X, y, loss, "liblinear")


def glum(X: Any, y: np.ndarray, loss: str) -> Called:
    from glum import GeneralizedLinearRegressorCV

    family = "normal" if loss == "squared" else "binomial"
    model = GeneralizedLinearRegressorCV(l1_ratio=1, family=family, cv=FOLDS).fit(X, y)
    return model.linear_predictor, {}


def adelie(X: Any, y: np.ndarray, loss: str) -> Called:
    from adelie import cv, glm, matrix

    X = (matrix.sparse if sparse.issparse(X) else matrix.dense)(X, n_threads=CORES)
    if loss == "multinomial":
        family = glm.multinomial((y[:, None] == np.unique(y)).astype(float))
    else:
        family = (glm.gaussian if loss == "squared" else glm.binomial)(y)
    options = {"n_threads": CORES, "progress_bar": False}
    state = cv.cv_grpnet(X, family, n_folds=FOLDS, seed=0, **options).fit(X, family, **options)
    coef = state.betas[-1].toarray().reshape(X.shape[1], -1)
    return lambda rows: rows @ coef + state.intercepts[-1], {}


TOOLS = {call.__name__: call for call in (dprox, adelie, glum, liblinear, sklearn)}
BY_COLUMNS = ("adelie", "glum")


def read(folder: Path, name: str) -> tuple[Any, np.ndarray]:
    file = next(folder.glob(f"{name}.X.np?"))
    X = sparse.load_npz(file) if file.suffix == ".npz" else np.load(file)
    return X, np.load(folder / f"{name}.y.npy")


def main(tool: str, loss: str, folder: Path) -> None:
    warnings.simplefilter("ignore")
    (X, y), (held_out, _) = read(folder, "train"), read(folder, "test")
    if tool in BY_COLUMNS:
        X = sparse.csc_matrix(X) if sparse.issparse(X) else np.asfortranarray(X)
    if tool == "dprox":  # loads the compiled kernels, as the others' imports load theirs
        dprox(X, y, loss)
    else:
        __import__("sklearn.linear_model" if tool in ("liblinear", "sklearn") else tool)
    print("ready", flush=True)
    memory = PeakMemory()
    seconds, (margins, facts) = timed(lambda: TOOLS[tool](X, y, loss))
    facts |= {"seconds": seconds, "bytes": memory.per_process()[0]}
    np.asarray(margins(held_out), float).reshape(held_out.shape[0], -1).T.tofile(folder / "margins")
    print(json.dumps(facts))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
