"""The tasks that the driver runs on a worker."""

import logging
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker

import dprox
from dprox.data.layout import digest
from dprox.data.pieces import wrap
from dprox.data.source import Dataset
from dprox.engine.execution.block_store import BlockStore, BlockStoreSource, BlockStoreVector
from dprox.engine.execution.calls import Shared, results_of
from dprox.engine.execution.cluster.host import Ticket, WorkerFit, host_of
from dprox.engine.execution.jobs import Usage
from dprox.engine.execution.threads import ThreadExecutor, usable_threads
from dprox.errors import ClusterError


class Offer(NamedTuple):
    threads: int
    memory: int
    slots: int


@dataclass(frozen=True)
class Report:
    """The total of some workers' shares of a pass."""

    total: Any
    usage: Usage
    efforts: list[tuple[str, int, float]]  # a lease, the lines of its share, and their seconds


def open_fit(version: str, setup: bytes, memory: int | None, neighbours: int) -> Offer:
    """Check that this worker can run the fit, and make room for it."""
    logging.getLogger("distributed.worker").addFilter(_is_not_our_failure)
    if version != dprox.__version__:
        raise ClusterError(f"has dprox {dprox.__version__}, but the driver has {version}")
    dataset, store = _visible_dataset(setup)
    host = host_of()
    nbytes = host.budget(memory, neighbours)
    threads = usable_threads(dataset.matrix, nbytes, host.worker.state.nthreads)
    executor = ThreadExecutor(dataset, nbytes, threads, host.worker.local_directory)
    store.cache = executor.cache
    host.admit(WorkerFit(executor, store))
    return Offer(threads, nbytes, host.worker.state.nthreads)


def close_fit(lease: str) -> None:
    host_of().dismiss(lease)


def receive(ticket: Ticket, parcel: bytes) -> None:
    """Store blocks, or the recipes for them."""
    with host_of().turn(ticket) as fit:
        for index, values, recipe in pickle.loads(parcel):
            fit.store.put(index, values)
            if recipe is not None:
                fit.store.add_recipe(index, recipe)
                if recipe.data_bytes and not recipe.inputs:  # the data must count against memory
                    fit.store.compute(index)


def compute(ticket: Ticket, index: int, borrow: bool, *inputs: Any) -> None:
    with host_of().turn(ticket) as fit:
        fit.store.compute(index, inputs, borrow)


def sweep(ticket: Ticket, job: bytes, blocks: Any, cache_blocks: bool) -> Report:
    """This worker's share of a pass."""
    cancelled = _cancellation()
    with host_of().turn(ticket) as fit:
        began, executor = perf_counter(), fit.executor
        executor.usage, executor.cache_blocks = Usage(), cache_blocks
        total = executor.run(pickle.loads(job), blocks, lambda: fit.closed or cancelled())
        lines = int(np.diff(executor.dataset.matrix.bounds)[blocks].sum())
        effort = (ticket.lease, lines, perf_counter() - began)
        usage = replace(executor.usage, tasks=1, worker_cpu_seconds=fit.cpu_seconds())
        return Report(total, usage, [effort])


def share(ticket: Ticket, name: str, payload: bytes) -> None:
    with host_of().turn(ticket) as fit:
        fit.executor.shared[name] = Shared(*pickle.loads(payload)).prepared()


def call(ticket: Ticket, names: list[str], payload: bytes) -> tuple[Any, Usage]:
    """One call of `Executor.map`."""
    with host_of().turn(ticket) as fit:
        shared = [fit.executor.shared[name] for name in names]
    function, item = pickle.loads(payload)
    began = perf_counter()
    result = list(results_of(function(*shared, item), _cancellation()))
    seconds = perf_counter() - began
    return result, Usage(tasks=1, computing_seconds=seconds, worker_cpu_seconds=fit.cpu_seconds())


def lines_swept(leases: list[str], dask_worker: Any) -> int:
    """Of this worker's latest share. It runs beside the tasks, on the worker's event loop."""
    fits = filter(None, map(host_of(dask_worker).fits.get, leases))
    return sum(fit.executor.usage.lines_read + fit.executor.lines_under_way() for fit in fits)


def merge(job: bytes, *reports: Report) -> Report:
    return merge_reports(pickle.loads(job), list(reports), tasks=1)


def merge_reports(job: Any, reports: list[Report], tasks: int = 0) -> Report:
    usage = Usage(tasks=tasks)
    for report in reports:
        usage.add(report.usage)
    total = reduce(job.merge, [report.total for report in reports])
    return Report(total, usage, [effort for report in reports for effort in report.efforts])


def sighting(dataset: Dataset) -> str:
    """A digest of the stored parts as this process sees them. Listing remote files costs money."""
    source = dataset.matrix
    vectors = [v for v in dataset.vectors.values() if not isinstance(v, BlockStoreVector)]
    marks = [np.asarray(vector[:64]).tolist() for vector in vectors]
    if isinstance(source, BlockStoreSource):
        return digest(marks)
    if source.remote:
        return digest(marks, wrap(source.take(np.arange(1))).as_matrix().sum())
    return digest(marks, source.fingerprint())


def _visible_dataset(setup: bytes) -> tuple[Dataset, BlockStore]:
    advice = "keep the data at a path or URL that is the same on every machine"
    try:
        dataset, store, expected = pickle.loads(setup)
        seen = sighting(dataset)
    except Exception as error:
        raise ClusterError(f"cannot read the data ({error}): {advice}") from error
    if seen != expected:
        place = dataset.matrix.describe().get("location", "the data")
        raise ClusterError(f"does not see the same files as the driver at {place}: {advice}")
    return dataset, store


def _cancellation() -> Callable[[], bool]:
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    return lambda: bool(task.state == "cancelled")


def _is_not_our_failure(record: logging.LogRecord) -> bool:
    """The driver reports a failed task in one line; Dask would add a page of its arguments."""
    failed = str(record.msg).startswith("Compute Failed")
    return not (failed and isinstance(record.args, tuple) and "dprox-" in str(record.args[0]))
