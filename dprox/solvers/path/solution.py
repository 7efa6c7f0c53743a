"""A fit's starting points, and its solutions at its end."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.outcome import Status
from dprox.solvers.path.first_pass import FirstPass
from dprox.solvers.path.null_model import NullModel
from dprox.solvers.path.progress import Progress
from dprox.solvers.path.route import Route
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Estimate, Goal, Starts
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.rounding import over_thresholds
from dprox.solvers.problem.standardization import CANCELLED, UNDERFLOW, Standardization
from dprox.solvers.problem.task import Task
from dprox.tiles.sparse import csr_tile


class Solution(NamedTuple):
    problem: Problem
    alphas: Array
    estimates: list[list[Estimate]]  # per fold and alpha
    doubtful: Array  # the columns to blame if some are `IMPRECISE` or `UNBOUNDED`
    route: Route


def problem_and_starts(
    first: FirstPass, start: Points | None, progress: Progress
) -> tuple[Problem, Starts]:
    """The problem that notes its progress, and the starts from the caller or a checkpoint."""
    problem = replace(first.problem, note=progress.note)
    progress.keep_if_on(first.alphas)
    assert progress.alphas is not None
    alpha, starts = float(progress.alphas[0]), {}
    for index, fold in enumerate(problem.folds if start else []):
        assert start is not None
        x = fold.standardization.encode(start, 0)
        x[:-1] *= (fold.standardization.variance > 0)[:, None]
        if not fold.standardization.intercept_varies:
            x[-1] = fold.origin[-1]
        starts[Goal(index, alpha)] = Estimate(start.columns, x[np.append(start.columns, -1)])
    return problem, starts | progress.claimed | progress.latest


def solution(
    design: Design,
    task: Task,
    problem: Problem,
    null_model: NullModel,
    progress: Progress,
    route: Route,
    cancelling: Array = NO_COLUMNS,
) -> Solution:
    """With any `cancelling` columns, no solution counts as converged."""
    assert progress.alphas is not None
    alphas, folds = progress.alphas.tolist(), range(len(problem.folds))
    lost = np.union1d(_lost_columns(problem, task, alphas[-1]), cancelling)
    flat = not (design.targets.constant or problem.folds[0].residual_rms ** 2 > UNDERFLOW)
    imprecise = Status.IMPRECISE if len(lost) or (flat and task.loss.quadratic) else None

    def estimate(goal: Goal) -> Estimate:
        closed = progress.closed[goal]
        failure = Status.UNBOUNDED if goal.fold in null_model.unbounded else imprecise
        if problem.cancelling is not None and closed.status in (Status.MAX_ITER, Status.STALLED):
            closed = closed._replace(status=Status.IMPRECISE)
        if not (failure and closed.certificate):
            return closed
        proof = closed.certificate._replace(converged=False)
        # All that is still known is that no objective is negative.
        if failure is Status.IMPRECISE and proof.gap is not None:
            proof = proof._replace(gap=proof.objective)
        return closed._replace(certificate=proof, status=failure)

    estimates = [[estimate(Goal(fold, alpha)) for alpha in alphas] for fold in folds]
    if not len(lost) and any(e.status is Status.IMPRECISE for path in estimates for e in path):
        known = problem.cancelling
        lost = _largest_columns(problem, alphas[-1]) if known is None else known
    doubtful = null_model.separating if len(null_model.separating) else lost
    return Solution(problem, progress.alphas, estimates, doubtful, route)


def _lost_columns(problem: Problem, task: Task, alpha: float) -> Array:
    """Columns that a fold took for constant, though they may vary enough to matter."""
    lost, penalty = NO_COLUMNS, problem.penalty_at(alpha)
    for fold in problem.folds:
        taken_for_constant = fold.standardization.variance == 0
        if not fold.standardization.extent[taken_for_constant].any():
            continue
        extent = fold.standardization.extent * taken_for_constant
        hidden = np.sqrt(CANCELLED) * extent
        ratios = over_thresholds(
            penalty, hidden * fold.residual_rms, task.width, fold.null_objective
        )
        free = np.isinf(ratios)
        tiny = (extent > 0) & (extent <= np.sqrt(UNDERFLOW)) & (free | task.standardize)
        lost = np.union1d(lost, np.flatnonzero(tiny | (np.where(free, hidden, ratios) > 1)))
    return lost


def _largest_columns(problem: Problem, alpha: float) -> Array:
    """Those whose values are within a factor of a hundred of the largest that is in use."""
    fold = problem.folds[0]
    ratios = over_thresholds(
        problem.penalty_at(alpha), fold.standardization.variance, problem.width, 1.0
    )
    sizes = fold.standardization.magnitude * (ratios > 0)
    return np.flatnonzero(sizes > sizes.max() / 100)


def on_data_scale(standard: Standardization, path: list[Estimate]) -> tuple[csr_array, Array]:
    """The coefficients, with a row for each estimate, and the intercepts. Nothing is made dense."""
    width, intercepts = path[0].x.shape[1], np.array([estimate.x[-1] for estimate in path])
    shape = len(path), len(standard.mean) * width
    ends = np.cumsum([0, *(len(estimate.columns) for estimate in path)])
    index = np.int32 if max(shape[1], width * ends[-1]) < 2**31 else np.int64
    columns: Array = np.concatenate([estimate.columns for estimate in path]).astype(index)
    data, ends = np.concatenate([estimate.x[:-1] for estimate in path]), ends.astype(index)
    data /= standard.scale[columns, None]
    for k in range(width):
        own = csr_tile(data[:, k], columns, ends, len(standard.mean))
        intercepts[:, k] -= own @ standard.mean
    if width > 1:
        columns = (columns[:, None] * width + np.arange(width, dtype=index)).ravel()
    coefs = csr_array((data.ravel(), columns, width * ends), shape=shape)
    coefs.eliminate_zeros()
    coefs.sort_indices()
    return coefs, intercepts
