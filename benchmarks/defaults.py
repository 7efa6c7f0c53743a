"""Default call against default call on real data: wall time, and the loss on a held-out fifth."""

import argparse
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.model_selection import train_test_split

from benchmarks.real_data import DATA_SETS

LOSSES = {
    "dprox": ("squared", "logistic", "multinomial"),
    "glmnet": ("squared", "logistic", "multinomial"),
    "adelie": ("squared", "logistic", "multinomial"),
    "sklearn": ("squared", "logistic", "multinomial"),
    "glum": ("squared", "logistic"),
    "liblinear": ("logistic",),
}


def prepare(name: str, source: Path, folder: Path, seed: int) -> None:
    """Write both parts of the rows for NumPy and for R."""
    loss, read = DATA_SETS[name]
    X, y = read(source)
    y = y if loss == "squared" else np.unique(y, return_inverse=True)[1]
    strata = None if loss == "squared" else y
    parts = train_test_split(np.arange(len(y)), test_size=0.2, random_state=seed, stratify=strata)
    folder.mkdir(parents=True, exist_ok=True)
    for part, rows in zip(("train", "test"), parts, strict=True):
        own = X[rows].astype(float)
        if sparse.issparse(own):
            sparse.save_npz(folder / f"{part}.X.npz", own, compressed=False)
            own = own.tocsc()
            arrays = {"values": own.data, "indices": own.indices, "indptr": own.indptr}
        else:
            np.save(folder / f"{part}.X.npy", own)
            arrays = {"values": own.T}
        arrays |= {"shape": [*own.shape, sparse.issparse(own)], "target": y[rows]}
        for suffix, values in arrays.items():
            np.asarray(values, float).tofile(folder / f"{part}.{suffix}")
        np.save(folder / f"{part}.y.npy", y[rows].astype(float))


def held_out_losses(loss: str, folder: Path) -> np.ndarray:
    """Each held-out row's squared error or log loss, for the margins that a tool has just left."""
    y = np.load(folder / "test.y.npy")
    margins = np.fromfile(folder / "margins").reshape(-1, len(y))
    if loss == "squared":
        return (margins[0] - y) ** 2
    if loss == "logistic":
        return np.logaddexp(0, margins[0]) - y * margins[0]
    return -special.log_softmax(margins, axis=0)[y.astype(int), np.arange(len(y))]


def call(command: list[str], limit: float) -> dict[str, Any]:
    """What the tool reports. The limit starts once it has loaded the data."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            process.stdout.readline()
            process.wait(limit + 0.5)
        except subprocess.TimeoutExpired:
            return {"stopped_at": limit}
        finally:
            if process.poll() is None:  # R's workers are not its children, and would outlive it.
                os.killpg(process.pid, signal.SIGKILL)
        lines = process.stdout.read().splitlines()
    return {"failed": True} if process.returncode else json.loads(lines[-1])


def command_for(tool: str, loss: str, folder: Path, options: argparse.Namespace) -> list[str]:
    if tool == "glmnet":
        return ["Rscript", str(Path(__file__).parent / "tools/cv_glmnet.R"), loss, str(folder)]
    python = {"dprox": sys.executable, "adelie": options.adelie}.get(tool, options.peers)
    return [python, "-m", "benchmarks.default_calls", tool, loss, str(folder)]


def compare(name: str, options: argparse.Namespace) -> None:
    loss, folder = DATA_SETS[name][0], options.scratch / f"{name}-{options.seed}"
    if not (folder / "test.y.npy").exists():
        prepare(name, options.data, folder, options.seed)
    own_seconds, own_losses = None, None
    for tool in (tool for tool in LOSSES if tool in options.tools and loss in LOSSES[tool]):
        ratio = options.stop_glmnet_at if tool == "glmnet" else options.stop_at
        limit = max(ratio * own_seconds, 2.0) if own_seconds else options.limit
        record = call(command_for(tool, loss, folder, options), min(limit, options.limit))
        if "seconds" in record:
            losses = held_out_losses(loss, folder)
            record["held_out"] = losses.mean()
            if tool == "dprox":
                own_seconds, own_losses = record["seconds"], losses
            elif own_seconds:
                record["ratio"] = record["seconds"] / own_seconds
                record["error_of_difference"] = np.std(losses - own_losses) / len(losses) ** 0.5
        print(json.dumps({"data": name, "tool": tool} | record), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", type=Path, required=True)
    parser.add_argument("--data", type=Path, required=True, help="the folder of real data")
    parser.add_argument("--sets", nargs="+", choices=DATA_SETS, default=list(DATA_SETS))
    parser.add_argument("--tools", nargs="+", choices=LOSSES, default=list(LOSSES))
    parser.add_argument("--peers", default=sys.executable, help="a Python with glum")
    parser.add_argument("--adelie", default=sys.executable, help="a Python with adelie")
    parser.add_argument("--seed", type=int, default=0, help="chooses the held-out rows")
    parser.add_argument("--limit", type=float, default=600, help="seconds for any call")
    parser.add_argument("--stop-at", type=float, default=np.inf, help="times dprox's time")
    parser.add_argument("--stop-glmnet-at", type=float, default=np.inf)
    options = parser.parse_args()
    for name in options.sets:
        compare(name, options)


if __name__ == "__main__":
    main()
