"""Runs jobs on Dask arrays without a cluster, computing each block once."""

from dask.task_spec import List, Task, TaskRef

from dprox.data.dask.local import compute_on_threads
from dprox.data.dask.recipes import SplitGraph, cut_graphs
from dprox.data.source import Dataset
from dprox.engine.execution.allocator import return_freed_memory
from dprox.engine.execution.block_store import BlockStore, dask_parts
from dprox.engine.execution.threads import ThreadExecutor


def open_dask_threads(dataset: Dataset, memory: int, threads: int) -> ThreadExecutor:
    arrays, store = dask_parts(dataset), BlockStore(dataset.matrix, memory // (2 * threads))
    executor = ThreadExecutor(store.stand_in(dataset, arrays), memory, threads)
    store.cache = executor.cache
    split = cut_graphs(arrays, dataset.matrix.bounds)
    for index, recipe in enumerate(split.recipes):
        store.add_recipe(index, recipe)
    _compute_with_shared_inputs(split, store, memory, threads)
    return executor


def _compute_with_shared_inputs(
    split: SplitGraph, store: BlockStore, memory: int, threads: int
) -> None:
    """Run what several blocks need once, spilling the results that wait to be used."""
    tasks = [
        Task(("dprox-compute", index), store.compute, index, List(*map(TaskRef, recipe.inputs)))
        for index, recipe in enumerate(split.recipes)
        if recipe.inputs
    ]
    if tasks:
        graph = split.shared | {task.key: task for task in tasks}
        compute_on_threads(graph, [task.key for task in tasks], memory, threads)
        return_freed_memory()
