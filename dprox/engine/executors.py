"""Chooses where jobs run: on the active Dask cluster, or else on this process's threads."""

from typing import NamedTuple

from dprox.data.source import Dataset, Source
from dprox.engine.jobs import Executor
from dprox.engine.memory import budget
from dprox.engine.threads import ThreadExecutor, core_count, usable_threads


class Capacity(NamedTuple):
    """What an executor has to work with; see `Executor`."""

    processes: int
    threads: int
    memory: int


def open_executor(dataset: Dataset, memory: int | str | None) -> Executor:
    local = capacity(dataset.matrix, memory)
    return ThreadExecutor(dataset, local.memory, local.threads)


def capacity(source: Source, memory: int | str | None) -> Capacity:
    """What `open_executor` would have to work with."""
    nbytes = budget(memory)
    return Capacity(1, usable_threads(source, nbytes, core_count()), nbytes)
