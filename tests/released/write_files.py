"""Writes a folder of stores, models and checkpoints, with the results that they gave.

Run it with a release installed, once for each release that changes a format:

    python tests/released/write_files.py tests/released/0.1
"""

import os
import shutil
import sys
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import released_cases as cases
import zarr
from bed_reader import to_bed

import dprox
from dprox.data.store import write_store

RANDOM = np.random.default_rng(1)


def write_tables(X, y):
    rows = [
        f"{'' if row == 7 else X[row, 0]},{'abc'[row % 3]},2025-01-0{1 + row % 4},"
        f"{'yes' if y[row] + 3 * (row % 4 == 1) > 0 else 'no'}\n"
        for row in range(60)
    ]
    Path("table.csv").write_text("size,kind,day,sold\n" + "".join(rows))
    rows = [f"{y[row]} 1:{X[row, 0]} {2 + row % 9}:1\n" for row in range(60)]
    Path("rows.libsvm").write_text("".join(rows))
    cases.command("convert table.csv table.zarr --target sold --missing mean")
    cases.command("convert rows.libsvm rows.zarr")
    cases.command("fit table.zarr --alpha 0.01 --out table.model")
    cases.command("fit rows.zarr --alpha 0.02 --out rows.model")
    batches = [(X[rows, :5], y[rows], 1 + np.abs(X[rows, 5])) for rows in np.s_[:30, 30:60]]
    write_store("batches.zarr", batches, feature_names=list("abcde"))


def write_genotypes():
    """With missing and haploid calls, and a variant at a negative position."""
    calls = RANDOM.choice(np.int8([-1, 0, 1]), (6, 40, 2), p=[0.05, 0.55, 0.4])
    calls[1, ::2, 1] = -2
    counts = np.where((calls == -1).any(axis=2), np.nan, (calls > 0).sum(axis=2)).T
    mass = (np.nansum(counts[:, :3], axis=1) + RANDOM.normal(0, 0.3, 40)).round(2)
    to_bed("calls.bed", counts, {"pheno": mass.astype(str), "bp_position": [1, 2, -3, 4, 5, 6]})
    root = zarr.open_group("calls.vcz")
    root["call_genotype"], root["sample_mass"] = calls, mass
    cases.command("fit calls.bed --alpha 0.02 --out bed.model")
    cases.command("fit calls.vcz --target mass --alpha 0.02 --out vcf.model")


def write_python_models(X, y):
    dprox.LassoCV(alphas=6, cv=3).fit(X, y).save("lasso_cv.model")
    classes = np.array(["low", "middle", "high"])[np.digitize(y, [-1, 1])]
    dprox.SparseLogisticRegression(0.05).fit(X, classes).save("classes.model")
    dprox.GeneralizedLinearModel(
        0.1,
        loss=dprox.losses.Huber(2.0),
        penalty=dprox.penalties.GroupL1(np.arange(12) // 3),
        solver=dprox.solvers.Fista(restart="function"),
    ).fit(X, y).save("groups.model")
    dprox.ElasticNet(0.1).fit(X, np.column_stack([y, X[:, 5] - y])).save("tasks.model")


def interrupt(fit, directory):
    """Stops the fit at its first report after which two of its solutions are proved."""

    def stop(reports, last, record):
        if next(reports) == last:
            raise KeyboardInterrupt

    for last in count():
        shutil.rmtree(directory, ignore_errors=True)
        with suppress(KeyboardInterrupt):
            fit(checkpoint=directory, verbose=partial(stop, count(), last))
            raise SystemExit(f"{directory} ran to its end")
        with suppress(FileNotFoundError), np.load(f"{directory}/checkpoint.npz") as saved:
            if saved["done"].sum() >= 2:
                return


def main(folder):
    os.mkdir(folder)
    os.chdir(folder)
    X = RANDOM.integers(-1, 2, (80, 400), np.int8)
    y = (X[:, :6] @ [2, -2, 1.5, 1, -1, 0.5] + RANDOM.normal(size=80)).round(2)
    np.savez_compressed("arrays.npz", X=X, y=y)
    X = X.astype(np.float64)
    write_tables(X, y), write_genotypes(), write_python_models(X[:, :12], y)
    results = {name: cases.command_predictions(name) for name in cases.COMMAND_MODELS}
    for name in cases.PYTHON_MODELS:
        results[name] = cases.python_predictions(dprox.load(f"{name}.model"))
    results |= {store: cases.store_fit(store) for store in cases.STORES}
    for name, fit in cases.FINISHED.items():
        results[name] = fit(checkpoint=name)[1]
    for name, fit in cases.INTERRUPTED.items():
        results[name] = fit()[1]
        interrupt(fit, name)
    flat = {f"{name} {key}": value for name in results for key, value in results[name].items()}
    np.savez_compressed("results.npz", **flat)


if __name__ == "__main__":
    main(sys.argv[1])
