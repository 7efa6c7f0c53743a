"""Cell types from simulated counts in an .h5ad file: the default cross-validation, by command line.

Prints wall time, passes, peak resident memory and the log loss on held-out cells, and with
`--glmnet` the same for cv.glmnet, which gets the normalised matrix ready in its memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow.csv
from scipy import sparse, special

from benchmarks.defaults import call

BATCH = 250  # cells
PROGRAMS = 20  # of genes that vary together within every type, as with the cell cycle
DISPERSION = 0.4  # a count's variance is mean + DISPERSION * mean^2


class Tissue:
    """Types come three to a lineage, and within a lineage they shade into each other."""

    def __init__(self, n_genes: int, n_types: int, seed: int) -> None:
        rng = np.random.default_rng(seed)

        def effects(count: int, share: float, size: float) -> np.ndarray:
            chosen = rng.random((count, n_genes)) < share
            return chosen * rng.normal(0, size, (count, n_genes))

        self.lineage = np.arange(n_types) // 3
        self.shares = rng.dirichlet(np.full(n_types, 2.0)) * 0.9 + 0.1 / n_types
        self.base = rng.normal(0, 2.0, n_genes).astype(np.float32)
        of_types = effects(n_types, 0.04, 1.2)[self.lineage] + effects(n_types, 0.015, 1.0)
        self.loadings = np.vstack([of_types, effects(PROGRAMS, 0.03, 0.4)]).astype(np.float32)

    def cells(self, count: int, seed: int) -> Iterator[tuple[sparse.csr_array, np.ndarray]]:
        """Batches of negative binomial counts, and their types."""
        rng, n_types = np.random.default_rng(seed), len(self.shares)
        for start in range(0, count, BATCH):
            size = min(BATCH, count - start)
            types = rng.choice(n_types, size, p=self.shares)
            relatives = self.lineage[types, None] == self.lineage
            mixture = rng.gamma(0.5 * relatives + 3.0 * np.eye(n_types)[types])
            mixture /= mixture.sum(axis=1, keepdims=True)
            states = np.hstack([mixture, rng.normal(size=(size, PROGRAMS))]).astype(np.float32)
            means = np.exp(states @ self.loadings + self.base)
            library = 0.1 * len(self.base) * rng.lognormal(0, 0.45, size)
            means *= (library / means.sum(axis=1)).astype(np.float32)[:, None]
            yield _negative_binomial(means, rng), types


def _negative_binomial(means: np.ndarray, rng: np.random.Generator) -> sparse.csr_array:
    """By inverting the distribution, which settles the many zeros in one comparison."""
    chances = np.exp(np.log1p(DISPERSION * means) / -DISPERSION)
    draws = rng.random(means.shape, np.float32)
    places = np.flatnonzero(draws > chances)
    mean, chance, left = (a.ravel()[places].astype(float) for a in (means, chances, draws))
    counts, live = np.zeros(len(places), np.float32), np.arange(len(places))
    odds, count = DISPERSION * mean / (1 + DISPERSION * mean), 0
    while len(live):
        left, count = left - chance, count + 1
        going = (left > 0) & ((chance > 1e-9) | (count < mean))
        live, left, odds, mean, chance = (a[going] for a in (live, left, odds, mean, chance))
        counts[live], chance = count, chance * odds * (count - 1 + 1 / DISPERSION) / count
    matrix = sparse.csr_array((counts, np.divmod(places, means.shape[1])), means.shape)
    matrix.eliminate_zeros()
    return matrix


def write_h5ad(path: Path, tissue: Tissue, count: int, seed: int) -> float:
    """In AnnData's layout, a batch at a time. Returns the share of counts that are not zero."""
    n_genes, lengths, labels = len(tissue.base), [], []
    with h5py.File(path, "w") as file:
        X = file.create_group("X")
        X.attrs.update({"encoding-type": "csr_matrix", "shape": (count, n_genes)})
        for name, kind in ("data", np.float32), ("indices", np.int32):
            X.create_dataset(name, (0,), kind, maxshape=(None,), chunks=(2**17,))
        for counts, types in tissue.cells(count, seed):
            for name in "data", "indices":
                X[name].resize(len(X[name]) + counts.nnz, axis=0)
                X[name][-counts.nnz :] = getattr(counts, name)
            lengths.append(np.diff(counts.indptr))
            labels.append(types)
        X["indptr"] = np.cumsum(np.concatenate([[0], *lengths]))
        for name, prefix, size in ("obs", "cell", count), ("var", "gene", n_genes):
            file[f"{name}/_index"] = [f"{prefix}{number}" for number in range(size)]
            file[name].attrs["_index"] = "_index"
        file["obs"].attrs["column-order"] = ["cell_type"]
        file["obs/cell_type/codes"] = np.concatenate(labels)
        file["obs/cell_type/categories"] = [f"type{k:02}" for k in range(len(tissue.shares))]
        return len(X["data"]) / (count * n_genes)


