"""Robust losses on targets that are far from zero, or of which a few are far from the rest.

One vast target inflates the objective, and with it `tol` and the rounding error, until any model
passes. Such a fit is solved with the `ClippedTargets` loss, and then told in terms of the true one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.engine.by_rows import RowDesign
from dprox.engine.execution.jobs import Block
from dprox.engine.reductions.collecting import Gathering
from dprox.engine.reductions.rows import RowReader, hashed_parts
from dprox.engine.reductions.sweep import Totals, in_order
from dprox.losses import Huber
from dprox.losses.clipped import ClippedTargets, has_straight_tails
from dprox.solvers.path.solution import Solution
from dprox.solvers.path.stages import Outlook
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.fold import Fold
from dprox.solvers.problem.goals import Estimate
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.task import Task

_SAMPLE_ROWS = 1024
_CLIPPED_BEYOND = 50  # typical deviations from the median
_FLAT = 1e100  # the scale of a sample of equal targets, so that nothing is clipped
_LARGEST_EXCESS = 1e9  # times the null objective: more would round away what alpha changes


def with_clipped_targets(
    design: Design,
    task: Task,
    start: Points | None,
    outlook: Outlook | None,
    solve: Callable[[Task, Points | None, Outlook | None], Solution],
) -> Solution:
    """`solve(task, start, outlook)`, with clipped targets if the loss is robust and needs them."""
    if not has_straight_tails(task.loss) or design.targets.constant:
        return solve(task, start, outlook)
    rows = design.without_columns()
    assert isinstance(rows, RowDesign)
    if (loss := _clipped(rows, task)) is None:
        return solve(task, start, outlook)
    shape, fold = (1, 0, task.width), np.zeros(1, np.intp)
    anywhere = Points(NO_COLUMNS, np.empty(shape), np.zeros((1, task.width)), fold)
    (excess,) = rows.sum_rows(loss.excess, anywhere)

    def in_true_terms(solution: Solution) -> Solution:
        problem = solution.problem
        most = _LARGEST_EXCESS * problem.folds[0].null_objective * design.targets.part_weights
        estimates = [
            [_unclipped(estimate, fold, loss.centre, np.minimum(excess, most)) for estimate in path]
            for fold, path in zip(problem.folds, solution.estimates, strict=True)
        ]
        folds = [replace(fold, null_objective=fold.whole_null) for fold in problem.folds]
        problem = replace(problem, loss=task.loss, folds=folds)
        return solution._replace(problem=problem, estimates=estimates)

    if outlook:
        lowest = outlook.lowest
        outlook = outlook._replace(lowest=lambda own, ended: lowest(in_true_terms(own), ended))
    clipped = replace(task, loss=loss, excess=tuple(design.shares @ excess))
    start = start and replace(start, intercepts=start.intercepts - loss.centre)
    return in_true_terms(solve(clipped, start, outlook))


def _unclipped(estimate: Estimate, fold: Fold, centre: Array, part_excess: Array) -> Estimate:
    return estimate._replace(
        x=np.vstack([estimate.x[:-1], estimate.x[-1] + centre]),
        value=estimate.value + fold.excess,
        part_losses=estimate.part_losses + part_excess,
    )


def _clipped(rows: RowDesign, task: Task) -> ClippedTargets | None:
    """None if zero and all the targets lie within the clipping bounds."""
    job = _SampleTargets(RowReader(loss=task.loss), max(rows.shape[0] // _SAMPLE_ROWS, 1))
    targets = np.concatenate(in_order(rows.executor.run(job)[0]))
    rows.executor.drop(job.read_rows.name)
    if not len(targets):
        return None
    bend = task.loss.delta if isinstance(task.loss, Huber) else 0.0
    median = _median(targets)
    room = _CLIPPED_BEYOND * np.array([_typical(own) for own in np.abs(targets - median).T]) + bend
    extremes = np.array([rows.targets.lowest, rows.targets.highest, 0 * median])
    if (np.abs(extremes - median) <= room).all():
        return None
    centre = median * task.fit_intercept
    return ClippedTargets(task.loss, centre, median - centre - room, median - centre + room, room)


def _median(values: Array) -> Array:
    return np.quantile(values, 0.5, axis=0, method="lower")


def _typical(deviations: Array) -> float:
    """Ties at the median say nothing of the targets' scale."""
    return float(_median(deviations[deviations > 0])) if deviations.any() else _FLAT


@dataclass(frozen=True)
class _SampleTargets(Gathering):
    """One of every `stride`, whatever the blocks. The reader has taken the offsets out of them."""

    read_rows: RowReader
    stride: int

    def add(self, total: Totals, block: Block) -> Totals:
        rows, numbers = self.read_rows(block), np.arange(block.start, block.stop)
        chosen = (rows.weight > 0) & (hashed_parts(numbers, self.stride, seed=0) == 0)
        total[0].append((block.start, rows.target[chosen]))
        return total
