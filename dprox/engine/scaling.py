"""Times a gradient pass on some of a cluster's workers."""

from collections.abc import Iterator
from contextlib import closing
from copy import copy
from dataclasses import replace
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from distributed import Client

from dprox.arrays import Array
from dprox.data.layout import digest, spans
from dprox.data.source import Dataset, Source
from dprox.engine.by_rows import RowDesign
from dprox.engine.execution.cluster.executor import ClusterExecutor
from dprox.engine.execution.executors import Capacity
from dprox.engine.execution.jobs import Usage
from dprox.engine.plan import Plan
from dprox.engine.reductions.rows import RowReader
from dprox.losses import Squared
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.requests import Gradients

COLUMNS = 1024
PASSES = 15
WARM_UP_PASSES = 2  # they load the kernels and fill the caches


class Timing(NamedTuple):
    """The median pass. Its seconds are split as the average thread spent them."""

    workers: int
    bytes: int
    seconds: float
    reading: float
    computing: float
    waiting: float


def time_pass(
    client: Client, dataset: Dataset, workers: list[str], memory: int | None, points: int = 1
) -> Timing:
    """Each pass takes the gradients at so many points, as the check of a path does."""
    with closing(ClusterExecutor(client, dataset, memory, workers)) as executor:
        executor.cache_blocks = True
        capacity = Capacity.of(executor)
        design = RowDesign(
            executor, Plan.of(dataset.matrix, capacity), RowReader(), np.ones((1, 1))
        )
        for _ in range(WARM_UP_PASSES):
            _gradient_seconds(design, points)
        usage = executor.usage = Usage()
        times = [_gradient_seconds(design, points) for _ in range(PASSES)]
    seconds = median(times)
    scale = seconds / sum(times) / (capacity.processes * capacity.threads)
    reading, computing = scale * usage.reading_seconds, scale * usage.computing_seconds
    waiting = seconds - reading - computing
    return Timing(len(workers), usage.bytes_read // PASSES, seconds, reading, computing, waiting)


def _gradient_seconds(design: RowDesign, count: int) -> float:
    columns = np.arange(design.shape[1])
    coefs = np.full((count, len(columns), 1), 1 / len(columns))
    points = Points(columns, coefs, np.zeros((count, 1)), np.zeros(count, np.intp))
    began = perf_counter()
    list(design.evaluate_with(Gradients(Squared(), points, rough=True))[0])
    return perf_counter() - began


def generated(nbytes: int, workers: int) -> Dataset:
    """Data that the workers make for themselves, so that they need no shared storage."""
    source = _Generated(max(nbytes // (4 * COLUMNS), 1), blocks=max(4 * workers, nbytes >> 24))
    return Dataset(source, {})


def leading_share(dataset: Dataset, share: float) -> Dataset:
    """The same data, of which passes visit only the first blocks."""
    source = copy(dataset.matrix)
    source.bounds = source.bounds[: 1 + max(round(share * (len(source.bounds) - 1)), 1)]
    source.nbytes = source.nbytes * int(source.bounds[-1]) // source.shape[0]
    return replace(dataset, matrix=source)


class _Generated(Source):
    """Row i holds the sines of i, 2i, 3i, ..."""

    dtype = np.dtype(np.float32)

    def __init__(self, rows: int, blocks: int) -> None:
        self.shape, self.nbytes = (rows, COLUMNS), 4 * rows * COLUMNS
        self.bounds = np.unique(np.linspace(0, rows, blocks + 1).astype(np.int64))

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Array]:
        return (self.take(np.arange(*span)) for span in spans(start, stop, size))

    def take(self, lines: Array) -> Array:
        angles = (lines % (2 * np.pi)).astype(np.float32)
        return np.sin(np.outer(angles, np.arange(1, COLUMNS + 1, dtype=np.float32)))

    def describe(self) -> dict[str, Any]:
        return {"format": "generated"}

    def fingerprint(self) -> str:
        return digest(self.shape)
