"""Hard inputs beside their easy twins: passes, iterations and CPU time of default fits."""

import argparse
import time
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import dprox
from dprox.penalties import L1, MCP, SCAD, GroupL1

N_ROWS = 4_000


class Fit(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    loss: str = "logistic"
    penalty: Any = "l1"
    alphas: Any = 100

    def measure(self) -> tuple[str, float]:
        model = dprox.GeneralizedLinearModelCV(
            loss=self.loss, penalty=self.penalty, alphas=self.alphas
        )
        start = time.process_time()
        result = model.fit(self.X, self.y).result_
        seconds = time.process_time() - start
        return f"{result.status.value}, {result.n_passes} passes, {seconds:.2f} s", seconds


def twins(seed: int) -> Iterator[tuple[str, Fit, Fit]]:
    """Each case's name, its easy twin, and itself."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(N_ROWS, 30)) + 0.7 * rng.normal(size=(N_ROWS, 1))
    signal = Z[:, :6] @ rng.normal(size=6)
    noisy = signal + rng.logistic(size=N_ROWS)
    labels, grid = 1.0 * (noisy > 0), np.geomspace(0.1, 1e-3, 30)
    plain = Fit(Z, labels)

    def free(columns: np.ndarray) -> Fit:
        factors = np.arange(columns.shape[1] + 30) >= columns.shape[1]
        return Fit(np.c_[columns, Z], labels, penalty=L1(factors=factors), alphas=grid)

    copies = Z[:, :4] + 1e-4 * rng.normal(size=(N_ROWS, 4))
    yield "near-duplicate columns", plain, Fit(np.c_[Z, copies], labels)
    moment, on_grid = 1.6e9 + 1e7 * Z[:, 0], plain._replace(alphas=grid)
    yield "a time in nanoseconds", on_grid, on_grid._replace(X=np.c_[moment * 1e9, Z[:, 1:]])
    both = np.c_[moment, moment + 3600 * Z[:, 1], Z[:, 2:]]
    yield "two times an hour apart", on_grid, on_grid._replace(X=both)
    for count in (10, 200):
        age = rng.uniform(20, 85, N_ROWS)
        raw = np.c_[age, age**2, 0.1 * rng.normal(size=(N_ROWS, count - 2)) + Z[:, -1:]]
        basis = np.linalg.qr(raw - raw.mean(axis=0))[0] * N_ROWS**0.5
        yield f"{count} correlated unpenalised columns", free(basis), free(raw)
    marked = np.isin(np.arange(N_ROWS), np.flatnonzero(labels)[:8])[:, None]
    yield "a separating unpenalised column", free(rng.normal(size=(N_ROWS, 1))), free(marked)
    few, many = (rng.poisson(np.exp(2 + k * signal / signal.std())) for k in (0.3, 4))
    yield "counts from 0 to 1e7", Fit(Z, few, "poisson"), Fit(Z, many, "poisson")
    for name, penalty in {
        "MCP": MCP(),
        "SCAD": SCAD(),
        "group": GroupL1(np.arange(30) // 5),
    }.items():
        yield f"{name}, beside the Lasso", plain, plain._replace(penalty=penalty)
    yield "quantile, beside Huber", Fit(Z, noisy, "huber"), Fit(Z, noisy, "quantile")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    warnings.simplefilter("ignore")  # the table has each status
    print("| Five-fold CV | Easy twin | Hard input | Ratio of CPU times |\n|---|---|---|---|")
    for name, *fits in twins(parser.parse_args().seed):
        for fit in fits:  # compiles
            fit._replace(X=fit.X[:1_000], y=fit.y[:1_000], alphas=[0.1, 0.01]).measure()
        (easy, base), (hard, seconds) = (fit.measure() for fit in fits)
        print(f"| {name} | {easy} | {hard} | {seconds / base:.1f} |", flush=True)


if __name__ == "__main__":
    main()
