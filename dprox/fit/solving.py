"""Which solver suits which loss, and how it is given the design."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from dprox import solvers
from dprox.arrays import Array
from dprox.data.source import Matrix
from dprox.engine.batches import BlockSmooth
from dprox.engine.by_rows import RowDesign
from dprox.engine.reductions.collecting import TakeLines
from dprox.errors import InputError
from dprox.fit.outliers import with_clipped_targets
from dprox.losses.base import Loss
from dprox.penalties.base import Penalty
from dprox.solvers import Method
from dprox.solvers.inner.continuation import GoalSolver, data_solver
from dprox.solvers.kinked.paths import KinkedPaths
from dprox.solvers.kinked.smoothing import nearly_kinked, softened
from dprox.solvers.loop import State
from dprox.solvers.path.by_working_sets import by_working_sets
from dprox.solvers.path.progress import Progress
from dprox.solvers.path.solution import Solution
from dprox.solvers.path.stages import Outlook
from dprox.solvers.path.streaming import PathSolver, by_streaming, fold_by_fold
from dprox.solvers.problem.data_smooth import DataSmooth
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Estimate, Goal
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.task import Grid, Task
from dprox.solvers.stochastic import Stochastic


@dataclass(frozen=True)
class BySmoothing:
    """What "auto" stands for when the loss has a kink."""

    default_tol = Method.default_tol


def choose_method(solver: Any, loss: Loss) -> Method | BySmoothing | None:
    """What to run for this name or object; None for working sets."""
    name = type(loss).__name__
    if isinstance(solver, str) and solver == "auto":
        if not loss.smooth and loss.smoothed(1.0) is None:
            raise InputError(
                f'{name} has a kink: use solver="subgradient", or give it a `smoothed` method'
            )
        return None if loss.smooth else BySmoothing()
    if not isinstance(solver, Method) and solver not in list(solvers.BY_NAME):
        names = ", ".join(["auto", *solvers.BY_NAME])
        raise InputError(f"solver must be a Method or one of {names}; got {solver!r}")
    method = solvers.resolve(solver)
    if not (loss.smooth or method.takes_kinks):
        raise InputError(
            f"{type(method).__name__} needs a smooth loss, and {name} has a kink: "
            'use solver="auto" or solver="subgradient"'
        )
    return method


def solve(
    design: Design,
    task: Task,
    alphas: Array | Grid,
    start: Points | None,
    progress: Progress,
    method: Method | BySmoothing | None,
    seed: int,
    outlook: Outlook | None = None,
) -> Solution:
    """Every fold and alpha, by what `choose_method` gave."""
    if isinstance(alphas, Grid) and not task.loss.smooth:
        # At the largest useful alpha itself, zero is only one of a kinked loss's solutions.
        alphas = alphas._replace(headroom=1.05)
    if isinstance(method, Stochastic) and not task.loss.rowwise:
        raise InputError(
            'stochastic methods need a loss that is a sum over rows: use solver="auto"'
        )
    if isinstance(method, Stochastic) and not isinstance(design, RowDesign):
        raise InputError(
            'stochastic methods draw rows, but this data is stored by columns: use solver="auto"'
        )
    held = cache(lambda: design.keep(np.arange(design.shape[1])))

    def goal_solver(method: Method, problem: Problem, fold: int) -> GoalSolver:
        smooth = DataSmooth(design, problem, fold)
        if isinstance(method, Stochastic) and isinstance(design, RowDesign):
            smooth = BlockSmooth(design, problem, fold, seed)
        return partial(_solve_goal, problem, smooth, method, progress)

    def path_solver(problem: Problem) -> PathSolver:
        if isinstance(method, Method):
            return fold_by_fold(design, problem, partial(goal_solver, method))
        access = _DesignRows(kept) if isinstance(kept := held(), RowDesign) else None
        return KinkedPaths(kept, access, problem, progress.report)

    def attempt(task: Task, start: Points | None, outlook: Outlook | None) -> Solution:
        given = design, task, alphas, start, progress, outlook
        if method is None and not nearly_kinked(design, task):
            return by_working_sets(*given)
        return by_streaming(*given, softened(design, task), path_solver)

    return with_clipped_targets(design, task, start, outlook, attempt)


@dataclass(frozen=True)
class _DesignRows:
    """See `solvers.kinked.near_rows.RowAccess`."""

    design: RowDesign

    @property
    def row_entries(self) -> float:
        source = self.design.plan.source
        stored = source.nbytes / source.shape[0] / source.dtype.itemsize
        return stored if source.sparse else source.shape[1]

    def margins(self, points: Points) -> Array:
        return self.design.margins(points)[:, 0]

    def take(self, rows: Array) -> Matrix:
        tile, _ = TakeLines(rows).run(self.design.executor, self.design.plan.source.bounds)
        return tile.as_matrix().astype(np.float64, copy=False)


def _solve_goal(
    problem: Problem,
    smooth: DataSmooth,
    method: Method,
    progress: Progress,
    goal: Goal,
    x: Array,
    max_iter: int,
) -> Estimate:
    """Carries on with any saved step and momentum, and keeps them up if progress is saved."""

    def algorithm(penalty: Penalty, x0: Array) -> Iterator[State]:
        given = smooth, penalty, x0, problem.folds[goal.fold].scaling
        saved = progress.inertia.get(goal)
        for state in method.iterate(*given) if saved is None else method.resume(*given, saved):
            if progress.on_change and state.inertia:
                progress.inertia[goal] = np.concatenate(state.inertia, axis=None)
            yield state

    solver = data_solver(problem, smooth, algorithm, progress.report, patience=method.patience)
    return solver(goal, x, max_iter)
