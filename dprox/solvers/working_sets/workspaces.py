"""Gathered columns, and the ways to solve on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import pairwise
from operator import or_
from typing import Protocol

import numpy as np

from dprox.arrays import Array
from dprox.solvers.fista import fista
from dprox.solvers.fitting.continuation import Solver, Starts, along_paths, data_solver
from dprox.solvers.fitting.data_smooth import DataSmooth
from dprox.solvers.fitting.design import Design
from dprox.solvers.fitting.problem import Goal, Objective, Problem
from dprox.solvers.inner.precise import PreciseColumns
from dprox.solvers.restricted.gram import Gram
from dprox.solvers.restricted.lockstep import in_lockstep
from dprox.solvers.restricted.newton import Newton, largest_model

_TALL_ROWS = 20_000  # below this, a pass costs less than the cold start of another stretch
_SHORTEST_STRETCH = 16
_VECTORS_PER_SOLVER = 4  # what a solver holds, in units of a pass's memory for one point
_FEW_GOALS = 4  # too few to pay for the exact Gram matrix of a large set


class Workspace(Protocol):
    @property
    def columns(self) -> Array: ...

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        """The problem and the starts are numbered within the columns, and so is the result."""


@dataclass(frozen=True)
class Kept:
    """A view of the columns themselves."""

    design: Design
    columns: Array

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        def walk(stretch: Sequence[Goal], design: Design) -> Starts:
            solved, own = {}, _with_first(stretch[0], starts)
            for goal, found in along_paths(
                problem, stretch, own, partial(_solver, design, problem)
            ):
                problem.note(goal, found)
                solved[goal] = found
            return solved

        walks = [partial(walk, stretch) for stretch in self._stretches(problem, goals)]
        return reduce(or_, in_lockstep(self.design, problem.loss, walks))

    def _stretches(self, problem: Problem, goals: Sequence[Goal]) -> list[Sequence[Goal]]:
        """Runs of goals to solve side by side: folds and, for tall data, parts of their paths."""
        (n_rows, n_columns), limits = self.design.shape, self.design.limits
        size = (n_columns + 1) * problem.width
        room = min(limits.points // _VECTORS_PER_SOLVER, limits.hessian_entries // size**2)
        count = len({goal.fold for goal in goals})
        if problem.penalty.convex and n_rows >= max(_TALL_ROWS, 32 * n_columns):
            count *= max(min(len(goals) // count // _SHORTEST_STRETCH, room // count), 1)
        count = max(min(count, room), 1)
        ends = [k * len(goals) // count for k in range(count + 1)]
        return [goals[first:last] for first, last in pairwise(ends)]


def _with_first(goal: Goal, starts: Starts) -> Starts:
    """The starts, with that of the nearest alpha for this goal if it has none of its own."""
    others = [other for other in starts if other.fold == goal.fold]
    if goal in starts or not others:
        return starts
    nearest = min(others, key=lambda other: abs(other.alpha - goal.alpha))
    return starts | {goal: starts[nearest]._replace(iterations=0)}


def _solver(design: Design, problem: Problem, fold: int) -> Solver:
    smooth = DataSmooth(design, problem, fold)
    if problem.penalty.convex:
        return data_solver(problem, smooth, Newton(design, problem, fold, smooth))
    return data_solver(problem, smooth, partial(fista, smooth, scaling=problem.folds[fold].scaling))


def uses_gram(design: Design, objective: Objective, n_columns: int, n_goals: int) -> bool:
    limits = design.limits
    largest = limits.gram if n_goals > _FEW_GOALS else min(limits.newton_above, limits.gram)
    return objective.loss.quadratic and n_columns <= min(largest, largest_model(design, objective))


def gather(
    design: Design,
    objective: Objective,
    columns: Array,
    n_goals: int,
    old: Workspace | None = None,
    fold: int | None = None,
) -> Callable[[], Workspace]:
    """Request the workspace that suits these columns, for one fold or all, reusing the old one."""
    if getattr(objective, "precise", False):
        kept = design.restrict(columns)
        return cache(lambda: PreciseColumns(kept(), columns))
    if uses_gram(design, objective, len(columns), n_goals):
        return cache(Gram.request(design, columns, old if isinstance(old, Gram) else None, fold))
    view = design.restrict(columns)
    return cache(lambda: Kept(view(), columns))


def solve_on(space: Workspace, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
    """Solve with all other columns at zero. Starts and results are numbered as in the problem."""
    columns = space.columns
    inner = problem.restrict(columns)
    if inner is problem:
        return space.solve(problem, goals, starts)
    positions = np.full(problem.n_columns, -1)
    positions[columns] = np.arange(len(columns))
    own = {goal: starts[goal].within(positions) for goal in goals if goal in starts}
    return {
        goal: found.renumbered(columns) for goal, found in space.solve(inner, goals, own).items()
    }
