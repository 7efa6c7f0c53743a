"""Chooses where jobs run: on the active Dask cluster, or else on this process's threads."""

from collections.abc import Callable
from contextlib import closing
from contextvars import ContextVar
from typing import NamedTuple

from dprox.cores import core_count
from dprox.data.dask.client import active_client
from dprox.data.source import Dataset, Source
from dprox.engine.execution.block_store import dask_parts
from dprox.engine.execution.jobs import Executor
from dprox.engine.execution.memory import budget
from dprox.engine.execution.threads import ThreadExecutor, usable_threads

# If set, it is called in place of `ClusterExecutor`, as `dprox scale` does to time a fit.
cluster_executor: ContextVar[Callable[..., Executor] | None] = ContextVar("executor", default=None)


class Capacity(NamedTuple):
    """What an executor has to work with; see `Executor`."""

    processes: int
    threads: int
    memory: int
    on_cluster: bool = False

    @classmethod
    def of(cls, executor: Executor) -> "Capacity":
        on_cluster = not isinstance(executor, ThreadExecutor)
        return cls(executor.processes, executor.threads, executor.memory, on_cluster)


def open_executor(dataset: Dataset, memory: int | str | None) -> Executor:
    if (client := active_client()) is not None:
        from dprox.engine.execution.cluster.executor import ClusterExecutor

        make = cluster_executor.get() or ClusterExecutor
        return make(client, dataset, None if memory is None else budget(memory))
    _, threads, nbytes, _ = capacity(dataset.matrix, memory)
    if dask_parts(dataset):
        from dprox.engine.execution.dask_threads import DaskThreadExecutor

        executor: ThreadExecutor = DaskThreadExecutor(dataset, nbytes, threads)
    else:
        executor = ThreadExecutor(dataset, nbytes, threads)
    executor.slots = core_count()  # calls read no blocks, so few or large ones do not limit them
    return executor


def capacity(source: Source, memory: int | str | None) -> Capacity:
    """What `open_executor` would have to work with."""
    if active_client() is not None:
        with closing(open_executor(Dataset(source, {}), memory)) as executor:
            return Capacity.of(executor)
    nbytes = budget(memory)
    return Capacity(1, usable_threads(source, nbytes, core_count()), nbytes)
