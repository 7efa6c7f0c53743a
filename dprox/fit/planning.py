"""What a fit will need and how it will go, before any of the data is read."""

from dataclasses import replace
from typing import Any

import numpy as np

from dprox.data.source import Dataset
from dprox.engine.execution.executors import capacity
from dprox.engine.execution.memory import budget, format_size
from dprox.engine.plan import Plan
from dprox.errors import InputError
from dprox.fit.request import Settings
from dprox.losses import Multinomial, Squared
from dprox.penalties import L1
from dprox.solvers.path.route import ROW_SAMPLE, STREAMING, Route, choose_route
from dprox.solvers.problem.task import Task


def oriented(dataset: Dataset, settings: Settings) -> Dataset:
    """The dataset as it is best read. Some named solvers need rows, whatever the budget."""
    source = dataset.matrix
    if settings.solver == "auto" and source.reoriented:
        source = source.for_budget(budget(settings.memory))
    elif settings.memory is not None:
        source = source.with_blocks_for(budget(settings.memory))
    return dataset if source is dataset.matrix else replace(dataset, matrix=source)


def anchor_slopes(task: Task, n_columns: int, has_offsets: bool) -> int:
    """How many a fold holds. A multinomial's anchors may all share one: see `InterceptAnchors`."""
    count = task.n_anchors(n_columns)
    shared = type(task.loss) is Multinomial and not has_offsets and not len(task.free(n_columns))
    return min(count, 1) if shared else count


def state_bytes(n_columns: int, n_folds: int, width: int, n_anchors: int) -> int:
    """What the driver needs whatever the budget: each fold's statistics, point and anchors."""
    return 8 * n_columns * (n_folds * (7 + (1 + n_anchors) * width) + 6 * width)


def require_room(nbytes: int, memory: int) -> None:
    """The driver's own vectors may exceed a small budget, but not the machine."""
    if nbytes > memory and nbytes > (free := 2 * budget(None)):
        raise InputError(
            f"the driver needs {format_size(nbytes)} for this many columns, folds, classes and "
            f"unpenalised columns, but {format_size(free)} is free: use fewer, or a larger machine"
        )


def describe_plan(
    dataset: Dataset, settings: Settings, n_alphas: int = 1, n_folds: int = 1
) -> dict[str, Any]:
    """How a Lasso fit would go, for people to read."""
    source = oriented(dataset, settings).matrix
    plan = Plan.of(source, capacity(source, settings.memory), n_parts=max(n_folds, 1))
    n_fits = n_folds + 1 if n_folds > 1 else 1
    plan = replace(plan, state_bytes=state_bytes(source.shape[1], n_fits, 1, 0))
    limits, n_points, route = plan.limits, n_alphas * n_fits, Route(STREAMING)
    if settings.solver == "auto":
        lasso = Task(Squared(), L1(), 1, True, settings.standardize, 0.0, settings.max_iter)
        route = choose_route(source.shape, limits, lasso, n_fits, selects=True)
    return {
        "route": route.name,
        "method": route.method,
        "expected_passes": route.passes,
        "processes": plan.capacity.processes,
        "threads": plan.capacity.threads,
        "memory_bytes": plan.capacity.memory,
        "cache_bytes": plan.block_cache_bytes,
        "blocks": len(source.bounds) - 1,
        "pilot_rows": limits.pilot_rows if route.name == ROW_SAMPLE else 0,
        "largest_gram_columns": min(limits.gram_columns(plan.n_parts), source.shape[1]),
        "candidate_columns": limits.candidates,
        "columns_in_memory": route.cache_columns,
        "points_per_pass": int(
            np.minimum(plan.points_per_pass(source.shape[1], not source.sparse), n_points)
        ),
    }
