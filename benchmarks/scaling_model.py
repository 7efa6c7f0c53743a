"""Checks the model of `dprox scale --fit` with many workers, on data whose reads wait.

The workers are threads of this process and mostly sleep, so a few cores can stand for a cluster.
"""

import argparse
import logging
import time
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from distributed import Client
from scipy.special import expit

import dprox
from dprox.cli.scale_fit import measure, print_table
from dprox.data.layout import spans
from dprox.data.source import Dataset, Source
from dprox.engine.plan import Plan

COLUMNS, BLOCK_ROWS = 8, 512


class SlowSource(Source):
    """Seeded Gaussian rows. Each read of a block waits, as for an object store."""

    dtype = np.dtype(np.float32)

    def __init__(self, blocks: int, seconds: float) -> None:
        self.shape, self.bounds = (blocks * BLOCK_ROWS, COLUMNS), np.arange(blocks + 1) * BLOCK_ROWS
        self.nbytes, self.seconds = 4 * COLUMNS * self.shape[0], seconds

    def rows(self, index: int) -> np.ndarray:
        return np.random.default_rng(index).standard_normal((BLOCK_ROWS, COLUMNS), np.float32)

    def tiles(self, start: int, stop: int, size: int) -> Iterator[np.ndarray]:
        rows = self.take(np.arange(start, stop))
        return (rows[first:last] for first, last in spans(0, len(rows), size))

    def take(self, lines: np.ndarray) -> np.ndarray:
        blocks, places = np.divmod(lines, BLOCK_ROWS)
        indices = np.unique(blocks)
        time.sleep(self.seconds * len(indices))
        return np.concatenate([self.rows(index)[places[blocks == index]] for index in indices])

    def describe(self) -> dict[str, Any]:
        return {"format": "slow"}

    def fingerprint(self) -> str:
        return str(self.shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 8, 32])
    parser.add_argument("--blocks", type=int, default=64)
    parser.add_argument("--wait", type=float, default=0.3, help="seconds for each block")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    source, random = SlowSource(options.blocks, options.wait), np.random.default_rng(0)
    X = np.concatenate([source.rows(index) for index in range(options.blocks)])
    y = random.random(len(X)) < expit(X[:, :3].sum(axis=1))
    fit = partial(dprox.SparseLogisticRegressionCV().fit, Dataset(source, {"target": y}))
    place = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    threads = {"processes": False, "protocol": "tcp", "threads_per_worker": 1, "memory_limit": None}
    with (
        patch.object(Plan, "caches_blocks", return_value=False),  # as for data beyond all caches
        Client(n_workers=max(options.workers), **threads, **place) as client,
    ):
        workers = sorted(client.nthreads())
        print_table(measure(fit, [workers[:count] for count in sorted(options.workers)]))


if __name__ == "__main__":
    main()