def read_normalized(path: Path) -> tuple[sparse.csr_array, np.ndarray]:
    with h5py.File(path) as file:
        parts = tuple(file["X"][name][:] for name in ("data", "indices", "indptr"))
        X, types = sparse.csr_array(parts, file["X"].attrs["shape"]), file["obs/cell_type/codes"][:]
    return (sparse.diags_array(1e4 / X.sum(axis=1).astype(float)) @ X).log1p(), types


def dprox(*arguments: Any) -> dict[str, Any]:
    """What the command prints, with its wall time and the peak memory of its whole process."""
    command, start = [sys.executable, "-m", "dprox", *map(str, arguments)], time.perf_counter()
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as process:
        output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    measured = {"seconds": time.perf_counter() - start, "peak_gb": usage.ru_maxrss * 1024 / 1e9}
    return json.loads(output) | measured | {"cpu_seconds": usage.ru_utime + usage.ru_stime}


def run_dprox(folder: Path, memory: str) -> dict[str, Any]:
    model, out = folder / "types.model", folder / "types.csv"
    options = "--target", "cell_type", "--log-normalize", "--memory", memory
    fit = dprox("fit", folder / "train.h5ad", *options, "--out", model, "--overwrite")
    dprox("predict", model, folder / "test.h5ad", "--out", out, "--overwrite")
    table, types = pyarrow.csv.read_csv(out), read_normalized(folder / "test.h5ad")[1]
    chances = np.array([table[name] for name in table.column_names if "probability" in name])
    shown = ("seconds", "cpu_seconds", "peak_gb", "n_passes", "converged", "alpha")
    return (
        {name: fit[name] for name in shown}
        | {"genes": len(fit["coef"])}
        | held_out(np.log(chances), types)
    )


def run_glmnet(folder: Path, limit: float) -> dict[str, Any]:
    for part in "train", "test":
        X, types = read_normalized(folder / f"{part}.h5ad")
        X = X.tocsc()
        arrays = {"values": X.data, "indices": X.indices, "indptr": X.indptr, "target": types}
        for suffix, values in (arrays | {"shape": [*X.shape, True]}).items():
            np.asarray(values, float).tofile(folder / f"{part}.{suffix}")
    script = Path(__file__).parent / "tools/cv_glmnet.R"
    record = call(["Rscript", str(script), "multinomial", str(folder)], limit)
    if "seconds" in record:
        record |= held_out(np.fromfile(folder / "margins").reshape(-1, len(types)), types)
    return record


def held_out(margins: np.ndarray, types: np.ndarray) -> dict[str, float]:
    losses = -special.log_softmax(margins, axis=0)[types, np.arange(len(types))]
    return {"held_out": losses.mean(), "accuracy": np.mean(margins.argmax(axis=0) == types)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", type=Path, required=True, help="needs 11 kB for each cell")
    parser.add_argument("--cells", type=int, default=100_000)
    parser.add_argument("--genes", type=int, default=20_000)
    parser.add_argument("--types", type=int, default=12)
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--glmnet", type=float, metavar="SECONDS", help="run it for at most this")
    options = parser.parse_args()
    tissue = Tissue(options.genes, options.types, seed=0)
    with tempfile.TemporaryDirectory(dir=options.scratch) as name:
        folder = Path(name)
        density = write_h5ad(folder / "train.h5ad", tissue, options.cells, seed=1)
        write_h5ad(folder / "test.h5ad", tissue, min(options.cells // 4, 5000), seed=2)
        print(json.dumps({"cells": options.cells, "genes": options.genes, "nonzero": density}))
        print(json.dumps({"tool": "dprox"} | run_dprox(folder, options.memory)), flush=True)
        if options.glmnet:
            print(json.dumps({"tool": "glmnet"} | run_glmnet(folder, options.glmnet)))


if __name__ == "__main__":
    main()
