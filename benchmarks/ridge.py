"""Ridge fits on wide data, with and without the rows' kernel, in CPU seconds."""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from unittest.mock import patch

import numpy as np
from sklearn.linear_model import Ridge

import dprox
from benchmarks.family import make_data

SHAPES = (100, 4_000), (500, 1_000), (500, 5_000), (1_500, 6_000)
LARGEST_CV = 1e6  # entries
ALPHAS = 0.1, 0.001
SHARED = 5  # directions that all the columns of hard data have in common


def cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def fits(X: np.ndarray, y: np.ndarray) -> Iterator[tuple[str, Callable[[], object]]]:
    for loss, target in (("squared", y), ("logistic", y > 0)):
        for alpha in ALPHAS:
            model = dprox.GeneralizedLinearModel(alpha, loss=loss, l1_ratio=0)
            yield f"{loss}, alpha {alpha}", partial(model.fit, X, target)
    if X.size <= LARGEST_CV:
        search = dprox.GeneralizedLinearModelCV(l1_ratio=0, random_state=0)
        yield "squared, CV", partial(search.fit, X, y)


def rows(shape: tuple[int, int], hard: bool) -> Iterator[str]:
    X, targets = make_data(shape, 0)
    if hard:
        random = np.random.default_rng(1)
        X += random.normal(size=(shape[0], SHARED)) @ random.normal(size=(SHARED, shape[1]))
    y, data = targets["noisy"], f"{shape[0]} x {shape[1]}{', shared directions' * hard}"
    peer = cpu_seconds(partial(Ridge(ALPHAS[0] * len(y)).fit, X, y))
    for number, (name, fit) in enumerate(fits(X, y)):
        with patch("dprox.solvers.inner.columns.kernel_applies", return_value=False):
            without = cpu_seconds(fit)
        rival = "" if number else f"{peer:.3f}"
        yield f"| {data} | {name} | {cpu_seconds(fit):.3f} | {without:.3f} | {rival} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, default=len(SHAPES), help="how many shapes to run")
    shapes = SHAPES[: parser.parse_args().sizes]
    list(rows((30, 100), False))  # which loads the compiled code
    print("| Data | Fit | dprox | Descent alone | scikit-learn |\n|---|---|---|---|---|")
    for shape in shapes:
        for hard in (False, True):
            print(*rows(shape, hard), sep="\n", flush=True)


if __name__ == "__main__":
    main()
