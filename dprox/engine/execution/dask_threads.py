"""Runs jobs on Dask arrays without a cluster, computing each block once."""

from typing import Any

import dask.threaded
import zict
from dask.sizeof import sizeof
from dask.task_spec import List, Task, TaskRef

from dprox.data.dask.recipes import Cookbook, cut_graphs
from dprox.data.scratch import Parked, ScratchFile
from dprox.data.source import Dataset
from dprox.engine.execution.allocator import return_freed_memory
from dprox.engine.execution.shelf import Shelf, dask_parts
from dprox.engine.execution.threads import ThreadExecutor


def open_dask_threads(dataset: Dataset, memory: int, threads: int) -> ThreadExecutor:
    arrays, shelf = dask_parts(dataset), Shelf(dataset.matrix)
    # A block comes back from scratch while the last is in use, and the allocator keeps a third.
    read_bytes = shelf.matrix.read_bytes
    shelf.matrix.read_bytes = max(read_bytes, min(3 * read_bytes, memory // (2 * threads)))
    executor = ThreadExecutor(shelf.stand_in(dataset, arrays), memory, threads)
    shelf.cache = executor.cache
    cookbook = cut_graphs(arrays, dataset.matrix.bounds)
    for index, recipe in enumerate(cookbook.recipes):
        shelf.add_recipe(index, recipe)
    _cook_with_shared_inputs(cookbook, shelf, memory // 8, threads)
    return executor


def _cook_with_shared_inputs(cookbook: Cookbook, shelf: Shelf, memory: int, threads: int) -> None:
    """Run what several blocks need once, spilling the results that wait to be used."""
    tasks = [
        Task(("dprox-cook", index), shelf.cook, index, List(*map(TaskRef, recipe.inputs)))
        for index, recipe in enumerate(cookbook.recipes)
        if recipe.inputs
    ]
    if tasks:
        scratch: Any = zict.Func(ScratchFile().park, Parked.load, {})
        waiting = zict.Buffer({}, scratch, memory, weight=lambda _, value: sizeof(value))
        graph = cookbook.shared | {task.key: task for task in tasks}
        dask.threaded.get(graph, [task.key for task in tasks], cache=waiting, num_workers=threads)
        return_freed_memory()
