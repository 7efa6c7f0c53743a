"""The tasks that the driver runs on a worker."""

import pickle
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import reduce
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from dask.typing import Key
from distributed import get_worker

import dprox
from dprox.data.layout import digest
from dprox.data.matrices.tiling import wrap
from dprox.data.source import Dataset
from dprox.engine.execution.blas import single_threaded_blas
from dprox.engine.execution.block_store import BlockStore, BlockStoreSource, BlockStoreVector
from dprox.engine.execution.calls import Shared, results_of
from dprox.engine.execution.cluster.plugin import FitRef, WorkerFit, install_plugin, plugin_of
from dprox.engine.execution.cluster.tasks import Pickled, unpickled
from dprox.engine.execution.jobs import Usage
from dprox.engine.execution.memory import budget
from dprox.engine.execution.threads import ThreadExecutor, usable_threads
from dprox.errors import ClusterError

YIELDED = "dprox_yielded"  # the attribute of a call's error that holds what it yielded before


class WorkerCapacity(NamedTuple):
    threads: int
    memory: int


@dataclass(frozen=True)
class PassResult:
    """The total of some workers' shares of a pass."""

    total: Any
    usage: Usage
    timings: list[tuple[str, int, float]]  # a lease, the lines of its share, and their seconds


def open_fit(
    version: str, setup: bytes, memory: int | None, limit: int, cores: int, workers_on_host: int
) -> WorkerCapacity:
    """Check that this worker can run the fit, and make room for it.

    Dask gave it this memory `limit` and so many `cores`. `workers_on_host` counts it too.
    """
    plugin = install_plugin()
    if version != dprox.__version__:
        raise ClusterError(f"has dprox {dprox.__version__}, but the driver has {version}")
    dataset, store = _visible_dataset(setup)
    if limit:
        nbytes = min(memory or limit, plugin.safe_budget(limit))
    else:
        nbytes = memory or budget(None) // workers_on_host
    threads = usable_threads(dataset.matrix, nbytes, cores)
    executor = ThreadExecutor(dataset, nbytes, threads, get_worker().local_directory)
    store.cache = executor.cache
    plugin.add_fit(_this_task(), WorkerFit(executor, store))
    return WorkerCapacity(threads, nbytes)


def receive(ref: FitRef, blocks: Pickled) -> None:
    """Store blocks, or the graphs that compute them."""
    with plugin_of().exclusive(ref) as fit:
        for index, values, block_graph in unpickled(blocks):
            fit.store.put(index, values)
            if block_graph is not None:
                fit.store.add_graph(index, block_graph)
                # Arrays within the graph must count against the cache.
                if block_graph.data_bytes and not block_graph.inputs:
                    fit.store.compute(index)


def compute(ref: FitRef, index: int, borrow: bool, *inputs: Any) -> None:
    with plugin_of().exclusive(ref) as fit:
        fit.store.compute(index, inputs, borrow)


def sweep(ref: FitRef, job: Pickled, blocks: Any, cache_blocks: bool) -> PassResult:
    """This worker's share of a pass."""
    with plugin_of().exclusive(ref) as fit:
        began, executor = perf_counter(), fit.executor
        executor.usage, executor.cache_blocks = Usage(), cache_blocks
        total = executor.run(unpickled(job), blocks, _stop_signal(fit))
        lines = int(np.diff(executor.dataset.matrix.bounds)[blocks].sum())
        usage = replace(executor.usage, tasks=1, worker_cpu_seconds=fit.cpu_seconds())
        return PassResult(total, usage, [(ref.lease, lines, perf_counter() - began)])


def merge(job: Pickled, *results: PassResult) -> PassResult:
    return merge_results(unpickled(job), list(results), tasks=1)


def merge_results(job: Any, results: list[PassResult], tasks: int = 0) -> PassResult:
    usage = Usage(tasks=tasks)
    for result in results:
        usage.add(result.usage)
    total = reduce(job.merge, [result.total for result in results])
    return PassResult(total, usage, [timing for result in results for timing in result.timings])


def keep_shared(ref: FitRef, fields: Pickled) -> Key:
    """Keep a `Shared` value, with this task as its lease. Returns its name on this worker."""
    plugin, lease = plugin_of(), _this_task()
    value, nbytes, prepare = unpickled(fields)
    with plugin.exclusive(ref) as fit:

        def free() -> None:
            fit.executor.drop(str(lease))
            fit.executor.cache.unreserve(nbytes)

        fit.executor.cache.set_aside(nbytes)
        plugin.on_release[lease] = free
        with single_threaded_blas():
            fit.executor.shared[str(lease)] = Shared(value, nbytes, prepare).prepared()
    return lease


def call(lease: str, function: Pickled, item: Pickled, *names: str) -> tuple[list[Any], Usage]:
    """One call of `Executor.map`."""
    with plugin_of().using(lease) as fit, single_threaded_blas():
        began, results = perf_counter(), list[Any]()
        outcome = unpickled(function)(*map(fit.executor.shared.get, names), unpickled(item))
        fit.yielded[_this_task()] = results if isinstance(outcome, Generator) else []
        try:
            results.extend(results_of(outcome, _stop_signal(fit)))
        except Exception as error:
            vars(error)[YIELDED] = results
            raise
        finally:
            del fit.yielded[_this_task()]
        seconds, cpu = perf_counter() - began, fit.cpu_seconds()
        return results, Usage(tasks=1, computing_seconds=seconds, worker_cpu_seconds=cpu)


def lines_swept(leases: list[str], dask_worker: Any) -> int:
    """Of this worker's latest share. It runs beside the tasks, on the worker's event loop."""
    fits = filter(None, map(plugin_of(dask_worker).fits.get, leases))
    return sum(fit.executor.usage.lines_read + fit.executor.lines_under_way() for fit in fits)


def yielded_since(counts: dict[Key, int], dask_worker: Any) -> dict[Key, tuple[int, list[Any]]]:
    """What these running calls have yielded beyond their counts. It also runs beside the tasks."""
    return {
        key: (counts[key], results[counts[key] :])
        for fit in plugin_of(dask_worker).fits.copy().values()
        for key, results in fit.yielded.copy().items()
        if key in counts
    }


def visible_digest(dataset: Dataset) -> str:
    """Of the stored parts as this process sees them. Listing remote files costs money."""
    source = dataset.matrix
    vectors = [v for v in dataset.vectors.values() if not isinstance(v, BlockStoreVector)]
    heads = [np.asarray(vector[:64]).tolist() for vector in vectors]
    if isinstance(source, BlockStoreSource):
        return digest(heads)
    if source.remote:
        return digest(heads, wrap(source.take(np.arange(1))).as_matrix().sum())
    return digest(heads, source.fingerprint())


def _visible_dataset(setup: bytes) -> tuple[Dataset, BlockStore]:
    advice = "keep the data at a path or URL that is the same on every machine"
    try:
        dataset, store, expected = pickle.loads(setup)
        seen = visible_digest(dataset)
    except Exception as error:
        raise ClusterError(f"cannot read the data ({error}): {advice}") from error
    if seen != expected:
        place = dataset.matrix.describe().get("location", "the data")
        raise ClusterError(f"does not see the same files as the driver at {place}: {advice}")
    return dataset, store


def _this_task() -> Key:
    return get_worker().get_current_task()


def _stop_signal(fit: WorkerFit) -> Callable[[], bool]:
    cancelled, key = plugin_of().cancelled, _this_task()
    return lambda: fit.closed or key in cancelled
