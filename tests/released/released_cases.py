"""The calls that both the writer of the released files and their tests make.

They use only what release 0.1 documents, and run in the folder of the files.
"""

import contextlib
import io
import json
import os
from pathlib import Path

import numpy as np

import dprox
from dprox.cli import main

# Each model with the data that `dprox predict` applies it to.
COMMAND_MODELS = {
    "table": "table.csv",
    "rows": "rows.libsvm",
    "bed": "calls.bed",
    "vcf": "calls.vcz",
}
PYTHON_MODELS = ("lasso_cv", "classes", "groups", "tasks")
STORES = ("table.zarr", "rows.zarr", "batches.zarr")


def command(words):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(words.split()) == 0
    return printed.getvalue()


def arrays():
    """Wide enough for working sets."""
    with np.load("arrays.npz") as stored:
        return stored["X"].astype(np.float64), stored["y"]


def command_predictions(name):
    out = f"{name}.out.csv"
    scores = json.loads(command(f"predict {name}.model {COMMAND_MODELS[name]} --out {out} --json"))
    values = np.loadtxt(out, delimiter=",", skiprows=1, usecols=-1)
    Path(out).unlink()
    released = sorted(set(scores) - {"roc_auc", "average_precision"})  # which came after 0.1
    return {"values": values, "scores": [scores[key] for key in released]}


def python_predictions(model):
    X = arrays()[0][:8, :12]
    return {"values": getattr(model, "predict_proba", model.predict)(X), "alpha": model.alpha_}


def store_fit(store):
    kind = dprox.SparseLogisticRegression if store == "table.zarr" else dprox.Lasso
    model = kind(0.02, tol=1e-12).fit(store)
    return {"coef": model.coef_, "intercept": model.intercept_}


def _estimator(kind, **fixed):
    def fit(**options):
        model = kind(tol=1e-9, **fixed, **options).fit(*arrays())
        errors = getattr(model, "mse_path_", [])
        return model.result_, {"alpha": model.alpha_, "coef": model.coef_, "errors": errors}

    return fit


def _path(**fixed):
    def fit(**options):
        path = dprox.path(*arrays(), alphas=6, eps=0.05, tol=1e-9, **fixed, **options)
        return path.result, {"alpha": path.alphas, "coef": path.coefs.toarray()}

    return fit


def _on_store(**options):
    for file in Path("batches.zarr").rglob("*"):  # a checkpoint knows a store by its files' times
        os.utime(file, (10**9, 10**9))
    model = dprox.Lasso(0.02, solver="fista", tol=1e-9, **options).fit("batches.zarr")
    return model.result_, {"coef": model.coef_}


_ALPHAS = [1.0, 0.5, 0.25, 0.12, 0.06]
FINISHED = {
    "finished_cv": _estimator(dprox.LassoCV, alphas=_ALPHAS, cv=3),
    "finished_automatic_grid": _estimator(dprox.LassoCV, alphas=8, cv=2, stop_early=False),
    "finished_store": _on_store,
}
INTERRUPTED = {
    "mid_path": _path(),
    "mid_cv": _estimator(dprox.LassoCV, alphas=_ALPHAS, cv=3),
    "mid_path_fista": _path(solver="fista"),
    "mid_cv_fista": _estimator(dprox.LassoCV, alphas=_ALPHAS, cv=2, solver="fista"),
}
