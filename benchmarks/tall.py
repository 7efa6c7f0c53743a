"""Tall data from disk, with a quarter of its size as budget: each loss's path and default CV.

    python -m benchmarks.tall --scratch DIR
    python -m benchmarks.tall --scratch DIR --rows 75000000 --losses logistic --calls cv --cold

The store has 100 float32 columns, so the second command writes 30 GB. It stays in DIR for the next
run. Linux only.
"""

import argparse
import json
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import expit

import dprox
from benchmarks.designs import Dense
from benchmarks.measuring import PeakMemory, bare_read, evict, stored_bytes, timed
from dprox.cores import core_count
from dprox.data.store import write_store

LOSSES = ["logistic", "poisson", "multinomial", "huber", "squared"]
WARM_UP_ROWS = 100_000


def targets_of(signals: np.ndarray, random: np.random.Generator) -> dict[str, np.ndarray]:
    """From true margins of unit variance. One row in eight is a click."""
    signal = signals[:, 0]
    return {
        "logistic": random.random(len(signal)) < expit(1.5 * signal - 2.65),
        "poisson": random.poisson(np.exp(0.7 * signal)).astype(np.int16),
        "multinomial": np.argmax(signals + random.gumbel(size=signals.shape), 1).astype(np.int8),
        "huber": (signal + 0.5 * random.standard_t(3, len(signal))).astype(np.float32),
        "squared": (signal + random.normal(size=len(signal))).astype(np.float32),
    }


def prepared(scratch: Path, rows: int, columns: int) -> Path:
    """A folder with the store X.zarr and each loss's target, written on first use."""
    folder, design = scratch / f"tall-{rows}x{columns}", Dense(rows, columns)
    if (folder / "targets.npz").exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    truth, random, targets = design.truth(), design.random(1), []

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        scale = None
        for block in design.blocks():
            signals = block @ truth
            scale = signals.std(axis=0) if scale is None else scale
            targets.append(targets_of(signals / scale, random))
            yield block, targets[-1]["logistic"].astype(np.float32)

    write_store(folder / "X.zarr", batches())
    joined = {loss: np.concatenate([own[loss] for own in targets]) for loss in LOSSES}
    np.savez(folder / "targets.npz", **joined)
    return folder


def fit(call: str, store: Path, y: np.ndarray, loss: str, memory: int) -> dict:
    if call == "path":
        path = dprox.path(store, y, loss=loss, memory=memory)
        result = path.result
    else:
        model = dprox.GeneralizedLinearModelCV(loss=loss, memory=memory).fit(store, y)
        path, result = model.path_, model.result_
    return {
        "passes": result.n_passes,
        "alphas": len(path.alphas),
        "converged": result.converged,
        "worst_gap": float(f"{path.gaps.max() / result.null_objective:.2g}"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scratch", type=Path, required=True, help="folder for generated data")
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--columns", type=int, default=100)
    parser.add_argument("--losses", nargs="+", choices=LOSSES, default=LOSSES)
    parser.add_argument("--calls", nargs="+", choices=["path", "cv"], default=["path", "cv"])
    parser.add_argument("--cold", action="store_true", help="empty the page cache before each run")
    options = parser.parse_args()
    small, folder = (
        prepared(options.scratch, rows, columns)
        for rows, columns in [(WARM_UP_ROWS, 10), (options.rows, options.columns)]
    )
    store = folder / "X.zarr"
    settle = partial(evict, store) if options.cold else partial(bare_read, store, core_count())
    settle()
    seconds, _ = timed(partial(bare_read, store, core_count()))
    print(json.dumps({"bytes": stored_bytes(store), "bare_read": round(seconds, 2)}), flush=True)
    for loss in options.losses:
        fit("path", small / "X.zarr", np.load(small / "targets.npz")[loss], loss, 2**24)  # compiles
        y = np.load(folder / "targets.npz")[loss]
        for call in options.calls:
            settle()
            began, peak = time.process_time(), PeakMemory()
            seconds, found = timed(partial(fit, call, store, y, loss, stored_bytes(store) // 4))
            clocks = {"seconds": round(seconds, 1), "cpu": round(time.process_time() - began, 1)}
            found["peak_mb"] = round(peak.per_process()[0] / 1e6)
            print(json.dumps({"loss": loss, "call": call} | clocks | found), flush=True)


if __name__ == "__main__":
    main()
