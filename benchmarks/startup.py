"""What a user waits for before the work starts, and the fixed cost of a fit or a prediction.

    python -m benchmarks.startup [processes | calls]

Processes run as after `pip install`: with their bytecode cached, whatever this shell says.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn import linear_model
from sklearn.datasets import load_diabetes

import dprox
from benchmarks.measuring import timed
from dprox.data.store import write_store

FIT = """
import numpy as np
from {module} import Lasso
X = np.random.default_rng(0).standard_normal((500, 50))
Lasso(0.1).fit(X, X[:, 0])
"""
PROCESSES = {
    "python -c pass": ["-c", "pass"],
    "dprox --help": ["-m", "dprox", "--help"],
    "a small Lasso": ["-c", FIT.format(module="dprox")],
    "the same with scikit-learn": ["-c", FIT.format(module="sklearn.linear_model")],
    "dprox fit STORE": [
        "-m",
        "dprox",
        "fit",
        "store",
        "--alpha",
        "0.1",
        "--out",
        "model",
        "--overwrite",
    ],
    "dprox predict MODEL STORE": [
        "-m",
        "dprox",
        "predict",
        "model",
        "store",
        "--out",
        "new.csv",
        "--overwrite",
    ],
}


def best_seconds(call: Callable[[], object], repeats: int) -> float:
    """A first call, which fills the caches, is not counted."""
    call()
    return min(timed(call)[0] for _ in range(repeats))


def time_processes() -> None:
    with TemporaryDirectory() as folder:
        X = np.random.default_rng(0).standard_normal((500, 50))
        write_store(Path(folder, "store"), [(X, X[:, 0])])
        environment = os.environ | {
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": os.environ.get("PYTHONPYCACHEPREFIX", f"{folder}/bytecode"),
        }

        def run(arguments: list[str], **more: str) -> None:
            command, variables = [sys.executable, *arguments], environment | more
            subprocess.run(command, check=True, capture_output=True, cwd=folder, env=variables)

        for name, arguments in PROCESSES.items():
            print(f"{name:34} {best_seconds(partial(run, arguments), 1):6.2f} s", flush=True)
        first, _ = timed(
            partial(run, PROCESSES["a small Lasso"], NUMBA_CACHE_DIR=f"{folder}/numba")
        )
        print(f"{'the small Lasso after an install':34} {first:6.2f} s")


def time_calls() -> None:
    def compare(
        name: str, ours: Callable[..., object], theirs: Callable[..., object], *data
    ) -> None:
        own, peer = (1000 * best_seconds(partial(call, *data), 10) for call in (ours, theirs))
        print(f"{name:34} {own:6.2f} ms, scikit-learn {peer:.2f} ms")

    ours, theirs = dprox.Lasso(0.1), linear_model.Lasso(0.1)
    compare("fit 442 x 10", ours.fit, theirs.fit, *load_diabetes(return_X_y=True))
    X = np.random.default_rng(0).random((200_000, 512), np.float32)
    for model in ours, theirs:
        model.set_params(alpha=1e-3).fit(X[:1_000], X[:1_000, :20].sum(1))
    for rows in 1, 1_000, len(X):
        compare(f"predict {rows:,} x 512, float32", ours.predict, theirs.predict, X[:rows])


def main() -> None:
    parts = {"processes": time_processes, "calls": time_calls}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=parts)
    chosen = parser.parse_args().part
    for part in [chosen] if chosen else parts:
        parts[part]()


if __name__ == "__main__":
    main()
