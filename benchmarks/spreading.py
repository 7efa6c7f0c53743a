"""How much of a default cross-validated fit leaves the driver, and what a second worker gains.

The cluster runs in processes of its own, so that this one is the driver and nothing else.
"""

import argparse
import multiprocessing
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, LocalCluster

import dprox
from benchmarks.designs import Dense, Design, Genotypes, Text
from benchmarks.layouts import prepare
from dprox.engine.fit_timing import time_fit

CASES: dict[str, tuple[Design, str]] = {
    "tall": (Dense(262_144, 1_024), "squared"),
    "tall-logistic": (Dense(1_000_000, 100, support=30), "logistic"),
    "wide": (Dense(2_048, 20_000), "squared"),
    "sparse": (Text(100_000, 100_000), "squared"),
    "genotypes": (Genotypes(8_000, 20_000, support=500), "squared"),
}


def _serve(pipe: Connection) -> None:
    place = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="6GB", **place) as cluster:
        pipe.send(cluster.scheduler_address)
        pipe.recv()


@contextmanager
def separate_cluster() -> Iterator[Client]:
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs,))
    server.start()
    try:
        with Client(ours.recv()) as client:
            yield client
    finally:
        ours.send(None)
        server.join()


def default_fit(design: Design, loss: str, folder: Path) -> Callable[[], Any]:
    """Writes the data: genotypes as PLINK files, and the others as a store."""
    np.savez(folder / "targets.npz", **(targets := design.write(folder)))
    if isinstance(design, Genotypes):
        data = prepare(folder, "plink", loss) / "genotypes.bed", targets[loss]
    else:
        data = (prepare(folder, "store", loss),)
    return partial(dprox.GeneralizedLinearModelCV(loss=loss).fit, *data)


def cpu_seconds(client: Client) -> np.ndarray:
    """Of the driver, the scheduler and all workers."""
    workers = sum(client.run(time.process_time).values())
    return np.array([time.process_time(), client.run_on_scheduler(time.process_time), workers])


def report(client: Client, name: str, design: Design, fit: Callable[[], Any]) -> None:
    workers = sorted(client.nthreads())
    fit()  # which loads the kernels
    one, before = time_fit(fit, workers[:1]), cpu_seconds(client)
    two = time_fit(fit, workers)
    spent = cpu_seconds(client) - before
    rest = one.seconds - one.passing - one.solving
    driver, scheduler, _ = spent / spent.sum()
    print(
        f"| {name} | {design.rows:,} x {design.columns:,} | {spent.sum():.1f} s | {driver:.1%} "
        f"| {scheduler:.1%} | {one.seconds:.1f} s | {two.seconds:.1f} s "
        f"| {one.seconds / two.seconds:.2f}x | {one.serial / one.seconds:.1%} "
        f"| {one.passing:.1f} + {one.solving:.1f} + {rest:.2f} s |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full data size")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print(
        "| Data | Shape | CPU | Driver | Scheduler | 1 worker | 2 workers | Speed-up | Serial "
        "| Passes + solves + driver, on 1 |"
    )
    print("|---" * 10 + "|")
    with separate_cluster() as client:
        for name in options.cases:
            design, loss = CASES[name]
            design = design.scaled(options.scale, 0)
            with tempfile.TemporaryDirectory() as scratch:
                report(client, name, design, default_fit(design, loss, Path(scratch)))


if __name__ == "__main__":
    main()
