"""What a user waits for before the work starts, and the speed of prediction."""

import argparse
import os
import subprocess
import sys
from tempfile import TemporaryDirectory

import numpy as np

import dprox
from benchmarks.measuring import timed

FIT = """
import numpy as np
from {module} import Lasso
X = np.random.default_rng(0).standard_normal((500, 50))
Lasso(0.1).fit(X, X[:, 0])
"""


def process_seconds(*arguments: str, repeats: int = 2, **environment: str) -> float:
    def run() -> None:
        command = [sys.executable, *arguments]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)

    return min(timed(run)[0] for _ in range(repeats))


def start_times() -> dict[str, float]:
    fit, peer_fit = FIT.format(module="dprox"), FIT.format(module="sklearn.linear_model")
    with TemporaryDirectory() as cache:
        return {
            "python -c pass": process_seconds("-c", "pass"),
            "import dprox": process_seconds("-c", "import dprox"),
            "from dprox import Lasso": process_seconds("-c", "from dprox import Lasso"),
            "dprox --help": process_seconds("-m", "dprox", "--help"),
            "first fit ever": process_seconds("-c", fit, repeats=1, NUMBA_CACHE_DIR=cache),
            "fit in a new process": process_seconds("-c", fit, NUMBA_CACHE_DIR=cache),
            "the same with scikit-learn": process_seconds("-c", peer_fit),
        }


def prediction_times(rows: int, columns: int) -> tuple[float, float]:
    X = np.random.default_rng(0).random((max(rows, 1_000), columns), np.float32)
    model = dprox.Lasso(1e-3).fit(X[:1_000], X[:1_000, :20].sum(1))
    X, coef = X[:rows], model.coef_.astype(np.float32)
    calls = (lambda: model.predict(X), lambda: X @ coef + model.intercept_)
    own, plain = (min(timed(call)[0] for _ in range(5)) for call in calls)
    return own, plain


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for name, seconds in start_times().items():
        print(f"{name:28} {seconds:6.2f} s")
    for rows in (1, 1_000, 200_000):
        own, plain = prediction_times(rows, 512)
        print(f"predict {rows:,} x 512: {1000 * own:.3g} ms, NumPy float32 {1000 * plain:.3g} ms")


if __name__ == "__main__":
    main()
