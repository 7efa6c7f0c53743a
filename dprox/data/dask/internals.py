"""The private or undocumented names of Dask that dprox needs. No other module uses any."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from dask._task_spec import _execute_subgraph, convert_legacy_graph
from dask.array.core import Array
from dask.base import collections_to_expr
from dask.task_spec import Task
from dask.typing import Key

# Built on a graph. With query planning, `dask.array.Array` is another class.
DaskArray: TypeAlias = Array


def as_task_objects(graph: Mapping[Key, Any]) -> dict[Key, Any]:
    """The graph with tuples, keys and constants in the form of `dask.task_spec`."""
    return dict(convert_legacy_graph(graph))


def fused_steps(task: Any) -> tuple[dict[Key, Any], Key] | None:
    """The steps of a fused task and the key of the last, or None for any other node."""
    if isinstance(task, Task) and task.func is _execute_subgraph:
        return task.args[0], task.args[1]
    return None


def joint_query(frames: list[Any], optimise: bool) -> Any:
    """One collection that computes all these frames, with a list of keys for each."""
    query = collections_to_expr(frames)
    return query.optimize() if optimise else query.lower_completely()


def meta_of(collection: Any) -> Any:
    """An empty chunk or partition."""
    return collection._meta
