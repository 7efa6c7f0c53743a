"""Runs jobs on Dask arrays without a cluster, computing each block once."""

from dask.task_spec import List, Task, TaskRef

from dprox.data.dask.block_graphs import SplitGraph, cut_graphs
from dprox.data.dask.local import compute_on_threads
from dprox.data.source import Dataset
from dprox.engine.execution.allocator import return_freed_memory
from dprox.engine.execution.block_store import BlockStore, dask_parts
from dprox.engine.execution.threads import ThreadExecutor


class DaskThreadExecutor(ThreadExecutor):
    def __init__(self, dataset: Dataset, memory: int, threads: int) -> None:
        return_freed_memory()  # a shuffle may just have ended
        arrays, store = dask_parts(dataset), BlockStore(dataset.matrix, memory // (2 * threads))
        super().__init__(store.substituted(dataset, arrays), memory, threads)
        self._store, store.cache = store, self.cache
        split = cut_graphs(arrays, dataset.matrix.bounds)
        for index, block_graph in enumerate(split.block_graphs):
            store.add_graph(index, block_graph)
        _compute_with_shared_inputs(split, store, memory, threads)

    def close(self) -> None:
        super().close()
        self._store.clear()


def _compute_with_shared_inputs(
    split: SplitGraph, store: BlockStore, memory: int, threads: int
) -> None:
    """Run what several blocks need once, spilling the results that wait to be used."""
    tasks = [
        Task(
            ("dprox-compute", index), store.compute, index, List(*map(TaskRef, block_graph.inputs))
        )
        for index, block_graph in enumerate(split.block_graphs)
        if block_graph.inputs
    ]
    if tasks:
        graph = split.shared | {task.key: task for task in tasks}
        compute_on_threads(graph, [task.key for task in tasks], memory, threads)
        return_freed_memory()
